"""The mode through which every torch call of a sanitized program goes."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, UntypedStorage
from torch.utils.weak import WeakIdKeyDictionary

from kerncheck._compat.arguments import tensors_among
from kerncheck.emulation.fake_cuda.places import Place
from kerncheck.sanitizer.marks import cleanse
from kerncheck.sanitizer.overrides import Overrides
from kerncheck.sanitizer.poison import PoisonedTensors

UNRELIABLE = "a launch gets the results of one that was not checked"

_RESTRIDES = {torch.as_strided, Tensor.as_strided}
_TRANSFERS = {torch.tensor, torch.as_tensor, Tensor.tolist, Tensor.__repr__}
"""A card only copies for these."""


class ProgramTensors(PoisonedTensors):
    def __init__(self) -> None:
        super().__init__()
        self.overrides = Overrides()
        self.restrided: Any = WeakIdKeyDictionary()
        """By view, its source. A launcher may zero the stride of an axis that it indexes."""
        self.unreliable: WeakSet[UntypedStorage] = WeakSet()
        """What a launch would have written that could not be run."""

    def distrust(self, values: Sequence[Any]) -> None:
        """The arguments of such a launch get zeros for its results."""
        for tensor in tensors_among(values):
            if tensor.untyped_storage() in self.allocated:
                self.unreliable.add(cleanse(tensor).untyped_storage())

    def compute(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], place: Place | None
    ) -> Any:
        if Overrides.are_any:
            is_on_gpu = place == "cuda" or (place is None and bool(tensors_among(args)))
            with self.overrides.running(is_on_gpu and func not in _TRANSFERS):
                result = super().compute(func, args, kwargs, place)
        else:
            result = super().compute(func, args, kwargs, place)
        if func in _RESTRIDES and args and 0 in result.stride():
            self.restrided[result] = args[0]
        return result
