"""Trials of a reference that stop before they take too much memory."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kerncheck._compat.torch import EagerMode
from kerncheck.numerics.traced.graph import Graph
from kerncheck.reference.partial_op import PartialOp, Sizes

MOST_ELEMENTS = 400_000_000
"""In the results of all steps. They are kept until the trial ends."""

aten = torch.ops.aten
_PRODUCTS = aten.mm.default, aten.bmm.default


def bounded_trial(partial: PartialOp, sizes: Sizes, fmt: str = "") -> Graph | None:
    """Sizes at which the reference would compute too much count as refused."""
    with _Meter():  # type: ignore[no-untyped-call]
        return partial.trial(sizes, fmt)


class _Meter(EagerMode):
    """A product or a broadcast can be far larger than its operands, so it is counted first."""

    elements = 0

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if self.elements + _foreseen(func, args) > MOST_ELEMENTS:
            self.elements = 0
            raise OverflowError(f"its steps have more than {MOST_ELEMENTS:,} elements")
        result = func(*args, **kwargs or {})
        if not func.is_view:
            results = result if isinstance(result, tuple | list) else [result]
            self.elements += sum(it.numel() for it in results if isinstance(it, Tensor))
        return result


def _foreseen(func: Any, args: Sequence[Any]) -> int:
    if func in _PRODUCTS:
        return int(math.prod(args[0].shape[:-1]) * args[1].shape[-1])
    if torch.Tag.pointwise in func.tags:
        shapes = [it.shape[::-1] for it in args if isinstance(it, Tensor)]
        return int(math.prod(map(max, itertools.zip_longest(*shapes, fillvalue=1))))
    return 0
