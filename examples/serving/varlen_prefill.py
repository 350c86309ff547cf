"""Causal attention over packed sequences of different lengths, with grouped heads."""

from itertools import pairwise

import torch
import triton
import triton.language as tl

import kerncheck as kc

BLOCK_Q, BLOCK_K = 32, 16


@triton.jit
def prefill_kernel(
    q, k, v, cu_seqlens, out, G, H, D, scale,
    BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    sequence, head = tl.program_id(0) // (G * H), tl.program_id(0) % (G * H)
    begin = tl.load(cu_seqlens + sequence).to(tl.int64)
    length = tl.load(cu_seqlens + sequence + 1) - begin
    first = tl.program_id(1) * BLOCK_Q
    if first >= length:
        return
    rows, depth = first + tl.arange(0, BLOCK_Q)[:, None], tl.arange(0, BLOCK_D)[None, :]
    own, is_own = ((begin + rows) * G * H + head) * D + depth, (rows < length) & (depth < D)
    queries = tl.load(q + own, is_own, other=0)
    peak = tl.full((BLOCK_Q, 1), -float("inf"), tl.float32)
    weight = tl.zeros((BLOCK_Q, 1), tl.float32)
    total = tl.zeros((BLOCK_Q, BLOCK_D), tl.float32)
    for start in range(0, min(first + BLOCK_Q, length), BLOCK_K):
        cols = start + tl.arange(0, BLOCK_K)
        offsets = ((begin + cols[:, None]) * H + head // G) * D + depth
        mask = (cols[:, None] < length) & (depth < D)
        keys, values = tl.load(k + offsets, mask, other=0), tl.load(v + offsets, mask, other=0)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * scale
        scores = tl.where(cols[None, :] <= rows, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, fading = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        weight = weight * fading + tl.sum(weights, 1, keep_dims=True)
        total = tl.dot(weights.to(values.dtype), values, total * fading, input_precision="ieee")
        peak = new_peak
    tl.store(out + own, total / weight, is_own)


def varlen_prefill(q, k, v, cu_seqlens, max_seqlen):
    (_, heads, D), H = q.shape, k.shape[1]
    assert D <= 256, "expected a head size of at most 256"
    out = q.new_empty(q.shape)
    if out.numel():
        tensors = (it.contiguous() for it in (q, k, v, cu_seqlens))
        grid = (len(cu_seqlens) - 1) * heads, triton.cdiv(max_seqlen, BLOCK_Q)
        blocks = BLOCK_Q, BLOCK_K, max(triton.next_power_of_2(D), 16)
        prefill_kernel[grid](*tensors, out, heads // H, H, D, D**-0.5, *blocks)
    return out


def reference(q, k, v, cu_seqlens, max_seqlen):
    parts = []
    for begin, end in pairwise(cu_seqlens.tolist()):
        own = (it[None, begin:end].transpose(1, 2) for it in (q, k, v))
        part = torch.nn.functional.scaled_dot_product_attention(
            *own, is_causal=True, enable_gqa=True
        )
        parts.append(part[0].transpose(0, 1))
    return torch.cat(parts)


INPUTS = {"q": "T G*H D", "k": "T H D", "v": "T H D"}
INPUTS |= {"cu_seqlens": "B+1; offsets T; i32", "max_seqlen": "longest cu_seqlens"}

if __name__ == "__main__":
    print(kc.check(varlen_prefill, reference=reference, inputs=INPUTS))
