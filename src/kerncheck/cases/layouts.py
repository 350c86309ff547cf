"""The ways in which a tensor can lie in memory. Strides and offsets count elements."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from kerncheck.formats import Array
from kerncheck.ops.base.form import Shape


class Geometry(NamedTuple):
    strides: tuple[int, ...]
    offset: int = 0


def packed(shape: Sequence[int], order: Sequence[int] | None = None) -> Geometry:
    """The strides of a dense tensor whose axes lie in `order`, from the outermost in."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * max(shape[axis], 1)
    return Geometry(tuple(strides))


def _swapped(shape: Shape, first: int, second: int) -> Geometry:
    order = list(range(len(shape)))
    order[first], order[second] = order[second], order[first]
    return packed(shape, order)


def _with_stride(shape: Shape, axis: int, stride: int, offset: int = 0) -> Geometry:
    strides = list(packed([1 if stride == 0 and i == axis else n for i, n in enumerate(shape)])[0])
    strides[axis] = stride
    return Geometry(tuple(strides), offset)


# Name: (the lowest rank that it applies to, shape to strides). The plainest come first, and only
# permutations of the axes go before "padded".
_LAYOUTS: dict[str, tuple[int, Callable[[Shape], Geometry]]] = {
    "contiguous": (0, packed),
    "transposed": (2, lambda s: _swapped(s, -1, -2)),
    "batch-innermost": (3, lambda s: packed(s, [*range(1, len(s)), 0])),
    "outer-swapped": (3, lambda s: _swapped(s, 0, 1)),
    "column-major": (3, lambda s: packed(s, range(len(s))[::-1])),
    "padded": (2, lambda s: packed((*s[:-1], s[-1] + 3))),
    "pitched": (2, lambda s: packed((*s[:-1], s[-1] // 16 * 16 + 16))),
    "transposed-padded": (2, lambda s: _swapped((*s[:-2], s[-2] + 3, s[-1]), -1, -2)),
    "sliced": (3, lambda s: packed((s[0], s[1] + 1, *s[2:]))),
    "stepped": (1, lambda s: Geometry(tuple(2 * stride for stride in packed(s).strides))),
    "offset": (0, lambda s: Geometry(packed(s).strides, 256)),
    "misaligned": (0, lambda s: Geometry(packed(s).strides, 1)),
    "expanded": (1, lambda s: _with_stride(s, 0, 0)),
    "expanded-last": (2, lambda s: _with_stride(s, len(s) - 1, 0)),
    "flipped": (1, lambda s: _with_stride(s, len(s) - 1, -1, max(s[-1] - 1, 0))),
}
LAYOUTS = tuple(_LAYOUTS)

_LAYOUTS |= {
    "at a first stride of 2^30": (1, lambda s: _with_stride(s, 0, 1 << 30)),
    "at a first stride of 2^18": (1, lambda s: _with_stride(s, 0, 1 << 18)),
    "at a last stride of 2^30": (1, lambda s: _with_stride(s, -1, 1 << 30)),
    "at a last stride of 2^18": (1, lambda s: _with_stride(s, -1, 1 << 18)),
}
FAR = {name: name.replace("30", "18") for name in _LAYOUTS if name.endswith("2^30")}
"""Layouts that reach past 2^31 elements, each with a similar one that does not."""

ABSENT = "absent"
"""In place of a layout for an optional `out`: the kernel is left to allocate its own."""
UNSTRIDED = ("offset", "misaligned", ABSENT)
"""The layouts that differ from `contiguous` in something other than strides."""


@lru_cache(maxsize=4096)
def geometry(layout: str, shape: Shape) -> Geometry:
    rank, arrange = _LAYOUTS[layout]
    return arrange(shape) if len(shape) >= rank else packed(shape)


def applies(layout: str, operand: str, rank: int) -> bool:
    """Whether an operand can have the layout. An expanded output would overlap itself."""
    return rank >= _LAYOUTS[layout][0] and not (operand == "out" and "expanded" in layout)


def layout_of(array: Array) -> str:
    return layout_like(array.shape, [stride // array.itemsize for stride in array.strides])


def layout_like(shape: Shape, strides: Sequence[int]) -> str:
    """The layout with these strides, or else the plainest that is strided in the same way."""
    if is_contiguous(shape, strides):
        return "contiguous"

    def character(steps: Sequence[int]) -> tuple[object, ...]:
        real = [step for size, step in zip(shape, steps, strict=True) if size > 1]
        order = sorted(range(len(real)), key=real.__getitem__)
        signs = [(step > 0) - (step < 0) for step in real]
        return real, (signs, order, 1 in real), signs

    def likeness(layout: str) -> list[bool]:
        return list(
            map(operator.eq, character(geometry(layout, shape).strides), character(strides))
        )

    strided = (it for it in LAYOUTS if not is_contiguous(shape, geometry(it, shape).strides))
    return max(strided, key=likeness)


def is_contiguous(shape: Shape, strides: Sequence[int]) -> bool:
    """As NumPy and torch mean it: the stride of an axis of one element does not count."""
    axes = zip(shape, strides, packed(shape).strides, strict=True)
    return 0 in shape or all(size == 1 or stride == dense for size, stride, dense in axes)
