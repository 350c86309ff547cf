"""Finds the tensors among the arguments of one of torch's operators."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor


def tensors_among(values: Sequence[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (tuple, list)):  # A union would be built anew for each value.
            found += [item for item in value if isinstance(item, Tensor)]
    return found
