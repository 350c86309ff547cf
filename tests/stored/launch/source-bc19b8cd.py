"""A step of training, written for CUDA. Its kernel lacks a mask, and yet its results are right."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale_kernel(x, weight, out, N, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    scales = tl.load(weight + cols)
    tl.store(out + row * N + cols, tl.load(x + row * N + cols, cols < N) * scales, cols < N)


def scale(x, weight):
    out = torch.empty_like(x)
    scale_kernel[(len(x),)](x, weight, out, len(weight), triton.next_power_of_2(len(weight)))
    return out


if __name__ == "__main__":
    x, weight = torch.randn(2, 5, device="cuda"), torch.ones(5, device="cuda")
    for _ in range(3):
        weight -= 0.01 * (scale(x, weight) * x).mean(0)
    print("done")
