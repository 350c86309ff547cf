"""A product of fp8 matrices, scaled for each 128 columns: in `a` by row, in `b` by 128 rows."""

import torch
import triton
import triton.language as tl

import kerncheck as kc

BLOCK_M, BLOCK_N, GROUP = 32, 64, 128


@triton.jit
def gemm_kernel(
    a, b, a_scales, b_scales, out, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    tiles, groups = N // BLOCK_N, K // GROUP
    rows = (tl.program_id(0) // tiles * BLOCK_M + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None]
    cols = (tl.program_id(0) % tiles * BLOCK_N + tl.arange(0, BLOCK_N)).to(tl.int64)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for group in range(groups):
        inner = group * GROUP + tl.arange(0, GROUP)
        left = tl.load(a + rows * K + inner[None, :], rows < M, other=0.0)
        right = tl.load(b + cols * K + inner[:, None])
        left_scale = tl.load(a_scales + rows * groups + group, rows < M, other=0)
        right_scale = tl.load(b_scales + cols // GROUP * groups + group)
        total += tl.dot(left, right) * left_scale * right_scale
    tl.store(out + rows * N + cols, total, rows < M)


def fp8_gemm(a, b, a_scales, b_scales):
    (M, K), N = a.shape, len(b)
    out = a.new_empty(M, N, dtype=torch.bfloat16)
    if out.numel():
        tensors = (it.contiguous() for it in (a, b, a_scales, b_scales))
        grid = (triton.cdiv(M, BLOCK_M) * (N // BLOCK_N),)
        gemm_kernel[grid](*tensors, out, M, N, K, BLOCK_M, BLOCK_N, GROUP)
    return out


def reference(a, b, a_scales, b_scales):
    a = a.float() * a_scales.repeat_interleave(GROUP, 1)
    b = b.float() * b_scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
    return (a @ b.T).bfloat16()


INPUTS = {"a": "M K; e4m3", "a_scales": "M K/128; f32; 0.001..2"}
INPUTS |= {"b": "N K; e4m3", "b_scales": "N/128 K/128; f32; 0.001..2"}

if __name__ == "__main__":
    print(kc.check(fp8_gemm, reference=reference, inputs=INPUTS))
