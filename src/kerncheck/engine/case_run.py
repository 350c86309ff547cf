"""Runs one case and judges it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Final, Literal, NamedTuple

import numpy as np

from kerncheck.cases.call import SAMPLE_WORK, Call
from kerncheck.cases.cuts import case_of
from kerncheck.cases.memory import holds
from kerncheck.engine.sampling.sample import TOO_LARGE_TO_JUDGE, judge_sample
from kerncheck.engine.sampling.whole import Whole
from kerncheck.errors import NoRule, OutsideDomain
from kerncheck.formats import Array, format_of, widen
from kerncheck.numerics.accuracy import AccuracyResult, Candidate, Probe
from kerncheck.numerics.precision import Precision
from kerncheck.ops.base.assessment import STAGED, VACUOUS, assess, explain, misfit, typed
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.structure import Fact
from kerncheck.runners.trace import Observation
from kerncheck.tracing.trace import WRAP_LIMIT, Fault, Kind, Settings, Trace

Outcome = Literal["passed", "failed", "declined", "skipped", "unjudged", "untested", "outside"]
"""The last is for a case that the reference rejects, or leaves undetermined."""

OUTPUT: Final = "output"
"""The symptom of a wrong element. One cause may show as a wrong, unwritten or stray value."""


class Thrown(NamedTuple):
    """The symptom of an exception."""

    type: str
    site: str


Symptom = Kind | Literal["output"] | Thrown
"""Failures with different symptoms are explained separately."""

POISONED = {
    "unwritten": "is never written (it holds uninitialised memory)",
    "padding": "comes from memory that is no element of an input",
}
SLIGHT = 1 / 32
"""An error below this share of the largest expected value is within 8 roundings of bf16."""
TF32 = "f32 products are judged at TF32, which the kernel's tl.dot asks for or defaults to"
REARRANGED = (
    "it rounds in other places than the reference, to no more effect than rounding its inputs"
)


@dataclass
class CaseRun:
    """One call, what came of it, and what is wrong with that."""

    op: Op
    calls: Sequence[Call]
    observation: Observation
    precision: Precision
    probe: Probe | None
    assessment: AccuracyResult | None = None
    """Of the worst output, if the outputs were judged whole."""
    of_part: AccuracyResult | None = None
    """Or else of the worst part. Its positions are not those of the output."""
    faults: dict[Symptom, Fault] = field(default_factory=dict)
    outside: str = ""
    """Why the case is outside the reference's domain."""
    as_written: "CaseRun | None" = None
    """If it passes only as a rearrangement of the definition, the failure that it is otherwise."""
    is_confirmed: bool = False
    """Whether a wide rerun of this very case has shown its logic to be right."""
    wide_output: Sequence[Array] = ()
    """For a fault that `is_hidden`, what shows it."""

    @property
    def call(self) -> Call:
        return self.calls[-1]

    @property
    def worst(self) -> AccuracyResult | None:
        return self.assessment or self.of_part

    @property
    def outcome(self) -> tuple[Outcome, str]:
        raised = self.observation.raised
        if self.outside:
            return "outside", self.outside
        if raised and raised.deliberate:
            return "declined", str(raised)
        if self.faults:
            return "failed", ""
        if self.observation.skip_reason:
            return self.observation.skip_reason
        if self.worst and self.worst.vacuous:
            return "unjudged", VACUOUS
        return "passed", ""

    @property
    def is_only_biased(self) -> bool:
        found = self.worst
        return bool(found and found.bias and found.wrong is None and len(self.faults) == 1)

    @property
    def is_slight(self) -> bool:
        """Whether the errors are no larger than some rounding could make them."""
        if self.worst is None or OUTPUT not in self.faults:
            return False
        got, expected = widen(self.worst.got), widen(self.worst.expected)
        with np.errstate(all="ignore"):
            return bool(np.abs(got - expected).max() < np.abs(expected).max() * SLIGHT)

    @property
    def index_facts(self) -> frozenset[Fact]:
        facts: set[Fact] = set()
        if self.op.structures and (case := case_of(self.op, self.call.arguments)):
            for name, structure in self.op.structures.items():
                if (values := self.call.operands[name].values) is not None and values.size:
                    facts |= {*structure.facts(values, structure.axis.size(case.sizes))}
        for name, role in self.op.indices.items():
            if (operand := self.call.operands.get(name)) and operand.values is not None:
                lines = role.lines(operand.values, self.call.attrs)
                ordered = np.sort(lines)
                if (ordered[..., 1:] == ordered[..., :-1]).any():
                    facts.add("repeated")
                if (ordered != lines).any():
                    facts.add("unsorted")
        return frozenset(facts)

    @property
    def is_finite(self) -> bool:
        """Whether no input holds NaN or an infinity."""
        inputs = (it.values for it in self.call.operands.values() if it.values is not None)
        return all(np.isfinite(widen(values)).all() for values in inputs)

    @property
    def notes(self) -> list[str]:
        trace, staged = self.observation.trace, self.worst and self.worst.staged
        rounding = [REARRANGED] if self.as_written else [STAGED] if staged else []
        return [*trace.notes, *([TF32] if trace.tf32 else []), *rounding]


