"""Operators that sum 16-bit values in f32 on a GPU, and not so on the CPU or only slowly."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kerncheck.emulation.fake_cuda import autocast

_PRODUCTS = frozenset({"mm", "bmm", "addmm", "baddbmm", "matmul", "__matmul__", "linear"})
NAMES = _PRODUCTS | {"cross_entropy", "nll_loss", "layer_norm", "group_norm"}
LEAST_SLOW = 1 << 16
"""In elements. Most CPUs have no f16 arithmetic, and torch then uses no BLAS."""


def in_f32(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Only CUDA's products take an `out_dtype`."""
    if not (dtype := kwargs.get("out_dtype") or _narrow_type(func, [*args, *kwargs.values()])):
        return func(*args, **kwargs)
    others = {n: _wide(it) for n, it in kwargs.items() if n not in ("out_dtype", "out")}
    result = func(*map(_wide, args), **others)
    return result.to(dtype) if kwargs.get("out") is None else kwargs["out"].copy_(result)


def _narrow_type(func: Any, values: Sequence[Any]) -> torch.dtype | None:
    floats = [it for it in values if isinstance(it, Tensor) and it.is_floating_point()]
    if len({it.dtype for it in floats}) != 1 or autocast.is_on():
        return None
    dtype = floats[0].dtype
    if func.__name__ in _PRODUCTS:
        is_slow = dtype == torch.float16 and max(map(Tensor.numel, floats)) >= LEAST_SLOW
        return dtype if is_slow else None
    return dtype if dtype.itemsize == 2 else None


def _wide(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
