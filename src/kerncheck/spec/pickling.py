"""Pickles tensors so that views keep their strides, and still share their memory."""

import io
import pickle
import sys
from typing import Any

import numpy as np

from kerncheck.formats import Array


def with_views(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._storages: dict[int, Array] = {}
        """One object for each, which pickle then writes only once."""

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and value.layout == torch.strided:
            return self._reduced_tensor(torch, value) if value.numel() else NotImplemented
        if type(value) is not np.ndarray or value.dtype.hasobject:
            return NotImplemented
        if isinstance(base := value.base, np.ndarray) and base.flags.forc and value.size:
            offset = value.ctypes.data - base.ctypes.data
            return _view, (base, value.shape, value.dtype, offset, value.strides)
        return NotImplemented if value.flags.forc else (_strided, (value.copy(), value.strides))

    def _reduced_tensor(self, torch: Any, tensor: Any) -> Any:
        if tensor.is_meta:
            return NotImplemented
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._storages:
            whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            self._storages[storage.data_ptr()] = whole.cpu().numpy()
        place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        memory = self._storages[storage.data_ptr()]
        return _tensor, (memory, tensor.dtype, place, tensor.requires_grad)


def _tensor(memory: Array, dtype: Any, place: tuple[Any, ...], requires_grad: bool) -> Any:
    import torch

    storage = torch.from_numpy(memory).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage, *place).requires_grad_(requires_grad)


def _view(base: Array, shape: Any, dtype: Any, offset: int, strides: Any) -> Array:
    return np.ndarray(shape, dtype, base.ravel("K").view(np.uint8), offset, strides)


def _strided(values: Array, strides: tuple[int, ...]) -> Array:
    reaches = [(size - 1) * stride for size, stride in zip(values.shape, strides, strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + values.itemsize, np.uint8)
    view = _view(memory, values.shape, values.dtype, -sum(it for it in reaches if it < 0), strides)
    view[...] = values
    return view
