"""Tells which elements of a tensor hold poison, and puts it there.

In a wide type its bits show that. A narrow type has a mark for each byte of its storage, which
kernels and torch's operators keep up. Whatever else writes there, as NumPy may, leaves marks on
bytes that are no poison, and then none of them is trusted.
"""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from kerncheck.cases.memory_cap import sparse
from kerncheck.emulation.machine import fresh
from kerncheck.emulation.machine.memory import contents
from kerncheck.emulation.machine.shadows import Shadows, zeros
from kerncheck.emulation.machine.uninitialised import MARK, POISON, is_followed, word_of
from kerncheck.sanitizer.spans import span
from kerncheck.tracing.trace import Region

_WORDS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_PATTERNS = {size: word_of(POISON, size) for size in _WORDS}
_MOST_AT_ONCE = 1 << 24

kept: WeakKeyDictionary[UntypedStorage, np.ndarray] = WeakKeyDictionary()


def is_plain(tensor: Tensor) -> bool:
    is_python = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return (
        not is_python and tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested
    )


def is_narrow(tensor: Tensor) -> bool:
    return not is_followed(tensor.itemsize, tensor.dtype.is_floating_point)


def is_huge(tensor: Tensor | UntypedStorage) -> bool:
    return (tensor.nbytes if isinstance(tensor, Tensor) else tensor.nbytes()) > fresh.MOST_FILLED


def can_hold(tensor: Tensor) -> bool:
    return not (tensor.dtype.is_complex or tensor.is_quantized) and is_plain(tensor)


def poison_all(tensor: Tensor) -> None:
    """Of one that has just been allocated."""
    storage = tensor.untyped_storage()
    if is_huge(storage):
        pages = torch.frombuffer(sparse(storage.nbytes()), dtype=torch.uint8).untyped_storage()
        fresh.fill_lazily(pages.data_ptr(), pages.nbytes())
        with torch.no_grad():
            tensor.set_(pages, 0, tensor.shape, tensor.stride())
        return
    fresh.fill(storage.data_ptr(), storage.nbytes())
    if is_narrow(tensor):
        kept[storage] = np.full(storage.nbytes(), MARK, np.uint8)


def poison(tensor: Tensor, where: np.ndarray) -> None:
    if not is_narrow(tensor):
        _bits(tensor)[where] = _PATTERNS[tensor.itemsize]
    elif not is_huge(storage := tensor.untyped_storage()) and where.any():
        if (marks := marks_of(tensor)) is None:
            marks = kept[storage] = zeros(storage.nbytes())
        _as_elements(marks, tensor)[where] = -1
        own, values, expected = _spanned(marks, tensor)
        np.copyto(values, expected, where=own != 0)


def poisoned(tensor: Tensor) -> np.ndarray:
    """Which elements hold poison."""
    if not can_hold(tensor):
        return np.zeros(0, bool)
    if not is_narrow(tensor):
        return np.asarray(_bits(tensor) == _PATTERNS[tensor.itemsize])
    if (marks := marks_of(tensor)) is None:
        return np.broadcast_to(False, tensor.shape)
    return np.asarray(_as_elements(marks, tensor) != 0)


def holds_poison(tensor: Tensor) -> bool:
    if not can_hold(tensor) or (is_narrow(tensor) and tensor.untyped_storage() not in kept):
        return False
    return any(poisoned(it).any() for it in _pieces(tensor))


def cleanse(tensor: Tensor) -> Tensor:
    """Puts zeros in place of its poison, unless that would take much memory."""
    if not is_huge(tensor) and holds_poison(tensor):
        where = poisoned(tensor)
        _bits(tensor)[where] = 0
        unmark(tensor)
    return tensor


def cleansed(tensor: Tensor) -> Tensor:
    """A copy with zeros in place of its poison."""
    copy = tensor.clone()
    if holds_poison(tensor):
        _bits(copy)[poisoned(tensor)] = 0
    return copy


def marks_of(tensor: Tensor) -> np.ndarray | None:
    """Those of its storage, if it has any that can be trusted."""
    if (marks := kept.get(storage := tensor.untyped_storage())) is None:
        return None
    if len(marks) == storage.nbytes():
        own, values, expected = _spanned(marks, tensor)
        if not (own & (values ^ expected)).any():
            return marks
    del kept[storage]
    return None


def unmark(tensor: Tensor, index: Any = ...) -> None:
    """These elements have been written."""
    marks = kept.get(storage := tensor.untyped_storage())
    if marks is not None and len(marks) == storage.nbytes() and can_hold(tensor):
        torch.from_numpy(_as_elements(marks, tensor))[index] = 0


def unmark_written(storage: UntypedStorage, shadows: Shadows | None) -> None:
    """After a launch of PTX, whose handlers know no marks."""
    if shadows and (marks := kept.get(storage)) is not None:
        for part, is_written in shadows.written(start := storage.data_ptr(), start + len(marks)):
            marks[part][is_written] = 0


def pattern(size: int) -> np.ndarray:
    """The bytes of so much poison."""
    return np.full(size // 2 + 1, POISON, "<u2").view(np.uint8)[:size]


def _spanned(marks: np.ndarray, tensor: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From its first element to its last: the marks, the bytes, and those of poison."""
    first = tensor.untyped_storage().data_ptr()
    start, stop = span(tensor) if tensor.numel() else (first, first)
    expected = pattern(stop - start + start % 2)[start % 2 :]
    return marks[start - first : stop - first], contents(Region("", start, stop)), expected


def _as_elements(of_storage: np.ndarray, tensor: Tensor) -> np.ndarray:
    size, offset = tensor.itemsize, tensor.storage_offset() * bool(tensor.numel())
    strides = [size * it for it in tensor.stride()]
    return np.ndarray(tensor.shape, f"i{size}", of_storage, size * offset, strides)


def _bits(tensor: Tensor) -> np.ndarray:
    return tensor.data.view(_WORDS.get(tensor.itemsize, torch.int8)).numpy()


def _pieces(tensor: Tensor) -> Iterator[Tensor]:
    if tensor.nbytes <= _MOST_AT_ONCE:
        yield tensor
        return
    axis = max(range(tensor.ndim), key=lambda it: (tensor.shape[it] > 1, tensor.stride(it)))
    for half in tensor.data.chunk(2, axis):
        yield from _pieces(half)
