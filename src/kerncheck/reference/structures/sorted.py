"""`"K; index P; sorted"`: ids in rising order, such as the segment of each row."""

from typing import ClassVar

import numpy as np

from kerncheck.formats import Array
from kerncheck.ops.base.roles import Draw
from kerncheck.reference.structures.distinct import Distinct
from kerncheck.reference.structures.indices import Indices

LONG_RUN = "one long run of an index among short ones"


class Sorted(Indices):
    WORDS = "index {}; sorted"
    PATTERNS: ClassVar[tuple[str, ...]] = (*Indices.PATTERNS, LONG_RUN)

    def draw(self, draw: Draw, name: str) -> Array:
        indices = super().draw(draw, name)
        if draw.pattern == LONG_RUN and LONG_RUN in self.PATTERNS:
            indices[len(indices) // 8 + 1 :] = indices[0]
        return np.sort(indices)

    def holds(self, values: Array, size: int) -> bool:
        flat = values.ravel()
        return super().holds(values, size) and bool((flat[1:] >= flat[:-1]).all())


class SortedDistinct(Sorted, Distinct):
    WORDS = "index {}; distinct; sorted"
    PATTERNS = Distinct.PATTERNS
