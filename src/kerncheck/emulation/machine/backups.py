"""Keeps what a launch changes in place, so that it can be undone.

A huge region is saved a chunk at a time, as the machine comes to write to each.
"""

import numpy as np

from kerncheck import simd
from kerncheck.emulation.machine.instruction import Row
from kerncheck.emulation.machine.located import Located, address
from kerncheck.emulation.machine.memory import Extent, contents
from kerncheck.emulation.machine.shadows import HUGE_BYTES, Shadows, zeros
from kerncheck.emulation.machine.state import Status
from kerncheck.tracing.trace import Region

Contents = dict[Extent, np.ndarray]

_CHUNK_SHIFT, _ADDRESS_BITS = 20, 48


class Backup:
    """It is made before the launch. Of a huge region, only the saved parts have their values."""

    def __init__(self, shadows: Shadows) -> None:
        self._shadows = shadows
        self._parts: list[tuple[Extent, slice]] = []
        self.initial: Contents = {}
        self.saved = 0
        """The address of a byte for each chunk of all memory, or 0 if no region is huge."""
        if any(it.reads and (it.writes or it.updates) for it in shadows.uses.values()):
            for extent in self._extents():
                self._add(extent)

    @property
    def is_complete(self) -> bool:
        """Not if the launch has come to change another region, by its address."""
        return list(self.initial) == self._extents()

    def save(self, chunk: int) -> None:
        self._flags[chunk], low, high = True, chunk << _CHUNK_SHIFT, chunk + 1 << _CHUNK_SHIFT
        for (start, stop), values in self.initial.items():
            if stop - start > HUGE_BYTES and start < high and low < stop:
                part = slice(max(low - start, 0), high - start)
                values[part] = _bytes((start, stop))[part]
                self._parts.append(((start, stop), part))

    def current(self) -> Contents:
        copies = {extent: zeros(len(values)) for extent, values in self.initial.items()}
        for extent, part in self._parts:
            copies[extent][part] = _bytes(extent)[part]
        return copies

    def restore(self, copies: Contents) -> None:
        for extent, part in self._parts:
            _bytes(extent)[part] = copies[extent][part]

    def _add(self, extent: Extent) -> None:
        if (size := extent[1] - extent[0]) <= HUGE_BYTES:
            self.initial[extent] = _bytes(extent).copy()
            self._parts.append((extent, slice(None)))
        else:
            self.initial[extent] = zeros(size)
            self._flags = zeros(1 << _ADDRESS_BITS - _CHUNK_SHIFT)
            self.saved = self._flags.ctypes.data

    def _extents(self) -> list[Extent]:
        """Of the regions whose contents at the end depend on those at the start."""
        uses = self._shadows.uses.items()
        return [extent for extent, it in uses if it.updates or (it.reads and it.writes)]


def require_saved(row: Row, located: Located, size: int) -> None:
    """Inside a handler, before it writes to these places."""
    state = row.state
    with simd.when(state.saved != 0, likely=False):
        for record in located:
            for _, pointer, lanes in record.pieces():
                for offset in {0, (lanes - 1) * size}:
                    state.unsaved = address(pointer) + offset >> _CHUNK_SHIFT
                    with simd.when(simd.Pointer.at(state.saved).load(simd.u8, state.unsaved) == 0):
                        row.stop(Status.UNSAVED)


def _bytes(extent: Extent) -> np.ndarray:
    return contents(Region("", *extent))
