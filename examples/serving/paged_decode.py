"""Attention of one new token for each sequence, over a paged cache with grouped heads."""

import torch
import triton
import triton.language as tl

import kerncheck as kc


@triton.jit
def decode_kernel(
    q, k_cache, v_cache, table, lengths, out, G, H, D, S, W, scale,
    BLOCK_T: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    sequence, head = row // (G * H), row % (G * H) // G
    depth = tl.arange(0, BLOCK_D)
    query = tl.load(q + row * D + depth, depth < D, other=0).to(tl.float32)
    length = tl.load(lengths + sequence)
    peak, weight, total = -float("inf"), 0.0, tl.zeros((BLOCK_D,), tl.float32)
    for start in range(0, length, BLOCK_T):
        tokens = start + tl.arange(0, BLOCK_T)
        is_live = tokens < length
        pages = tl.load(table + sequence * W + tokens // S, is_live, other=0).to(tl.int64)
        offsets = ((pages * S + tokens % S) * H + head)[:, None] * D + depth[None, :]
        mask = is_live[:, None] & (depth < D)[None, :]
        keys = tl.load(k_cache + offsets, mask, other=0).to(tl.float32)
        values = tl.load(v_cache + offsets, mask, other=0).to(tl.float32)
        scores = tl.where(is_live, tl.sum(keys * query[None, :], 1) * scale, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 0))
        weights, fading = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        weight = weight * fading + tl.sum(weights, 0)
        total = total * fading + tl.sum(weights[:, None] * values, 0)
        peak = new_peak
    tl.store(out + row * D + depth, tl.where(length > 0, total / weight, 0), depth < D)


def paged_decode(q, k_cache, v_cache, table, lengths):
    (B, heads, D), (_, S, H, _) = q.shape, k_cache.shape
    assert D <= 256, "expected a head size of at most 256"
    out = q.new_empty(q.shape)
    if out.numel():
        tensors = (it.contiguous() for it in (q, k_cache, v_cache, table, lengths))
        sizes = heads // H, H, D, S, table.shape[1]
        decode_kernel[(B * heads,)](*tensors, out, *sizes, D**-0.5, 32, triton.next_power_of_2(D))
    return out


def reference(q, k_cache, v_cache, table, lengths):
    rows, (H, D) = [], k_cache.shape[2:]
    for query, pages, length in zip(q.float(), table, lengths.tolist(), strict=True):
        k, v = (it[pages].flatten(0, 1)[:length].float() for it in (k_cache, v_cache))
        scores = torch.einsum("hgd,thd->hgt", query.unflatten(0, (H, -1)), k) * D**-0.5
        rows.append(torch.einsum("hgt,thd->hgd", scores.softmax(-1), v).flatten(0, 1))
    return torch.stack(rows).to(q.dtype)


INPUTS = {"q": "B G*H D", "k_cache": "P S H D", "v_cache": "P S H D"}
INPUTS |= {"table": "B W; index P; distinct; i32", "lengths": "B; lengths W*S; i32"}

if __name__ == "__main__":
    print(kc.check(paged_decode, reference=reference, inputs=INPUTS))
