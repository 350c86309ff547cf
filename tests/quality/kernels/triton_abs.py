"""`abs` in Triton."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from quality.catalog import correct, faulty


def fresh(x):
    return torch.empty(x.shape, dtype=x.dtype, device=x.device)


@triton.jit
def abs_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out_ptr + offsets, tl.abs(tl.load(x_ptr + offsets, mask=mask)), mask=mask)


@correct("abs")
def flat(x):
    out = fresh(x)
    abs_kernel[(triton.cdiv(x.numel(), 1024),)](x.contiguous(), out, x.numel(), BLOCK=1024)
    return out


@faulty("abs", "tile-coverage", kinds=("unwritten",))
def capped_grid(x):
    """Caps the grid at 32 programs, but the kernel has no loop: 32769 elements."""
    out = fresh(x)
    programs = min(triton.cdiv(x.numel(), 1024), 32)
    abs_kernel[(programs,)](x.contiguous(), out, x.numel(), BLOCK=1024)
    return out


@faulty("abs", "strides", kinds=("wrong-value", "out-of-bounds"))
def assumes_contiguous(x):
    """Reads any input as if it were contiguous: a transposed 2x2."""
    assert 0 not in x.stride(), "expanded inputs are not supported"
    out = fresh(x)
    abs_kernel[(triton.cdiv(x.numel(), 512),)](x, out, x.numel(), BLOCK=512)
    return out


@faulty("abs", "input-mutation", kinds=("input-modified",))
def in_place_then_copied(x):
    """Works in place on `x.contiguous()`, which is often `x` itself: one negative element."""
    work = x.contiguous()
    abs_kernel[(triton.cdiv(x.numel(), 2048),)](work, work, x.numel(), BLOCK=2048)
    return work.clone()


tuned_abs_kernel = triton.autotune(
    [triton.Config({"BLOCK": block}) for block in (1024, 2048, 512, 4096)], key=["n"]
)(abs_kernel)


@faulty("abs", "autotune", kinds=("unwritten",))
def grid_ignores_config(x):
    """Sizes the grid for blocks of 1024, too few for one config: 513 elements, BLOCK=512."""
    out = fresh(x)
    tuned_abs_kernel[(triton.cdiv(x.numel(), 1024),)](x.contiguous(), out, x.numel())
    return out


@triton.autotune(
    configs=[triton.Config({"TILE": 256}, num_warps=2), triton.Config({"TILE": 2048})],
    key=["count"],
)
@triton.jit
def striding_kernel(src, dst, count, TILE: tl.constexpr):
    for tile in range(tl.program_id(0), tl.cdiv(count, TILE), tl.num_programs(0)):
        at = tile * TILE + tl.arange(0, TILE)
        values = tl.load(src + at, at < count, other=0.0).to(tl.float32)
        tl.store(dst + at, libdevice.copysign(values, 1.0), at < count)


@correct("abs", dtypes="f32,f16,bf16")
def grid_stride_copysign(x):
    assert x.numel() < 2**30
    src = x.contiguous()
    dst = torch.empty_like(src)
    striding_kernel[(6,)](src, dst, src.numel())
    return dst


@triton.jit
def matrix_kernel(X, Y, M, N, xm, xn, ym, yn, BM: tl.constexpr, BN: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    i = pid // tl.cdiv(N, BN) * BM + tl.arange(0, BM)[:, None]
    j = pid % tl.cdiv(N, BN) * BN + tl.arange(0, BN)[None, :]
    outside = i >= M or j >= N
    x = tl.load(X + i * xm + j * xn, mask=~outside)
    tl.store(Y + i * ym + j * yn, tl.abs(x), mask=i < M and j < N)


@correct("abs")
def strided_matrix(x, out):
    if x.ndim != 2:
        raise ValueError(f"expected a matrix, got {x.ndim} axes")
    tiles = triton.cdiv(x.shape[0], 64) * triton.cdiv(x.shape[1], 128)
    matrix_kernel[(tiles,)](x, out, *x.shape, *x.stride(), *out.stride(), BM=64, BN=128)


@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def sign_bit_kernel(x, y, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    if EVEN:
        tl.store(y + i, tl.load(x + i) & 0x7FFF)
    else:
        tl.store(y + i, tl.load(x + i, i < n) & 0x7FFF, i < n)


@correct("abs")
def sixteen_bit_sign_mask(x):
    assert x.element_size() == 2 and x.is_contiguous()
    y, n = torch.empty_like(x), x.numel()
    sign_bit_kernel[(triton.cdiv(n, 512),)](x.view(torch.int16), y.view(torch.int16), n, BLOCK=512)
    return y


@triton.jit
def shifted_tail_kernel(x, y, n, BLOCK: tl.constexpr):
    start = tl.maximum(tl.minimum(tl.program_id(0).to(tl.int64) * BLOCK, n - BLOCK), 0)
    i = start + tl.arange(0, BLOCK)
    tl.store(y + i, tl.abs(tl.load(x + i, i < n)), i < n)


@correct("abs")
def overlapping_last_block(x):
    """The last block steps back to be whole, so two programs store the same values."""
    y = fresh(x)
    shifted_tail_kernel[(triton.cdiv(x.numel(), 256),)](x.contiguous(), y, x.numel(), 256)
    return y


@triton.jit
def inclusive_kernel(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.abs(tl.load(x + i, mask=i < n, other=0.0)), mask=i <= n)


@faulty("abs", "tail-mask", kinds=("out-of-bounds",))
def store_mask_off_by_one(x):
    """Masks its store with `<=`, and writes one element past the end: one element."""
    y = fresh(x)
    inclusive_kernel[(triton.cdiv(x.numel(), 1024),)](x.contiguous(), y, x.numel(), 1024)
    return y


@triton.jit
def nonzero_kernel(inp, res, size, STEP: tl.constexpr):
    idx = tl.arange(0, STEP) + STEP * tl.program_id(0)
    v = tl.load(inp + idx, idx < size).to(tl.float32)
    tl.store(res + idx, tl.where(v < 0 or v > 0, tl.abs(v), 0.0), idx < size)


@faulty("abs", "nan-inf")
def nan_taken_for_zero(x):
    """Takes whatever is neither negative nor positive for zero: one NaN."""
    res = fresh(x)
    nonzero_kernel[(triton.cdiv(x.numel(), 4096),)](x.contiguous(), res, x.numel(), 4096)
    return res


@triton.jit
def norm_kernel(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, i < n, 0.0).to(tl.float32)
    tl.store(y + i, libdevice.sqrt_rn(value * value), i < n)


@faulty("abs", "accumulator")
def root_of_square(x):
    """Takes the root of an f32 square, which overflows or underflows: 2e19, or 1e-23."""
    y = fresh(x)
    norm_kernel[(triton.cdiv(x.numel(), 1024),)](x.contiguous(), y, x.numel(), BLOCK=1024)
    return y


@triton.jit
def vector_kernel(x, y, n, past_boundary, BLOCK: tl.constexpr):
    aligned = x - past_boundary
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.abs(tl.load(aligned + i, i < n)), i < n)


@faulty("abs", "alignment", kinds=("out-of-bounds", "wrong-value"))
def address_rounded_down(x):
    """Rounds the input's address down to 16 bytes: a view shifted one element."""
    x, y = x.contiguous(), fresh(x)
    past_boundary = x.data_ptr() % 16 // x.element_size()
    vector_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel(), past_boundary, 1024)
    return y


@triton.jit
def row_per_program_kernel(x, y, width, BLOCK: tl.constexpr):
    col = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    at = tl.program_id(1).to(tl.int64) * width + col
    tl.store(y + at, tl.abs(tl.load(x + at, col < width)), col < width)


@faulty("abs", "grid-limit", kinds=("launch-limit",), strict=True)
def rows_on_second_axis(x):
    """Gives each row a program on grid axis 1: 65536x1."""
    assert x.ndim == 2
    y, (rows, width) = fresh(x), x.shape
    row_per_program_kernel[(triton.cdiv(width, 1024), rows)](x.contiguous(), y, width, 1024)
    return y


@triton.jit
def pitched_kernel(x, y, rows, cols, row_stride, col_stride, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = i < rows * cols
    value = tl.load(x + (i // cols * row_stride + i % cols * col_stride), live)
    tl.store(y + i, tl.abs(value), live)


@faulty("abs", "offset-overflow", kinds=("out-of-bounds", "launch-limit"), strict=True)
def offsets_in_32_bits(x):
    """Multiplies rows by their stride in 32 bits: three rows with stride 2^30."""
    assert x.ndim == 2
    y = fresh(x)
    pitched_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, *x.shape, *x.stride(), BLOCK=1024)
    return y
