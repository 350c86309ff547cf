"""The protocol for a kind of input whose integers follow a rule, as offsets or a page table do."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from kerncheck.formats import FORMATS, Array
from kerncheck.ops.base.form import Axis, Shape
from kerncheck.ops.base.roles import Draw

Fact = Literal["repeated", "unsorted", "empty"]
"""Something true of an operand's values, on which a failure may depend."""


@dataclass(frozen=True)
class Structure:
    """A kind is a subclass, listed in `reference/structures/`."""

    bound: str
    """The size that the values refer to, written as an axis is."""
    format: str = "i64"

    WORDS: ClassVar[str]
    """How users declare it, with `{}` for the bound."""
    PATTERNS: ClassVar[tuple[str, ...]] = ()
    """Its telling values. Each completes "the case has …"."""

    def __str__(self) -> str:
        return self.WORDS.format(self.bound)

    @property
    def axis(self) -> Axis:
        return Axis.parse(self.bound)

    def draw(self, draw: Draw, name: str) -> Array:
        """Valid values for an operand that is not empty, in the pattern if that is its own."""
        raise NotImplementedError

    def holds(self, values: Array, size: int) -> bool:
        """Whether the values are valid, if the bound has this size."""
        raise NotImplementedError

    def sizes_for(self, shape: Shape) -> tuple[float, float]:
        """The least and the greatest size of the bound at which that shape has valid values."""
        return 0, math.inf

    def facts(self, values: Array, size: int) -> Iterator[Fact]:
        yield from ()

    def shrunk(self, shape: Shape, size: int) -> Iterator[int]:
        """Smaller sizes of the bound that are likely to keep a failure."""
        yield int(self.sizes_for(shape)[0])

    def fits(self, shape: Shape, sizes: Mapping[str, int]) -> bool:
        least, most = self.sizes_for(shape)
        return least <= self.axis.size(sizes) <= min(most, np.iinfo(FORMATS[self.format].dtype).max)
