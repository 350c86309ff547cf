"""Lets a reference that is written in NumPy be called with torch's tensors."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kerncheck._compat.torch import tree_leaves, tree_map_only
from kerncheck.formats import Array, as_numpy, as_torch

ARRAYS = np.ndarray, np.generic


def as_tensors(results: Any) -> Any:
    return tree_map_only(ARRAYS, lambda it: as_torch(np.array(it)), results)


@dataclass
class InNumpy:
    """It gets floats in f32 or wider, as NumPy would sum narrower ones in their own format.

    NumPy also widens results by accident. So a float result has the format of the first float
    argument, unless the function casts it to one of its own choosing.
    """

    function: Callable[..., Any]
    _is_cast: list[bool] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._is_cast is None:
            results, _ = self._on_copies(torch.float64, args, kwargs)
            arrays = (it for it in tree_leaves(results) if isinstance(it, ARRAYS))
            self._is_cast = [it.dtype not in (np.float64, np.complex128) for it in arrays]
        results, pairs = self._on_copies(torch.float32, args, kwargs)
        for tensor, array in pairs:
            values = as_torch(array).to(tensor.dtype)
            if as_numpy(values).tobytes() != as_numpy(tensor).tobytes():
                tensor.copy_(values)
        floats = (it.dtype for it, _ in pairs if it.is_floating_point() and it.itemsize > 1)
        first = next(floats, torch.float32)
        are_cast = itertools.chain(self._is_cast, itertools.repeat(True))

        def as_result(array: Array) -> Tensor:
            is_cast, result = next(are_cast), as_tensors(array)
            if not is_cast:
                paired = torch.promote_types(first, torch.complex64)
                result = result.to(paired if result.is_complex() else first)
            return next((tensor for tensor, it in pairs if it is array), result)

        return tree_map_only(ARRAYS, as_result, results)

    def _on_copies(
        self, least: torch.dtype, args: Any, kwargs: Any
    ) -> tuple[Any, list[tuple[Tensor, Array]]]:
        pairs: list[tuple[Tensor, Array]] = []

        def copied(tensor: Tensor) -> Array:
            is_narrow = tensor.is_floating_point() and tensor.itemsize < least.itemsize
            pairs.append((tensor, as_numpy(tensor.to(least) if is_narrow else tensor).copy()))
            return pairs[-1][1]

        args, kwargs = tree_map_only(Tensor, copied, (args, kwargs))
        with np.errstate(all="ignore"):
            return self.function(*args, **kwargs), pairs
