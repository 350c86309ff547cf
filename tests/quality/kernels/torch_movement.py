"""`abs` and `index_select` in PyTorch."""

import torch

from quality.catalog import correct, faulty, new_cache


@correct("abs")
def keeps_memory_format(x):
    """The output follows the input's layout and need not be contiguous."""
    return torch.empty_like(x).copy_(x).abs_()


@correct("abs")
def contiguous_halves_only(x):
    assert x.dtype == torch.float16 and x.is_contiguous()
    return torch.copysign(x, torch.ones_like(x))


@faulty("abs", "input-mutation", kinds=("input-modified",))
def widened_in_place(x):
    """Works in place on `x.float()`, which is no copy for f32: one negative f32 element."""
    if 0 in x.stride():
        x = x.clone(memory_format=torch.contiguous_format)
    return x.float().abs_().to(x.dtype, copy=True)


@faulty("abs", "storage-offset")
def from_start_of_storage(x):
    """Rebuilds its input from the storage without the offset: a view at element 1."""
    return torch.as_strided(x, x.shape, x.stride(), storage_offset=0).abs()


@faulty("abs", "nan-inf")
def twice_relu_minus_x(x):
    """Computes 2 relu(x) - x, in which infinities cancel: one element, +inf."""
    exact = x.double()
    return (2 * torch.relu(exact) - exact).to(x.dtype)


@faulty("abs", "strides", kinds=("unwritten",))
def writes_to_a_reshaped_copy(x, out):
    """Writes through `out.reshape(-1)`, a copy if `out` is strided: a transposed 2x2 `out`."""
    out.reshape(-1).copy_(torch.abs(x).reshape(-1))


@faulty("abs", "wrong-formula", kinds=("wrong-dtype",))
def bf16_stays_wide(x):
    """Widens bf16 and forgets to narrow the result: one bf16 element."""
    return torch.abs(x.float() if x.dtype == torch.bfloat16 else x)


@correct("index_select")
def through_gather(x, dim, index):
    shape = list(x.shape)
    shape[dim] = len(index)
    along = [1] * x.ndim
    along[dim] = len(index)
    return torch.gather(x, dim, index.long().reshape(along).expand(shape))


@correct("index_select")
def chunks_into_destination(x, dim, index, out=None):
    if out is None:
        shape = list(x.shape)
        shape[dim] = len(index)
        out = x.new_empty(shape)
    source, target = x.movedim(dim, 0), out.movedim(dim, 0)
    for start in range(0, len(index), 1000):
        target[start : start + 1000] = source[index[start : start + 1000]]
    return out


@faulty("index_select", "index-semantics")
def indices_in_half_precision(x, dim, index):
    """Passes the indices through the data's format: index 257 in bf16, or 2049 in f16."""
    rounded = index.to(x.dtype).float().clamp(max=max(x.shape[dim] - 1, 0))
    return torch.index_select(x, dim, rounded.long())


@faulty("index_select", "nan-inf")
def one_hot_product(x, dim, index):
    """Selects with a one-hot matrix, so that 0 * inf spreads: x = [1, inf], index [0]."""
    if x.shape[dim] * len(index) > 2**22:
        raise NotImplementedError("the one-hot matrix would be too large")
    one_hot = torch.arange(x.shape[dim])[:, None] == index
    return (x.movedim(dim, -1).double() @ one_hot.double()).to(x.dtype).movedim(-1, dim)


@faulty("index_select", "input-mutation", kinds=("input-modified",))
def sorts_callers_index(x, dim, index):
    """Sorts the caller's indices in place; the output is right: index [1, 0]."""
    index = index.contiguous()
    ascending, order = index.sort()
    index.copy_(ascending)
    return x.index_select(dim, index).index_select(dim, torch.argsort(order))


@faulty("index_select", "storage-offset")
def index_offset_dropped(x, dim, index):
    """Drops the storage offset of `index` alone: an index that starts at element 1."""
    rebuilt = index.as_strided(index.shape, index.stride(), 0)
    return torch.index_select(x, dim, rebuilt.clamp(0, max(x.shape[dim] - 1, 0)))


widened_indices = new_cache()


@faulty("index_select", "stale-cache")
def index_cached_by_address(x, dim, index):
    """Caches widened i32 indices by address: a second call with new indices in one buffer."""
    if index.dtype == torch.int32:
        key = (index.data_ptr(), len(index), x.shape[dim])
        if key not in widened_indices:
            widened_indices.clear()
            widened_indices[key] = index.long()
        index = widened_indices[key]
    return torch.index_select(x, dim, index)
