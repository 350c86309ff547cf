"""Holds each tensor of a launch to its own elements, and not to all of its storage."""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from torch import Tensor, UntypedStorage

from kerncheck._compat.torch import no_function_modes
from kerncheck.emulation.machine.memory import Members, Memory
from kerncheck.emulation.machine.shadows import zeros
from kerncheck.emulation.machine.state import LANES
from kerncheck.emulation.triton.arguments import Tensors
from kerncheck.sanitizer import marks
from kerncheck.sanitizer.spans import TakenSpans, View, length_of, span
from kerncheck.tracing.trace import Region

MOST_FLAGS = 1 << 24
"""The gaps of a view that spans more elements count as its own."""


class Views(Tensors):
    """It lasts as long as the program does, and so keeps no tensor alive."""

    def __init__(self, restrided: Mapping[Tensor, Tensor]) -> None:
        """`restrided` has, for some views, the tensor whose elements they may reach."""
        super().__init__(lambda address: None)
        self._restrided = restrided
        self._taken = TakenSpans()
        self.given: list[View] = []
        """To the present launch."""

    def expose(self, tensor: Tensor) -> None:
        with no_function_modes.value():
            if type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__ and tensor.is_cpu:
                self._taken.add(tensor)

    def is_exposed(self, region: Region) -> bool:
        return any(it[0] < region.stop and region.start < it[1] for _, it in self._taken.items())

    def holding(self, address: int) -> Region | None:
        found = (Region("", *it) for _, it in self._taken.items() if it[0] <= address < it[1])
        return next(found, None) or super().holding(address)

    def extent(self, tensor: Tensor, name: str, address: int) -> Region:
        if not tensor.is_cpu:
            return super().extent(tensor, name, address)
        tensor = self._restrided.get(tensor, tensor) if self._restrided else tensor
        region = Region(name, *span(tensor))
        self.given.append(View(tensor, tensor.untyped_storage(), region))
        return region

    def describe(self, memory: Memory) -> None:
        """Tells the memory of a launch where its views have gaps, and which of them overlap."""
        for tensor, _, region in self.given:
            if not tensor.is_contiguous() and (flags := _flags(tensor.shape, tensor.stride())).size:
                shift = tensor.itemsize.bit_length() - 1
                memory.members[memory.regions.index(region)] = Members(flags, shift)
        # Arguments that are the very same elements share a shadow as it is.
        if len({id(it.storage) for it in self.given}) < len({it.region[1:] for it in self.given}):
            memory.join_overlaps()

    def mark(self, memory: Memory) -> dict[UntypedStorage, np.ndarray]:
        """Tells it where marks are. Gives them, with new ones where it may store narrow poison."""
        found: dict[UntypedStorage, np.ndarray] = {}
        for view in self.given if marks.kept else ():
            marks.marks_of(view.tensor)  # Any that cannot be trusted go first.
        for tensor, storage, region in self.given:
            if marks.kept and storage in marks.kept:
                found[storage] = marks.kept[storage]
            elif marks.is_narrow(tensor) and not marks.is_huge(storage):
                is_written = memory.uses[memory.regions.index(region)].writes
                found |= {storage: zeros(storage.nbytes())} if is_written else {}
        for _, storage, region in self.given if found else ():
            if storage in found:
                distance = found[storage].ctypes.data - storage.data_ptr()
                memory.marks[memory.regions.index(region)] = distance
        return found


@lru_cache(maxsize=16)
def _flags(shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    """Empty if it has no gaps."""
    length = length_of(shape, strides)
    own = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
    if not math.prod(own) < length <= MOST_FLAGS:
        return np.empty(0, np.uint8)
    flags = np.zeros(length + LANES, np.uint8)
    np.ndarray(own, np.uint8, flags, strides=strides).fill(1)
    return flags
