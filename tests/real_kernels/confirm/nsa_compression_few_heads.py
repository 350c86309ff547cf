"""With few query heads in a group, the backward pass of NSA's compression does not compile."""

import torch
from stock import DEVICE, raised

from fla.ops.nsa.compression import parallel_nsa_compression  # isort: skip


def step(heads):
    q = torch.ones(1, 32, heads, 16, dtype=torch.half, device=DEVICE, requires_grad=True)
    k = torch.ones(1, 1, 1, 16, dtype=torch.half, device=DEVICE)
    parallel_nsa_compression(q, k, k, 32, 32)[0].sum().backward()


step(16)
assert "K >= 16" in raised(step, 2)
