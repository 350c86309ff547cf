"""NumPy kernels. Those with a comment that says so have a bug."""

import numpy as np

TILE = 256


def single(x):
    return x.astype(np.float32)


def abs_tiled(x):
    flat, out = x.reshape(-1), np.empty(x.size, x.dtype)
    for start in range(0, x.size, 64 * TILE):
        out[start : start + 64 * TILE] = np.abs(flat[start : start + 64 * TILE])
    return out.reshape(x.shape)


def abs_whole_tiles(x):
    flat, out = x.reshape(-1), np.empty(x.size, x.dtype)
    end = x.size // TILE * TILE or x.size  # The bug: a last partial tile is left out.
    out[:end] = np.abs(flat[:end])
    return out.reshape(x.shape)


def index_select(x, dim, index):
    return np.take(x, index, dim)


def index_select_short_indices(x, dim, index):
    return np.take(x, index.astype(np.uint16), dim)  # The bug: indices wrap at 65,536.


def gather(x, dim, index):
    places = list(np.indices(index.shape, sparse=True))
    places[dim] = index
    return x[tuple(places)]


def scatter(x, dim, index, src):
    places, out = list(np.indices(index.shape, sparse=True)), x.copy()
    places[dim] = index
    out[tuple(places)] = src[tuple(map(slice, index.shape))]
    return out


def accumulator(x):
    return x.copy() if x.dtype.kind == "i" else single(x)


def index_add(x, dim, index, src):
    out = accumulator(x)
    np.add.at(np.moveaxis(out, dim, 0), index, np.moveaxis(accumulator(src), dim, 0))
    return out.astype(x.dtype)


def index_add_buffered(x, dim, index, src):
    out = accumulator(x)
    np.moveaxis(out, dim, 0)[index] += np.moveaxis(src, dim, 0)  # The bug: repeats count once.
    return out.astype(x.dtype)


def matmul(a, b):
    return (single(a) @ single(b)).astype(a.dtype)


def addmm(bias, a, b, beta=1.0, alpha=1.0):
    product = np.float32(alpha) * (single(a) @ single(b))
    return (product + np.float32(beta) * single(bias) if beta else product).astype(a.dtype)


def quantize_rows(x, scale):
    return np.rint(single(x) * scale[:, None]).clip(-128, 127).astype(np.int8)


def quantize_rows_truncating(x, scale):
    return (single(x) * scale[:, None]).clip(-128, 127).astype(np.int8)  # The bug: no rounding.
