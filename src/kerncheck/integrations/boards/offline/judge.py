"""Judges a bundle that has come back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kerncheck.cases.case import Case
from kerncheck.cases.wording import counted
from kerncheck.diagnosis.clustering import find_causes
from kerncheck.diagnosis.diagnose import Diagnosis
from kerncheck.diagnosis.explanation import explain
from kerncheck.engine.budget import Budget
from kerncheck.engine.case_run import CaseRun, judge
from kerncheck.engine.case_runner import CaseRunner, probe_of
from kerncheck.engine.check import Evidence
from kerncheck.engine.results import Result
from kerncheck.engine.wide import Observe
from kerncheck.errors import UsageError
from kerncheck.integrations.boards.offline.index import CASES, INDEX, Entry, Index
from kerncheck.integrations.boards.offline.lab import Lab
from kerncheck.numerics.precision import Precision
from kerncheck.ops.base.op import Op
from kerncheck.reports.report import Report

UNSHRUNK = "no further case could be run: `smallest` is the plainest in the bundle"


@dataclass(frozen=True)
class Judged:
    report: Report
    results: Mapping[str, Result]
    """By the name of the case's folder."""


def judge_bundle(folder: Path, index: Index, op: Op, precision: Precision) -> Judged:
    if op.name != index.op:
        raise UsageError(f"the operator is {op.name}; expected {index.op}, which {folder} is for")
    try:
        lab = Lab.of(op, index.options, index.pto)
    except TypeError as error:
        raise UsageError(f"cannot read the options in {folder / INDEX}: {error}") from None
    entries = {entry.case(folder): entry for entry in index.cases}
    case_runner = _Returned(lab, folder, entries, precision)
    results = [case_runner.run(case) for case in entries]

    evidence = Evidence(lab.space, precision, str(folder), op.name, results=results)
    causes = find_causes(results, evidence, case_runner, can_run=False)
    evidence.notes += [*op.notes, UNSHRUNK] if causes else op.notes
    # In a live check, untested cases were left out on purpose. Here they were lost.
    if lost := [entries[it.case].name for it in results if it.outcome == "untested"]:
        count = f"{len(lost):,} of {counted(len(results), 'case')}"
        evidence.doubts.append(f"{count} brought back no result, first {lost[0]}")
    if index.left_out:
        evidence.notes.append(
            f"the bundle had no room for {counted(index.left_out, 'larger case')}"
        )
    report = Report.of(evidence, Diagnosis(explain(causes, results)))
    for at, finding in enumerate(report.findings):
        place = folder / CASES / entries[finding.case].name
        report.findings[at] = replace(finding, smallest=f"{finding.smallest}, in {place}")
    return Judged(report, {entries[it.case].name: it for it in results})


class _Returned(CaseRunner):
    """Answers from the files that came back, and so only for the cases in the bundle."""

    def __init__(
        self, lab: Lab, folder: Path, entries: Mapping[Case, Entry], precision: Precision
    ) -> None:
        self.op, self.precision = lab.space.op, precision
        self.budget = Budget(self.op, lab.space.effort)
        self.lab, self.folder, self.entries = lab, folder, entries

    def observer(self, steps: int, fresh_process: bool = False) -> Observe:
        return lambda calls: None

    def examine(self, case: Case, steps: int, fresh_process: bool = False) -> CaseRun | None:
        if (entry := self.entries.get(case)) is None:
            return None
        call = entry.sent(self.folder)
        observation = self.lab.read(self.folder, entry.name, call)
        return judge(self.op, [call], observation, self.precision, probe_of(case))
