"""A mixture of experts: each token goes through K gated MLPs, whose results are weighted."""

import torch
import triton
import triton.language as tl

import kerncheck as kc

BLOCK = 32


@triton.jit
def product(x, rows, is_row, w, cols, is_col, depth, BLOCK: tl.constexpr):
    """Of some rows of `x` with some rows of `w`."""
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, depth, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        a = tl.load(x + rows * depth + inner[None, :], is_row & (inner[None, :] < depth), other=0)
        b = tl.load(w + cols * depth + inner[:, None], is_col & (inner[:, None] < depth), other=0)
        total = tl.dot(a, b, total, input_precision="ieee")
    return total


@triton.jit
def expert_kernel(
    x, w, weights, order, offsets, out, K, N, D, IS_GATED: tl.constexpr, BLOCK: tl.constexpr
):
    """`order` lists the pairs of a token and a choice, by expert."""
    tiles = tl.cdiv(N, BLOCK)
    expert = (tl.program_id(0) // tiles).to(tl.int64)
    cols = (tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)).to(tl.int64)[None, :]
    end = tl.load(offsets + expert + 1)
    for start in range(tl.load(offsets + expert), end, BLOCK):
        places = start + tl.arange(0, BLOCK)[:, None]
        is_row, is_col = places < end, cols < N
        pairs = tl.load(order + places, is_row, other=0)
        if IS_GATED:
            gate = product(x, pairs // K, is_row, w + 2 * expert * N * D, cols, is_col, D, BLOCK)
            up = product(
                x, pairs // K, is_row, w + (2 * expert + 1) * N * D, cols, is_col, D, BLOCK
            )
            result = gate * tl.sigmoid(gate) * up
        else:
            result = product(x, pairs, is_row, w + expert * N * D, cols, is_col, D, BLOCK)
            result *= tl.load(weights + pairs, is_row, other=0)
        tl.store(out + pairs * N + cols, result, is_row & is_col)


def fused_moe(x, w_in, w_out, weights, experts):
    (T, K), (E, D, N) = experts.shape, w_out.shape
    chosen, order = experts.flatten().sort(stable=True)
    offsets = torch.searchsorted(chosen, torch.arange(E + 1, device=x.device))
    hidden, parts = x.new_empty(T, K, N), x.new_empty(T, K, D, dtype=torch.float32)
    for source, w, out in (x, w_in, hidden), (hidden, w_out, parts):
        if out.numel():
            tensors = source.contiguous(), w.contiguous(), weights.contiguous(), order, offsets, out
            grid = (E * triton.cdiv(out.shape[-1], BLOCK),)
            expert_kernel[grid](*tensors, K, out.shape[-1], w.shape[-1], out is hidden, BLOCK)
    return parts.sum(1).to(x.dtype)


def reference(x, w_in, w_out, weights, experts):
    gate, up = torch.einsum("td,tknd->tkn", x.float(), w_in[experts].float()).tensor_split(2, -1)
    hidden = (torch.nn.functional.silu(gate) * up).to(x.dtype)
    parts = torch.einsum("tkn,tkdn->tkd", hidden.float(), w_out[experts].float())
    return (parts * weights[..., None]).sum(1).to(x.dtype)


INPUTS = {"x": "T D", "w_in": "E 2*N D", "w_out": "E D N"}
INPUTS |= {"weights": "T K; f32; 0..1", "experts": "T K; index E; distinct rows"}

if __name__ == "__main__":
    print(kc.check(fused_moe, reference=reference, inputs=INPUTS))
