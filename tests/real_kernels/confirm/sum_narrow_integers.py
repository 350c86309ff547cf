"""`sum_dim` keeps the sum of i32 values in i32, where torch gives i64."""

import torch
from stock import DEVICE, flag_gems

x = torch.full((1, 4), 1 << 30, dtype=torch.int32, device=DEVICE)
got, expected = flag_gems.sum_dim(x, [1]), x.sum(1)
print(f"got {got.tolist()} in {got.dtype}; expected {expected.tolist()} in {expected.dtype}")
assert got.tolist() == [0] and expected.tolist() == [1 << 32]
