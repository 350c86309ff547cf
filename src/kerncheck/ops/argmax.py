from typing import Any

from kerncheck.formats import Array
from kerncheck.numerics.traced import Traced
from kerncheck.ops.base import edge_values, layers
from kerncheck.ops.base.form import Shape
from kerncheck.ops.base.op import NUMBERS
from kerncheck.ops.base.rules import require, require_axis
from kerncheck.ops.definition import operator
from kerncheck.ops.sum import reduced_shape


def shape(x: Array, dim: int) -> Shape:
    require_axis(dim, x)
    require(x.shape[dim], "x", x, f"at least one element along axis {dim}")
    return reduced_shape(x, dim)


@operator(
    layers.along_each_axis(),
    accuracy=Traced(),
    formats=NUMBERS,
    shape=shape,
    result_format=lambda **_: "i64",
    patterns=(
        edge_values.TIES,
        edge_values.OFFSET,
        edge_values.SPIKES,
        edge_values.LOW,
        edge_values.FLAT,
        edge_values.MASKED,
    ),
    values=edge_values.draw_for,
)
def argmax(x: Any, dim: int) -> Any:
    """The position of the largest value along `dim`, as i64. Among equal ones, any will do."""
    return x.argmax(dim)
