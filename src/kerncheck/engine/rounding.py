"""Settles, once the plan has run, which errors of a kernel are rounding and which are logic."""

import math
from collections.abc import Hashable, Iterator, Sequence

from kerncheck.cases.call import work
from kerncheck.cases.plan import MODEST_WORK
from kerncheck.cases.values import formats_of
from kerncheck.engine.budget import CASE_ELEMENTS
from kerncheck.engine.case_run import OUTPUT
from kerncheck.engine.case_runner import CaseRunner
from kerncheck.engine.check import Evidence
from kerncheck.engine.results import Result
from kerncheck.engine.wide import Rerun, hides_logic, loses_precision
from kerncheck.formats import FORMATS

MOST_LOOKS, USUAL_WORK = 16, 8000
"""How many cases are rerun wide at normal effort, and the size that is preferred."""
LONG_AXIS = 512
"""Cases that have one are preferred, as a short sum loses little."""
MOST_WORK = CASE_ELEMENTS // 4
"""For all of those together."""
TRIED_FAILURES = 3
NOT_WIDENED = "a wrong formula could hide under 16-bit rounding, as it cannot be rerun in float64"


def settle_rearrangements(evidence: Evidence, case_runner: CaseRunner) -> None:
    """Takes back the passes that rest on a rearrangement, if a rerun could confirm it and none did.

    So it does in a format that loses precision. Small cases say too little to show that loss, and
    would otherwise make it seem to begin at some size.
    """
    results = evidence.results
    formats = {it.case.format for it in results if it.as_written}
    if formats and not any(it.is_confirmed for it in results) and _can_rerun(results, case_runner):
        formats = set()
    kept = {it for it in sorted(formats) if not _loses_precision(it, results, case_runner)}
    results[:] = (it.as_written or it if it.case.format not in kept else it for it in results)
    case_runner.rearranged = frozenset(kept)


def _can_rerun(results: Sequence[Result], case_runner: CaseRunner) -> bool:
    """Wholly in float64, as compiled code cannot be, nor code that works on its floats' bits."""
    steps = case_runner.budget.steps(True)
    passed = (it.case for it in results if it.passed)
    smallest = min(passed, key=lambda it: (it.is_empty, work(case_runner.op, it)))
    case_run = case_runner.examine(smallest, steps)
    return bool(case_run and Rerun(case_run, case_runner.observer(steps), "f64").is_whole)


def _loses_precision(fmt: str, results: Sequence[Result], case_runner: CaseRunner) -> bool:
    failures = [it.case for it in results if it.case.format == fmt and OUTPUT in it.faults]
    steps = case_runner.budget.steps(True)
    for case in sorted(failures, key=lambda it: work(case_runner.op, it))[:TRIED_FAILURES]:
        case_run = case_runner.examine(case, steps)
        if case_run and loses_precision(case_run, case_runner.observer(steps)):
            return True
    return False


def look_closely(evidence: Evidence, case_runner: CaseRunner) -> None:
    """Reruns a few of the 16-bit cases wide, if all have passed; and the rest, if one fails."""
    results, op, steps = evidence.results, case_runner.op, case_runner.budget.steps(True)
    if any(it.outcome == "failed" and not it.is_at_limit for it in results):
        return
    coarse = [
        it
        for it in results
        if it.passed and not (it.case.is_empty or it.case.is_sampled or it.trace.idle)
        if hides_logic(op, evidence.precision, formats_of(op, it.case).values())
    ]
    can_widen = case_runner.runner.arrays == "torch" and not any(it.trace.has_ptx for it in coarse)
    case_runner.looks_closely, is_confirmed = can_widen, False
    for closer in _closer_looks(coarse, case_runner) if can_widen else ():
        is_confirmed |= closer.is_confirmed
        if any(it.is_hidden for it in closer.faults.values()):
            modest = (it.case for it in coarse if work(op, it.case) <= MODEST_WORK)
            again = {it: case_runner.run(it, steps) for it in modest} | {closer.case: closer}
            unseen = {it.case for it in coarse} - again.keys()
            results[:] = (again.get(it.case, it) for it in results if it.case not in unseen)
            return
    case_runner.looks_closely = False
    is_fine = any(it.passed and FORMATS[it.case.format].bits > 16 for it in results)
    if coarse and not (is_confirmed or is_fine):
        evidence.notes.append(NOT_WIDENED)


def _closer_looks(results: Sequence[Result], case_runner: CaseRunner) -> Iterator[Result]:
    """At varied cases, and then at more with the values on which one lost a little precision."""
    steps, first = case_runner.budget.steps(True), []
    for result in _varied(results, case_runner):
        first.append(case_runner.run(result.case, steps))
        yield first[-1]
    if any(it.is_confirmed for it in first):
        doubted = {(it.case.format, it.case.values) for it in first if not it.is_confirmed}
        alike = (it.case for it in results if (it.case.format, it.case.values) in doubted)
        costs = {it: cost for it in alike if (cost := work(case_runner.op, it)) <= MODEST_WORK}
        for case in sorted(costs, key=costs.__getitem__, reverse=True)[:MOST_LOOKS]:
            yield case_runner.run(case, steps)


def _varied(results: Sequence[Result], case_runner: CaseRunner) -> list[Result]:
    """Each has a format, values, attributes, a config or a path that none before it has."""
    chosen, seen, spent = list[Result](), set[Hashable](), 0
    costs = {it.case: work(case_runner.op, it.case) for it in results}

    def oddness(result: Result) -> tuple[bool, bool, float]:
        case = result.case
        is_trivial = 1 in case.sizes.values() or bool(case.layouts or case.before)
        is_short = max(case.sizes.values(), default=0) < LONG_AXIS
        return is_trivial, is_short, abs(math.log(costs[case] / USUAL_WORK + 1e-9))

    for result in sorted(results, key=oddness):
        traits, cost = _traits(result), costs[result.case]
        if not traits <= seen and spent + cost <= MOST_WORK and (cost <= MODEST_WORK or not chosen):
            chosen.append(result)
            seen, spent = seen | traits, spent + cost
    return chosen[: math.ceil(MOST_LOOKS * max(case_runner.budget.effort, 1))]


def _traits(result: Result) -> set[Hashable]:
    case = result.case
    paths = {
        (it, name) for it, bits in result.trace.coverage.items() for name in it.behaviours(bits)
    }
    branches = {it for it in paths if it[0].kind == "branch" or it[1] in ("runs", "partial mask")}
    attrs = {(name, repr(it)) for name, it in case.form.attrs.items()}
    return {case.format, case.values, ("config", case.config), *attrs, *branches}
