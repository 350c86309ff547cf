"""`"K; index P; distinct"`: slots, page tables and permutations."""

import math
from typing import ClassVar

import numpy as np

from kerncheck.formats import Array
from kerncheck.ops.base.form import Shape
from kerncheck.ops.base.roles import Draw
from kerncheck.reference.structures.indices import CONSECUTIVE, Indices

ALIKE = "the same indices in every row"


class Distinct(Indices):
    """They are shuffled, except in the one pattern."""

    WORDS = "index {}; distinct"
    PATTERNS: ClassVar[tuple[str, ...]] = (CONSECUTIVE,)

    def draw(self, draw: Draw, name: str) -> Array:
        if draw.pattern == CONSECUTIVE:
            return super().draw(draw, name)
        count, size = math.prod(draw.shapes[name]), self.axis.size(draw.sizes)
        inner = 1 + draw.rng.choice(max(size - 2, 0), max(count - 2, 0), replace=False)
        return draw.rng.permutation(np.concatenate([(size - 1, 0)[:count], inner]))

    def holds(self, values: Array, size: int) -> bool:
        return super().holds(values, size) and len(np.unique(values)) == values.size

    def sizes_for(self, shape: Shape) -> tuple[float, float]:
        return math.prod(shape), math.inf


class DistinctRows(Indices):
    """No row repeats an index, as no token goes to one expert twice."""

    WORDS = "index {}; distinct rows"
    PATTERNS = CONSECUTIVE, ALIKE

    def draw(self, draw: Draw, name: str) -> Array:
        if draw.pattern == CONSECUTIVE:
            return super().draw(draw, name)
        shape, size = draw.shapes[name], self.axis.size(draw.sizes)
        width, rows = _width(shape), math.prod(shape[:-1])
        # Sorted draws that may repeat become distinct when each is moved up by its position.
        drawn = draw.rng.integers(size - width, size=(rows, width), endpoint=True)
        indices: Array = draw.rng.permuted(np.sort(drawn) + np.arange(width), axis=1)
        indices = (indices + draw.rng.integers(size, size=(rows, 1))) % size
        return indices[:1].repeat(rows, 0) if draw.pattern == ALIKE else indices

    def holds(self, values: Array, size: int) -> bool:
        rows = np.sort(np.atleast_1d(values))
        return super().holds(values, size) and bool(np.diff(rows).all())

    def sizes_for(self, shape: Shape) -> tuple[float, float]:
        return _width(shape), math.inf


def _width(shape: Shape) -> int:
    return math.prod(shape[-1:])
