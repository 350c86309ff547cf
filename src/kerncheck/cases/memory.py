"""Poisoned, guarded memory for the tensors that a kernel is given or allocates."""

import copy
import ctypes
import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Literal

import numpy as np

from kerncheck.cases.layouts import Geometry
from kerncheck.cases.memory_cap import sparse
from kerncheck.formats import Array, Format, format_of
from kerncheck.ops.base.form import Shape
from kerncheck.ops.base.slabs import cut, slabs

ALIGNMENT = 256
GUARD_BYTES = (1 << 15, 1 << 20)
"""The least and the most on each side. Between them, a guard is as large as its tensor."""
MOST_COMPARED = 1 << 24
"""A larger tensor is compared in slabs, so that the result takes little memory."""
SKIPPED_BYTE = 0xF5
"""Fills what skipped programs would write. A real element that looks so only goes unjudged."""

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}

Poison = Literal["unwritten", "padding"]


@cache
def poison(fmt: Format, purpose: Poison) -> int:
    """A bit pattern that no case holds: where possible, a NaN whose mark survives arithmetic."""
    mark = 0x55 if purpose == "unwritten" else 0x6B
    if fmt.name == "bool":
        return 1
    if not fmt.is_float or fmt.bits < 16:
        return int.from_bytes(bytes([mark] * fmt.dtype.itemsize))
    infinity = int(bits(np.array(np.inf, fmt.dtype)))
    return infinity | mark << (fmt.digits - 8)


def bits(array: Array) -> Array:
    return array.view(_UNSIGNED[array.itemsize])


def holds(array: Array, purpose: Poison) -> Array:
    """Which elements hold that poison, with either sign."""
    fmt = format_of(array)
    magnitude = bits(array) & ((1 << fmt.bits - 1) - 1) if fmt.has_inf else bits(array)
    return np.asarray(magnitude == poison(fmt, purpose))


def is_skipped(array: Array) -> Array:
    """Which elements hold the mark of a program that did not run."""
    return np.asarray(bits(array) == int.from_bytes(bytes([SKIPPED_BYTE] * array.itemsize)))


def _aligned(size: int) -> Array:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return raw[-_address(raw) % ALIGNMENT :][:size]


def _address(array: Array) -> int:
    """Several times as fast as `array.ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


def _span(shape: Shape, place: Geometry) -> tuple[int, int]:
    """The offset of the lowest element, and the one just past the highest."""
    if 0 in shape:
        return place.offset, place.offset
    reaches = [(size - 1) * stride for size, stride in zip(shape, place.strides, strict=True)]
    first = place.offset + sum(reach for reach in reaches if reach < 0)
    return first, first + sum(map(abs, reaches)) + 1


class Arena:
    """One tensor's memory. Its gaps, and a guard on each side, hold the bit pattern `filler`.

    With no filler, or with vast gaps, it is sparse: only the pages that are touched exist.
    """

    def __init__(self, fmt: Format, shape: Shape, place: Geometry, filler: int | None) -> None:
        self.shape, self.place, self.filler = shape, place, filler
        self.first, self.stop = _span(shape, place)
        width = fmt.dtype.itemsize
        self.is_sparse = filler is None or self.stop > 64 * math.prod(shape) + (1 << 17)
        if self.is_sparse:
            self.guard = 1 << 31  # As far back as an offset of 32 bits can wrap.
            self.cells = np.frombuffer(sparse((self.guard + self.stop + 1) * width), f"u{width}")
        else:
            guard_bytes = min(max(self.stop * width, GUARD_BYTES[0]), GUARD_BYTES[1])
            self.guard = guard_bytes // ALIGNMENT * ALIGNMENT // width
            self.cells = _aligned((self.stop + 2 * self.guard) * width).view(f"u{width}")
        # Through a memoryview, so that `array.base` starts where an allocator's block would.
        self.storage = np.frombuffer(self.cells[self.guard :].data, fmt.dtype)
        self.array = self._elements(self.storage)
        self._views: list[Arena] = []
        if filler is not None:
            (bits(self.array) if self.is_sparse else self.cells).fill(filler)

    @classmethod
    def sharing(cls, views: Sequence[tuple[Format, Shape, Geometry]], filler: int) -> list["Arena"]:
        """Tensors in one buffer. Each has the extent of the whole."""
        stop = max(_span(shape, place)[1] for _, shape, place in views)
        whole = cls(views[0][0], (stop,), Geometry((1,)), filler)
        arenas = [copy.copy(whole) for _ in views]
        for arena, (fmt, shape, place) in zip(arenas, views, strict=True):
            arena.shape, arena.place, arena._views = shape, place, arenas
            arena.storage = whole.storage.view(fmt.dtype)
            arena.array = arena._elements(arena.storage)
        return arenas

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The address of its lowest element, and the one just past its highest."""
        base, width = _address(self.cells[self.guard :]), self.cells.itemsize
        return base + self.first * width, base + self.stop * width

    def write(self, values: Array) -> None:
        bits(self._elements(self.storage))[...] = bits(values)

    def changed(self, values: Array) -> Array:
        """The positions, a row each, at which the tensor no longer holds `values`."""
        present, given = bits(self._elements(self.storage)), bits(values)
        pieces = slabs(self.shape) if values.size > MOST_COMPARED else [()]
        if any((cut(present, it) != cut(given, it)).any() for it in pieces):
            return np.argwhere(present != given)
        return np.empty((0, values.ndim), int)

    def red_zone_write(self) -> str | None:
        """Describes any write to the guards or gaps, as in "2 elements past the end of"."""
        if self.is_sparse or self._is_packed_and_intact():
            return None
        touched = self.cells != self.filler
        for view in self._views or [self]:
            view._elements(touched[self.guard :])[...] = False
        if not touched.any():
            return None
        places = np.flatnonzero(touched) - self.guard
        count = f"{places.size} elements" if places.size > 1 else "1 element"
        if places[0] < self.first:
            return f"{count} before the start of"
        return f"{count} {'past the end' if places[0] >= self.stop else 'in the gaps'} of"

    def _is_packed_and_intact(self) -> bool:
        """With no gaps, only the guards need a look."""
        if self.stop - self.first != math.prod(self.shape) or 0 in self.place.strides:
            return False
        guards = self.cells[: self.guard + self.first], self.cells[self.guard + self.stop :]
        return not any((it != self.filler).any() for it in guards)

    def _elements(self, buffer: Array) -> Array:
        width = buffer.itemsize
        strides = [stride * width for stride in self.place.strides]
        return np.ndarray(self.shape, buffer.dtype, buffer, self.place.offset * width, strides)
