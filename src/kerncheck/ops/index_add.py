import numpy as np

from kerncheck.formats import Array
from kerncheck.numerics.accumulated import Accumulated
from kerncheck.numerics.accuracy import Arguments
from kerncheck.ops.base import places
from kerncheck.ops.base.form import Form, Shape
from kerncheck.ops.base.op import NUMBERS
from kerncheck.ops.base.roles import Index
from kerncheck.ops.base.rules import require, require_same_format
from kerncheck.ops.definition import operator


def shape(x: Array, dim: int, index: Array, src: Array) -> Shape:
    slices = places.require_vector_index(x, dim, index)
    require(x.dtype != bool, "x", x, "numbers")
    require_same_format("src", src, "x", x)
    require(src.shape == slices, "src", src, f"{list(slices)}, a slice for each index")
    return x.shape


def only_the_last(x: Array, dim: int, index: Array, src: Array) -> Arguments:
    last = len(index) - 1 - np.unique(index[::-1], return_index=True)[1]
    return {"index": index[last], "src": np.take(src, last, dim)}


@operator(
    [
        Form({"x": axes, "index": "K", "src": places.with_axis(axes, dim)}, dim=dim)
        for axes, dims in places.DIMS.items()
        for dim in dims
    ],
    accuracy=Accumulated(terms=("x", "src")),
    formats=NUMBERS,
    indices={"index": Index(into="x", axis="dim")},
    in_torch=lambda x, dim, index, src: x.index_add(dim, index, src),
    shape=shape,
    mistakes={
        "where an index repeats, only its last slice is added": only_the_last,
        "x is left out of the sum": lambda x, **_: {"x": np.zeros_like(x)},
    },
)
def index_add(x: Array, dim: int, index: Array, src: Array) -> Array:
    """A copy of `x` with slice j of `src` added to slice index[j], along `dim`.

    Indices may repeat, and their slices may be added in any order. Integers wrap.
    """
    spread = np.broadcast_to(places.lying_along(index, dim, x.ndim), src.shape)
    return places.written(x, places.places_along(x.shape, dim, spread), src, "add")
