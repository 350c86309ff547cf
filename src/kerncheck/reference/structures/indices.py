"""`"K; index P*S"`: positions in a size that need be no tensor's axis."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from kerncheck.formats import Array
from kerncheck.ops.base.form import Shape
from kerncheck.ops.base.roles import Draw
from kerncheck.ops.base.structure import Fact, Structure

CONSECUTIVE, EQUAL = "consecutive-indices", "equal-indices"


class Indices(Structure):
    WORDS = "index {}"
    PATTERNS: ClassVar[tuple[str, ...]] = CONSECUTIVE, EQUAL

    def draw(self, draw: Draw, name: str) -> Array:
        count, size = math.prod(draw.shapes[name]), self.axis.size(draw.sizes)
        if draw.pattern == CONSECUTIVE:
            return (np.arange(count) + max(size - count, 0)) % size
        if draw.pattern == EQUAL:
            return np.full(count, draw.rng.integers(size))
        indices = draw.rng.integers(size, size=count)
        indices[:2] = (size - 1, 0)[:count]
        return draw.rng.permutation(indices)

    def holds(self, values: Array, size: int) -> bool:
        return bool(((values >= 0) & (values < size)).all())

    def sizes_for(self, shape: Shape) -> tuple[float, float]:
        return min(math.prod(shape), 1), math.inf

    def facts(self, values: Array, size: int) -> Iterator[Fact]:
        if len(np.unique(values)) < values.size:
            yield "repeated"
        if (np.diff(values.ravel()) < 0).any():
            yield "unsorted"
