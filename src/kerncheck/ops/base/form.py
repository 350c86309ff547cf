"""The ways in which an operator can be called."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from kerncheck.errors import UsageError
from kerncheck.frozen import Frozen

Shape = tuple[int, ...]
Attribute = int | float | bool | str | tuple[Any, ...] | None

PADDING = 32
ROWS = ("M N", "N", "B M N", "A B M N")
"""The axes of a tensor of each rank that is tried, the most ordinary first."""
_NAME = r"[^\W\d]\w*"
_AXIS = re.compile(
    rf"((?:\w+\*|\d+\.\d+\*)*)({_NAME})(?:\*(\d+))?(?:([/%])([1-9]\d*))?(?:\+(\d+))?"
)


@dataclass(frozen=True)
class Axis:
    """`3`, `N`, `N+2`, `3*N/4`, `G*N`, `N%32` for an N that is a multiple of 32, or `pad(N)`."""

    dim: str = ""
    factor: float = 1
    """With a fraction, the size is rounded up."""
    divisor: int = 1
    multiple: int = 1
    extra: int = 0
    is_padded: bool = False
    times: tuple[str, ...] = ()
    """The other dimensions of a product."""

    @staticmethod
    @cache
    def parse(text: str) -> "Axis":
        if text.isdecimal():
            return Axis(extra=int(text))
        if padded := re.fullmatch(rf"pad\(({_NAME})\)", text):
            return Axis(padded[1], is_padded=True)
        if not (found := _AXIS.fullmatch(text)):
            raise ValueError(text)
        before, dim, after, sign, multiple, extra = found.groups()
        factors, step = [*before.split("*")[:-1], after or "1"], int(multiple or 1)
        times = tuple(it for it in factors if it.isidentifier())
        factor = math.prod(float(it) if "." in it else int(it) for it in factors if it not in times)
        return Axis(dim, factor, step if sign == "/" else 1, step, int(extra or 0), times=times)

    @property
    def dims(self) -> tuple[str, ...]:
        return (*self.times, self.dim) if self.dim else ()

    def size(self, sizes: Mapping[str, int]) -> int:
        size = sizes[self.dim] if self.dim else 0
        for dim in self.times:
            size *= sizes[dim]
        size = math.ceil(size * self.factor) // self.divisor + self.extra
        return -(-size // PADDING) * PADDING if self.is_padded else size

    def solved(self, dim: str, size: int, sizes: Mapping[str, int]) -> int:
        """The least size of `dim` at which the axis is so long, if the others have these sizes."""
        rest = self.factor * math.prod(sizes[it] for it in self.dims if it != dim)
        return int(-(-max(size - self.extra, 0) * self.divisor // rest)) if rest else 0


@dataclass(frozen=True)
class Sizes:
    """An attribute that is a tuple of the case's sizes, as `Sizes("M N")`, or else one size."""

    axes: str
    is_tuple: bool = True

    def __repr__(self) -> str:
        return f"({', '.join(self.axes.split())})" if self.is_tuple else self.axes

    def at(self, sizes: Mapping[str, int]) -> int | Shape:
        shape = _sizes(self.axes.split(), sizes)
        return shape if self.is_tuple else shape[0]


