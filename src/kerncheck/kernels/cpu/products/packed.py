"""Products of bf16 and of 8-bit integers, by the CPU's dot instructions, which BLAS does not use.

An instruction multiplies words: four bytes that hold two or four neighbouring terms. `b` is packed
into panels, in which a step along K is a word of each of 64 columns. `a` is read where it lies.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Generic, NamedTuple

import numpy as np

from kerncheck import simd
from kerncheck.formats import Array
from kerncheck.kernels.cpu.movement.move import Number
from kerncheck.kernels.cpu.movement.records import packed, unpacked
from kerncheck.kernels.cpu.products.scratch import scratch
from kerncheck.simd import LINE, Pointer, Value, f32, i32, loop, minimum, team, when, x86
from kerncheck.simd.kernels import has_feature
from kerncheck.simd.threads import thread_count
from kerncheck.simd.values import DType

WORD, LANES = 4, 16
ROWS, VECTORS = 6, 4
"""The sums that stay in registers: 24 of the 32."""
COLUMNS, STEP = VECTORS * LANES, VECTORS * LINE
DEEPEST = team.SCRATCH_BYTES // STEP // 2
"""The most steps in a panel."""
FEW_ROWS = 3
"""So few would not repay the packing of dense columns."""
TALLEST = 256 * ROWS
EXACT_IN_I32 = 1 << 15
"""No sum of so many products of bytes overflows."""
LEAST_SAFE = (127 - 56) << 7
"""The code of 2^-56. Products of such bf16, and sums of those, are never subnormal."""
TOP_BITS = -0x7F7F7F80  # Of each byte in a word.

_BYTES = np.dtype("i1"), np.dtype("u1")


def sum_type(a: DType, b: DType) -> DType | None:
    """In which this CPU sums products of such factors, if it has an instruction for them."""
    if a == b and a.type.__name__ == "bfloat16" and has_feature("avx512bf16"):
        return f32
    if a in _BYTES and b in _BYTES and has_feature("avx512vnni"):
        return i32
    return None


def multiply(a: Array, b: Array, out: Array) -> None:
    """The rows of `out` are dense, and so are the rows or the columns of `b`."""
    if a.strides[-1] != a.itemsize:
        a = simd.contiguous(a, scratch("rows", a.shape, a.dtype))
    geometry = a.shape, a.strides, b.shape, b.strides, out.shape, out.strides
    if _plan(a.dtype, b.dtype, False, *geometry)(a, b, out):
        _plan(a.dtype, b.dtype, True, *geometry)(a, b, out)


class Style(NamedTuple):
    """What the kernel is specialised for."""

    a: DType
    b: DType
    widens: bool
    """Whether bf16 is multiplied as f32, at half the speed, which keeps subnormals."""
    has_dense_columns: bool
    is_direct: bool
    """Whether `b` is read where it lies, with no panels."""

    @property
    def is_float(self) -> bool:
        return self.a.itemsize == 2

    @property
    def flips(self) -> bool:
        """The instruction wants one factor signed. If both or neither is, `a` moves by 128."""
        return not self.is_float and self.a == self.b

    @property
    def zero(self) -> Value:
        return simd.constant(0, f32 if self.is_float else i32, LANES)

    def flipped(self, a: Value) -> Value:
        return a ^ TOP_BITS if self.flips else a

    def excess(self, b: Value) -> Value:
        """What the flip adds to a product with these words."""
        return self.dot(self.zero, self.zero | TOP_BITS, b) if self.flips else self.zero

    def dot(self, total: Value, a: Value, b: Value) -> Value:
        if not self.is_float:
            return x86.dot_bytes(total, *((a, b) if self.b.kind == "i" else (b, a)))
        if not self.widens:
            return x86.dot_bf16(total, a, b)
        total = simd.fma((a << 16).view(f32), (b << 16).view(f32), total)
        return simd.fma((a & -0x10000).view(f32), (b & -0x10000).view(f32), total)


class Layout(NamedTuple, Generic[Number]):
    rows: Number
    columns: Number
    depth: Number
    """The bytes of a row of `a`."""
    a_down: Number
    b_stride: Number
    """From a dense column or row of `b` to the next."""
    out_down: Number
    height: Number
    """Of a task's block of the result."""
    width: Number


