"""What offsets, parts and lengths share: each gives the lengths of some sequences."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kerncheck.formats import Array
from kerncheck.ops.base.form import Shape
from kerncheck.ops.base.structure import Fact, Structure

EMPTY, SINGLE, LONG, EDGES, EQUAL = (
    "empty sequences",
    "sequences of one element",
    "one long sequence among short ones",
    "lengths around the edges of tiles and pages",
    "sequences of equal length",
)
FREE = -1
"""In place of a length that a pattern leaves open."""


@dataclass(frozen=True)
class Counts(Structure):
    least: int = 0
    most: float = math.inf
    """These limit each length."""

    PATTERNS = EMPTY, SINGLE, LONG, EDGES, EQUAL

    def __str__(self) -> str:
        most = "" if self.most == math.inf else int(self.most)
        return super().__str__() + (f"; {self.least}..{most}" if self.least or most != "" else "")

    def count(self, shape: Shape) -> int:
        """Of sequences."""
        return math.prod(shape)

    def lengths(self, values: Array, size: int) -> Array:
        return values.ravel()

    def holds(self, values: Array, size: int) -> bool:
        lengths = self.lengths(values.astype(np.int64), size)
        return bool(((self.least <= lengths) & (lengths <= min(self.most, size))).all())

    def facts(self, values: Array, size: int) -> Iterator[Fact]:
        if 0 in self.lengths(values, size):
            yield "empty"


def wanted(
    pattern: str, count: int, longest: int, pages: list[int], rng: np.random.Generator
) -> Array:
    """The lengths that make a pattern. Of several, at least one is `FREE`."""
    some = rng.permutation(count) % 2 == 0
    if pattern in (EMPTY, SINGLE):
        some[[0, -1][rng.integers(2)]] = True
        lengths = np.where(some, int(pattern == SINGLE), FREE)
    elif pattern == LONG:
        lengths = rng.integers(1, 4, count)
    elif pattern == EDGES:
        tiles = [it for it in (*pages, *(2 << power for power in range(12))) if 1 < it <= longest]
        units = rng.choice(tiles[-3:] + tiles or [1], count)
        lengths = units * rng.integers(1, np.clip(longest // units, 1, 3), endpoint=True)
        lengths += rng.integers(-1, 2, count)
    elif pattern == EQUAL:
        lengths = np.full(count, longest)
    else:
        lengths = np.full(count, FREE)
    if FREE not in lengths and count > 1:
        lengths[rng.integers(count)] = FREE
    return lengths
