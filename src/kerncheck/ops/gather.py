from collections.abc import Iterator

import numpy as np

from kerncheck.formats import Array
from kerncheck.numerics.accuracy import Arguments, Exact
from kerncheck.ops.base.form import Shape
from kerncheck.ops.base.op import NUMBERS
from kerncheck.ops.base.places import corner, elementwise_forms, replaced, require_elementwise_index
from kerncheck.ops.base.roles import Index
from kerncheck.ops.base.slabs import Slab, slabs
from kerncheck.ops.definition import operator


def shape(x: Array, dim: int, index: Array) -> Shape:
    require_elementwise_index(x, dim, index)
    return index.shape


def parts(shape: Shape, x: Array, dim: int, index: Array) -> Iterator[tuple[Slab, Arguments]]:
    for slab in slabs(shape):
        source = replaced(slab, dim, slice(None))
        yield slab, {"x": x[source], "dim": dim, "index": index[slab]}


@operator(
    elementwise_forms(),
    accuracy=Exact(),
    formats=NUMBERS,
    indices={"index": Index(into="x", axis="dim")},
    in_torch=lambda x, dim, index: x.gather(dim, index.long()),
    shape=shape,
    parts=parts,
)
def gather(x: Array, dim: int, index: Array) -> Array:
    """One element of `x` for each of `index`: out[i, j] = x[i, index[i, j]] for `dim=1`.

    `index` has the rank of `x`, and may be smaller in the other axes.
    """
    reached = corner(x, replaced(index.shape, dim, x.shape[dim]))
    return np.take_along_axis(reached, index.astype(np.intp, copy=False), dim)
