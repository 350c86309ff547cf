"""`concat_and_cache_mla` takes a latent size of up to 512 as its tile, as it is."""

import torch
from stock import DEVICE, flag_gems, raised


def write(size):
    latent, rotary, cache = (
        torch.ones(it, device=DEVICE) for it in ((1, size), (1, 8), (1, 1, size + 8))
    )
    slots = torch.zeros(1, dtype=torch.long, device=DEVICE)
    flag_gems.concat_and_cache_mla(latent, rotary, cache, slots, "auto", latent[0, :1])


write(256)
assert "power of 2" in raised(write, 384)
