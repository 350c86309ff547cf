"""What is kept of each case."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from kerncheck.cases.case import Case
from kerncheck.cases.layouts import UNSTRIDED
from kerncheck.engine.case_run import CaseRun, Outcome, Symptom, settings_of
from kerncheck.ops.base.op import FORMAT_ATTRIBUTES
from kerncheck.ops.base.structure import Fact
from kerncheck.tracing.trace import Fault, Settings, Trace


@dataclass(frozen=True)
class Result:
    case: Case
    outcome: Outcome
    reason: str = ""
    """Why it was neither passed nor failed."""
    faults: Mapping[Symptom, Fault] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    raised: bool = False
    """Whether it ended in an exception that may be a refusal."""
    settings: Settings = field(default_factory=dict)
    configs: int = 1
    """How many configs the largest autotuner in the call has."""
    strided: frozenset[str] = frozenset()
    """The operands that are not contiguous."""
    index_facts: frozenset[Fact] = frozenset()
    is_slight: bool = False
    """Whether its errors are no larger than some rounding could make them."""
    launches: bool = False
    """Whether it launched a Triton kernel."""
    max_ulps: float | None = None
    """The largest error in its output, if that was judged."""
    site: str = ""
    """The line that raised, if one did."""
    refused_non_finite: bool = False
    """Whether it raised on inputs that hold NaN or an infinity."""
    trace: Trace = field(default_factory=Trace)
    as_written: "Result | None" = None
    """If it passes only as a rearrangement of the definition, the failure that it is otherwise."""
    is_confirmed: bool = False
    """Whether a wide rerun of this very case has shown its logic to be right."""

    @classmethod
    def of(cls, case: Case, case_run: CaseRun) -> "Result":
        outcome, reason = case_run.outcome
        trace, operands = case_run.observation.trace, case_run.call.operands
        raised, found = case_run.observation.raised, case_run.worst
        if outcome == "unjudged" and found and case_run.op.accuracy.is_data_dependent:
            # It is the case's own fault if extreme values or a trivial axis leave nothing to judge.
            is_plain = case.values == "normal" and not case.layouts and found.got.size >= 64
            outcome = outcome if is_plain and 1 not in case.sizes.values() else "outside"
        return cls(
            case,
            outcome,
            reason,
            faults=case_run.faults if outcome == "failed" else {},
            notes=tuple(case_run.notes),
            raised=raised is not None and not raised.is_bug,
            settings=settings_of(trace),
            configs=max((len(tuner.configs) for tuner in trace.tuners), default=1),
            strided=frozenset(name for name, it in operands.items() if not it.is_contiguous),
            index_facts=case_run.index_facts,
            is_slight=case_run.is_slight,
            launches=bool(trace.launches),
            max_ulps=found.max_ulps if found else None,
            site=raised.site if raised else "",
            refused_non_finite=raised is not None and not case_run.is_finite,
            trace=replace(trace, launches=list({it.kernel: it for it in trace.launches}.values())),
            as_written=cls.of(case, case_run.as_written) if case_run.as_written else None,
            is_confirmed=case_run.is_confirmed,
        )

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    @property
    def accepted(self) -> bool:
        """Whether the kernel took the case on, rightly or not."""
        return self.outcome in ("passed", "failed") and not self.raised

    @property
    def is_at_limit(self) -> bool:
        """Whether a launch limit is all that is wrong with it."""
        return list(self.faults) == ["launch-limit"]

    @property
    def layouts(self) -> set[str]:
        """Those of its layouts that make a difference at its sizes."""
        layouts = self.case.layouts.items()
        return {it for name, it in layouts if name in self.strided or it in UNSTRIDED}

    @property
    def source(self) -> str:
        """Identifies a refusal: its line, or else the kernel's own message without the sizes."""
        return self.site or "".join(filter(str.isalpha, self.reason))

    @property
    def traits(self) -> set[Hashable]:
        """The formats, ranks, layouts and lists that a kernel may simply not be written for."""
        case = self.case
        traits: set[Hashable] = {case.format, ("index", case.index_format), case.form.axes}
        traits |= {(name, it) for name, it in case.attrs.items() if name in FORMAT_ATTRIBUTES}
        lists = ((name, it) for name, it in case.form.attrs.items() if isinstance(it, tuple))
        traits |= {(name, tuple, min(len(it), 2)) for name, it in lists}
        for name, layout in case.layouts.items():
            # Whether a layout can be viewed in another shape depends on which axes are trivial.
            shapes = [case.shapes[name]] if name in case.shapes else case.shapes.values()
            traits.add((name, layout, tuple(size > 1 for shape in shapes for size in shape)))
        return traits
