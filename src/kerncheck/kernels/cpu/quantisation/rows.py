"""Runs a kernel that sees one vector of each array at a time, along rows that are dense."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerncheck import simd
from kerncheck.formats import Array, Format, codec
from kerncheck.kernels.dispatch import Launch, decline_unless
from kerncheck.ops.base.blocks import BLOCK
from kerncheck.simd import LINE, Pointer, Value, i64
from kerncheck.simd.memory import stack
from kerncheck.simd.team import shared

LANES = BLOCK
"""The elements in a vector. As that is one MX block, blocks need no machinery of their own."""


@dataclass(frozen=True)
class Job:
    """A kernel, and how it sees the arrays of a launch."""

    kernel: Callable[..., Any]
    """A `team.kernel` of `start`, `stop` and `table` for `vectors`, the outputs, and the inputs.
    It may meet an element twice, so in place it must be idempotent."""
    outputs: int = 1
    per_row: int = 0
    """How many of the last arrays broadcast. The kernel reads them with `Place.spread_or_load`."""
    gathers: bool = False
    """Whether it reads its inputs with `Place.gather`, so that their rows may have gaps."""
    views: Callable[..., Sequence[Array]] = lambda *arrays: arrays
    """Gives views that start where the arrays do. Once spread they have one shape, except that an
    array with less than an item for each element has a shorter last axis."""
    finish: Callable[..., None] | None = None
    """Writes what the views leave out."""

    def spread(self, views: Sequence[Array]) -> list[Array]:
        """The views, with those that broadcast at their full shape."""
        whole = len(views) - self.per_row
        return [*views[:whole], *(np.broadcast_to(it, views[0].shape) for it in views[whole:])]


@dataclass(frozen=True)
class Place:
    """Where the current vector lies in one array."""

    pointer: Pointer
    step: Value

    def load(self, format: Format, lanes: int = LANES) -> Value:
        """Its codes."""
        return self.pointer.load(simd.unsigned(format.dtype), lanes=lanes)

    def gather(self, format: Format) -> Value:
        """The same, from a row that may have gaps."""
        code = simd.unsigned(format.dtype)
        size, codes = LANES * code.itemsize, simd.Variable(simd.constant(0, code, LANES))
        with simd.when(self.step == size):
            codes.value = self.load(format)
        with simd.when(self.step != size, likely=False):
            buffer, stride = stack(size), self.step // LANES
            for lane in simd.loop(0, LANES):
                buffer.store((self.pointer + lane * stride).load(code), lane)
            codes.value = buffer.load(code, lanes=LANES)
        return codes.value

    def values(self, format: Format) -> Value:
        return codec.decode(format, self.load(format))

    def spread_or_load(self, format: Format) -> Value:
        """Its values, in an array that may have one for the whole row."""
        values = simd.Variable(codec.decode(format, self.load(format, 1)).spread(LANES))
        with simd.when(self.step != 0):
            values.value = self.values(format)
        return values.value

    def prefetch(self, format: Format, ahead: int) -> None:
        """Start to read a later vector of the row."""
        size = LANES * format.dtype.itemsize
        for line in range(0, size, LINE):
            (self.pointer + (ahead * size + line)).prefetch()

    def store(self, codes: Value) -> None:
        self.pointer.store(codes)


def vectors(start: Value, stop: Value, table: Pointer, *arrays: Pointer) -> Iterator[list[Place]]:
    """Loop over a range of whole vectors. A row ends with one more, which overlaps, if need be."""
    length, *steps = (table.load(i64, at) for at in range(1 + len(arrays)))
    count, outer = length // LANES, table + i64.itemsize * (1 + len(arrays))
    passed = simd.Variable(start - start % count)
    for rows in simd.walk(outer, start // count, (stop + count - 1) // count, *arrays):
        first, last = simd.maximum(start - passed.value, 0), stop - passed.value
        end = simd.where(last < count, last * LANES, length)
        for index in simd.loop(first * LANES, end, LANES, cold=True):
            index = simd.minimum(index, end - LANES).view(simd.u64)
            yield [
                Place(row + index * step.view(simd.u64) // LANES, step)
                for row, step in zip(rows, steps, strict=True)
            ]
        passed.value += count


def along_rows(job: Job, views: Sequence[Array], alone: bool = False) -> Launch:
    """A launch for arrays that start where views of this geometry do; `alone`, on one thread."""
    views = job.spread(views)
    shape, order = extent(views), axis_order(views)
    if 0 in shape:
        return lambda *arrays: None
    strides = [np.take(_steps(view, shape), order).tolist() for view in views] if shape else []
    *outer, (length, *steps) = simd.merged([shape[it] for it in order], *strides) or [(1,)]
    decline_unless(length >= LANES, f"rows are shorter than {LANES} elements")
    decline_unless(all(are_dense(job, views, steps)), "rows are not dense")
    sizes, *spacings = np.reshape(outer, (-1, 1 + len(views))).T
    rows = simd.Walk(sizes.tolist(), *(np.array(spacings) // LANES).tolist())
    table = np.array([length, *steps, *rows.table], i64)
    run = shared(job.kernel, rows.count * (length // LANES), 0 if alone else traffic(views))
    return lambda *arrays: run(table, *arrays)


def extent(views: Sequence[Array]) -> tuple[int, ...]:
    """The shape, in elements."""
    return max(view.shape for view in views)


def traffic(views: Sequence[Array]) -> int:
    return sum(view.nbytes for view in views)


def axis_order(views: Sequence[Array]) -> list[int]:
    """The axes from slowest to fastest: as they lie in the first output, unless blocks fix them."""
    shape, strides = views[0].shape, views[0].strides
    if any(view.shape != shape for view in views):
        return list(range(len(shape)))
    return sorted(range(len(shape)), key=lambda it: (shape[it] > 1, -abs(strides[it])))


def are_dense(job: Job, views: Sequence[Array], steps: Sequence[int] | None = None) -> list[bool]:
    """For each view, whether the kernel can read it with that step, or along its last axis."""
    shape = extent(views)
    steps = steps or [_steps(view, shape)[-1] for view in views]
    return [
        step * shape[-1] == view.itemsize * view.shape[-1] * LANES
        or (step == 0 and position >= len(views) - job.per_row)
        or (job.gathers and position >= job.outputs and 0 < step <= LANES * _least_stride(view))
        for position, (view, step) in enumerate(zip(views, steps, strict=True))
    ]


def _least_stride(view: Array) -> int:
    """Across any other axis, a copy in squares is faster than a gather."""
    axes = zip(view.strides, view.shape, strict=True)
    return min((abs(stride) for stride, size in axes if stride and size > 1), default=0)


def _steps(view: Array, shape: tuple[int, ...]) -> list[int]:
    """The bytes that `LANES` elements along each axis span: whole even if an element's are not."""
    return [
        (stride if own > 1 else view.itemsize) * own * LANES // size
        for stride, own, size in zip(view.strides, view.shape, shape, strict=True)
    ]
