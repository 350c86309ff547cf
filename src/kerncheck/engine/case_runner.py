"""Draws a case's tensors, has a runner call the kernel on them, and judges what it did."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from kerncheck.cases.call import Call, calls_of, footprint, strided_operands, work
from kerncheck.cases.case import Case
from kerncheck.cases.cheaper import shorter, thinnest
from kerncheck.engine.budget import (
    CASE_ELEMENTS,
    CUT_STEPS,
    EXAMPLE_STEPS,
    LEAST_STEPS,
    SMALL_ELEMENTS,
    TINY_ELEMENTS,
    TINY_STEPS,
    TOO_LARGE,
    UNSAMPLED_STEPS,
    Budget,
    Planned,
)
from kerncheck.engine.case_run import CaseRun, judge
from kerncheck.engine.results import Result
from kerncheck.engine.wide import Observe, excused, looked_at_closely
from kerncheck.errors import OutsideDomain
from kerncheck.numerics.accuracy import PROBES, Probe
from kerncheck.numerics.precision import Precision
from kerncheck.ops.base.op import Op
from kerncheck.runners.runner import BatchRunner, Runner
from kerncheck.runners.trace import Observation
from kerncheck.tracing.trace import InfiniteLoop, TooCostly

WIDE_STEPS = 4
"""How many times the steps of a case its wide rerun may take."""
BIAS_SEEDS = (2000, 3000)
"""Added to that of a case, these are far from any that diagnosis tries."""


@dataclass
class CaseRunner:
    """It keeps nothing from one case to the next, so a plan may be split or run in any order."""

    op: Op
    runner: Runner
    precision: Precision
    budget: Budget
    rearranged: frozenset[str] | None = None
    """The formats in which a case may pass as a rearrangement. Until that is known, all are."""
    looks_closely: bool = False
    """Whether each 16-bit case that passes is rerun wide."""

    @cached_property
    def _batches(self) -> BatchRunner | None:
        """Asking a protocol takes as long as judging a small case."""
        return self.runner if isinstance(self.runner, BatchRunner) else None

    def run_many(self, plan: Sequence[Planned]) -> list[Result]:
        """Of the first cases: as many as the runner takes at once, and at least one."""
        first = plan[0]
        if first.objection:
            return [untested(first.case, first.objection)]
        if not self._batches:
            return [self._run_or_cut(first)]
        sent, kept = itertools.tee(self._drawn(plan))
        if not (head := next(sent, None)):
            return [self.run(first.case, first.steps)]
        seen = self._batches.observe_many(calls for _, calls in itertools.chain([head], sent))
        return [
            Result.of(case, self._judge(case, calls, observation, self.observer(first.steps)))
            for observation, (case, calls) in zip(seen, kept, strict=False)
        ]

    def run(self, case: Case, steps: int = LEAST_STEPS) -> Result:
        if case_run := self.examine(case, steps):
            return Result.of(case, case_run)
        return Result(case, "outside", "the reference rejects it")

    def run_large(self, case: Case) -> Result:
        """Judges a case that may be too large for the plan, by whatever means is affordable."""
        if self.budget.effort_for(case) > self.budget.effort:
            return untested(case, TOO_LARGE)
        if not (case.is_sampled or work(self.op, case) > CASE_ELEMENTS):
            whole = self.run(case, self.budget.steps(True))
            if whole.reason != TooCostly.reason:
                return whole
        return self.run(replace(case, is_sampled=True))

    def examine(self, case: Case, steps: int, fresh_process: bool = False) -> CaseRun | None:
        """Gives nothing if the call cannot be made, or no fresh process can be had for it.

        A sampled case has steps of its own. Results may lean one way because they share an input's
        rounding, so a bias must show with other values too.
        """
        case_run = self._examine(case, steps, fresh_process)
        if not (case_run and case_run.is_only_biased):
            return case_run
        reseeded = (replace(case, seed=case.seed + it) for it in BIAS_SEEDS)
        others = (self._examine(it, steps, fresh_process) for it in reseeded)
        return next((it for it in others if it and it.outcome[0] == "passed"), case_run)

    def _examine(self, case: Case, steps: int, fresh_process: bool) -> CaseRun | None:
        try:
            calls = calls_of(self.op, case, self.runner.binding.takes_out)
        except OutsideDomain:
            return None
        observe = self.runner.observe_in_fresh_process if fresh_process else self.runner.observe
        if footprint(self.op, case) < TINY_ELEMENTS:
            observation = observe(calls, TINY_STEPS)
        elif case.is_sampled:
            observation = observe_sampled(observe, calls, self.budget.sampled_steps)
        else:
            observation = observe(calls, steps)
            is_stuck = observation and observation.skip_reason == ("untested", InfiniteLoop.reason)
            if is_stuck and footprint(self.op, case) < SMALL_ELEMENTS:
                observation = observe(calls, max(steps, TINY_STEPS))
        if observation is None:
            return None
        return self._judge(case, calls, observation, self.observer(steps, fresh_process))

    def observer(self, steps: int, fresh_process: bool = False) -> Observe:
        """Makes the wide reruns of a case that was given so many steps. A board makes none."""
        observe = self.runner.observe_in_fresh_process if fresh_process else self.runner.observe
        most = WIDE_STEPS * max(steps, self.budget.steps(True))
        return lambda calls: None if self._batches else observe(calls, most)

    def memory_of(self, case: Case) -> int:
        """The bytes that the kernel's process takes for a call, which is not judged."""
        with suppress(OutsideDomain):
            (call,) = calls_of(self.op, case, self.runner.binding.takes_out)
            return self.runner.observe([replace(call, measures_memory=True)], LEAST_STEPS).memory
        return 0

    def _run_or_cut(self, planned: Planned) -> Result:
        """A case with too many programs gives way to a cheaper version, if one can be run.

        One whose single program takes too long does not, as that may be an endless loop.
        """
        result = self.run(planned.case, planned.steps)
        if planned.is_example and result.trace.has_ptx and result.outcome == "untested":
            return self.run(
                planned.case, planned.steps + int(EXAMPLE_STEPS * max(self.budget.effort, 1))
            )
        is_cut = result.reason == TooCostly.reason and not planned.case.is_sampled
        if not (self.budget.space and is_cut):
            return result
        thin = thinnest(planned.case, self.budget.space)
        quartered = itertools.islice(shorter(thin, self.budget.space), 1, None, 2)
        for case in itertools.chain({thin} - {planned.case}, quartered):
            cheaper = self.run(case, planned.steps if case is thin else CUT_STEPS)
            if cheaper.reason != TooCostly.reason:
                return cheaper if cheaper.accepted or cheaper.faults else result
        return result

    def _drawn(self, plan: Sequence[Planned]) -> Iterator[tuple[Case, Sequence[Call]]]:
        """Up to the first that is not to be run."""
        with suppress(OutsideDomain):
            for planned in itertools.takewhile(lambda it: not it.objection, plan):
                yield planned.case, calls_of(self.op, planned.case, self.runner.binding.takes_out)

    def _judge(
        self, case: Case, calls: Sequence[Call], observation: Observation, rerun: Observe
    ) -> CaseRun:
        case_run = judge(self.op, calls, observation, self.precision, probe_of(case))
        if self.rearranged is None or case.format in self.rearranged:
            case_run = excused(case_run, rerun)
        return looked_at_closely(case_run, rerun) if self.looks_closely else case_run


def observe_sampled(
    observe: Callable[[Sequence[Call], int], Observation | None], calls: Sequence[Call], steps: int
) -> Observation | None:
    """Where a sample of programs will not do, the call gets the steps to run more of them."""
    observation = observe(calls, steps)
    if observation and observation.skip_reason == ("untested", TooCostly.reason):
        return observe(calls, steps + UNSAMPLED_STEPS)
    return observation


def untested(case: Case, reason: str) -> Result:
    return Result(case, "untested", reason, strided=strided_operands(case))


def probe_of(case: Case) -> Probe | None:
    return next((probe for probe in PROBES if probe == case.values), None)