@lru_cache(256)
def _plan(
    a: DType, b: DType, widens: bool, *geometry: tuple[int, ...]
) -> Callable[[Array, Array, Array], bool]:
    shapes, strides = geometry[::2], geometry[1::2]
    *batch, rows, columns = shapes[2]
    depth, has_dense_columns = shapes[0][-1] * a.itemsize, strides[1][-2] == b.itemsize
    is_direct = has_dense_columns and rows <= FEW_ROWS and depth >= 4 * LINE
    style = Style(a, b, widens, has_dense_columns, is_direct)
    steps = (
        [0] * (len(shapes[2]) - len(shape))
        + [step * (size > 1) for size, step in zip(shape[:-2], own, strict=False)]
        for shape, own in zip(shapes, strides, strict=True)
    )
    matrices = simd.Walk(batch, *steps)

    # Each task packs its own panels, so rows are cut only if columns do not go round.
    wanted, panels = math.ceil(4 * thread_count() / matrices.count), math.ceil(columns / COLUMNS)
    width = max(min(DEEPEST // (math.ceil(depth / LINE) * LANES + 1), panels // wanted), 1)
    width *= COLUMNS
    across = math.ceil(columns / width)
    down = max(math.ceil(rows / TALLEST), min(wanted // (2 * across), rows // (16 * ROWS)))
    height = math.ceil(rows / down / ROWS) * ROWS
    b_stride = strides[1][-1 if style.has_dense_columns else -2]
    numbers = packed(
        Layout(rows, columns, depth, strides[0][-2], b_stride, strides[2][-2], height, width)
    )
    tasks = matrices.count * across * math.ceil(rows / height)
    # As bytes moved: `b` is read once, and 32 rows multiply in the time that it takes to read.
    traffic = matrices.count * columns * (depth + depth * rows // 32 + rows * WORD)
    return partial(team.shared(_multiply[style,], tasks, traffic), numbers, matrices.table)


@team.kernel
def _multiply(
    style: Style,
    /,
    start: simd.Int,
    stop: simd.Int,
    numbers: simd.Input,
    matrices: simd.Input,
    a: simd.Input,
    b: simd.Input,
    out: simd.Output,
) -> tuple[Value]:
    """Runs a range of tasks, and says whether a subnormal may have been lost."""
    layout: Layout[Value] = unpacked(Layout, numbers)
    screen = _Screen(style)
    across, down = _ceil(layout.columns, layout.width), _ceil(layout.rows, layout.height)
    for number in loop(start, stop, cold=True):
        left, top = number % across * layout.width, number // across % down * layout.height
        right = minimum(left + layout.width, layout.columns)
        bottom, at = minimum(top + layout.height, layout.rows), number // (across * down)
        for first, second, product in simd.walk(matrices, at, at + 1, a, b, out):
            task = _Task(first, second, product, top, bottom, left, right)
            (_directly if style.is_direct else _in_panels)(style, layout, task, screen)
    return (screen.has_failed,)


class _Task(NamedTuple):
    """Three matrices, and the edges of a block of `out`."""

    a: Pointer
    b: Pointer
    out: Pointer
    top: Value
    bottom: Value
    left: Value
    right: Value


class _Screen:
    """Reads factors, and notes any bf16 so small that the instruction could lose a subnormal."""

    def __init__(self, style: Style) -> None:
        self.is_needed = style.is_float and not style.widens
        self._least = simd.Variable(simd.constant(-1, np.dtype("u2"), 2 * LANES))

    def load(self, source: Pointer, count: Value) -> Value:
        """A vector of words, whose bytes past `count` are zero."""
        line, least = x86.load_bytes(source, count), self._least.value
        if self.is_needed:  # Less one, a zero wraps to the greatest.
            self._least.value = minimum(least, (line.view(least.dtype) & 0x7FFF) - 1)
        return line.view(i32)

    @property
    def has_failed(self) -> Value:
        return (self._least.value < LEAST_SAFE - 1).any()


def _directly(style: Style, layout: Layout[Value], task: _Task, screen: _Screen) -> None:
    """Each sum lies across the lanes of a vector, and is folded at the end."""
    for first in loop(task.left, task.right, VECTORS, cold=True):
        columns = [minimum(first + it, task.right - 1) for it in range(VECTORS)]
        for row in loop(task.top, task.bottom, cold=True):
            totals = [simd.Variable(style.zero) for _ in columns]
            for offset in loop(0, layout.depth, LINE, cold=True):
                count = layout.depth - offset
                line = style.flipped(screen.load(task.a + row * layout.a_down + offset, count))
                for column, total in zip(columns, totals, strict=True):
                    source = task.b + column * layout.b_stride + offset
                    (source + VECTORS * layout.b_stride).prefetch()
                    words = screen.load(source, count)
                    total.value += style.dot(style.zero, line, words) - style.excess(words)
            for column, total in zip(columns, totals, strict=True):
                (task.out + row * layout.out_down).store(total.value.fold(Value.__add__), column)


def _in_panels(style: Style, layout: Layout[Value], task: _Task, screen: _Screen) -> None:
    for begin in loop(0, layout.depth, DEEPEST * WORD, cold=True):
        depth = minimum(layout.depth - begin, DEEPEST * WORD)
        chunk = _Chunk(style, layout, begin, depth, screen)
        pack = chunk.pack_columns if style.has_dense_columns else chunk.pack_rows
        for column, panel in chunk.panels(task.left, task.right):
            pack(task.b, column, panel)
            chunk.start_sums(panel)
        for row in loop(task.top, task.bottom, ROWS, cold=True):
            rows = (minimum(row + it, task.bottom - 1) for it in range(ROWS))
            lines = [task.a + it * layout.a_down + begin for it in rows]
            for column, panel in chunk.panels(task.left, task.right):
                chunk.write(chunk.sums(lines, panel), task.out, row, column)
            with when(task.left == 0):
                chunk.screen_rows(lines)


@dataclass(frozen=True)
class _Chunk:
    """Writes the code for `depth` bytes of the terms, from `begin`."""

    style: Style
    layout: Layout[Value]
    begin: Value
    depth: Value
    screen: _Screen

    def panels(self, left: Value, right: Value) -> Iterator[tuple[Value, Pointer]]:
        size = (_ceil(self.depth, LINE) * LANES + 1) * STEP
        for column in loop(left, right, COLUMNS, cold=True):
            yield column, team.scratch() + STEP + (column - left) // COLUMNS * size

    def pack_columns(self, b: Pointer, column: Value, panel: Pointer) -> None:
        """Whatever lies past an edge of `b` becomes zero, here and in `pack_rows`."""
        layout = self.layout
        for vector in loop(0, VECTORS, cold=True):
            for offset in loop(0, self.depth, LINE, cold=True):
                square = []
                for at in (column + vector * LANES + it for it in range(LANES)):
                    count = simd.where(at < layout.columns, self.depth - offset, 0)
                    source = b + at * layout.b_stride + self.begin + offset
                    (source + LANES * layout.b_stride).prefetch()
                    square.append(self.screen.load(source, count))
                for step, words in enumerate(simd.transpose(square)):
                    (panel + (offset // WORD + step) * STEP + vector * LINE).store(words)

    def pack_rows(self, b: Pointer, column: Value, panel: Pointer) -> None:
        layout, itemsize = self.layout, self.style.b.itemsize
        terms, per_line = WORD // itemsize, LINE // itemsize
        for offset in loop(0, self.depth, WORD, cold=True):
            for part in range(itemsize):
                first, lines = column + part * per_line, []
                for at in range(terms):
                    term = (self.begin + offset) // itemsize + at
                    is_inside = offset + at * itemsize < self.depth
                    count = simd.where(is_inside, (layout.columns - first) * itemsize, 0)
                    source = b + term * layout.b_stride + first * itemsize
                    (source + LANES * layout.b_stride).prefetch()
                    line = self.screen.load(source, count)
                    lines.append(line.view(np.dtype(f"u{itemsize}")))
                (panel + offset // WORD * STEP + part * terms * LINE).store(_interleaved(lines))

    def start_sums(self, panel: Pointer) -> None:
        """The step before a panel holds what its sums start from, which undoes a flip."""
        excess = [simd.Variable(self.style.zero) for _ in range(VECTORS)]
        if self.style.flips:
            for offset in loop(0, self.depth, WORD, cold=True):
                for total, words in zip(excess, _columns(panel, offset), strict=True):
                    total.value += self.style.excess(words)
        for at, total in enumerate(excess):
            (panel + (at * LINE - STEP)).store(0 - total.value)

    def sums(self, lines: list[Pointer], panel: Pointer) -> list[list[Value]]:
        style = self.style
        totals = [
            [simd.Variable(it.view(style.zero.dtype)) for it in _columns(panel, -WORD)]
            for _ in lines
        ]

        def step(offset: Value, word_at: Callable[[Pointer], Value]) -> None:
            columns = _columns(panel, offset)
            for line, row in zip(lines, totals, strict=True):
                word = style.flipped(word_at(line + offset).spread(LANES))
                for total, words in zip(row, columns, strict=True):
                    total.value = style.dot(total.value, word, words)

        whole = self.depth & -WORD
        for offset in loop(0, whole, WORD, cold=True):
            step(offset, lambda it: it.load(i32))
        with when(whole < self.depth, likely=False):
            step(whole, lambda it: x86.load_bytes(it, self.depth - whole).view(i32)[0])
        return [[total.value for total in row] for row in totals]

    def write(self, sums: list[list[Value]], out: Pointer, row: Value, column: Value) -> None:
        room = (self.layout.columns - column) * WORD
        for down, totals in enumerate(sums):
            with when(row + down < self.layout.rows, likely=True):
                for at, total in enumerate(totals):
                    target = out + (row + down) * self.layout.out_down + column * WORD + at * LINE
                    value = simd.Variable(total)
                    with when(self.begin > 0):
                        value.value += x86.load_bytes(target, room - at * LINE).view(total.dtype)
                    x86.store_bytes(target, value.value, room - at * LINE)

    def screen_rows(self, lines: list[Pointer]) -> None:
        if self.screen.is_needed:
            for offset in loop(0, self.depth, LINE, cold=True):
                for line in lines:
                    self.screen.load(line + offset, self.depth - offset)


def _columns(panel: Pointer, offset: Value | int) -> list[Value]:
    return [
        (panel + offset * (STEP // WORD) + at * LINE).load(i32, 0, LANES) for at in range(VECTORS)
    ]


def _interleaved(lines: list[Value]) -> Value:
    """The first lane of each, then the second of each, and so on."""
    if len(lines) == 1:
        return lines[0]
    even, odd = _interleaved(lines[::2]), _interleaved(lines[1::2])
    picks = (lane for at in range(even.lanes) for lane in (at, even.lanes + at))
    return simd.shuffle(picks, even, odd)


def _ceil(size: Value, step: Value | int) -> Value:
    return (size + step - 1) // step
