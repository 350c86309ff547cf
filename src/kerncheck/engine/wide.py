"""Tells logic from rounding in one case, by rerunning the kernel in a wider format.

`docs/judging.md` gives the rules.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kerncheck.cases.call import Call, Width
from kerncheck.engine.case_run import OUTPUT, SLIGHT, CaseRun, judge
from kerncheck.formats import FORMATS, Array, format_of, widen
from kerncheck.numerics.accuracy import AccuracyResult, Arguments, Candidate, if_any
from kerncheck.numerics.precision import Precision
from kerncheck.numerics.sensitivity import finite
from kerncheck.numerics.slack import nearer
from kerncheck.ops.base.assessment import assess, explain
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.slack import slack_by_output
from kerncheck.runners.trace import Observation
from kerncheck.tracing.trace import Fault

Observe = Callable[[Sequence[Call]], Observation | None]

SHRINKS = 4
"""An error is one of rounding only if it is so many times smaller in float64."""


def reconsidered(case_run: CaseRun, observe: Observe) -> CaseRun:
    """All that a wide rerun can tell of a case that stands alone."""
    case_run = looked_at_closely(excused(case_run, observe), observe)
    if loses_precision(case_run, observe):
        case_run.faults[OUTPUT] = replace(case_run.faults[OUTPUT], is_rounding=True)
    return case_run


def excused(case_run: CaseRun, observe: Observe) -> CaseRun:
    """Passes a failure that noise in the inputs explains, if the kernel is right in float64.

    A case that cannot be rerun wholly wide passes too, and is left to `settle_rearrangements`.
    """
    if not (lenient := within_input_noise(case_run)):
        return case_run
    lenient.as_written, wide = case_run, Rerun(case_run, observe, "f64")
    lenient.is_confirmed = wide.is_right
    return case_run if wide.is_whole and not wide.is_right else lenient


def within_input_noise(case_run: CaseRun) -> CaseRun | None:
    """The failed case as a pass, if it would be one for a kernel whose logic is right."""
    op, precision, faults = case_run.op, case_run.precision, case_run.faults
    is_strict = "as-written" in precision or "single-rounding" in precision
    if is_strict or not op.accuracy.allows_rearranging or op.accuracy_under(precision):
        return None
    # Past 2^31 elements, wrong values are reported as a launch limit.
    is_of_values = has_wrong_values(case_run) or (case_run.call.is_far and len(faults) == 1)
    if not is_of_values or case_run.observation.output is None:
        return None
    precision = replace(precision, is_rearranged=True)
    lenient = judge(op, case_run.calls, case_run.observation, precision, case_run.probe)
    return None if lenient.faults else lenient


def hides_logic(op: Op, precision: Precision, formats: Iterable[str]) -> bool:
    """Whether rounding to one of these formats could hide what a wide rerun would show."""
    is_declared = "approximate" in precision or op.accuracy_under(precision)
    return bool(_epsilon_of_16_bits(formats)) and op.accuracy.judges_logic and not is_declared


def looked_at_closely(case_run: CaseRun, observe: Observe) -> CaseRun:
    """Fails a pass in a 16-bit format whose error stays when nothing is rounded to 16 bits."""
    if case_run.outcome[0] != "passed" or not _hides_logic(case_run):
        return case_run
    single = Rerun(case_run, observe, "f32")
    if not single.logic_error:
        return replace(case_run, is_confirmed=case_run.is_confirmed or single.is_whole)
    double = Rerun(case_run, observe, "f64")
    # A rerun that strays from the kernel's own result has lost something, such as a rounding
    # that was made on purpose by adding a large number.
    if not (double.is_whole and double.is_within_budget):
        return case_run
    if found := double.logic_error:
        if _errors(found).max() > SLIGHT * _largest(found):
            return case_run
        shown, message = double, f"in float64, {explain(found)}"
    elif found := _visible(single.logic_error, case_run):
        shown, message = single, explain(found)
    else:
        return case_run
    fault = Fault("wrong-value", message, is_hidden=True, is_rounding=shown is single)
    changes = {"assessment": found, "faults": {OUTPUT: fault}, "wide_output": shown.outputs}
    return replace(case_run, as_written=None, **changes)  # type: ignore[arg-type]


def loses_precision(case_run: CaseRun, observe: Observe) -> bool:
    """Whether the wrong values of a failure are right in float64."""
    return has_wrong_values(case_run) and Rerun(case_run, observe, "f64").mends


def assess_logic(
    op: Op, wides: Sequence[Array], arguments: Arguments, precision: Precision
) -> AccuracyResult | None:
    """The first output of a wide rerun that is wrong."""
    candidate = Candidate(wides[0], op.definition, arguments, precision)
    factors = slack_by_output(op, precision.slack)
    with np.errstate(all="ignore"):
        found = op.accuracy.assess_logic(wides, candidate)
        if any(it.wrong is not None for it in found) and precision.slack:
            each = zip(found, factors, strict=True)
            shown = [
                it.got if it.wrong is None else nearer(it.got, it.expected, by) for it, by in each
            ]
            again = op.accuracy.assess_logic(shown, candidate)
            found = [replace(it, wrong=new.wrong) for it, new in zip(found, again, strict=True)]
    named = (replace(it, name=name) for it, name in zip(found, op.outputs, strict=True))
    return next((it for it in named if it.wrong is not None), None)


@dataclass
class Rerun:
    """A case's calls again, with `width` in place of the narrower floats."""

    case_run: CaseRun
    observe: Observe
    width: Width

    @cached_property
    def _observation(self) -> Observation:
        calls = self.case_run.calls
        is_too_large = self.case_run.assessment is None or any(it.is_sparse for it in calls)
        if is_too_large or self.case_run.observation.trace.has_ptx:
            return Observation()
        wide = [replace(it, width=self.width, is_sampled=False) for it in calls]
        return self.observe(wide) or Observation()

    @cached_property
    def outputs(self) -> Sequence[Array]:
        """Empty if the kernel cannot be rerun."""
        seen, own = self._observation, self.case_run.observation.output or ()
        shapes = [it.shape for it in seen.output or ()]
        is_alike = seen.widened and shapes == [it.shape for it in own]
        return (seen.output or ()) if is_alike else ()

    @property
    def is_whole(self) -> bool:
        return bool(self.outputs) and self._observation.widened == "wholly"

    @cached_property
    def _rounded(self) -> list[Array]:
        """In the formats of the operator's results."""
        results = self.case_run.op.results(self.case_run.call.arguments)
        with np.errstate(all="ignore"):
            return [
                it.format.round(widen(wide))
                if format_of(wide).is_float
                else wide.view(it.format.dtype)
                for wide, it in zip(self.outputs, results, strict=True)
            ]

    @cached_property
    def is_within_budget(self) -> bool:
        """Whether its results would pass, if rounded as the kernel's own are."""
        run = self.case_run
        if not self.outputs or self._is_mistyped:
            return False
        return not assess(
            run.op, self._rounded, run.call.arguments, run.precision, run.probe
        ).failed

    @property
    def _is_mistyped(self) -> bool:
        """As a NumPy kernel's results may be, when it is given a format that it does not know."""
        pairs = zip(self.outputs, self.case_run.observation.output or (), strict=True)
        return any(
            wide.dtype != own.dtype and not (format_of(wide).is_float and format_of(own).is_float)
            for wide, own in pairs
        )

    @cached_property
    def logic_error(self) -> AccuracyResult | None:
        """What is wrong with its results, by a standard far finer than 16 bits."""
        run = self.case_run
        if not (self.is_whole and _hides_logic(run)):
            return None
        return assess_logic(run.op, self.outputs, run.call.arguments, run.precision)

    @property
    def is_right(self) -> bool:
        return self.is_within_budget and not self.logic_error

    @property
    def mends(self) -> bool:
        """Whether it is right, and not just near enough for a slight fault to pass."""
        found = self.case_run.assessment
        if found is None or not self.is_right:
            return False
        # Given other formats, a NumPy kernel may take another path.
        if not (self.is_whole or self.case_run.is_slight):
            return False
        wide = self.outputs[self.case_run.op.outputs.index(found.name)]
        if found.wrong is None or not format_of(wide).is_float:
            return True
        return bool(_errors(replace(found, got=wide)).max() * SHRINKS <= _errors(found).max())


