"""Runs torch's operators on the wide copies."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kerncheck._compat import torch as compat
from kerncheck.runners.wide.shadows import SIXTEEN_BITS, Shadows, unwatched

_LITERALS = torch.tensor, torch.as_tensor, Tensor.new_tensor
_EXPORTS = Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__
_TORCHS_OWN = "aten", "prims"


def enter_wide_modes(shadows: Shadows, stack: ExitStack) -> None:
    if compat.dynamo_config.is_imported:  # Compiled code would work on the rounded values.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
    stack.enter_context(_Operators(shadows))
    stack.enter_context(_Conversions(shadows))


class _Operators(compat.EagerMode):
    def __init__(self, shadows: Shadows) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._shadows = shadows

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, shadows = kwargs or {}, self._shadows
        tensors = _tensors((args, kwargs))
        if func.namespace not in _TORCHS_OWN and tensors:  # Its body is the user's.
            key = compat.dispatch_key.value.CPU
            if tensors[0].untyped_storage().device.type == "cuda":
                key = compat.dispatch_key.value.CUDA
            with self:
                return func.redispatch(compat.dispatch_keys(key), *args, **kwargs)
        with unwatched():
            if func is torch.ops.aten.view.dtype and args[0].is_floating_point():
                shadows.is_complete = False
            if func.is_view or torch.Tag.inplace_view in func.tags:
                return func(*args, **kwargs)
            if compat.op_schema.of(func).is_mutable:
                return self._mutate(func, args, kwargs)
            return self._compute(func, args, kwargs, tensors)

    def _compute(self, func: Any, args: Any, kwargs: Any, tensors: list[Tensor]) -> Any:
        """The operator runs as it is too, which gives the formats and strides of its results."""
        shadows, is_empty = self._shadows, "empty" in func.__name__
        wide_args, wide_kwargs = (args, kwargs) if is_empty else self._widened((args, kwargs))
        result = func(*args, **kwargs)
        results = _tensors(result)
        for tensor in results:
            shadows.adopt(tensor)
        if not any(it.dtype in shadows.narrow for it in (*tensors, *results)):
            return result
        if is_empty:
            return result.fill_(math.nan) if result.is_floating_point() else result.zero_()
        if kwargs.get("dtype") in SIXTEEN_BITS and tensors and shadows.is_foreign(tensors[0]):
            shadows.is_complete = False  # The reference may have been given these rounded.
        try:
            with _default_dtype(shadows.dtype):
                wide = func(*wide_args, **wide_kwargs)
            for tensor, values in zip(results, _tensors(wide), strict=True):
                shadows.write(tensor, values.reshape(tensor.shape))
        except (RuntimeError, ValueError):  # It takes no wide format, or a shape depends on that.
            shadows.is_complete = False
            return result
        return result if results else wide

    def _mutate(self, func: Any, args: Any, kwargs: Any) -> Any:
        wide_args, wide_kwargs = self._widened((args, kwargs))
        result, reals = func(*wide_args, **wide_kwargs), {}
        for at, parameter in enumerate(compat.op_schema.of(func).arguments):
            if parameter.alias_info and parameter.alias_info.is_write:
                name = parameter.name
                pair = (args[at], wide_args[at]) if at < len(args) else None
                real, wide = map(_tensors, pair or (kwargs.get(name), wide_kwargs.get(name)))
                for tensor, values in zip(real, wide, strict=True):
                    reals[id(values)] = tensor
                    if values is not tensor:
                        if tensor.shape != values.shape:
                            tensor.resize_(values.shape)
                        self._shadows.write(tensor, values)
        return compat.tree_map_only(Tensor, lambda it: reals.get(id(it), it), result)

    def _widened(self, arguments: Any) -> Any:
        shadows = self._shadows

        def widen(it: Any) -> Any:
            if isinstance(it, Tensor):
                return shadows.read(it)
            return shadows.dtype if it in shadows.narrow else it

        return compat.tree_map_only((Tensor, torch.dtype), widen, arguments)


class _Conversions(TorchFunctionMode):
    """Sees values enter and leave torch, which the dispatcher does not."""

    def __init__(self, shadows: Shadows) -> None:
        super().__init__()
        self._shadows = shadows

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result, shadows = func(*args, **(kwargs or {})), self._shadows
        if func in _EXPORTS and args[0].is_floating_point():
            shadows.is_complete = False
        elif func in _LITERALS and args and isinstance(args[-1], int | float | list | tuple):
            with unwatched():
                shadows.adopt(result)
                if result.dtype in shadows.narrow:
                    shadows.write(result, torch.tensor(args[-1], dtype=shadows.dtype, device="cpu"))
        return result


def _tensors(tree: object) -> list[Tensor]:
    return [it for it in compat.tree_leaves(tree) if isinstance(it, Tensor)]


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """For floats that are made of integers, or of nothing."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(usual)
