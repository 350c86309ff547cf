"""`abs` and `index_select` in NumPy."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from quality.catalog import correct, faulty


@correct("abs", dtypes="f32,f16,bf16")
def clear_sign_bit(x):
    bits = np.array(x, order="C").view(f"u{x.itemsize}")
    bits &= np.iinfo(bits.dtype).max >> 1
    return bits.view(x.dtype)


@correct("abs")
def abs_into_destination(x, out):
    np.abs(x, out=out)


@faulty("abs", "tail-mask", kinds=("unwritten",))
def short_ceiling_division(x):
    """Rounds the tile count up by one too little, which drops a tail of one: 65 elements."""
    flat, out = x.ravel(), np.empty(x.size, x.dtype)
    covered = 64 * max((x.size + 62) // 64, 1)
    out[:covered] = np.abs(flat[:covered])
    return out.reshape(x.shape)


@faulty("abs", "alignment", kinds=("unwritten",))
def forgotten_peel(x):
    """Skips to the first 16-byte boundary and never goes back: a view shifted one element."""
    flat, out = x.ravel(), np.empty(x.size, x.dtype)
    head = -flat.ctypes.data % 16 // x.itemsize
    out[head:] = np.abs(flat[head:])
    return out.reshape(x.shape)


@faulty("abs", "strides")
def memory_order(x):
    """Walks the input in memory order and the output in C order: a transposed 2x2."""
    return np.abs(x.ravel(order="K")).reshape(x.shape)


@faulty("abs", "false-pass")
def plain_copy(x):
    """Returns a copy of its input: one negative element."""
    return x.copy()


@faulty("abs", "saturation")
def clamped_to_finite(x):
    """Clamps to the largest finite f16: one infinite f16 element."""
    if x.dtype != np.float16:
        raise TypeError(f"expected float16, got {x.dtype}")
    return np.asarray(np.minimum(np.abs(x), np.finfo(np.float16).max))


@correct("index_select")
def sorted_reads(x, dim, index):
    """Reads each distinct slice once, in address order."""
    distinct, inverse = np.unique(index, return_inverse=True)
    return x.take(distinct, axis=dim).take(inverse, axis=dim)


@correct("index_select")
def embedding_lookup(table, axis, ids):
    if table.ndim != 2 or axis not in (0, -2):
        raise NotImplementedError("only the rows of a matrix can be looked up")
    return table[ids]


@faulty("index_select", "index-semantics")
def short_indices(x, dim, index):
    """Narrows the indices to i16, which wrap: index 32768 into an axis of 32769."""
    return x.take(index.astype(np.int16), axis=dim, mode="wrap")


@faulty("index_select", "index-semantics")
def low_words(x, dim, index):
    """Reads every other 32-bit word, as if all indices were i64: i32 indices [0, 1]."""
    words = np.ascontiguousarray(index).view(np.int32)
    return x.take(words.take(2 * np.arange(index.size), mode="wrap"), axis=dim)


@faulty("index_select", "index-semantics", kinds=("wrong-value", "wrong-shape"))
def negative_dim_is_last(x, dim, index):
    """Takes every negative `dim` for the last axis: 2x2 with dim=-2."""
    return x.take(index, axis=max(dim, -1), mode="clip")


@faulty("index_select", "duplicate-indices")
def run_detected_by_its_ends(x, dim, index):
    """Takes sorted indices for a run if their ends fit one, despite repeats: [0, 0, 2]."""
    if index.size and index[-1] - index[0] == index.size - 1 and (np.diff(index) >= 0).all():
        index = np.arange(index[0], index[-1] + 1)
    return x.take(index, axis=dim)


@faulty("index_select", "strides")
def packed_index(x, dim, index):
    """Ignores the stride of `index` alone: two indices, every other element of their buffer."""
    if index.strides[0] > 0:
        index = as_strided(index, strides=(index.itemsize,))
    return x.take(index, axis=dim, mode="clip")


@faulty("index_select", "false-pass")
def one_stale_element(x, dim, index):
    """Repeats one element at a page boundary, leaving all others right: 4097 outputs."""
    out = x.take(index, axis=dim)
    if out.size > 4096:
        out.flat[4096] = out.flat[4095]
    return out


@faulty("index_select", "empty", kinds=("wrong-shape",))
def nothing_to_select(x, dim, index):
    """Returns a flat empty array when there are no indices: a 1x1 input and no index."""
    if not index.size:
        return np.empty(0, x.dtype)
    return x.take(index, axis=dim)
