"""The mode through which every torch call of a sanitized program goes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from kerncheck.emulation.fake_cuda.places import Place
from kerncheck.emulation.fake_cuda.tensors import tensors_among
from kerncheck.sanitizer.overrides import Overrides
from kerncheck.sanitizer.poison import PoisonedTensors

_RESTRIDES = {torch.as_strided, Tensor.as_strided}
_TRANSFERS = {torch.tensor, torch.as_tensor, Tensor.tolist, Tensor.__repr__}
"""A card only copies for these."""


class ProgramTensors(PoisonedTensors):
    def __init__(self) -> None:
        super().__init__()
        self.overrides = Overrides()
        self.restrided: Any = WeakIdKeyDictionary()
        """By view, its source. A launcher may zero the stride of an axis that it indexes."""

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
