"""`"B+1; offsets T"`: where packed sequences begin and end, as `cu_seqlens` says."""

import math

import numpy as np

from kerncheck.formats import Array
from kerncheck.ops.base.form import Shape
from kerncheck.reference.structures.parts import Parts


class Offsets(Parts):
    WORDS = "offsets {}"

    def count(self, shape: Shape) -> int:
        return math.prod(shape) - 1

    def encoded(self, lengths: Array) -> Array:
        return np.concatenate([[0], lengths.cumsum()])

    def lengths(self, values: Array, size: int) -> Array:
        return np.diff(values.ravel())


class Starts(Parts):
    """Without the last offset."""

    WORDS = "starts {}"

    def encoded(self, lengths: Array) -> Array:
        return np.asarray(lengths.cumsum() - lengths)

    def lengths(self, values: Array, size: int) -> Array:
        return np.diff(values.ravel(), append=size)


class Ends(Parts):
    """Without the first, as a grouped product takes them."""

    WORDS = "ends {}"

    def encoded(self, lengths: Array) -> Array:
        return np.asarray(lengths.cumsum())

    def lengths(self, values: Array, size: int) -> Array:
        return np.diff(values.ravel(), prepend=0)
