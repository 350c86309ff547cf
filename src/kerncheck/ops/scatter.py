from typing import Literal

import numpy as np

from kerncheck.formats import Array
from kerncheck.numerics.accuracy import Exact
from kerncheck.ops.base.form import Shape
from kerncheck.ops.base.op import NUMBERS
from kerncheck.ops.base.places import (
    collide,
    corner,
    elementwise_forms,
    from_some_writer,
    places_along,
    require_elementwise_index,
    written,
)
from kerncheck.ops.base.roles import Index
from kerncheck.ops.base.rules import require, require_same_format
from kerncheck.ops.definition import operator

Order = Literal["any", "last", "first"]


def shape(x: Array, dim: int, index: Array, src: Array, order: Order) -> Shape:
    require_elementwise_index(x, dim, index)
    require_same_format("src", src, "x", x)
    fits = src.ndim == index.ndim and all(map(int.__le__, index.shape, src.shape))
    require(fits, "src", src, f"at least the shape of index, {list(index.shape)}")
    return x.shape


def allows(got: Array, x: Array, dim: int, index: Array, src: Array, order: Order) -> Array:
    places, values = places_along(x.shape, dim, index), corner(src, index.shape)
    return from_some_writer(got, places, values) & (order == "any")


def any_writer(x: Array, dim: int, index: Array, src: Array, order: Order) -> bool:
    return order == "any" and collide(places_along(x.shape, dim, index))


@operator(
    elementwise_forms("src"),
    accuracy=Exact(),
    formats=NUMBERS,
    indices={"index": Index(into="x", axis="dim")},
    shape=shape,
    allows=allows,
    any_writer=any_writer,
    mistakes={
        "the result is a copy of x: nothing is scattered": lambda index, **_: {"index": index[:0]},
        "elements that no index names are zeroed": lambda x, **_: {"x": np.zeros_like(x)},
    },
)
def scatter(x: Array, dim: int, index: Array, src: Array, order: Order = "any") -> Array:
    """A copy of `x` with out[i, index[i, j]] = src[i, j] for `dim=1`.

    `index` has the rank of `x`. It may be smaller than `src`, and than `x` in the other axes.
    Where indices repeat any one writer may win, unless `order` says which does.
    """
    places, values = places_along(x.shape, dim, index), corner(src, index.shape)
    if order == "first":
        places, values = np.flip(places), np.flip(values)
    return written(x, places, values)
