"""`"B; parts T"`: counts that sum to T, such as the tokens of each expert."""

import zlib
from collections.abc import Iterator

import numpy as np

from kerncheck.formats import Array
from kerncheck.ops.base.form import Shape
from kerncheck.ops.base.roles import Draw
from kerncheck.reference.structures.counts import EQUAL, FREE, Counts, wanted


class Parts(Counts):
    """Operands that divide the same size into as many parts describe the same division."""

    WORDS = "parts {}"

    def draw(self, draw: Draw, name: str) -> Array:
        count, total = self.count(draw.shapes[name]), self.axis.size(draw.sizes)
        rng = np.random.default_rng([draw.seed, zlib.crc32(self.bound.encode())])
        if count < 2:
            return self.encoded(np.full(count, total))
        longest = total // count * (1 if draw.pattern == EQUAL else 2)
        lengths = wanted(draw.pattern, count, longest, [], rng)
        free, most = lengths == FREE, int(min(self.most, total))
        lengths = np.where(free, 1, lengths).clip(self.least, most)
        lengths = self.least + _up_to(lengths - self.least, total - count * self.least)
        left = total - lengths.sum()
        cuts = np.sort(rng.integers(left, size=free.sum() - 1, endpoint=True))
        lengths[free] += np.diff(cuts, prepend=0, append=left)
        kept = lengths.clip(max=most)
        return self.encoded(kept + _up_to(most - kept, total - kept.sum()))

    def encoded(self, lengths: Array) -> Array:
        """The inverse of `lengths`."""
        return lengths

    def holds(self, values: Array, size: int) -> bool:
        lengths = self.lengths(values.astype(np.int64), size)
        is_whole = lengths.sum() == size and np.array_equal(self.encoded(lengths), values.ravel())
        return bool(is_whole) and super().holds(values, size)

    def sizes_for(self, shape: Shape) -> tuple[float, float]:
        count = self.count(shape)
        return count * self.least, count * self.most if count > 0 else count

    def shrunk(self, shape: Shape, size: int) -> Iterator[int]:
        yield self.count(shape) * max(self.least, 1)


def _up_to(amounts: Array, total: int) -> Array:
    """Each amount in turn, until they make `total`."""
    return np.asarray(np.diff(np.minimum(amounts.cumsum(), total), prepend=0))
