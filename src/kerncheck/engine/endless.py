"""Tells a loop that never ends from one that is only slow, where no small case has shown it."""

from collections.abc import Callable

from kerncheck.cases.call import elements
from kerncheck.cases.case import Case
from kerncheck.cases.cheaper import longest_dim
from kerncheck.cases.plan import is_free
from kerncheck.engine.case_runner import CaseRunner
from kerncheck.engine.check import Evidence
from kerncheck.engine.results import Result
from kerncheck.tracing.trace import InfiniteLoop

MOST_STEPS = 1_000_000
"""At normal effort. That is enough for a loop that is endless past a tile of 8,192."""
GROWTH = 16
"""Twice the size takes no kernel so many times the steps."""


def look_for_endless_loop(
    evidence: Evidence, case_runner: CaseRunner, record: Callable[[Result], None]
) -> None:
    """Gives the smallest case in which one program ran out of steps all that it could need."""
    results, op = evidence.results, case_runner.op
    stuck = (evidence.space.fit(_one_line(it.case)) for it in results if _is_stuck(it))
    case = min(filter(evidence.space.admits, stuck), key=lambda it: elements(op, it), default=None)
    if case is None or any(it.outcome == "failed" and not it.is_at_limit for it in results):
        return
    steps = InfiniteLoop.steps_to_be_sure(elements(op, case))
    is_sudden = any(
        all(2 * it.case.sizes.get(dim, 0) >= size for dim, size in case.sizes.items())
        for it in results
        if it.passed and GROWTH * it.trace.steps < steps
    )
    is_affordable = steps <= MOST_STEPS * max(case_runner.budget.effort, 1)
    if is_sudden and is_affordable and (result := case_runner.run(case, steps)).faults:
        record(result)


def _is_stuck(result: Result) -> bool:
    return result.reason == InfiniteLoop.reason and not result.case.is_sampled


def _one_line(case: Case) -> Case:
    short = (dim for dim, size in case.sizes.items() if is_free(size) and dim != longest_dim(case))
    return case.resized(dict.fromkeys(short, 1))
