"""`index_select` in Triton."""

import math

import torch
import triton
import triton.language as tl

from quality.catalog import correct, faulty, new_cache


def allocate(x, dim, index):
    shape = list(x.shape)
    shape[dim] = len(index)
    return torch.empty(shape, dtype=x.dtype, device=x.device)


def sizes(x, dim, index):
    """The length of the axis, the number of indices, and the elements in one inner slice."""
    return x.shape[dim], len(index), math.prod(x.shape[dim % x.ndim + 1 :])


def require_rows(x, dim):
    if x.ndim != 2 or dim % 2 != 0:
        raise NotImplementedError("selects the rows of a matrix only")


@triton.jit
def flat_kernel(x, index, out, total, length, count, inner, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = at < total
    picked = tl.load(index + at // inner % count, live, other=0)
    source = (at // inner // count * length + picked) * inner + at % inner
    tl.store(out + at, tl.load(x + source, live), live)


@correct("index_select")
def any_rank(x, dim, index):
    out = allocate(x, dim, index)
    flat_kernel[(triton.cdiv(out.numel(), 1024),)](
        x.contiguous(), index.contiguous(), out, out.numel(), *sizes(x, dim, index), BLOCK=1024
    )
    return out


@faulty("index_select", "storage-offset", kinds=("wrong-value", "out-of-bounds"))
def base_of_storage(x, dim, index):
    """Passes the start of x's storage for its address: a view at element 1."""
    out, x = allocate(x, dim, index), x.contiguous()
    base = x.as_strided((x.numel(),), (1,), 0)
    flat_kernel[(triton.cdiv(out.numel(), 2048),)](
        base, index.contiguous(), out, out.numel(), *sizes(x, dim, index), BLOCK=2048
    )
    return out


grids = new_cache()


@faulty("index_select", "stale-cache", kinds=("unwritten",))
def grid_cached_by_input_shape(x, dim, index):
    """Caches its grid without the number of indices: 1 index, then 257 on the same shape."""
    out = allocate(x, dim, index)
    if out.numel():
        grid = grids.setdefault((x.shape, dim), (triton.cdiv(out.numel(), 256),))
        flat_kernel[grid](
            x.contiguous(), index.contiguous(), out, out.numel(), *sizes(x, dim, index), BLOCK=256
        )
    return out


def no_wider_than_needed(configs, named_args, **_):
    return [c for c in configs if c.kwargs["COLS"] <= max(named_args["width"], 16)]


@triton.jit
def rows_kernel(
    table, ids, out, count, width, pitch, step, ids_step, ROWS: tl.constexpr, COLS: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    picked = tl.load(ids + row * ids_step, row < count, other=0).to(tl.int64)
    for start in range(0, width, COLS):
        col = (start + tl.arange(0, COLS)).to(tl.int64)[None, :]
        mask = row[:, None] < count and col < width
        tile = tl.load(table + picked[:, None] * pitch + col * step, mask)
        tl.store(out + row[:, None] * width + col, tile, mask)


tuned_rows_kernel = triton.autotune(
    [triton.Config({"ROWS": 128, "COLS": 16}), triton.Config({"ROWS": 16, "COLS": 256})],
    key=["width"],
    prune_configs_by={"early_config_prune": no_wider_than_needed},
)(rows_kernel)


@correct("index_select")
def embedding(x, dim, index):
    require_rows(x, dim)
    out = allocate(x, dim, index)
    tuned_rows_kernel[lambda meta: (triton.cdiv(len(index), meta["ROWS"]),)](
        x, index, out, *out.shape, *x.stride(), index.stride(0)
    )
    return out


@faulty("index_select", "alignment", kinds=("wrong-value", "out-of-bounds"))
def pitch_in_whole_vectors(x, dim, index):
    """Counts the pitch in vectors of four once the width allows them: 2x4 with pitch 5."""
    require_rows(x, dim)
    out, (pitch, step) = allocate(x, dim, index), x.stride()
    if step == 1 and x.shape[1] % 4 == 0:
        pitch = pitch // 4 * 4
    rows_kernel[(triton.cdiv(len(index), 32),)](
        x, index, out, *out.shape, pitch, step, index.stride(0), ROWS=32, COLS=128
    )
    return out


@triton.jit
def slice_offsets_kernel(index, offsets, count, inner, BLOCK: tl.constexpr):
    j = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(offsets + j, tl.load(index + j, j < count).to(tl.int64) * inner, j < count)


@triton.jit
def copy_slices_kernel(x, offsets, out, total, inner, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    start = tl.load(offsets + at // inner, at < total, other=0)
    tl.store(out + at, tl.load(x + start + at % inner, at < total), at < total)


@correct("index_select")
def offsets_then_copy(x, dim, index):
    source = x.movedim(dim, 0).contiguous()
    count, inner = len(index), math.prod(source.shape[1:])
    out = allocate(source, 0, index)
    offsets = torch.empty(count, dtype=torch.int64, device=x.device)
    slice_offsets_kernel[(triton.cdiv(count, 512),)](index.contiguous(), offsets, count, inner, 512)
    copy_slices_kernel[(triton.cdiv(out.numel(), 2048),)](
        source, offsets, out, out.numel(), inner, 2048
    )
    return out.movedim(0, dim)


@triton.jit
def guarded_kernel(src, idx, dst, numel, src_len, idx_len, inner, BLOCK: tl.constexpr):
    o = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    slab, within = o // (idx_len * inner), o % (idx_len * inner)
    i = tl.load(idx + within // inner, o < numel, other=0)
    valid = o < numel and (i >= 0 and i < idx_len)
    value = tl.load(src + (slab * src_len + i) * inner + within % inner, valid, other=0.0)
    tl.store(dst + o, value, o < numel)


@faulty("index_select", "index-semantics")
def bounds_from_index_length(x, dim, index):
    """Checks indices against their own count, not the axis: x of 2, index [1]."""
    dst = allocate(x, dim, index)
    guarded_kernel[(triton.cdiv(dst.numel(), 1024),)](
        x.contiguous(), index.contiguous(), dst, dst.numel(), *sizes(x, dim, index), 1024
    )
    return dst


@triton.jit
def diagonal_kernel(x, index, out, count, width, TILE: tl.constexpr):
    pid = tl.program_id(0)
    r = pid % tl.cdiv(count, TILE) * TILE + tl.arange(0, TILE)[:, None]
    c = pid % tl.cdiv(width, TILE) * TILE + tl.arange(0, TILE)[None, :]
    picked = tl.load(index + r, r < count, other=0)
    inside = (r < count) & (c < width)
    tl.store(out + r * width + c, tl.load(x + picked * width + c, inside), inside)


@faulty("index_select", "tile-coverage", kinds=("unwritten",))
def both_tile_ids_by_remainder(x, dim, index):
    """Takes both tile ids as remainders of the program id: 65 indices and 65 columns."""
    require_rows(x, dim)
    out = allocate(x, dim, index)
    tiles = triton.cdiv(out.shape[0], 64) * triton.cdiv(out.shape[1], 64)
    diagonal_kernel[(tiles,)](x.contiguous(), index.contiguous(), out, *out.shape, TILE=64)
    return out


@triton.jit
def push_kernel(x, destination, out, total, inner, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    slot = tl.load(destination + at // inner, at < total, other=-1)
    tl.store(out + slot * inner + at % inner, tl.load(x + at, slot >= 0), slot >= 0)


@faulty("index_select", "duplicate-indices", kinds=("unwritten",))
def pushed_through_inverse(x, dim, index):
    """Pushes each slice to one destination, so a repeat gets none: index [0, 0]."""
    source = x.movedim(dim, 0).contiguous()
    out = allocate(source, 0, index)
    destination = torch.full((len(source),), -1, device=x.device)
    destination[index] = torch.arange(len(index), device=x.device)
    push_kernel[(triton.cdiv(x.numel(), 1024),)](
        source, destination, out, x.numel(), math.prod(source.shape[1:]), 1024
    )
    return out.movedim(0, dim)


@triton.jit
def lookup_kernel(weight, ids, out, total, width, pitch, step, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    token = tl.load(ids + at // width, at < total, other=0)
    value = tl.load(weight + token * pitch + at % width * step, at < total)
    tl.store(out + at, value, at < total)


@faulty("index_select", "offset-overflow", kinds=("out-of-bounds", "launch-limit"), strict=True)
def index_times_pitch(x, dim, index):
    """Multiplies by the pitch in the index's own type: i32 index [2], rows 2^30 apart."""
    require_rows(x, dim)
    out = allocate(x, dim, index)
    lookup_kernel[(triton.cdiv(out.numel(), 1024),)](
        x, index.contiguous(), out, out.numel(), x.shape[1], *x.stride(), BLOCK=1024
    )
    return out


@triton.jit
def staged_kernel(x, index, scratch, out, count, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    j = tl.program_id(0) * BLOCK + lane
    picked = tl.load(index + j, j < count, other=0)
    tl.store(scratch + lane, tl.load(x + picked, j < count), j < count)
    tl.debug_barrier()
    tl.store(out + j, tl.load(scratch + lane, j < count), j < count)


@faulty("index_select", "race", kinds=("race",))
def one_scratch_for_all(x, dim, index):
    """All programs stage their values in the same scratch block: a vector and 513 indices."""
    assert x.ndim == 1, "vectors only"
    out = allocate(x, dim, index)
    scratch = torch.empty(512, dtype=x.dtype, device=x.device)
    staged_kernel[(triton.cdiv(len(index), 512),)](
        x.contiguous(), index.contiguous(), scratch, out, len(index), BLOCK=512
    )
    return out
