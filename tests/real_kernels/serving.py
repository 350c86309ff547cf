"""Serving kernels of FlagGems, Liger and fla-core, each with its reference and its inputs."""

import sys
from functools import partial
from pathlib import Path

import flag_gems as gems
import torch
from fla.ops.attn import parallel_attn
from fla.ops.attn.decoding import attn_decoding_one_step
from flag_gems.fused.fused_moe import outplace_fused_experts
from liger_kernel.ops.experimental import mm_int8int2
from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

sys.path.append(str(Path(__file__).parents[2] / "examples/serving"))

import fp8_gemm
import fused_moe
import kv_write
import varlen_prefill

VALUE_SIZE, ROTARY_SIZE = 64, 32
ONE = partial(torch.ones, 1)


def reshape_and_cache_flash(k, v, k_cache, v_cache, slots):
    gems.reshape_and_cache_flash(k, v, k_cache, v_cache, slots, "auto", *[ONE(device=k.device)] * 2)


def reshape_and_cache(k, v, k_cache, v_cache, slots):
    gems.reshape_and_cache(k, v, k_cache, v_cache, slots, "auto", *[ONE(device=k.device)] * 2)


def split_kv_write(k, v, k_cache, v_cache, slots):
    caches = k_cache.permute(0, 3, 1, 2, 4), v_cache.permute(0, 3, 1, 2)
    kv_write.reference(k.unflatten(-1, (-1, 8)), v, *caches, slots)


def concat_and_cache_mla(latent, rotary, cache, slots):
    gems.concat_and_cache_mla(latent, rotary, cache, slots, "auto", ONE(device=cache.device))


def latent_write(latent, rotary, cache, slots):
    live, S = slots >= 0, cache.shape[1]
    cache[slots[live] // S, slots[live] % S] = torch.cat([latent, rotary], 1)[live]


def flash_mla(q, cache, table, lengths):
    (B, _, H, D), S = q.shape, cache.shape[1]
    return gems.flash_mla(q, table, cache, 0, S, B, 1, lengths, H, 1, D, VALUE_SIZE, True)


def latent_decode(q, cache, table, lengths):
    rows = []
    for query, pages, length in zip(q.float(), table, lengths.tolist(), strict=True):
        keys = cache[pages].flatten(0, 1)[:length].float()
        weights = (query @ keys.T * q.shape[-1] ** -0.5).softmax(-1)
        rows.append(weights.to(q.dtype).float() @ keys[:, :VALUE_SIZE])
    return torch.stack(rows).to(q.dtype)


def flash_attn_varlen(q, k, v, cu_seqlens, max_seqlen):
    return gems.flash_attn_varlen_func(q, k, v, *(max_seqlen, cu_seqlens) * 2, causal=True)


def varlen_attn(q, k, v, cu_seqlens, max_seqlen):
    return parallel_attn(q[None], k[None], v[None], cu_seqlens=cu_seqlens)[0]


def decoding_one_step(q, k, v, cu_seqlens):
    return attn_decoding_one_step(q[None], k[None], v[None], cu_seqlens=cu_seqlens)[0]


def packed_decode(q, k, v, cu_seqlens):
    lengths = cu_seqlens.diff().tolist()
    attend = partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)
    rows = [
        attend(*(it.transpose(0, 1)[None] for it in own))[0, :, 0]
        for own in zip(q[:, None], k.split(lengths), v.split(lengths), strict=True)
    ]
    return torch.stack(rows)


def fused_experts(x, w_in, w_out, weights, experts):
    return outplace_fused_experts(x, w_in, w_out, weights, experts)


def liger_moe(x, w_in, w_out, weights, experts):
    return LigerFusedMoEFunction.apply(x, w_in, w_out, experts.int(), weights)


def group_mm(a, b, ends):
    return gems.group_mm(a, b, ends)


def grouped_product(a, b, ends):
    parts = a.tensor_split(ends[:-1].tolist())
    return torch.cat([part @ weight for part, weight in zip(parts, b, strict=True)])


def w8a8_block_fp8_matmul(a, b, a_scales, b_scales):
    return gems.w8a8_block_fp8_matmul(a, b, a_scales, b_scales, [128, 128], torch.bfloat16)


def fp8_matmul(a, b, a_scales, b_scales):
    return gems.fp8_matmul(a, a_scales, b, b_scales)


def int2_matmul(a, packed):
    return mm_int8int2.matmul(a, packed)


def int2_product(a, packed):
    return a.int() @ (torch.cat([packed >> shift & 3 for shift in (0, 2, 4, 6)]).int() - 1)


SLOTS = {"slots": kv_write.INPUTS["slots"]}
PREFILL = varlen_prefill.reference, varlen_prefill.INPUTS

# By kernel: its reference and its inputs.
CHECKS = {
    reshape_and_cache_flash: (kv_write.reference, kv_write.INPUTS),
    reshape_and_cache: (
        split_kv_write,
        {"k": "T H 8*D", "v": "T H 8*D", "k_cache": "P H D S 8", "v_cache": "P H 8*D S"} | SLOTS,
    ),
    concat_and_cache_mla: (
        latent_write,
        {"latent": "T 8*D", "rotary": "T D", "cache": "P S 9*D"} | SLOTS,
    ),
    flash_mla: (
        latent_decode,
        {"q": f"B 1 H {VALUE_SIZE + ROTARY_SIZE}", "cache": f"P S {VALUE_SIZE + ROTARY_SIZE}"}
        | {"table": "B W; index P; distinct; i32", "lengths": "B; lengths W*S; 1..; i32"},
    ),
    flash_attn_varlen: PREFILL,
    varlen_attn: PREFILL,
    decoding_one_step: (
        packed_decode,
        {"q": "B G*H D", "k": "T H D", "v": "T H D", "cu_seqlens": "B+1; offsets T; 1..; i32"},
    ),
    fused_experts: (fused_moe.reference, fused_moe.INPUTS),
    liger_moe: (fused_moe.reference, fused_moe.INPUTS),
    group_mm: (grouped_product, {"a": "M K", "b": "E K N", "ends": "E; ends M; i32"}),
    w8a8_block_fp8_matmul: (fp8_gemm.reference, fp8_gemm.INPUTS),
    fp8_matmul: (fp8_gemm.reference, fp8_gemm.INPUTS),
    int2_matmul: (int2_product, {"a": "M 4*K; i8", "packed": "K N; u8; 0..255"}),
}
