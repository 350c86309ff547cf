"""Gives each region that can race its shadow memory, and enters regions in the machine's table."""

import ctypes
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kerncheck.cases.memory_cap import sparse
from kerncheck.emulation.machine.memory import Extent, Memory
from kerncheck.emulation.machine.program import Uses
from kerncheck.emulation.machine.races import LOCKS, SHADOWED, Table
from kerncheck.emulation.machine.state import TAG_SHIFT, State
from kerncheck.emulation.machine.uninitialised import MARKED

HUGE_BYTES = 2**26
"""From this size memory is mapped lazily, and a region is too large to copy whole."""

_ENTRY = struct.Struct("Q8q")
_FIRST_ENTRY, _UNTRACKED = State.regions.offset, (0, 0, 0, 0)


class Shadow(NamedTuple):
    tables: np.ndarray
    cell_shift: int


def enter_regions(state: State, memory: Memory, first: int, shadows: "Shadows | None") -> None:
    """The regions from tag `first`."""
    regions, offset = memory.regions, _FIRST_ENTRY + first * _ENTRY.size
    for tag in range(first, len(regions)):
        _, start, stop = regions[tag]
        flag, *shadow = shadows.fields(memory.extent(tag), start) if shadows else _UNTRACKED
        members, marks = memory.members.get(tag), memory.marks.get(tag, 0)
        gaps = (members.flags.ctypes.data, members.shift) if members else (0, 0)
        origin, flag = start + (tag << TAG_SHIFT), flag | MARKED if marks else flag
        _ENTRY.pack_into(state, offset, origin, stop - start, *gaps, marks, flag, *shadow)
        offset += _ENTRY.size


def zeros(size: int) -> np.ndarray:
    """So many bytes, which if they are many take no memory until they are written."""
    return np.zeros(size, np.uint8) if size < HUGE_BYTES else np.frombuffer(sparse(size), np.uint8)


class Shadows:
    """Arguments that are the same memory share a shadow, and locks."""

    stamp: np.dtype[Any] = np.dtype(np.uint32)
    table_count = len(Table)

    def __init__(self, memory: Memory) -> None:
        self.uses: dict[Extent, Uses] = {}
        self.of: dict[Extent, Shadow] = {}
        self._locks: dict[Extent, int] = {}
        self._memory = memory
        self.add(memory, 1)

    def add(self, memory: Memory, first: int) -> None:
        for tag in range(first, len(memory.regions)):
            extent, uses = memory.extent(tag), memory.uses[tag]
            self.uses[extent] = self.uses[extent] | uses if extent in self.uses else uses

    def fields(self, extent: Extent, start: int) -> tuple[int, ...]:
        """Of a `RegionEntry`, from its flag on, for a region that begins at `start`."""
        reads, writes, updates, narrowest = self.uses[extent]
        flag = self._locks_of(extent) if updates else 0
        if not (writes or (reads and updates)):
            return flag, 0, 0, 0
        if extent not in self.of:
            cells = (extent[1] - extent[0]) // narrowest + 2  # Either end may be a part of one.
            shape = self.table_count if reads or updates else 1, cells
            stamps = zeros(shape[0] * shape[1] * self.stamp.itemsize)
            self.of[extent] = Shadow(
                np.ndarray(shape, self.stamp, stamps), narrowest.bit_length() - 1
            )
        tables, cell_shift = self.of[extent]
        table_bytes = tables.strides[0] if len(tables) > 1 else 0
        first = ctypes.addressof(ctypes.c_char.from_buffer(tables.data))
        first += (start - extent[0] >> cell_shift) * self.stamp.itemsize
        return flag | SHADOWED, first, cell_shift, table_bytes

    def written(self, start: int, stop: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Parts of these addresses, from `start`, with whether a plain store wrote each byte."""
        for (first, last), (tables, shift) in self.of.items():
            if start <= first and last <= stop:
                stored = np.repeat(tables[Table.LAST_WRITE] != 0, 1 << shift)
                yield slice(first - start, last - start), stored[: last - first]

    @cached_property
    def lock_count(self) -> int:
        """Of each region. Views that start apart would choose different ones for an element."""
        memory, updated = self._memory, [it for it, uses in self.uses.items() if uses.updates]
        extents = ((memory.extent(tag), it.start) for tag, it in enumerate(memory.regions))
        are_apart = any(extent in updated and start != extent[0] for extent, start in extents)
        return 1 if are_apart else max(LOCKS // len(updated), 1)

    def _locks_of(self, extent: Extent) -> int:
        number, count = self._locks.setdefault(extent, len(self._locks)), self.lock_count
        return (1 << count) - 1 << number % (LOCKS // count) * count
