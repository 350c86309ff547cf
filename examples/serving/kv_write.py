"""Writes each new token's key and value to its slot of a paged cache. A slot of -1 is padding."""

import triton
import triton.language as tl

import kerncheck as kc

BLOCK = 128


@triton.jit
def write_kernel(
    k, v, k_cache, v_cache, slots, S, H, D, page_stride, slot_stride, head_stride, depth_stride,
    BLOCK: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    slot = tl.load(slots + token)
    if slot < 0:
        return
    place = slot // S * page_stride + slot % S * slot_stride
    for start in range(0, H * D, BLOCK):
        cols = start + tl.arange(0, BLOCK).to(tl.int64)
        mask = cols < H * D
        source = token * H * D + cols
        target = place + cols // D * head_stride + cols % D * depth_stride
        tl.store(k_cache + target, tl.load(k + source, mask), mask)
        tl.store(v_cache + target, tl.load(v + source, mask), mask)


def kv_write(k, v, k_cache, v_cache, slots):
    assert k_cache.stride() == v_cache.stride(), "expected caches that are laid out alike"
    if k.numel():
        tensors = k.contiguous(), v.contiguous(), k_cache, v_cache, slots.contiguous()
        write_kernel[(len(k),)](*tensors, *k_cache.shape[1:], *k_cache.stride(), BLOCK)


def reference(k, v, k_cache, v_cache, slots):
    live, S = slots >= 0, k_cache.shape[1]
    k_cache[slots[live] // S, slots[live] % S] = k[live]
    v_cache[slots[live] // S, slots[live] % S] = v[live]


INPUTS = {"k": "T H D", "v": "T H D", "k_cache": "P S H D", "v_cache": "P S H D"}
INPUTS |= {"slots": "T; index P*S; distinct; also -1"}

if __name__ == "__main__":
    print(kc.check(kv_write, reference=reference, inputs=INPUTS))
