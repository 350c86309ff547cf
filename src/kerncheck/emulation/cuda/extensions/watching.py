"""Follows the tensors of an extension that was built with torch's real headers.

Its C++ calls no Python, so only the dispatcher shows what it allocates.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from kerncheck._compat.torch import EagerMode, tree_leaves
from kerncheck.emulation.cuda.receivers import current_receiver
from kerncheck.emulation.fake_cuda.tensors import ALLOCATORS

_ALLOCATORS = {it.__name__ for it in ALLOCATORS}


def watched(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        _expose((args, kwargs))
        with _Results():  # type: ignore[no-untyped-call]
            return function(*args, **kwargs)

    return call


class _Results(EagerMode):
    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in _ALLOCATORS:  # Python's is guarded and poisoned.
            result = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype)
        _expose(result)
        return result


def _expose(values: object) -> None:
    for it in tree_leaves(values):
        if isinstance(it, torch.Tensor):
            current_receiver().on_tensor(it)
