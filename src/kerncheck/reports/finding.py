"""A finding: what diagnosis learnt about one cause of failure, in words."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from kerncheck.cases.case import Case
from kerncheck.cases.memory import holds
from kerncheck.cases.values import as_made
from kerncheck.cases.wording import counted, describe, difference, either
from kerncheck.diagnosis.explanation import Explanation
from kerncheck.diagnosis.picture import Picture
from kerncheck.diagnosis.rounding import Logic
from kerncheck.diagnosis.suspects import Suspect
from kerncheck.engine.case_run import POISONED
from kerncheck.ops.base.op import Op
from kerncheck.reports.conditions import any_of, assumption, excluding_flags
from kerncheck.reports.error_map import error_map, region
from kerncheck.reports.text import Line, clipped, heading_of, heading_when
from kerncheck.tracing.trace import Kind, Settings

MOST_PASSES = 3
LONGEST_SOURCE = 100
LOGIC: dict[Logic, str] = {
    "": "",
    "right": "right: the errors vanish when it is rerun in float64",
    "wrong": "wrong: the errors stay when it is rerun in float64",
    "hidden": "wrong, by less than 16-bit rounding (--precision approximate allows it)",
}


@dataclass(frozen=True)
class Finding:
    """One cause of failure. A text is empty where nothing is known.

        for finding in kc.check(kernel, "index_select").findings:
            print(finding.kind, finding.case.shapes, finding.when)

    Attributes:
        kind: What went wrong, such as `"wrong-value"`, `"unwritten"` or `"race"`.
        case: The smallest case that shows it.
        count: How many cases it made fail.
        smallest: That case in words, as `x f32[1], dim=0, index i64[1026]`.
        pattern: Which elements are wrong, or what the kernel did at which line.
        when: What the failing cases have in common, as `the loop at line 20 runs twice` or
            `x is transposed`.
        when_inputs: The same in terms of the inputs alone, as `K > 1025`.
        passes: Single changes to the smallest case with which it passes.
        after: The call that must come first.
        cause: A known bug that reproduces the output, or what the kernel assumes.
        lost_precision: Whether its wrong values come of rounding, and not of wrong logic.
        logic: What a rerun in float64 says of errors that may be rounding.
        narrow: The flags that leave out the cases that show it.
        site: The source line to blame, as `file.py:31`.
        suspects: Up to three lines at which to mend it, likeliest first, each as `file.py:31`.
        sources: The text of each of those, where it is known.
        settings: The tile sizes and autotune config of the smallest case.
        map: Where its errors lie, by rows: `#` all wrong, `+` some wrong, `.` right.
        bundle: The saved case, for `kerncheck replay`.
        picture: The data of the HTML report's heat map.
    """

    kind: Kind
    case: Case
    count: int
    smallest: str
    pattern: str
    when: str = ""
    passes: tuple[str, ...] = ()
    after: str = ""
    cause: str = ""
    narrow: str = ""
    site: str = ""
    settings: Settings = field(default_factory=dict)
    map: tuple[str, ...] = ()
    bundle: Path | None = None
    picture: Picture | None = field(default=None, repr=False)
    suspects: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    when_inputs: str = ""
    lost_precision: bool = False
    logic: str = ""

    @classmethod
    def of(cls, op: Op, found: Explanation) -> "Finding":
        wrong = found.assessment.wrong if found.assessment else None
        suspects = found.suspects or [Suspect(it) for it in [found.fault.site] if it]
        others = ", and in other cases" if found.is_partial else ""
        return cls(
            kind=found.fault.kind,
            case=as_made(op, found.case),
            count=found.count,
            smallest=describe(op, found.case, found.settings),
            pattern=_pattern(found),
            when=any_of(found.in_kernel or found.triggers) + others,
            when_inputs=any_of(found.triggers) + others,
            suspects=[it.site for it in suspects],
            sources=[it.source for it in suspects],
            passes=_passes(op, found),
            after=_earlier_calls(op, found.case),
            cause="; ".join(_reasons(found)),
            lost_precision=found.rounding.is_lost,
            logic=LOGIC[found.rounding.logic],
            narrow=excluding_flags(found.excludable) if found.excludable else "",
            site=found.fault.site,
            settings=found.settings,
            map=() if wrong is None else tuple(error_map(wrong)),
            picture=found.picture,
        )

    @property
    def heading(self) -> str:
        """Its kind in words, as `unwritten output`."""
        return heading_of(self.kind, self.lost_precision)

    @property
    def summary(self) -> str:
        """The finding on one line."""
        when = self.when
        if self.when_inputs not in ("", when):
            when = f"{self.when_inputs} ({when})"
        head = f"{heading_when(self.heading, when)}: {self.pattern}"
        lines = f"look at {either(self.suspects)}" if self.suspects else ""
        return "; ".join(filter(None, [head, self.cause, f"smallest case {self.smallest}", lines]))

    def details(self, is_alone: bool) -> Iterator[Line]:
        """The rows under its heading. It `is_alone` if the report has no other finding."""
        others = "the other cases pass; " if is_alone else ""
        details = {
            "smallest": self.smallest,
            "after": self.after,
            "passes": ", or ".join(f"with {change}" for change in self.passes),
            "when": self.when,
            "pattern": self.pattern,
            "map": "\n".join(self.map),
            "cause": self.cause,
            "logic": self.logic,
            "look at": "\n".join(self._suspect_rows()),
            "narrow": self.narrow and f"{others}to leave these out, add {self.narrow}",
            "replay": self.bundle and f"kerncheck replay {shlex.quote(str(self.bundle))}",
        }
        return ((label, text) for label, text in details.items() if text)

    def _suspect_rows(self) -> Iterator[str]:
        width = max(map(len, self.suspects), default=0)
        for site, source in zip_longest(self.suspects, self.sources, fillvalue=""):
            yield f"{site:{width}}   {clipped(source, LONGEST_SOURCE)}".rstrip()

    def __str__(self) -> str:
        return self.summary

    def to_dict(self) -> dict[str, Any]:
        """As the JSON report has it."""
        return vars(self) | {
            "summary": self.summary,
            "case": self.case.to_dict(),
            "bundle": self.bundle and str(self.bundle),
            "picture": self.picture and asdict(self.picture),
        }


def _pattern(found: Explanation) -> str:
    fault, assessment = found.fault, found.assessment
    if assessment is None or (wrong := assessment.wrong) is None:
        return fault.message
    if fault.poison == "unwritten" and assessment.got.itemsize > 1:
        unwritten = wrong & holds(assessment.got, "unwritten")
        wrong = unwritten if unwritten.any() else wrong
    name, count = assessment.name, int(wrong.sum())
    where = region(name, wrong)
    if fault.poison:
        where = where or f"part of {name} ({count:,} of {wrong.size:,})"
        if stores := _stores(name, found):
            return f"{where} is never written; {stores}"
        return f"{where} {POISONED[fault.poison]}"
    where = where or f"{count:,} of {counted(wrong.size, 'element')}"
    return fault.message if count == 1 else f"{where} wrong; {fault.message}"


def _stores(name: str, found: Explanation) -> str:
    """As `program 0 stores out[0:1024], and program 1 out[1:1025]`, if each stores a box."""
    programs = [str(it.program if it.program[1:] else it.program[0]) for it in found.stored]
    each = (it.elements for it in found.stored)
    boxes = [region(name, it, is_explicit=True) if it.any() else "nothing" for it in each]
    if not (boxes and all(boxes)):
        return ""
    unit = found.stored[0].unit
    last = f"{unit} {programs[1]}" if programs[0] == "0" else f"the last, {programs[1]},"
    return f"{unit} {programs[0]} stores {boxes[0]}, and {last} {boxes[1]}"


def _passes(op: Op, found: Explanation) -> tuple[str, ...]:
    if found.case.before:
        return ("no call before it",) if found.passing else ()
    ours = found.case, found.settings
    changes = (difference(op, *ours, other.case, other.settings) for other in found.passing)
    return tuple(dict.fromkeys(changes))[:MOST_PASSES]


def _earlier_calls(op: Op, case: Case) -> str:
    calls: list[Case] = []
    while case.before:
        calls.append(case := case.before)
    if len(calls) > 2:
        return f"{len(calls)} calls, the last with {describe(op, calls[0])}"
    return "; then ".join(describe(op, call) for call in reversed(calls))


def _reasons(found: Explanation) -> Iterator[str]:
    if found.known_bug:
        yield found.known_bug
    if found.moving_tiles:
        yield f"the boundary moves with {either(found.moving_tiles, 'and')}"
    if found.assumed_false:
        yield assumption(found.assumed_false)
    if found.loses_range:
        yield "finite inputs give NaN or infinity, as when a step overflows or divides by zero"
