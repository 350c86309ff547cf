"""Calls a reference with other integers in place of an input's, to see which size they refer to."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from kerncheck.errors import UsageError
from kerncheck.formats import Array, as_numpy, as_torch, is_tensor, widen
from kerncheck.reference.partial_op import PartialOp

NEVER_AN_INDEX = -2

Outputs = list[bytes] | None
"""None if the reference refuses the call."""


def tensors_of(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {n: as_torch(it.copy()) if is_tensor(it) else it for n, it in arguments.items()}


def outputs(partial: PartialOp, arguments: Mapping[str, Any]) -> Outputs:
    """What the reference returns, and the inputs that it writes to."""
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            results = partial.everything(partial.tensors, **tensors_of(arguments))
    except (UsageError, MemoryError):
        raise
    except Exception:
        return None
    return [as_numpy(it).tobytes() for it in results]


@dataclass
class Experiments:
    """On one integer input, among arguments that are valid."""

    partial: PartialOp
    arguments: Mapping[str, Any]
    name: str
    _seen: dict[int, Outputs] = field(default_factory=dict)

    def filled(self, value: int) -> Array:
        """The input with `value` in each element that is no mark."""
        own, mark = self.arguments[self.name], self.partial.inputs[self.name].also
        return np.where(own == mark, own, np.asarray(value).astype(own.dtype))

    def at(self, value: int) -> Outputs:
        if value not in self._seen:
            self._seen[value] = self.with_values(self.filled(value))
        return self._seen[value]

    def with_values(self, values: Array, **others: Any) -> Outputs:
        return outputs(self.partial, {**self.arguments, self.name: values, **others})

    def points_into(self, size: int) -> bool:
        """Whether the reference takes the last position, and refuses or ignores the next."""
        last, beyond = self.at(size - 1), self.at(size)
        return last is not None and (beyond is None or last != beyond == self.at(NEVER_AN_INDEX))

    def counts_up_to(self, size: int) -> bool:
        """Whether the last element counts at that length, and no length adds another."""
        full = self.at(size)
        is_last = self.at(size + 1) in (None, full)
        return is_last and full not in (None, self.at(size - 1), self.at(NEVER_AN_INDEX))

    def reads_up_to(self, operand: str, axis: int) -> bool:
        """Whether the last element along an axis counts only if the length is the whole axis."""
        changed = widen(self.arguments[operand]).copy()
        np.moveaxis(changed, axis, 0)[-1] += 1
        other, size = {operand: changed.astype(self.arguments[operand].dtype)}, changed.shape[axis]
        short, full = (self.with_values(self.filled(it), **other) for it in (size - 1, size))
        return short == self.at(size - 1) and full not in (None, self.at(size))