def judge(
    op: Op,
    calls: Sequence[Call],
    observation: Observation,
    precision: Precision,
    probe: Probe | None,
) -> CaseRun:
    precision = precision | "tf32" if observation.trace.tf32 else precision
    case_run = CaseRun(op, calls, observation, precision, probe)
    if case_run.call.is_shape_only:
        limits = [fault for fault in observation.trace.faults if fault.kind == "launch-limit"]
        case_run.faults = {fault.kind: fault for fault in limits}
        observation.skip_reason = "untested", "only its launch was looked at"
        return case_run
    try:
        if op.is_opaque:
            op.results(case_run.call.arguments)
        _judge(case_run)
    except OutsideDomain as refusal:
        case_run.faults, case_run.outside = {}, str(refusal)
    except NoRule as gap:
        observation.skip_reason = "unjudged", str(gap)
    return case_run


def _judge(case_run: CaseRun) -> None:
    op, observation = case_run.op, case_run.observation
    if raised := observation.raised:
        case_run.faults[Thrown(raised.type, raised.site)] = Fault("crash", str(raised), raised.site)
        return
    for fault in observation.trace.faults:
        if fault.limit == WRAP_LIMIT and not case_run.call.is_far:
            fault = replace(fault, kind="out-of-bounds", limit="")  # These tensors are not huge.
        if not (fault.only_writes and op.any_writer and op.any_writer(**case_run.call.arguments)):
            case_run.faults.setdefault(fault.kind, fault)
    # After a race, or a write to elements that overlap, the values say nothing more.
    overlapping = any(0 in it.geometry.strides for it in case_run.call.operands.values())
    spoiled = "race" in case_run.faults or (overlapping and "input-modified" in case_run.faults)
    if observation.output is not None and not spoiled:
        _judge_output(case_run, observation.output)
    if observation.earlier_output and observation.output and not case_run.faults:
        _judge_draws(case_run, [observation.earlier_output, observation.output])
    if observation.cuda_output and not case_run.faults:
        _judge_output(case_run, observation.cuda_output)
        if case_run.faults:
            observation.trace.notes.append("it is wrong only in its path for CUDA tensors")
    for other in () if case_run.faults else observation.other_outputs:
        rerun = replace(case_run, faults={})
        _judge_output(rerun, other)
        for fault in rerun.faults.values():
            message = f"is right in one run, but in another {fault.message}"
            case_run.faults["race"] = Fault("race", message)
    if case_run.call.is_far and case_run.faults and "launch-limit" not in case_run.faults:
        fault = next(iter(case_run.faults.values()))
        message = f"goes wrong at offsets past 2^31: {fault.message}"
        case_run.faults = {
            "launch-limit": Fault("launch-limit", message, fault.site, limit=WRAP_LIMIT)
        }


