"""The last stage of a check: from its failures to its findings and its launch limits."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kerncheck.cases.call import largest_tensor
from kerncheck.diagnosis.cause import Cause
from kerncheck.diagnosis.clustering import find_causes
from kerncheck.diagnosis.explanation import (
    Explanation,
    explain,
    explain_each,
    located,
    merged,
    unshrunk,
)
from kerncheck.diagnosis.suspects import Suspicion
from kerncheck.engine.case_run import tiles_of
from kerncheck.engine.case_runner import CaseRunner
from kerncheck.engine.check import Check, Evidence
from kerncheck.engine.domain import NON_EMPTY
from kerncheck.engine.launch_limits import is_asked_for
from kerncheck.engine.results import Result
from kerncheck.tracing.trace import WRAP_LIMIT

ALIGNMENT = 16
"""Triton compiles other code for multiples of it, which may need more shared memory."""


@dataclass
class Diagnosis:
    findings: list[Explanation] = field(default_factory=list)
    limits: list[Explanation] = field(default_factory=list)
    """Sizes past which the kernel cannot be launched, and which the user did not ask for."""


def diagnose(check: Check, evidence: Evidence, case_runner: CaseRunner) -> Diagnosis:
    """Cases past a launch limit that was not asked for are moved from `results` to `bounds`."""
    results, diagnosis = evidence.results, Diagnosis()
    if evidence.stopped:
        return Diagnosis(unshrunk(results))
    limits: list[Cause] = []
    findings: list[tuple[Cause, Explanation, Sequence[Result]]] = []
    for group in check.groups(results):
        causes = find_causes(group, evidence, case_runner)
        apart = [it for it in causes if not check.options.strict and _is_limit(it, evidence)]
        explained = explain_each([it for it in causes if it not in apart], group)
        findings += [(*it, group) for it in explained.items()]
        diagnosis.limits += explain(apart, group)
        limits += apart
    # Edited kernels run last, so that they cannot change what is found.
    suspicion = Suspicion()
    diagnosis.findings = merged(located(*it, suspicion) for it in findings)
    beyond = {result.case for cause in limits for result in cause.all_failures}
    evidence.bounds = _bounds(limits, evidence)
    results[:] = (it for it in results if not (it.case in beyond and it.is_at_limit))
    return diagnosis


def _is_limit(cause: Cause, evidence: Evidence) -> bool:
    """Whether it is a launch limit that lies beyond all that the user asked for."""
    cases = (it.case for it in (cause.smallest, *cause.all_failures))
    # CUDA rejects an empty grid, and few launchers are meant for empty tensors.
    cases = (it for it in cases if not it.is_empty or it == evidence.space.example)
    if cause.fault.is_of_resources and not _comes_with_size(cause.smallest, evidence):
        return False
    return cause.fault.kind == "launch-limit" and not any(
        is_asked_for(case, evidence.space, evidence.supported) for case in cases
    )


def _comes_with_size(misfit: Result, evidence: Evidence) -> bool:
    """Whether it takes large sizes not to fit, and not just a format or sizes that are aligned."""
    case, tiles = misfit.case, tiles_of(misfit.settings)
    fitting = [it for it in evidence.results if it.passed and it.launches and not it.case.is_empty]
    fitting = [
        it for it in fitting if (it.case.format, it.case.config) == (case.format, case.config)
    ]
    if not fitting or max(case.sizes.values(), default=0) <= ALIGNMENT:
        return False
    larger = (all(it.case.sizes.get(d, 0) >= n for d, n in case.sizes.items()) for it in fitting)
    return any(tiles_of(it.settings) != tiles for it in fitting) or not any(larger)


def _bounds(limits: Sequence[Cause], evidence: Evidence) -> list[str]:
    bounds = []
    for cause in limits:
        if all(it.case.is_empty for it in (cause.smallest, *cause.all_failures)):
            bounds.append(NON_EMPTY)
            continue
        faults = (it.faults["launch-limit"] for it in (cause.smallest, *cause.all_failures))
        bounds += [it.limit or f"within the launch limit at {it.site}" for it in faults]
        # Arithmetic on 32 bits may wrap long before any offset has to.
        case = cause.smallest.case
        size = largest_tensor(evidence.space.op, case)
        # A wrap in CUDA C++ is seen only in a huge tensor, which may be a result of unknown size.
        least = 1 << 28 if cause.smallest.trace.has_ptx else 0
        if cause.fault.limit == WRAP_LIMIT and not case.layouts and least <= size < 1 << 31:
            bounds.append(f"under {size:,} elements")
    return list(dict.fromkeys(bounds))
