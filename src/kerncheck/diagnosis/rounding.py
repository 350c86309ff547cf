"""Says whether a cause's wrong values come of lost precision or of wrong logic."""

from typing import Literal, NamedTuple

from kerncheck.diagnosis.cause import Cause
from kerncheck.diagnosis.known_bugs import LostPrecision
from kerncheck.engine.budget import MOST_STEPS
from kerncheck.engine.case_run import OUTPUT, CaseRun
from kerncheck.engine.wide import Rerun, has_wrong_values, within_input_noise

Logic = Literal["", "right", "wrong", "hidden"]


class Rounding(NamedTuple):
    is_lost: bool = False
    logic: Logic = ""
    """Empty where the errors are plainly not those of rounding, or nothing can be said."""
    is_excusable: bool = False
    """Whether the smallest case, by itself, might pass as a rearrangement."""
    is_ruled_out: bool = False
    """Whether the errors stay in float64, so that no bug of rounding is their cause."""


def rounding_of(cause: Cause, case_run: CaseRun | None, bug: str) -> Rounding:
    """`case_run` is that of the smallest case, and `bug` the known one that fits."""
    if case_run is None or cause.reproducer.symptom != OUTPUT:
        return Rounding()
    if (fault := case_run.faults[OUTPUT]).is_hidden:
        return Rounding(fault.is_rounding, "right" if fault.is_rounding else "hidden")
    # A rerun may be right merely because it is another call.
    if cause.is_intermittent or cause.subject == "state" or not has_wrong_values(case_run):
        return Rounding()
    reproducer = cause.reproducer
    wide = Rerun(case_run, reproducer.case_runner.observer(MOST_STEPS), "f64")
    is_excusable = within_input_noise(case_run) is not None
    if wide.mends:
        return Rounding(True, "right", is_excusable)
    if wide.is_whole and not wide.is_right:
        return Rounding(logic="wrong" if cause.is_slight else "", is_ruled_out=True)
    return Rounding(isinstance(bug, LostPrecision), "", is_excusable and wide.is_right)
