"""The pointwise operators, `abs` among them, use block pointers, which Triton 3.9 has removed."""

import torch
from stock import DEVICE, flag_gems, raised

assert "Block pointers have been removed" in raised(flag_gems.abs, torch.ones(2, device=DEVICE))
