from collections.abc import Iterator

import numpy as np

from kerncheck.formats import Array
from kerncheck.numerics.accuracy import Arguments, Exact
from kerncheck.ops.base.form import Form, Shape
from kerncheck.ops.base.op import NUMBERS
from kerncheck.ops.base.places import DIMS, replaced, require_vector_index
from kerncheck.ops.base.roles import Index
from kerncheck.ops.base.slabs import Slab, slabs
from kerncheck.ops.definition import operator


def parts(shape: Shape, x: Array, dim: int, index: Array) -> Iterator[tuple[Slab, Arguments]]:
    for slab in slabs(shape):
        source = replaced(slab, dim, slice(None))
        yield slab, {"x": x[source], "dim": dim, "index": index[slab[dim]]}


@operator(
    [Form({"x": axes, "index": "K"}, dim=dim) for axes, dims in DIMS.items() for dim in dims],
    accuracy=Exact(),
    formats=NUMBERS,
    indices={"index": Index(into="x", axis="dim")},
    in_torch=lambda x, dim, index: x.index_select(dim, index),
    shape=require_vector_index,
    parts=parts,
)
def index_select(x: Array, dim: int, index: Array) -> Array:
    """The slices of `x` along `dim` that `index` lists, in its order. Indices may repeat."""
    if x.flags.c_contiguous:  # `take` is faster, but copies the whole of any other source.
        return np.take(x, index.astype(np.intp, copy=False), axis=dim)
    return x[(slice(None),) * (dim % x.ndim) + (index,)]
