"""With grouped heads and a longest query of 1, `flash_attn_varlen_func` takes none to be empty."""

import torch
from stock import DEVICE, flag_gems, raised

flag_gems.device = DEVICE  # Its launcher asks where the tensors are.
q, k = (torch.ones(1, heads, 8, dtype=torch.bfloat16, device=DEVICE) for heads in (2, 1))
offsets = torch.tensor([0, 1, 1], dtype=torch.int32, device=DEVICE)
assert "is invalid" in raised(flag_gems.flash_attn_varlen_func, q, k, k, *(1, offsets) * 2)
