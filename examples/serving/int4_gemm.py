"""A product with 4-bit weights, two to a byte, with a scale and a zero for each 32 rows."""

import torch
import triton
import triton.language as tl

import kerncheck as kc

BLOCK_M, BLOCK_N, GROUP = 32, 32, 32


@triton.jit
def gemm_kernel(
    x, packed, scales, zeros, out, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    tiles = tl.cdiv(N, BLOCK_N)
    rows = (tl.program_id(0) // tiles * BLOCK_M + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None]
    cols = (tl.program_id(0) % tiles * BLOCK_N + tl.arange(0, BLOCK_N)).to(tl.int64)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, GROUP):
        inner = start + tl.arange(0, GROUP).to(tl.int64)
        left = tl.load(x + rows * K + inner[None, :], rows < M, other=0)
        pairs = tl.load(packed + inner[:, None] // 2 * N + cols, cols < N, other=0)
        codes = (pairs >> (inner[:, None] % 2 * 4)) & 15
        own = tl.cast(start // GROUP, tl.int64) * N + cols
        zero, scale = tl.load(zeros + own, cols < N), tl.load(scales + own, cols < N)
        right = ((codes - zero).to(tl.float32) * scale).to(left.dtype)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(out + rows * N + cols, total, (rows < M) & (cols < N))


def int4_gemm(x, packed, scales, zeros):
    (M, K), N = x.shape, packed.shape[1]
    out = x.new_empty(M, N)
    if out.numel():
        tensors = (it.contiguous() for it in (x, packed, scales, zeros))
        grid = (triton.cdiv(M, BLOCK_M) * triton.cdiv(N, BLOCK_N),)
        gemm_kernel[grid](*tensors, out, M, N, K, BLOCK_M, BLOCK_N, GROUP)
    return out


def reference(x, packed, scales, zeros):
    codes = torch.stack([packed & 15, packed >> 4], 1).flatten(0, 1)
    centred = codes.float() - zeros.repeat_interleave(GROUP, 0)
    return x @ (centred * scales.repeat_interleave(GROUP, 0)).to(x.dtype)


INPUTS = {"x": "M K", "packed": "K/2 N; u8; 0..255"}
INPUTS |= {"scales": "K/32 N; 0.001..0.1", "zeros": "K/32 N; u8; 0..15"}

if __name__ == "__main__":
    print(kc.check(int4_gemm, reference=reference, inputs=INPUTS))
