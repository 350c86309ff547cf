"""Repeats one failing call with an edited kernel, and measures how near to right it comes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from kerncheck.cases.call import calls_of, work
from kerncheck.cases.case import Case
from kerncheck.engine.case_run import judge
from kerncheck.engine.case_runner import CaseRunner, probe_of
from kerncheck.errors import NoRule, OutsideDomain
from kerncheck.formats import Array, widen
from kerncheck.numerics.accuracy import AccuracyResult, Candidate
from kerncheck.ops.base.assessment import misfit, typed
from kerncheck.runners.trace import Observation
from kerncheck.tracing.inspection import Inspected, Inspection
from kerncheck.tracing.sites import Site

CALL_STEPS, LAUNCH_STEPS, JUDGE_STEPS, ELEMENTS_PER_STEP = 200, 150, 800, 100
"""What a call costs besides the executor's work, in the executor's steps."""
SURVEY_STEPS = 20_000
NEAR = 1 / 16
"""An error beyond this share of an output's largest value is not worth judging."""
LARGEST_ERROR = 4.0
"""In the same unit. A NaN counts as this."""
MOST_WANTED = 16
CURED = 2.0


class Experiment:
    def __init__(self, case_runner: CaseRunner, case: Case) -> None:
        case = replace(case, is_sampled=False)
        self._case_runner, self.case, self.spent = case_runner, case, 0
        self.calls = calls_of(case_runner.op, case, case_runner.runner.binding.takes_out)
        self._size = work(case_runner.op, case) // ELEMENTS_PER_STEP
        self._limit = SURVEY_STEPS
        self.baseline = self.observe(Inspection("survey"))
        self.survey = self.baseline.trace.inspected or Inspected()
        # What a call would cost that does not end, nobody knows.
        self.steps = 0 if self.baseline.skip_reason else self.baseline.trace.steps
        self._limit = 300 + 16 * self.steps + 4 * self._size
        self.steps += self._size

    def observe(self, inspection: Inspection) -> Observation:
        *earlier, call = self.calls
        calls = [*earlier, replace(call, inspection=inspection)]
        observation = self._case_runner.runner.observe(calls, self._limit)
        trace = observation.trace
        self.spent += CALL_STEPS + LAUNCH_STEPS * len(trace.launches) + trace.steps + self._size
        self.spent += trace.inspected.cost if trace.inspected else 0
        return observation

    def outputs(self, observation: Observation) -> list[Array] | None:
        """If the call gave some, of the right shapes and formats."""
        if observation.output is None or not self._assessments:
            return None
        results = self._case_runner.op.results(self.calls[-1].arguments)
        return None if misfit(observation.output, results) else typed(observation.output, results)

    @property
    def wrong_outputs(self) -> set[int]:
        return {at for at, it in enumerate(self._assessments) if it.failed}

    @cached_property
    def wanted(self) -> tuple[tuple[float, float], ...]:
        """For a sample of the wrong elements, intervals around what they should be."""
        if not self._assessments:
            return ()
        expected, scale = self._expected
        places = np.flatnonzero(self._wrong & np.isfinite(expected))
        places = places[:: -(-len(places) // MOST_WANTED) or 1]
        margin = np.minimum(
            abs(self._errors[places] * scale[places]) / 2, abs(expected[places]) / 64
        )
        return tuple(zip(expected[places] - margin, expected[places] + margin, strict=True))

    def non_finite_sources(self) -> list[Site]:
        """If a result should be finite and is not, the statements that made such values."""
        pairs = ((widen(it.got), widen(it.expected)) for it in self._assessments)
        is_lost = any((np.isfinite(right) & ~np.isfinite(got)).any() for got, right in pairs)
        if self.baseline.output is None or not is_lost:
            return []
        answer = self.observe(Inspection("non-finite")).trace.inspected
        return list(dict.fromkeys(answer.non_finite)) if answer else []

    def progress(self, observation: Observation) -> float:
        """`CURED` if the call is right. Else from 0 to 1, for how much of the error it explains."""
        if observation.trace.faults or (outputs := self.outputs(observation)) is None:
            return 0.0
        before, after, wrong = self._errors, self._errors_of(outputs), self._wrong
        is_near = (abs(after) <= np.where(wrong, NEAR, np.maximum(abs(before), NEAR))).all()
        is_better = not wrong.any() or abs(after[wrong]).sum() < abs(before[wrong]).sum() / 2
        if is_near and is_better and self._passes(observation):
            return CURED
        if self.baseline.output is None:
            return float(0.5 + 0.5 * (abs(after) <= NEAR).mean())
        mended = (abs(after) < abs(before) / 8)[wrong].sum()
        broken = (abs(after) > abs(before) + NEAR).sum()
        # If the change is a multiple of the error, another factor in the same place would cure it.
        change = after - before
        aligned = (change @ before) ** 2 / ((change @ change) * (before @ before) or 1)
        return float(max((mended - broken) / max(wrong.sum(), 1), aligned**8, 0))

    def _passes(self, observation: Observation) -> bool:
        runner = self._case_runner
        self.spent += JUDGE_STEPS + 4 * self._size
        is_rearranged = self.case.format in (runner.rearranged or ())
        precision = replace(runner.precision, is_rearranged=is_rearranged)
        run = judge(runner.op, self.calls, observation, precision, probe_of(self.case))
        return not (run.faults or run.outside)

    @cached_property
    def _assessments(self) -> Sequence[AccuracyResult]:
        """Of each output of the unedited call. Where that has none, NaN or 0 stands in."""
        op, arguments = self._case_runner.op, self.calls[-1].arguments
        precision, got = self._case_runner.precision, self.baseline.output
        precision = precision | "tf32" if self.baseline.trace.tf32 else precision
        with suppress(OutsideDomain, NoRule), np.errstate(all="ignore"):
            results = op.results(arguments)
            if got is None or misfit(got, results):
                got = tuple(np.zeros(it.shape, it.format.dtype) for it in results)
            outputs = typed(got, results)
            candidate = Candidate(
                outputs[0], op.definition, arguments, precision, probe_of(self.case)
            )
            return (op.accuracy_under(precision) or op.accuracy).assess_each(outputs, candidate)
        return ()

    @cached_property
    def _expected(self) -> tuple[Array, Array]:
        """All outputs in one vector, and for each element the largest value of its output."""
        each = [_flat(np.broadcast_to(it.expected, it.got.shape)) for it in self._assessments]
        scales = (np.full(it.size, abs(it[np.isfinite(it)]).max(initial=0) or 1) for it in each)
        return np.concatenate(each), np.concatenate(list(scales))

    @cached_property
    def _wrong(self) -> Array:
        each = (
            np.full(it.got.size, it.failed) if it.wrong is None else it.wrong.ravel()
            for it in self._assessments
        )
        return np.concatenate(list(each))

    @cached_property
    def _errors(self) -> Array:
        return self._errors_of([it.got for it in self._assessments])

    def _errors_of(self, outputs: Sequence[Array]) -> Array:
        got, (expected, scale) = np.concatenate(list(map(_flat, outputs))), self._expected
        with np.errstate(all="ignore"):
            errors = np.nan_to_num((got - expected) / scale, nan=LARGEST_ERROR)
        is_same = (got == expected) | (np.isnan(got) & np.isnan(expected))
        return np.where(is_same, 0, errors.clip(-LARGEST_ERROR, LARGEST_ERROR))


def _flat(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(widen(array), np.float64).ravel()
