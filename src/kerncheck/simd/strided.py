"""Copy an array of any layout into row-major order."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerncheck.simd.control import loop, when
from kerncheck.simd.kernels import kernel
from kerncheck.simd.memory import Pointer
from kerncheck.simd.parameters import Input, Int, Output
from kerncheck.simd.values import DType, Value, minimum, transpose, unsigned
from kerncheck.simd.walk import Walk, walk

_WORTH_COMPILING = 1 << 16
_SIDE = 16  # Of the squares that are transposed in registers.
_BAND = 128  # Short rows that stay in the first cache while each of their columns is copied.


def contiguous(array: NDArray[Any], scratch: NDArray[Any] | None = None) -> NDArray[Any]:
    """An array of numbers in row-major and native byte order; itself, if it is that already.

    A copy goes at the start of `scratch`, if given.
    """
    if array.flags.c_contiguous and array.dtype.isnative:
        return array
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    result: NDArray[Any] = np.ndarray(array.shape, dtype, scratch)
    if array.size < _WORTH_COMPILING or not array.dtype.isnative or _has_long_runs(array):
        result[...] = array
        return result
    source, target = np.atleast_2d(array.squeeze(), result.squeeze())

    # The kernel copies planes, spanned by the fastest axis of the target and that of the source.
    *others, columns = zip(source.shape, source.strides, target.strides, strict=True)
    rows, *outer = sorted(others, key=lambda axis: abs(axis[1]) or math.inf)
    planes = Walk(*np.reshape(outer, (-1, 3)).T.tolist())
    _copy[unsigned(source.dtype)](source, target, planes.table, planes.count, *rows, *columns[:2])
    return result


def _has_long_runs(array: NDArray[Any]) -> bool:
    """NumPy copies a row at a time, which is fast only if rows are long and dense or constant."""
    return array.strides[-1] in (0, array.itemsize) and array.shape[-1] >= 4 * _SIDE


@kernel
def _copy(
    dtype: DType,
    /,
    source: Input,
    target: Output,
    outer: Input,
    planes: Int,
    rows: Int,
    source_row: Int,
    target_row: Int,
    columns: Int,
    source_column: Int,
) -> None:
    """Strides are in bytes."""
    width = dtype.itemsize
    for old, new in walk(outer, 0, planes, source, target):

        def move(row: Value, column: Value, old: Pointer = old, new: Pointer = new) -> None:
            element = (old + row * source_row + column * source_column).load(dtype)
            (new + row * target_row).store(element, column)

        crosswise = (source_row == width) & (source_column != width) & (rows >= _SIDE)
        with when(columns < _SIDE):
            for top in loop(0, rows, _BAND):
                for column in loop(0, columns):
                    for row in loop(top, minimum(top + _BAND, rows)):
                        move(row, column)
        with when((columns >= _SIDE) & ~crosswise):
            for row in loop(0, rows):
                for column in loop(0, columns):
                    move(row, column)
        with when((columns >= _SIDE) & crosswise):
            for left in loop(0, columns, _SIDE):
                column = minimum(left, columns - _SIDE)  # The last square overlaps its neighbour.
                for top in loop(0, rows, _SIDE):
                    row = minimum(top, rows - _SIDE)
                    lines = [old + (column + at) * source_column for at in range(_SIDE)]
                    square = transpose([line.load(dtype, row, _SIDE) for line in lines])
                    for at, line in enumerate(square):
                        (new + (row + at) * target_row).store(line, column)
