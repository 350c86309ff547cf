"""For complex vectors, `vdot` has room for one float for each program, which stores two."""

import torch
from stock import DEVICE, flag_gems

guarded, empty = [], torch.empty


def guarded_empty(size, **options):
    guarded.append(
        torch.zeros(torch.Size([size] if type(size) is int else size).numel() + 1, **options)
    )
    return guarded[-1][:-1].view(size)


torch.empty = guarded_empty
flag_gems.vdot(*torch.tensor([[1 + 0j], [5j]], device=DEVICE))
print(f"the float past the end of its partial sums is {guarded[0][-1]}, and was 0")
assert guarded[0][-1] == 5