def _hides_logic(case_run: CaseRun) -> bool:
    return hides_logic(case_run.op, case_run.precision, _formats(case_run))


def _formats(case_run: CaseRun) -> list[str]:
    return [it.format for it in case_run.call.operands.values()]


def _epsilon_of_16_bits(names: Iterable[str]) -> float:
    """Of the coarsest such float among the formats, or else 0."""
    formats = (FORMATS[it] for it in names)
    return max((float(it.epsilon) for it in formats if it.is_float and it.bits == 16), default=0)


def has_wrong_values(case_run: CaseRun) -> bool:
    """And no other fault. NaN and infinities come of lost range, if not of wrong logic."""
    fault, found = case_run.faults.get(OUTPUT), case_run.worst
    if not (fault and found) or len(case_run.faults) > 1 or fault.poison or fault.is_hidden:
        return False
    return found.wrong is None or bool(np.isfinite(_errors(found)).all())


def _visible(found: AccuracyResult, case_run: CaseRun) -> AccuracyResult | None:
    """Those errors of f32 arithmetic which outweigh the rounding of the kernel's own result."""
    assert found.wrong is not None and case_run.observation.output
    at = case_run.op.outputs.index(found.name)
    own = replace(found, got=case_run.observation.output[at])
    factor = slack_by_output(case_run.op, case_run.precision.slack)[at]
    least = 2 * factor * _epsilon_of_16_bits(_formats(case_run)) * _largest(found)
    with np.errstate(all="ignore"):
        each = (abs(widen(it.got) - it.expected) > least for it in (found, own))
        wrong = if_any(found.wrong & next(each) & next(each))
    return None if wrong is None else replace(own, wrong=wrong)


def _errors(found: AccuracyResult) -> Array:
    """Of the wrong elements."""
    with np.errstate(all="ignore"):
        return np.asarray(abs(widen(found.got) - widen(found.expected)))[found.wrong]


def _largest(found: AccuracyResult) -> float:
    return float(finite(abs(widen(found.expected))).max())
