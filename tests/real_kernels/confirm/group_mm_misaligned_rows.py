"""`group_mm` makes tensor descriptors of any operands, and so fails on rows of odd lengths."""

import torch
from stock import DEVICE, flag_gems, raised

a, b = torch.ones(3, 5, device=DEVICE), torch.ones(1, 5, 2, device=DEVICE)
ends = torch.tensor([3], dtype=torch.int32, device=DEVICE)
assert "16-byte aligned" in raised(flag_gems.group_mm, a, b, ends)
