import numpy as np

from kerncheck.formats import Array
from kerncheck.numerics.accuracy import Exact
from kerncheck.ops.base.form import ROWS, Form
from kerncheck.ops.base.op import NUMBERS
from kerncheck.ops.base.slabs import pointwise
from kerncheck.ops.definition import operator


@operator(
    [Form({"x": axes}) for axes in ROWS],
    accuracy=Exact(),
    formats=NUMBERS,
    in_torch=lambda x: x.abs(),
    shape=lambda x: x.shape,
    parts=pointwise,
)
def abs(x: Array) -> Array:
    """The magnitude of each element. The most negative integer wraps to itself."""
    return np.abs(x)
