"""Rearranged algebra in Triton, and faults that 16-bit rounding hides."""

import torch
import triton
import triton.language as tl

from quality.catalog import correct, faulty
from quality.kernels.torch_rearranged import AVERAGE, INT4, MEAN_SQUARE, STATE

PLAIN = {"layouts": "contiguous"}


@triton.jit
def _average(m, g, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    old, new = tl.load(m + at, at < n), tl.load(g + at, at < n)
    tl.store(out + at, (old - new) * 0.99 + new, at < n)


@correct(AVERAGE, **PLAIN)
def average_by_one_product(m, g):
    out = torch.empty_like(m)
    _average[(triton.cdiv(len(m), 256),)](m, g, out, len(m), 256)
    return out


@triton.jit
def _int4(x, w, z, s, out, M, N, K, SUMS: tl.constexpr, B: tl.constexpr):
    rows, columns = tl.program_id(0) * B + tl.arange(0, B), tl.program_id(1) * B + tl.arange(0, B)
    scale = tl.load(s + columns, columns < N, 0)[None, :]
    zero = tl.load(z + columns, columns < N, 0)[None, :].to(scale.dtype) * scale
    total = tl.zeros((B, B), SUMS)
    for start in range(0, K, B):
        at = start + tl.arange(0, B)
        a = tl.load(x + rows[:, None] * K + at, (rows[:, None] < M) & (at < K), 0)
        q = tl.load(w + at[:, None] * N + columns, (at[:, None] < K) & (columns < N), 0)
        total += tl.dot(a, q.to(scale.dtype) * scale - zero).to(SUMS)
    tl.store(out + rows[:, None] * N + columns, total, (rows[:, None] < M) & (columns < N))


def _dequantised_product(x, w, z, s, sums):
    out = x.new_empty(len(x), len(s))
    grid = [triton.cdiv(it, 32) for it in out.shape]
    _int4[grid](x, w, z, s, out, *out.shape, len(w), sums, 32)
    return out


@correct(INT4, dtypes="f16,bf16", **PLAIN)
def int4_scaled_before_the_zero_point(x, w, z, s):
    return _dequantised_product(x, w, z, s, tl.float32)


@faulty(INT4, "accumulator", dtypes="f16", **PLAIN)
def int4_summed_in_f16(x, w, z, s):
    """Rounds after each 32 terms."""
    return _dequantised_product(x, w, z, s, tl.float16)


@triton.jit
def _state(k, v, g, out, T, D, E, B: tl.constexpr):
    rows, columns = tl.program_id(0) * B + tl.arange(0, B), tl.program_id(1) * B + tl.arange(0, B)
    state = tl.zeros((B, B), tl.float32)
    for start in range(0, T, B):
        at = start + tl.arange(0, B)
        gates = tl.load(g + at, at < T, 0)
        keys = tl.load(k + at * D + rows[:, None], (at < T) & (rows[:, None] < D), 0)
        values = tl.load(v + at[:, None] * E + columns, (at[:, None] < T) & (columns < E), 0)
        decay = tl.exp2((tl.sum(gates) - tl.cumsum(gates)) * 1.4426950216)
        state *= tl.exp(tl.sum(gates))
        state += tl.dot(keys, (values * decay[:, None]).to(keys.dtype))
    tl.store(out + rows[:, None] * E + columns, state, (rows[:, None] < D) & (columns < E))


@correct(STATE, dtypes="bf16", **PLAIN)
def state_in_chunks(k, v, g):
    out = g.new_empty(k.shape[1], v.shape[1])
    _state[[triton.cdiv(it, 16) for it in out.shape]](k, v, g, out, len(g), *out.shape, 16)
    return out


@triton.jit
def _mean_square(x, out, N, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), x.dtype.element_ty)
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + tl.program_id(0) * N + at, at < N, 0)
        total += values * values
    tl.store(out + tl.program_id(0), tl.sum(total.to(tl.float32)) / N)


@faulty(MEAN_SQUARE, "accumulator", dtypes="bf16", **PLAIN)
def mean_square_in_a_running_sum(x):
    """Each of 128 lanes keeps its sum in bf16."""
    out = x.new_empty(len(x), dtype=torch.float32)
    _mean_square[(len(x),)](x, out, x.shape[1], 128)
    return out


@triton.jit
def _gelu(x, out, n, IS_EXACT: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(x.dtype.element_ty == tl.bfloat16)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    z = tl.load(x + at, at < n)
    if IS_EXACT:
        share = 0.5 + 0.5 * tl.erf((z * 0.70710678).to(tl.float32))
    else:
        share = tl.sigmoid((1.5957691 * z * (1 + 0.044715 * z * z)).to(tl.float32))
    tl.store(out + at, z * share, at < n)


def _activation(x, is_exact):
    out = torch.empty_like(x)
    _gelu[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), is_exact, 256)
    return out


@correct("gelu", dtypes="bf16", **PLAIN)
def gelu_with_a_bf16_constant(x):
    return _activation(x, True)


@faulty("gelu", "wrong-formula", dtypes="bf16", **PLAIN)
def gelu_by_tanh_for_bf16(x):
    """Off by up to 5e-4, which is less than the rounding of erf."""
    return _activation(x, False)
