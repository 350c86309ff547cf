"""Small kernels, right and wrong, for the programs that these tests sanitize."""

import torch
import triton
import triton.language as tl

BLOCK = 64


@triton.jit
def copy(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n), at < n)


@triton.jit
def overrun(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at)
    tl.store(out + at, values, at <= n)


@triton.jit
def one_more(x, out, n, BLOCK: tl.constexpr):
    lanes = tl.arange(0, 2 * BLOCK)
    tl.store(out + tl.program_id(0) * BLOCK + lanes, lanes, lanes <= BLOCK)


@triton.jit
def peek(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at + 1, at < n)  # kerncheck: ignore[out-of-bounds] the caller pads it
    tl.store(out + at, values, at < n)


@triton.jit
def unexcused(x, out, n, BLOCK: tl.constexpr):
    tl.store(out, tl.load(x + n))  # kerncheck: ignore


@triton.jit
def atomic_sum(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + at, at < n, other=0)))


@triton.jit
def racing_sum(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(out) + tl.sum(tl.load(x + at, at < n, other=0))
    tl.store(out, total)


@triton.jit
def doubled_head(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.where(at < n, 2 * tl.load(x + at), 0))


@triton.jit
def doubled(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at))


@triton.jit
def counted_loop(x, out, n, BLOCK: tl.constexpr):
    total = 0
    for step in range(tl.load(x)):
        total += (step % 3).to(tl.int32)
    tl.store(out, total)


@triton.jit
def misaligned(x, out, n, BLOCK: tl.constexpr):
    tl.store(out, tl.load((x.to(tl.pointer_type(tl.int8)) + 1).to(tl.pointer_type(tl.float32))))


@triton.jit
def false_hint(x, out, n, BLOCK: tl.constexpr):
    at = tl.multiple_of(tl.program_id(0) + 3, 16)
    tl.store(out + at, tl.load(x + at))


@triton.jit
def false_assumption(x, out, n, BLOCK: tl.constexpr):
    tl.assume(n % 16 == 0)
    tl.store(out, tl.load(x))


@triton.jit
def last_row(x, out, n, stride):
    tl.store(out, tl.load(x + n * stride))


@triton.jit
def odd_tile(x, out, n, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, 3), 0)


@triton.jit
def refuses(x, out, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK == 1)


@triton.jit
def unsupported(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    text: tl.constexpr = "shfl.sync.bfly.b32 $0, $1, 1, 31, -1;"
    tl.store(out + at, tl.inline_asm_elementwise(text, "=r,r", [at], tl.int32, True, 1))


@triton.jit
def square_product(x, out, SIDE: tl.constexpr):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)
    tl.store(out + at, tl.dot(tl.load(x + at), tl.load(out + at)))


@triton.autotune([triton.Config({"BLOCK": it}) for it in (64, 128, 32)], key=[])
@triton.jit
def tuned_fill(out, BLOCK: tl.constexpr):
    """Wrong with the last config, which does not cover 64 elements."""
    at = tl.arange(0, BLOCK)
    tl.store(out + at, 1.0, at < 64)


def launch(kernel, x, out=None, n=None):
    out = torch.empty_like(x) if out is None else out
    n = x.numel() if n is None else n
    kernel[(triton.cdiv(n, BLOCK),)](x, out, n, BLOCK)
    return out


def copied(x, scale=1):
    x = x * scale
    out = torch.empty_like(x)
    copy[(triton.cdiv(len(x), BLOCK),)](x, out, len(x), BLOCK)
    return out
