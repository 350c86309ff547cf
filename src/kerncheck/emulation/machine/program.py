"""A kernel in the machine's code. It is plain data, so it can be cached on disk."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from kerncheck.emulation.machine.instruction import RUN, TWIN, Handler, address_of, nothing
from kerncheck.tracing.sites import Site

Verb = Literal["reads", "writes", "atomically updates"]


class Probe(NamedTuple):
    """Something that a line does, at which the machine counts coverage or reports an event."""

    kind: str
    site: Site
    text: str = ""


class Uses(NamedTuple):
    """What a kernel may do through one pointer, which decides how much shadow memory it takes."""

    reads: bool = False
    writes: bool = False
    updates: bool = False
    narrowest: int = 8
    """In bytes."""

    def __or__(self, other: "Uses") -> "Uses":
        reads, writes, updates = map(operator.or_, self[:3], other[:3])
        return Uses(reads, writes, updates, min(self.narrowest, other.narrowest))


class Call(NamedTuple):
    """A NumPy function of flat tiles, for an operation that is too rare to have a handler."""

    function: Callable[..., Any]
    tiles: tuple[tuple[np.dtype[Any], int], ...]
    """The type and the length of the result, and then of each operand."""
    takes_memory: bool = False


class Outline(NamedTuple):
    """How to run only what decides a program's loops, branches, masks and addresses."""

    skipped: list[int]
    """The rows that do not."""
    costs: dict[int, int]
    """What the words that charge for code then hold."""


@dataclass(eq=False)
class Program:
    words: np.ndarray
    handlers: dict[tuple[Handler, Handler, tuple[Any, ...]], list[int]]
    """The rows that have each handler, twin handler and constants."""
    start: int
    """The byte at which each program starts. What comes before runs once for the launch."""
    frame_bytes: int
    probes: list[Probe]
    calls: list[Call]
    argument_format: str
    """As `struct` has it."""
    uses: list[Uses]
    """For each argument."""
    indirect_uses: Uses
    """Through pointers that were loaded, or made of integers."""
    outline: Outline
    write_outline: Outline
    """As `outline`, but without the addresses of reads."""
    origin: bytes = b""
    """What its front end needs to translate it again, with edits."""

    @cached_property
    def integer_part(self) -> "Program":
        """It covers what the whole would, but stores nothing and computes few floats, if any."""
        return self.reduced_to(self.outline)

    @cached_property
    def works_in_place(self) -> bool:
        return any(it.reads and it.writes for it in self.uses)

    def with_frame_bytes(self, size: int) -> "Program":
        """The same rows, for a launch whose frame has another size."""
        resized = replace(self, frame_bytes=size)
        vars(resized)["address"] = self.address
        return resized

    def reduced_to(self, outline: Outline) -> "Program":
        words, (skipped, costs) = self.words.copy(), outline
        words[list(costs)] = list(costs.values())
        left_out = set(skipped)
        handlers = {key: [*{*rows} - left_out] for key, rows in self.handlers.items()}
        return replace(self, words=words, handlers=handlers | {(nothing, nothing, ()): skipped})

    @cached_property
    def address(self) -> int:
        """Of the first row, once every row has the addresses of its handlers."""
        for (run, twin, constants), rows in self.handlers.items():
            for position, handler in ((RUN, run), (TWIN, twin)):
                address = address_of(handler, () if handler is nothing else constants)
                for row in rows:
                    self.words[row + position : row + position + 2].view(np.int64)[0] = address
        return int(self.words.ctypes.data)
