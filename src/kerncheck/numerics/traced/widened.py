"""A large matrix of weights that stands for its float64 copy, without the memory of one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kerncheck._compat.torch import tree_map_only

LEAST_ELEMENTS, BLOCK_ELEMENTS = 1 << 21, 1 << 18

aten = torch.ops.aten
_QUERIES = (Tensor.shape.__get__, Tensor.ndim.__get__, Tensor.numel, Tensor.is_floating_point)  # type: ignore[attr-defined]

Change = Callable[..., Tensor]


def is_large_weight(tensor: Tensor) -> bool:
    is_matrix = isinstance(tensor, torch.nn.Parameter) and tensor.ndim == 2
    return is_matrix and tensor.is_cpu and tensor.numel() >= LEAST_ELEMENTS


class Widened(Tensor):
    """A product widens it a block at a time. Any step that it does not know gets the whole copy."""

    narrow_values: Tensor
    changes: tuple[Change, ...]
    """Elementwise steps that are still to be taken."""

    @staticmethod
    def of(values: Tensor, changes: tuple[Change, ...] = ()) -> "Widened":
        widened = values.detach().as_subclass(Widened)
        widened.narrow_values, widened.changes = values.detach(), changes
        return widened

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if args and not kwargs and isinstance(first := args[0], Widened):
            if func in _QUERIES:
                return func(first.narrow_values)
            if func in (aten.t.default, aten.transpose.int, aten.permute.default):
                return cls.of(func(first.narrow_values, *args[1:]), first.changes)
            if func in (torch.abs, torch.square):
                return cls.of(first.narrow_values, (*first.changes, func))
        if func is aten.mm.default and isinstance(second := args[1], Widened):
            return second.after(args[0])
        args, kwargs = tree_map_only(Widened, Widened.whole, (args, kwargs or {}))
        return func(*args, **kwargs)

    def after(self, first: Tensor) -> Tensor:
        """Blocks share one buffer, since the allocator would not use their memory again."""
        rows, columns = self.narrow_values.shape
        width = max(BLOCK_ELEMENTS // rows, 16)
        product = torch.empty(len(first), columns, dtype=torch.float64, device="cpu")
        buffer = torch.empty_like(self.narrow_values[:, :width], dtype=torch.float64)
        for at in range(0, columns, width):
            narrow = self.narrow_values[:, at : at + width]
            block = self._changed(buffer[:, : narrow.shape[1]].copy_(narrow))
            product[:, at : at + width] = first @ block
        return product

    def whole(self) -> Tensor:
        return self._changed(self.narrow_values.to(torch.float64, copy=True))

    def _changed(self, values: Tensor) -> Tensor:
        for change in self.changes:
            change(values, out=values)
        return values
