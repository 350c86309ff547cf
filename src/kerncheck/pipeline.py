"""A whole check: discover, plan, run, diagnose, report, and save the findings."""

import re
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from kerncheck.cases.call import calls_of
from kerncheck.diagnosis.diagnose import Diagnosis, diagnose
from kerncheck.engine.budget import CASE_ELEMENTS
from kerncheck.engine.case_runner import probe_of
from kerncheck.engine.check import INTERRUPTED, Check
from kerncheck.engine.stages import Listener, Stages
from kerncheck.isolation.worker_runner import WorkerRunner
from kerncheck.reports.report import Report
from kerncheck.runners.runner import BatchRunner, Runner
from kerncheck.simd.blas import serial_blas
from kerncheck.simd.openmp import no_spin_wait
from kerncheck.storage.bundle import Bundle


def perform(check: Check, runner: Runner, listener: Listener | None = None) -> Report:
    """`runner` is what `check.open()` gives. Ctrl-C ends it early, with what is known by then."""
    if check.options.journal is None or not isinstance(runner, BatchRunner):
        return _perform(check, runner, listener)
    from kerncheck.isolation.resumable import ResumableRunner

    heading = {"op": check.space.op.name, **check.subject.launch}
    resumable, report = ResumableRunner(runner, Path(check.options.journal), heading), None
    try:
        report = _perform(check, resumable, listener)
    finally:
        resumable.close(is_finished=report is not None and not report.interrupted)
    return report


def _perform(check: Check, runner: Runner, listener: Listener | None) -> Report:
    stages = Stages(check, runner, listener)
    evidence, case_runner = stages.evidence, stages.case_runner
    blas = serial_blas() if case_runner.budget.unit < CASE_ELEMENTS else nullcontext()
    try:
        with blas, stages.start_jobs(), no_spin_wait():
            stages.discover()
            stages.run(stages.plan())
            diagnosis = diagnose(check, evidence, case_runner)
        if isinstance(runner, WorkerRunner) and _needs_one_job(stages, runner, diagnosis):
            with closing(runner.another()) as anew:
                return _perform(replace(check, options=replace(check.options, jobs=1)), anew, None)
    except KeyboardInterrupt:
        stages.stop(INTERRUPTED)
        diagnosis = diagnose(check, evidence, case_runner)
    evidence.device = runner.device
    report = Report.of(evidence, diagnosis)
    if check.options.bundles is not None and not report.interrupted:
        _save_findings(report, diagnosis, check, runner, Path(check.options.bundles))
    return report


def _needs_one_job(stages: Stages, runner: WorkerRunner, diagnosis: Diagnosis) -> bool:
    """Whether the results may depend on which calls came before each, and so on the jobs."""
    conditions = (it for finding in diagnosis.findings for each in finding.triggers for it in each)
    is_by_state = any(it.subject == "state" for it in conditions)
    return stages.jobs.were_used and (is_by_state or runner.keeps_state())


def _save_findings(
    report: Report, diagnosis: Diagnosis, check: Check, runner: Runner, folder: Path
) -> None:
    stem = re.sub(r"[^\w.]", "", report.title)
    for at, finding in enumerate(report.findings):
        subject = replace(check.subject, arrays=runner.arrays, probe=probe_of(finding.case))
        subject = replace(subject, kind=finding.kind, summary=finding.summary)
        if diagnosis.findings[at].rounding.is_excusable:  # Larger cases showed that it is a fault.
            subject = replace(subject, precision=str(check.precision | "as-written"))
        calls = calls_of(check.space.op, finding.case, runner.binding.takes_out)
        try:
            report.findings[at] = replace(finding, bundle=Bundle(subject, calls).save(folder, stem))
        except (OSError, UnicodeError) as error:
            report.notes.append(f"no bundle could be saved in {folder}: {error}")
            return
