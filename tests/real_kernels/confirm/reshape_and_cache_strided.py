"""`reshape_and_cache` takes the stride between tokens, and reads the rest as if contiguous."""

import torch
from stock import DEVICE, flag_gems


def cached(k):
    caches = torch.zeros(1, 2, 1, 1, 8, device=DEVICE), torch.zeros(1, 2, 8, 1, device=DEVICE)
    slots, one = torch.zeros(1, dtype=torch.long, device=DEVICE), torch.ones(1, device=DEVICE)
    flag_gems.reshape_and_cache(k, k.contiguous(), *caches, slots, "auto", one, one)
    return caches[0].flatten()


k = torch.arange(16.0, device=DEVICE).view(1, 8, 2).mT
print(f"the cache begins {cached(k)[:3].tolist()}; the keys begin {k.flatten()[:3].tolist()}")
assert not torch.equal(cached(k), k.flatten())
assert torch.equal(cached(k.contiguous()), k.flatten())