@dataclass(frozen=True, init=False)
class Form:
    """One way to call an operator, at any sizes of its named dimensions.

    Args:
        shapes: Each operand's axes: sizes, names, or `2*N`, `G*N`, `N+2`, `N/32`, `N%32` and
            `pad(N)`.
        dims: Any dimensions that are in no shape.
        attrs: The arguments that are not tensors.

    >>> kc.Form({"x": "M 2*N", "index": "N"}, dim=1).shapes({"M": 3, "N": 4})
    {'x': (3, 8), 'index': (4,)}
    """

    axes: Frozen[tuple[str, ...]]
    attrs: Frozen[Attribute | Sizes]
    hidden: tuple[str, ...]

    def __init__(
        self, shapes: Mapping[str, str], dims: Sequence[str] = (), /, **attrs: Attribute | Sizes
    ) -> None:
        axes = {name: parse_axes(name, text) for name, text in shapes.items()}
        for name, it in attrs.items():
            parse_axes(name, it.axes if isinstance(it, Sizes) else "")
        object.__setattr__(self, "axes", Frozen(axes))
        object.__setattr__(self, "attrs", Frozen(attrs))
        object.__setattr__(self, "hidden", tuple(dims))

    @cached_property
    def multiples(self) -> dict[str, int]:
        """Each dimension, with the number that must divide it."""
        found = dict.fromkeys(self.hidden, 1)
        sized = [it.axes.split() for it in self.attrs.values() if isinstance(it, Sizes)]
        for axis in (Axis.parse(text) for axes in (*self.axes.values(), *sized) for text in axes):
            for dim in axis.dims:
                found[dim] = math.lcm(found.get(dim, 1), axis.multiple if dim == axis.dim else 1)
        return found

    @cached_property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.multiples)

    @cached_property
    def dims_of(self) -> dict[str, tuple[str, ...]]:
        """The dimension behind each axis of each operand, or "" for a fixed size.

        Of a product, it is the last.
        """
        return {name: tuple(Axis.parse(it).dim for it in axes) for name, axes in self.axes.items()}

    @property
    def rank(self) -> int:
        return max(map(len, self.axes.values()))

    def shapes(self, sizes: Mapping[str, int]) -> dict[str, Shape]:
        return {name: _sizes(axes, sizes) for name, axes in self.axes.items()}

    def attrs_at(self, sizes: Mapping[str, int]) -> dict[str, Attribute]:
        return {
            name: value.at(sizes) if isinstance(value, Sizes) else value
            for name, value in self.attrs.items()
        }

    def match(
        self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any] = Frozen()
    ) -> dict[str, int] | None:
        """The sizes at which this form has these shapes, if there are any.

        The values of `attrs` settle the dimensions that are in no shape.
        """
        sizes: dict[str, int] = {}
        for axis, size in sorted(self._measured(shapes, attrs), key=lambda it: len(it[0].dims)):
            if unknown := [dim for dim in axis.dims if dim not in sizes]:
                sizes |= dict.fromkeys(unknown, 1)
                sizes[unknown[-1]] = axis.solved(unknown[-1], size, sizes)
        if len(sizes) == len(self.dims) and self.shapes(sizes) == shapes:
            return {dim: sizes[dim] for dim in self.dims}
        return None

    def _measured(
        self, shapes: Mapping[str, Shape], attrs: Mapping[str, Any]
    ) -> Iterator[tuple[Axis, int]]:
        for name, axes in self.axes.items():
            yield from zip(map(Axis.parse, axes), shapes.get(name, ()), strict=False)
        for name, sized in self.attrs.items():
            if isinstance(sized, Sizes) and not sized.is_tuple and type(attrs.get(name)) is int:
                yield Axis.parse(sized.axes), attrs[name]

    def extended(self, shapes: Mapping[str, str], /, **attrs: Attribute | Sizes) -> "Form":
        """A copy with these operands and attributes added, or replaced."""
        own = {name: " ".join(axes) for name, axes in self.axes.items()}
        return Form({**own, **shapes}, self.hidden, **{**self.attrs, **attrs})


def _sizes(axes: Sequence[str], sizes: Mapping[str, int]) -> Shape:
    return tuple(Axis.parse(axis).size(sizes) for axis in axes)


def parse_axes(operand: str, text: str) -> tuple[str, ...]:
    try:
        axes = tuple(text.replace(",", " ").split())
        list(map(Axis.parse, axes))
    except (ValueError, AttributeError):
        message = f"the shape of {operand} is {text!r}; expected names or sizes, as 'M N 1'"
        raise UsageError(message) from None
    return axes
