"""Torch tensors over kerncheck's own memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from kerncheck.cases.memory import Arena, poison
from kerncheck.emulation.fake_cuda.tensors import ALLOCATORS
from kerncheck.errors import UsageError
from kerncheck.formats import as_torch, format_of
from kerncheck.runners.devices.allocations import Allocations


def tensor_of(arena: Arena, mirror: torch.UntypedStorage | None = None) -> torch.Tensor:
    """A tensor whose storage starts after the red zone, as a freshly allocated one would."""
    if min(arena.place.strides, default=0) < 0:
        raise UsageError("torch tensors cannot have negative strides; use arrays='numpy'")
    memory = as_torch(arena.storage)
    storage = memory.untyped_storage() if mirror is None else mirror
    tensor = torch.empty(0, dtype=memory.dtype, device=storage.device)
    return tensor.set_(storage, arena.place.offset, arena.shape, arena.place.strides)


class PoisonedAllocations(TorchFunctionMode):
    """Gives `torch.empty` and its like guarded, poisoned memory. `mirror` puts that on `device`."""

    def __init__(
        self,
        allocations: Allocations,
        device: torch.device | None = None,
        mirror: Callable[[Arena], torch.Tensor] = tensor_of,
    ) -> None:
        super().__init__()
        self.allocations, self.mirror = allocations, mirror
        self.device = torch.empty(0, device=device or "cpu").device

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.compiler.is_compiling() or func not in ALLOCATORS or "out" in (kwargs or {}):
            return result
        return self._replace(result)

    def _replace(self, fresh: torch.Tensor) -> torch.Tensor:
        is_plain = type(fresh) is torch.Tensor and fresh.layout == torch.strided
        if not is_plain or fresh.device != self.device:
            return fresh
        try:
            fmt = format_of(fresh)
        except UsageError:
            return fresh
        shape, strides = tuple(fresh.shape), fresh.stride()
        if arena := self.allocations.allocate(fmt, shape, strides):
            return self.mirror(arena).requires_grad_(fresh.requires_grad)
        pattern = np.array(poison(fmt, "unwritten"), f"u{fresh.itemsize}")
        fresh.data.copy_(as_torch(pattern.view(fmt.dtype)))
        return fresh
