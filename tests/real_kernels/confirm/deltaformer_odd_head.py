"""DeltaFormer's kernel takes the head size as its tile, as it is."""

import torch
from stock import DEVICE, raised

from fla.ops.deltaformer.parallel import parallel_deltaformer_chunk_fwd  # isort: skip

q, k, v, u = torch.ones(4, 16, 1, 48, device=DEVICE)
beta = torch.ones(16, 1, device=DEVICE)
assert "power of 2" in raised(parallel_deltaformer_chunk_fwd, q, k, v, u, 1.0, beta)
