"""Dropout that stores no mask: the backward pass draws it again from the seed."""

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def dropout_kernel(x, out, count, p, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    keep = tl.rand(seed, at) >= p
    values = tl.load(x + at, at < count).to(tl.float32)
    tl.store(out + at, tl.where(keep, values / (1 - p), 0), at < count)


def launch(x, p, seed):
    x = x.contiguous()
    out = torch.empty_like(x)
    dropout_kernel[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), p, seed, BLOCK)
    return out


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, p):
        ctx.p, ctx.seed = p, int(torch.randint(1 << 31, ()))
        return launch(x, p, ctx.seed)

    @staticmethod
    def backward(ctx, grad):
        return launch(grad, ctx.p, ctx.seed), None


def dropout(x, p):
    return Dropout.apply(x, p)


def reference(x, p, keep):
    return torch.where(keep, x / (1 - p), 0)
