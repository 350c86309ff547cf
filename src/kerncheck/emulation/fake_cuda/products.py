"""Products of matrices that torch has only for CUDA, or that it is slow at on the CPU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kerncheck.emulation.fake_cuda import autocast

NAMES = frozenset({"mm", "bmm", "addmm", "baddbmm", "matmul", "__matmul__", "linear"})
LEAST_WIDENED = 1 << 16
"""In elements. Most CPUs have no f16 arithmetic, and torch then uses no BLAS."""


def product(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """As on a GPU, 16-bit factors are summed in f32."""
    tensors = [it for it in args if isinstance(it, Tensor)]
    is_slow = all(it.dtype == torch.float16 for it in tensors) and not kwargs
    is_slow = is_slow and max(map(Tensor.numel, tensors), default=0) >= LEAST_WIDENED
    dtype = torch.float16 if is_slow and not autocast.is_on() else None
    if not (dtype := kwargs.get("out_dtype", dtype)):
        return func(*args, **kwargs)
    others = {name: it for name, it in kwargs.items() if name not in ("out_dtype", "out")}
    result = func(*(it.float() if isinstance(it, Tensor) else it for it in args), **others)
    return result.to(dtype) if kwargs.get("out") is None else kwargs["out"].copy_(result)
