"""`"B; lengths L"`: counts from 0 to L, such as the lengths of padded or paged sequences."""

import math
from collections.abc import Iterator

import numpy as np

from kerncheck.formats import Array
from kerncheck.ops.base.form import Shape
from kerncheck.ops.base.roles import Draw
from kerncheck.reference.structures.counts import FREE, Counts, wanted


class Lengths(Counts):
    WORDS = "lengths {}"

    def draw(self, draw: Draw, name: str) -> Array:
        count, rng = self.count(draw.shapes[name]), draw.rng
        longest = int(min(self.axis.size(draw.sizes), self.most))
        pages = [draw.sizes[dim] for dim in self.axis.dims]
        lengths = wanted(draw.pattern, count, longest, pages, rng)
        if free := np.flatnonzero(lengths == FREE).tolist():
            lengths[free] = rng.integers(min(1, longest), longest, len(free), endpoint=True)
            # A lone sequence is full only now and then, or nothing would ever be masked.
            if count > 1:
                lengths[rng.choice(free)] = longest
        return lengths.clip(self.least, longest)

    def sizes_for(self, shape: Shape) -> tuple[float, float]:
        return self.least, math.inf

    def shrunk(self, shape: Shape, size: int) -> Iterator[int]:
        yield from (max(self.least, 1), size // 2)
