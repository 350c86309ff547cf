from typing import Any

from kerncheck.errors import UsageError
from kerncheck.formats import Array, format_of
from kerncheck.numerics.traced import Traced
from kerncheck.ops.base import edge_values, layers
from kerncheck.ops.base.form import Form, Shape
from kerncheck.ops.base.op import NUMBERS
from kerncheck.ops.base.rules import require_axis
from kerncheck.ops.definition import operator

Axes = int | tuple[int, ...]
SEVERAL_AXES = {"M N": [(1,), (0, 1), ()], "B M N": [(0, 2), (-1, -2), (1, 0), ()]}


def reduced_shape(x: Array, dim: Axes) -> Shape:
    dims = tuple(dim) or range(x.ndim) if isinstance(dim, tuple | list) else [dim]
    for it in dims:
        require_axis(it, x)
    if len(summed := {it % x.ndim for it in dims}) < len(dims):
        raise UsageError(f"dim is {dim!r}; expected each axis at most once")
    return tuple(size for axis, size in enumerate(x.shape) if axis not in summed)


@operator(
    [
        *layers.along_each_axis(),
        *(Form({"x": axes}, dim=dim) for axes, dims in SEVERAL_AXES.items() for dim in dims),
    ],
    accuracy=Traced(),
    formats=(*NUMBERS, "i32"),
    shape=reduced_shape,
    result_format=lambda x, dim: x if format_of(x).is_float else "i64",
    cost=layers.passes(3),
    patterns=(
        *edge_values.PROBES,
        edge_values.OFFSET,
        edge_values.SPIKES,
        edge_values.SPREAD,
        edge_values.LARGE,
        "nan",
    ),
    values=edge_values.draw_for,
)
def sum(x: Any, dim: Axes) -> Any:
    """The sum along `dim`, which the result lacks. That of integers is exact, and i64.

    `dim` is an axis or a tuple of them. As in torch, the empty tuple means every axis.
    """
    return x.sum(dim)
