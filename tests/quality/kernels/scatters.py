"""`gather`, `scatter` and `index_add`, in torch, NumPy and Triton."""

import numpy as np
import torch
import triton
import triton.language as tl

from quality.catalog import correct, faulty


@correct("gather")
def torch_gather(x, dim, index):
    return torch.gather(x, dim, index.long())


@correct("gather", arrays="numpy")
def by_open_grid(x, dim, index):
    grid = list(np.ix_(*map(range, index.shape)))
    grid[dim] = index
    return x[tuple(grid)]


@faulty("gather", "index-semantics")
def rows_as_wide_as_the_index(x, dim, index):
    """Takes the row length of x from the index: a 2x2 source and a 1x1 index of 1."""
    assert x.ndim == 2 and dim == 0
    columns = torch.arange(index.shape[1])
    return x.contiguous().view(-1)[index.long() * index.shape[1] + columns]


@faulty("gather", "index-semantics")
def indices_in_16_bits(x, dim, index):
    """Narrows the index to save bandwidth: an index of 32768."""
    return torch.gather(x, dim, index.to(torch.int16).long().clamp(min=0))


@correct("scatter")
def torch_scatter(x, dim, index, src):
    return x.scatter(dim, index.long(), src)


@correct("scatter")
def first_writer_wins(x, dim, index, src):
    src = src[tuple(map(slice, index.shape))]
    return x.scatter(dim, index.long().flip(dim), src.flip(dim))


@faulty("scatter", "duplicate-indices", attrs={"order": "last"})
def first_writer_though_last_is_declared(x, dim, index, src):
    """Walks backward: indices 0, 0."""
    return first_writer_wins(x, dim, index, src)


@faulty("scatter", "false-pass")
def data_and_indices_swapped(x, dim, index, src):
    """Takes the data for positions, and writes the indices: one element."""
    src = src[tuple(map(slice, index.shape))]
    positions = src.nan_to_num().clamp(0, 1000).long() % max(x.shape[dim], 1)
    return x.scatter(dim, positions, index.to(x.dtype))


@faulty("scatter", "false-pass")
def only_copies(x, dim, index, src):
    """Forgets that `scatter` returns a new tensor: one element."""
    out = x.clone()
    out.scatter(dim, index.long(), src)
    return out


@faulty("scatter", "uninitialised")
def into_zeros(x, dim, index, src):
    """Loses the elements that no index names: two elements, one index."""
    return torch.zeros_like(x).scatter_(dim, index.long(), src)


@faulty("scatter", "duplicate-indices")
def clears_then_adds(x, dim, index, src):
    """Sums the writers of one element: indices 0, 0."""
    return x.scatter(dim, index.long(), 0.0).scatter_add_(dim, index.long(), src)


@triton.jit
def scatter_kernel(out, index, src, width, count, src_pitch, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    targets = tl.load(index + row * count + lanes, lanes < count, other=0)
    values = tl.load(src + row * src_pitch + lanes, lanes < count, other=0)
    tl.store(out + row * width + targets, values, lanes < count)


def launch_scatter(x, dim, index, src, src_pitch):
    assert x.ndim == 2 and dim in (1, -1)
    out, (rows, count) = x.clone(memory_format=torch.contiguous_format), index.shape
    grid = rows, triton.cdiv(count, 128)
    scatter_kernel[grid](
        out, index.contiguous(), src.contiguous(), x.shape[1], count, src_pitch, 128
    )
    return out


@correct("scatter")
def programs_race_on_duplicates(x, dim, index, src):
    return launch_scatter(x, dim, index, src, src.shape[-1])


@faulty("scatter", "race", kinds=("race",), attrs={"order": "last"})
def races_though_last_is_declared(x, dim, index, src):
    """Leaves the order of two programs to the card: one index in two tiles."""
    return launch_scatter(x, dim, index, src, src.shape[-1])


@faulty("scatter", "index-semantics")
def source_as_wide_as_the_index(x, dim, index, src):
    """Steps through src by the index's row length: a 2x1 index into a wider src."""
    return launch_scatter(x, dim, index, src, index.shape[-1])


@correct("index_add")
def torch_index_add(x, dim, index, src):
    return x.index_add(dim, index, src)


@correct("index_add", arrays="numpy", dtypes="f32,f16,bf16")
def sorted_segments(x, dim, index, src):
    out, slices = np.moveaxis(x, dim, 0).astype(np.float32), np.moveaxis(src, dim, 0)
    order = np.argsort(index)
    targets, starts = np.unique(index[order], return_index=True)
    if index.size:
        out[targets] += np.add.reduceat(slices[order].astype(np.float32), starts)
    return np.moveaxis(out, 0, dim).astype(x.dtype)


@faulty("index_add", "duplicate-indices", arrays="numpy")
def fancy_increment(x, dim, index, src):
    """`+=` through an index adds once: indices 0, 0."""
    out = x.copy()
    np.moveaxis(out, dim, 0)[index] += np.moveaxis(src, dim, 0)
    return out


@faulty("index_add", "accumulator")
def through_bf16(x, dim, index, src):
    """Sums in bf16 whatever the format, and so changes untouched elements too: one f32."""
    return x.bfloat16().index_add(dim, index, src.bfloat16()).to(x.dtype)


@triton.jit
def add_rows_kernel(out, index, src, width, ATOMIC: tl.constexpr, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    targets, inside = out + tl.load(index + row) * width + lanes, lanes < width
    values = tl.load(src + row * width + lanes, inside, other=0)
    if ATOMIC:
        tl.atomic_add(targets, values, inside)
    else:
        tl.store(targets, tl.load(targets, inside, other=0) + values, inside)


def launch_add_rows(x, dim, index, src, atomic):
    assert x.ndim == 2 and dim == 0
    out = x.clone(memory_format=torch.contiguous_format)
    grid = len(index), triton.cdiv(x.shape[1], 256)
    add_rows_kernel[grid](out, index.contiguous(), src.contiguous(), x.shape[1], atomic, 256)
    return out


@correct("index_add")
def atomic_rows(x, dim, index, src):
    return launch_add_rows(x, dim, index, src, atomic=True)


@faulty("index_add", "race", kinds=("race",))
def load_add_store(x, dim, index, src):
    """Loses updates on a GPU, though not when programs take turns: indices 0, 0."""
    return launch_add_rows(x, dim, index, src, atomic=False)
