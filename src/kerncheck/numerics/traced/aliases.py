"""Tracks which graph node each tensor's values come from, through views and in-place writes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, ref

import torch
from torch import Tensor, UntypedStorage

from kerncheck.formats import Array, as_torch
from kerncheck.numerics.traced.graph import Node, real_type, wide
from kerncheck.numerics.traced.rules import MOVE, UNKNOWN
from kerncheck.numerics.traced.widened import Widened, is_large_weight

Window = tuple[torch.Size, tuple[int, ...], int]
"""A shape, strides and an offset."""


@dataclass
class _Memory:
    dtype: torch.dtype
    is_given: bool
    """Whether it still holds what it did before the reference ran."""
    writes: list[tuple[Window, Node]] = field(default_factory=list)
    version: int = 0


class Snapshot:
    """Values that nothing changes, widened on first use, which a mere trial never makes."""

    def __init__(self, values: Tensor) -> None:
        self._values = values

    def __call__(self, part: tuple[slice, ...] = ()) -> Tensor:
        if part:
            return wide(self._values[part])
        self._values = wide(self._values.contiguous())
        return self._values


class Aliases:
    def __init__(self, add: Callable[..., Node]) -> None:
        """`add` takes the fields of a node, up to its arguments, and a tensor like its result."""
        self._add = add
        # No tensor is kept, so that the reference frees its intermediates as it would unrecorded.
        self._memories: WeakKeyDictionary[UntypedStorage, _Memory] = WeakKeyDictionary()
        self._bindings: dict[int, tuple[ref[Tensor], Node | None, _Memory, int]] = {}

    def read(self, tensor: Tensor, original: Array | None = None) -> Node:
        """`original` has an argument's values, and will not change."""
        if binding := self._bindings.get(id(tensor)):
            known, node, memory, version = binding
            if node and known() is tensor and version == memory.version:
                return node
        memory = self._memory(tensor, is_given=True)
        if memory.is_given:
            values = _values_of(tensor) if original is None else Snapshot(as_torch(original))
            node = self._add("input", MOVE, values, (), tensor)
            memory.writes.append((_window(tensor), node))
        else:
            node = self._assembled(tensor, memory)
        self._bindings[id(tensor)] = ref(tensor), node, memory, memory.version
        return node

    def bind(self, tensor: Tensor, node: Node | None) -> None:
        """A result: new memory, or a view. With no node, it is what its memory holds."""
        memory = self._memory(tensor, is_given=False)
        if node and not memory.writes:
            memory.writes.append((_window(tensor), node))
        self._bindings[id(tensor)] = ref(tensor), node, memory, memory.version

    def write(self, tensor: Tensor, node: Node) -> None:
        memory, window = self._memory(tensor, is_given=False), _window(tensor)
        node = self._reinterpreted(tensor) if _is_lazy(tensor) else node
        memory.is_given, memory.version = False, memory.version + 1
        memory.writes = [it for it in memory.writes if it[0] != window] + [(window, node)]
        self.bind(tensor, node)

    def _memory(self, tensor: Tensor, is_given: bool) -> _Memory:
        key = tensor.untyped_storage()
        if key not in self._memories:
            self._memories[key] = _Memory(real_type(tensor), is_given)
        return self._memories[key]

    def _reinterpreted(self, tensor: Tensor) -> Node:
        return self._add("a write through a view of another type", UNKNOWN, Tensor, (), tensor)

    def _assembled(self, tensor: Tensor, memory: _Memory) -> Node:
        if real_type(tensor) != memory.dtype or _is_lazy(tensor):
            return self._reinterpreted(tensor)
        window, size = _window(tensor), tensor.untyped_storage().nbytes() // memory.dtype.itemsize
        if memory.writes and memory.writes[-1][0] == window:
            return memory.writes[-1][1]
        windows, dtype = [it for it, _ in memory.writes], wide(tensor.new_empty(0)).dtype

        def assemble(*parts: Tensor) -> Tensor:
            whole = torch.zeros(size, dtype=dtype, device="cpu")
            for where, part in zip(windows, parts, strict=True):
                whole.as_strided(*where).copy_(part)
            return whole.as_strided(*window)

        return self._add("assemble", MOVE, assemble, [it for _, it in memory.writes], tensor)


def _is_lazy(tensor: Tensor) -> bool:
    """Whether its values are not those of its memory."""
    return tensor.is_conj() or tensor.is_neg()


def _values_of(tensor: Tensor) -> Callable[[], Tensor]:
    if is_large_weight(tensor):
        weight = Widened.of(tensor)
        return lambda: weight
    return Snapshot(tensor.detach().to("cpu", copy=True))


def _window(tensor: Tensor) -> Any:
    if tensor.is_complex():
        strides = (*(2 * it for it in tensor.stride()), 1)
        return (*tensor.shape, 2), strides, 2 * tensor.storage_offset()
    return tensor.shape, tensor.stride(), tensor.storage_offset()
