"""Along any axis but the last, `argmax` takes a length of up to 128 as its tile, as it is."""

import torch
from stock import DEVICE, flag_gems, raised

assert flag_gems.argmax(torch.eye(4, 2, device=DEVICE), 0).tolist() == [0, 1]
assert "power of 2" in raised(flag_gems.argmax, torch.eye(3, 2, device=DEVICE), 0)
