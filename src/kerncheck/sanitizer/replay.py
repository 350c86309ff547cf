"""Makes the launch that a bundle holds, with the kernel as its file now has it."""

from collections import namedtuple
from pathlib import Path
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from kerncheck.emulation.machine.shadows import zeros
from kerncheck.errors import UsageError
from kerncheck.sanitizer import marks
from kerncheck.sanitizer.definitions import define
from kerncheck.sanitizer.manifest import MARKS, MOST_KEPT, Buffer, Function, Manifest, Value, View
from kerncheck.storage.documents import inside, read_within


class _Pointer:
    def __init__(self, base: torch.Tensor, offset: int, dtype: Any) -> None:
        self.base, self.offset, self.dtype = base, offset, dtype

    def data_ptr(self) -> int:
        return self.base.data_ptr() + self.offset


class Replay:
    """Use it inside a session."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        try:
            self._storages = list(map(self._storage, manifest.buffers))
            self._arguments = self._values(manifest.arguments | manifest.options)
        except (LookupError, TypeError, RuntimeError, AssertionError, AttributeError) as error:
            raise UsageError(f"cannot read the arguments in {folder}: {error}") from None
        self._kernel = self._function(manifest.kernel)

    def launch(self) -> None:
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        self._kernel[tuple(self._manifest.grid)](**self._arguments)
        if isinstance(result := self._arguments.get(self._manifest.unwritten), torch.Tensor):
            torch.equal(result, result)  # As the program used it.

    def _storage(self, buffer: Buffer) -> torch.UntypedStorage:
        size = -(-buffer.size // 8) * 8
        if not (buffer.file or buffer.is_poison):
            return torch.from_numpy(zeros(size)).untyped_storage()
        whole = torch.empty(size, dtype=torch.uint8, device="cuda")
        if buffer.file:
            values = self._read(buffer.file, buffer.size)
            whole[: buffer.size] = torch.from_numpy(values)
            if inside(self._folder, buffer.file + MARKS).exists():
                # They are those of after the launch.
                own = self._read(buffer.file + MARKS, buffer.size)
                is_poison = values == marks.pattern(buffer.size)
                marks.kept[whole.untyped_storage()][: buffer.size] = own * is_poison
        return whole.untyped_storage()

    def _read(self, file: str, size: int) -> np.ndarray:
        content = bytearray(read_within(inside(self._folder, file), (MOST_KEPT >> 20) + 1))
        if len(content) != size:
            raise UsageError(f"{file} has {len(content)} bytes; expected {size}")
        return np.frombuffer(content, np.uint8)

    def _values(self, values: dict[str, Value]) -> dict[str, Any]:
        return {name: self._value(it) for name, it in values.items()}

    def _value(self, value: Value) -> Any:
        found = self._unwrapped(value)
        return tl.constexpr(found) if value.is_constexpr else found

    def _unwrapped(self, value: Value) -> Any:
        if value.tensor and value.pointer is not None:
            return _Pointer(self._tensor(value.tensor), value.pointer, _dtype(value.dtype))
        if value.tensor:
            return self._tensor(value.tensor)
        if value.function:
            return self._function(value.function)
        if value.descriptor:
            return TensorDescriptor(**self._values(value.descriptor))
        if value.items is not None:
            items = map(self._value, value.items)
            return namedtuple("Items", value.fields)(*items) if value.fields else tuple(items)
        if value.dtype:
            return _dtype(value.dtype)
        return float(value.number) if value.number else value.plain

    def _tensor(self, view: View) -> torch.Tensor:
        tensor = torch.empty(0, dtype=_dtype(view.dtype), device="cuda")
        offset, storage = max(view.offset, 0) // tensor.itemsize, self._storages[view.buffer]
        return tensor.set_(storage, offset, view.shape, view.strides)

    def _function(self, function: Function) -> Any:
        file = Path(function.file)
        file = file if file.is_file() else inside(self._folder, function.copy).absolute()
        return define(file, function.name, function.package)


def _dtype(name: str) -> Any:
    return getattr(torch, name.removeprefix("torch.")) if "." in name else tl.dtype(name)