def _judge_output(case_run: CaseRun, returned: Sequence[Array]) -> None:
    op, arguments = case_run.op, case_run.call.arguments
    outputs = op.results(arguments)
    if problem := misfit(returned, outputs):
        only = format_of(typed(returned, outputs)[0]).name if len(outputs) == 1 else ""
        kind, message = problem
        case_run.faults[kind] = Fault(kind, message, returned=only if kind == "wrong-dtype" else "")
        return
    gots, precision, probe = typed(returned, outputs), case_run.precision, case_run.probe
    has_marks = case_run.observation.trace.sampled is not None
    whole = Whole(op, arguments, gots, precision, probe, has_marks)
    if has_marks or (case_run.call.is_sampled and whole.work({}) > SAMPLE_WORK):
        sample = judge_sample(whole)
        sample.describe(case_run.observation.trace, whole)
        if not sample.worst:
            case_run.observation.skip_reason = "untested", TOO_LARGE_TO_JUDGE
        case_run.of_part, message = sample.worst or (None, "")
    else:
        case_run.assessment = assess(op, gots, arguments, precision, probe)
        message = explain(case_run.assessment)
    if case_run.worst and case_run.worst.is_of_draws:  # No element in particular is wrong.
        case_run.assessment, case_run.faults[OUTPUT] = None, Fault("bad-draws", message)
    elif case_run.worst and case_run.worst.failed:
        # Of a part, the report has no map, so the message must say where.
        subject = message.partition(" is ")[0] if case_run.of_part else "output"
        case_run.faults[OUTPUT] = _fault_of(case_run.worst, message, subject)


def _judge_draws(case_run: CaseRun, returned: Sequence[Sequence[Array]]) -> None:
    """Compares the random numbers of the last two calls."""
    op, calls = case_run.op, []
    for call, outputs in zip(case_run.calls[-2:], returned, strict=True):
        if misfit(outputs, results := op.results(call.arguments)):
            return
        gots = typed(outputs, results)
        calls.append((gots, Candidate(gots[0], op.definition, call.arguments, case_run.precision)))
    if name := op.accuracy.repeated(*calls):
        message = f"`{name}` is the same as in the call before, though no seed is an argument"
        case_run.assessment, case_run.faults[OUTPUT] = None, Fault("bad-draws", message)


def _fault_of(found: AccuracyResult, message: str, subject: str) -> Fault:
    got = found.got
    wrong = got[np.False_ if found.wrong is None else found.wrong]
    is_wide = got.itemsize > 1  # One wrong byte in 256 looks like poison by chance.
    if wrong.size and holds(wrong, "unwritten").mean() > (0 if is_wide else 0.9):
        return Fault("unwritten", f"{subject} {POISONED['unwritten']}", poison="unwritten")
    if is_wide and holds(wrong, "padding").any():
        return Fault("wrong-value", f"{subject} {POISONED['padding']}", poison="padding")
    return Fault("wrong-value", message)


def settings_of(trace: Trace) -> Settings:
    """The autotune configs that were used, and the other constants that look like tile sizes."""
    settings: Settings = {}
    for launch in trace.launches:
        for name, value in launch.constants.items():
            if _is_tile(name, value):
                settings.setdefault(name, value)
    for tuner in trace.tuners:
        for name, value in tuner.configs[tuner.chosen].items():
            varies = any(config.get(name) != value for config in tuner.configs)
            if varies and not name.startswith("num_"):
                settings.setdefault(name, value)
    return settings


def tiles_of(settings: Mapping[str, object]) -> dict[str, int]:
    return {k: v for k, v in settings.items() if isinstance(v, int) and v > 1 and _is_tile(k, v)}


def _is_tile(name: str, value: object) -> bool:
    if not isinstance(value, int) or isinstance(value, bool):
        return False
    is_named_so = re.search("block|tile|chunk|group|split|^b[mnkd]$", name, re.IGNORECASE)
    return bool(is_named_so) or (value >= 4 and value.bit_count() == 1)
