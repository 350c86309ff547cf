"""A wide copy of each storage of narrow floats, of which the real one holds the rounded values."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, UntypedStorage

from kerncheck._compat.torch import no_dispatch_modes, no_function_modes
from kerncheck.cases.call import Width
from kerncheck.formats import FORMATS, Array, as_numpy, torch_dtype

SIXTEEN_BITS = torch.float16, torch.bfloat16


class Shadows:
    """Code that knows nothing of them still works, on the rounded values.

    The kernel keeps its own tensors, so it takes the path for their formats and addresses.
    """

    def __init__(self, width: Width, operands: Iterable[Tensor]) -> None:
        self.width, self.dtype = width, torch_dtype(FORMATS[width])
        self.narrow = {*SIXTEEN_BITS, torch.float32} - {self.dtype}
        self.is_complete = True
        """Whether no rounding to 16 bits can have reached the results."""
        self._copies: WeakKeyDictionary[UntypedStorage, dict[torch.dtype, Tensor]]
        self._copies = WeakKeyDictionary()
        self._own: WeakSet[UntypedStorage] = WeakSet()
        """The operands, and what the call has computed."""
        with unwatched():
            self._own.update(it.untyped_storage() for it in operands)

    def is_foreign(self, tensor: Tensor) -> bool:
        """Whether it was made out of sight, as a table from before the call was."""
        return tensor.untyped_storage() not in self._own

    def read(self, tensor: Tensor) -> Tensor:
        """The wide values, as a view that may be written to."""
        if not (tensor.is_floating_point() and tensor.layout == torch.strided):
            return tensor
        if self.is_foreign(tensor) and _may_be_rounded(tensor):
            self.is_complete = False
        if tensor.dtype not in self.narrow:
            return tensor
        wide = self._view(tensor)
        rounded = wide.to(tensor.dtype)
        if not torch.equal(rounded, tensor):
            is_changed = (rounded != tensor) & ~(rounded.isnan() & tensor.isnan())
            if is_changed.any():  # Native code has written there, or a view of another type.
                self.is_complete = False
                _distinct(wide).copy_(_distinct(torch.where(is_changed, tensor, wide), wide))
        return wide

    def write(self, tensor: Tensor, values: Tensor) -> None:
        if tensor.dtype in self.narrow:
            _distinct(self._view(tensor)).copy_(_distinct(values, tensor))
        _distinct(tensor).copy_(_distinct(values, tensor))

    def adopt(self, tensor: Tensor) -> None:
        self._own.add(tensor.untyped_storage())

    def values_of(self, results: Iterable[object]) -> tuple[Array, ...]:
        """Copies. Results that torch did not compute may have been rounded anywhere."""
        with unwatched():
            wides = [self.read(it) if isinstance(it, Tensor) else it for it in results]
            self.is_complete &= all(isinstance(it, Tensor) for it in wides)
            return tuple(as_numpy(it).copy() for it in wides)

    def _view(self, tensor: Tensor) -> Tensor:
        real, copies = whole(tensor), self._copies.setdefault(tensor.untyped_storage(), {})
        known = copies.get(tensor.dtype, real[:0])
        if len(known) < len(real) or known.dtype != self.dtype:  # It is new, or was resized.
            copies[tensor.dtype] = torch.cat([known, real[len(known) :]]).to(self.dtype)
        flat = copies[tensor.dtype]
        return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def whole(tensor: Tensor) -> Tensor:
    """All of its storage, with a version counter of its own."""
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


@contextmanager
def unwatched() -> Iterator[None]:
    with no_function_modes.value(), no_dispatch_modes.value(), torch.no_grad():
        yield


def _distinct(tensor: Tensor, like: Tensor | None = None) -> Tensor:
    """Each element once, as an expanded tensor cannot be written to."""
    strides = (tensor if like is None else like).stride()
    return tensor[tuple(slice(None if it else 1) for it in strides)] if 0 in strides else tensor


def _may_be_rounded(tensor: Tensor) -> bool:
    """Whether it holds numbers other than small whole ones, and all fit in a 16-bit format."""
    values = tensor.double().nan_to_num(0, 0, 0)
    if torch.equal(values, values.round().clamp(-128, 128)):
        return False
    return any(torch.equal(values.to(it).double(), values) for it in SIXTEEN_BITS)
