"""Where a tensor's elements lie."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage

from kerncheck._compat.torch import unpatched_data_ptr
from kerncheck.emulation.machine.memory import Extent
from kerncheck.errors import UsageError
from kerncheck.formats import format_of
from kerncheck.tracing.trace import Region

data_ptr = unpatched_data_ptr.value


class View(NamedTuple):
    tensor: Tensor
    storage: UntypedStorage
    region: Region


class TakenSpans:
    """The part of each storage whose address the program has taken. It keeps none alive."""

    def __init__(self) -> None:
        self._spans: WeakKeyDictionary[UntypedStorage, Extent] = WeakKeyDictionary()

    def add(self, tensor: Tensor) -> bool:
        """Whether that is more than before."""
        storage, (start, stop) = tensor.untyped_storage(), span(tensor)
        if (old := self._spans.get(storage)) and _is_in(storage, old):
            start, stop = min(start, old[0]), max(stop, old[1])
        self._spans[storage] = start, stop
        return (start, stop) != old

    def items(self) -> list[tuple[UntypedStorage, Extent]]:
        return [it for it in self._spans.items() if _is_in(*it)]


def _is_in(storage: UntypedStorage, extent: Extent) -> bool:
    """A storage that has been resized since is somewhere else."""
    return storage.data_ptr() <= extent[0] and extent[1] <= storage.data_ptr() + storage.nbytes()


def format_name(tensor: Tensor) -> str:
    try:
        return format_of(tensor.dtype).name
    except UsageError:
        return str(tensor.dtype).removeprefix("torch.")


def span(tensor: Tensor) -> Extent:
    """The address of its first element, and the one just past its last."""
    start = data_ptr(tensor)
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    return start, start + length_of(tensor.shape, tensor.stride()) * tensor.itemsize


def length_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
