"""Builds a model whose largest weights are mostly zeros, which take no memory."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kerncheck._compat.torch import EagerMode
from kerncheck.cases.memory_cap import sparse

LEAST_SPARSE = 1 << 27
RUN, PERIOD = 1024, 15
"""One run of elements in so many is drawn. The period is odd, so that every column gets some."""

aten = torch.ops.aten
_FILLS = aten.uniform_.default, aten.normal_.default
_FACTORIES = {
    aten.empty.memory_format: None,
    aten.rand.default: aten.uniform_.default,
    aten.randn.default: aten.normal_.default,
}


class SparseDraws(EagerMode):
    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_on_cpu = str(kwargs.get("device", "cpu")) == "cpu"
        if func in _FACTORIES and is_on_cpu and math.prod(args[0]) >= LEAST_SPARSE:
            tensor = _zeros(args[0], kwargs.get("dtype") or torch.get_default_dtype())
            if fill := _FACTORIES[func]:
                fill(_drawn(tensor))
            return tensor
        if func in _FILLS and is_sparse(args[0]):
            func(_drawn(args[0]), *args[1:], **kwargs)
            return args[0]
        return func(*args, **kwargs)


def is_sparse(tensor: Tensor) -> bool:
    return tensor.numel() >= LEAST_SPARSE and tensor.is_cpu and tensor.is_contiguous()


def _zeros(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(sparse(math.prod(shape) * dtype.itemsize), dtype=dtype).view(shape)


def _drawn(tensor: Tensor) -> Tensor:
    return tensor.view(-1).unfold(0, RUN, RUN * PERIOD)
