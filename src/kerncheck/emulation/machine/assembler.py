"""Collects a kernel's instructions. A pure one is made once, and moved out of loops."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kerncheck.emulation.machine.instruction import Handler
from kerncheck.emulation.machine.program import Call, Probe, Uses
from kerncheck.formats import FORMATS
from kerncheck.tracing.sites import Site

LANE_BITS = 4

Layout = tuple[int | None, ...]
"""For each bit of an element's position in memory, that bit of its row-major index in the tile.

A tile's size is a power of two, so broadcasts, reshapes and transposes only relabel bits. The tile
is constant along a bit of the index that is not listed. The first four positions are a vector's
lanes, and only they may be `None`, in which case the lanes repeat.
"""
SCALAR: Layout = (None,) * LANE_BITS


class _Types(dict[str, np.dtype[Any]]):
    def __missing__(self, name: str) -> np.dtype[Any]:
        return self.setdefault(name, FORMATS[name].dtype)


DTYPES = _Types(
    {
        **{f"i{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
        "i1": np.dtype(bool),
        "ptr": np.dtype(np.uint64),
    }
)
"""As in LLVM, integers have no sign: an operation that cares says which it means."""

INSTRUCTION_TICKS = 3
"""A tick is roughly a nanosecond."""


@dataclass(eq=False, slots=True)
class Slot:
    """A part of the frame, which is the memory of one program's values."""

    size: int
    writers: list[Statement] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Label:
    pass


@dataclass(eq=False, slots=True)
class Scope:
    """Code that runs from its start. Of two scopes whose values are in use, the newer is inner."""

    age: int
    items: list[Statement | Label | Scope] = field(default_factory=list)
    known: dict[object, Tile] = field(default_factory=dict)


class Tile(NamedTuple):
    slot: Slot
    dtype: str
    layout: Layout
    scope: Scope
    offset: int = 0

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype].itemsize


@dataclass(eq=False, slots=True)
class Statement:
    run: Handler
    twin: Handler
    constants: tuple[Any, ...]
    output: Tile | None
    arguments: tuple[Tile | Label | int, ...]
    ticks: int
    probe: int = 0
    has_effect: bool = False
    """Without one, it is left out unless its output is used."""
    overwritable: Collection[Slot] = ()
    """Inputs whose place the output may take, as each element is read before it is written."""

    @property
    def inputs(self) -> list[Tile]:
        return [argument for argument in self.arguments if type(argument) is Tile]


class Assembler:
    def __init__(self) -> None:
        self.site = Site()
        """The line that is being translated."""
        self._ages = itertools.count()
        self.launch, self.program = self.new_scope(), self.new_scope()
        """What runs once for the whole grid, and once for each program."""
        self.scope = self.program
        self.probes: dict[Probe, int] = {}
        self.calls: list[Call] = []
        self.arguments: list[Tile] = []
        self.accesses: list[tuple[Tile, Uses]] = []
        self.offsets: dict[Tile, tuple[Tile, Tile, int]] = {}
        """Of pointers that are a sum: the base, the i32 index, and the size of an element."""
        self.undefined: list[Statement] = []
        """Those that make undefined values."""
        self.polls = 0
        self.follows_poison = False
        """Whether values that are read from uninitialised memory count as undefined."""

    def new_scope(self) -> Scope:
        return Scope(next(self._ages))

    @contextmanager
    def nested(self) -> Iterator[None]:
        """It joins the code at its end, and so follows whatever was moved out of it."""
        outer, self.scope = self.scope, self.new_scope()
        yield
        outer.items.append(self.scope)
        self.scope = outer

    def probe(self, kind: str, text: str = "") -> int:
        return self.probes.setdefault(Probe(kind, self.site, text), len(self.probes))

    def allocate(self, dtype: str, layout: Layout) -> Tile:
        return Tile(Slot(DTYPES[dtype].itemsize << len(layout)), dtype, layout, self.scope)

    def compute(
        self,
        run: Handler,
        constants: tuple[Any, ...],
        dtype: str,
        layout: Layout,
        *arguments: Tile | int,
        ticks: int,
        scope: Scope | None = None,
        overwritable: Collection[Slot] = (),
    ) -> Tile:
        """The result of a pure instruction, which must be safe to run on any values."""
        scope = scope or self.launch
        for argument in arguments:
            if type(argument) is Tile and argument.scope.age > scope.age:
                scope = argument.scope
        key = run, constants, dtype, layout, arguments
        if (result := scope.known.get(key)) is None:
            slot = Slot(DTYPES[dtype].itemsize << len(layout))
            result = scope.known[key] = Tile(slot, dtype, layout, scope)
            statement = Statement(run, run, constants, result, arguments, ticks + INSTRUCTION_TICKS)
            statement.overwritable = overwritable
            slot.writers.append(statement)
            scope.items.append(statement)
        return result

    def emit(
        self,
        run: Handler,
        twin: Handler,
        constants: tuple[Any, ...],
        output: Tile | None,
        *arguments: Tile | Label | int,
        ticks: int = 0,
        probe: int = 0,
        has_effect: bool = True,
    ) -> None:
        """An instruction that stays where it is put."""
        statement = Statement(
            run, twin, constants, output, arguments, ticks + INSTRUCTION_TICKS, probe, has_effect
        )
        if output:
            output.slot.writers.append(statement)
        self.scope.items.append(statement)

    def place(self, label: Label) -> None:
        self.scope.items.append(label)
