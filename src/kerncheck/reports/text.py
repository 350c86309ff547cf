"""A report as labelled lines, from which every format but JSON is made."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # The command line imports this module before it knows that it needs NumPy.
    from kerncheck.engine.verdict import Verdict

Line = tuple[str, str]
"""A label and its text. A heading's label is its verdict in capitals."""

LABEL_WIDTH = 11
HEADINGS = {
    "wrong-value": "wrong values",
    "wrong-shape": "wrong shape",
    "wrong-dtype": "wrong format",
    "bad-draws": "bad random numbers",
    "unwritten": "unwritten output",
    "uninitialised": "uninitialised memory",
    "out-of-bounds": "out-of-bounds access",
    "input-modified": "modified input",
    "race": "race",
    "launch-limit": "launch limit",
    "crash": "crash",
    "timeout": "timeout",
}
"""For each kind of fault."""


class Reportable(Protocol):
    """The result of any command that gives a verdict."""

    @property
    def verdict(self) -> "Verdict": ...

    def lines(self) -> Iterator[Line]: ...

    def to_dict(self) -> dict[str, Any]: ...


def heading_of(kind: str, lost_precision: bool = False) -> str:
    return "lost precision" if lost_precision else HEADINGS.get(kind, kind)


def heading_when(heading: str, when: str) -> str:
    return f"{heading} when {when}" if when else heading


def plain(line: Line) -> str:
    label, text = line
    if not label.islower():
        return f"{label} {text}".rstrip() if label else text
    return f"  {label:{LABEL_WIDTH}}" + text.replace("\n", "\n" + " " * (LABEL_WIDTH + 2))


def printable(text: str) -> str:
    """Escapes characters that could control a terminal, break XML or reverse a line."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


@dataclass
class Section:
    """A heading and the lines under it."""

    verdict: str
    title: str
    details: list[Line] = field(default_factory=list)


def sections(lines: Iterable[Line]) -> list[Section]:
    """One for each finding, in order, and a last one for the check as a whole."""
    found: list[Section] = []
    for label, text in filter(any, lines):
        if label.isupper():
            found.append(Section(label, text))
        elif found:
            found[-1].details.append((label, text))
    return found
