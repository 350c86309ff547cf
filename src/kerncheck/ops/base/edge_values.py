"""Edge-case inputs for model layers: the values on which softmax, norms and sums go wrong."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from kerncheck.formats import FORMATS, Array, Format, widen
from kerncheck.ops.base.form import Shape
from kerncheck.ops.base.roles import Draw

SMALL, LARGE, SPREAD, OFFSET, FLAT, TIES = USUAL = (
    "values near 2^-7",
    "large values",
    "values of very different sizes",
    "a large offset",
    "a tiny variance",
    "ties",
)
LOW, MASKED = "values far below zero", "leading tiles of -inf"
"""These two matter only to operators that take a maximum."""
SPIKES = "huge elements at the ends and at tile edges"
"""For operators that reduce, so that single elements decide the result."""
UNREAD = "NaN in the elements that the reference never reads"
PROBES = ("signs", "bits")
EXACT_SUM_BITS = 22
"""Of the 24 bits of f32, those that a probe's sum may fill. The rest are for a bias or a scale."""


def draw_for(
    draw: Draw, names: Collection[str] = ("x",), has_products: bool = False, large: float = 0
) -> Mapping[str, Array]:
    """Draws the operands in `names` in the pattern of `draw`, if it is one of this module's.

    With `has_products` the values are kept smaller, so that their products do not overflow.
    `large` is the least scale for `LARGE`.
    """
    drawn = {}
    for place, name in enumerate(names):
        fmt = FORMATS[draw.formats[name]]
        if not fmt.is_float:
            values = _integers(draw, name)
        elif draw.pattern in PROBES:
            # Any axis may be the summed one, and a spare bit allows for adding two such sums.
            longest = max((size for shape in draw.shapes.values() for size in shape), default=1)
            shape, sum_bits = draw.shapes[name], longest.bit_length() + 1
            values = exact_probe(draw.pattern, draw.rng, shape, fmt, sum_bits, 1 + has_products)
        else:
            values = _floats(draw, name, place, has_products, large)
        if values is not None:
            drawn[name] = fmt.round(values, saturate=draw.pattern != MASKED)
    return drawn


def _floats(draw: Draw, name: str, place: int, has_products: bool, large: float) -> Array | None:
    if draw.pattern not in (*USUAL, LOW, MASKED, SPIKES):
        return None
    x, fmt = widen(draw.usual(name)), FORMATS[draw.formats[name]]
    if draw.pattern == MASKED:
        return np.where(leading(draw, name), -np.inf, x) if place == 0 else x
    if draw.pattern == SPIKES:
        # Factors of one sign would make an offset of them, which then cancels.
        return _spiked(x, draw) * (draw.signs(name) if has_products else 1)
    if draw.pattern == SPREAD:
        return np.asarray(x * np.exp2(draw.uniform(-8, 4, name)))
    if draw.pattern == TIES:
        return np.asarray(np.rint(2 * x).clip(-3, 3) / 2)
    depth = -min(fmt.max * 0.9, 2e5)
    scale, shift = {
        SMALL: (2**-7, 0),
        LARGE: (max(16 if has_products else 300, large), 0),
        OFFSET: (1, 16 if has_products else 100 if fmt.name == "f16" else 1000),
        LOW: (1, 128 if place else -128) if has_products else (1, depth),
        FLAT: (2**-7, 1),
    }[draw.pattern]
    return x * scale + shift


def _spiked(x: Array, draw: Draw) -> Array:
    """Along the case's longest axis, if `x` has it. Each spike is a fair share of a line's sum.

    Two lines in three have all the spikes, of which the last or the first is the highest. The
    third has one alone.
    """
    length = max((size for shape in draw.shapes.values() for size in shape), default=0)
    if length not in x.shape or not x.size:
        return x
    axis = x.ndim - 1 - x.shape[::-1].index(length)
    moved = np.moveaxis(x, axis, -1)
    lines = moved.reshape(-1, length) / 64
    tiles = 1 << np.arange(4, max(length.bit_length(), 5))
    starts = np.concatenate([tiles, (length - 1) // tiles * tiles])
    edges = np.unique(np.concatenate([starts - 1, starts, [0, length - 1]]).clip(0, length - 1))
    for first, highest in enumerate((-1, 0)):
        crowded = lines[first::3]
        crowded[:, edges] = draw.rng.uniform(16, 17, (len(crowded), len(edges)))
        crowded[:, highest] = 18
    lone = lines[2::3]
    lone[np.arange(len(lone)), draw.rng.choice(edges, len(lone))] = 18
    return np.moveaxis(lines.reshape(moved.shape), -1, axis)


def leading(draw: Draw, name: str) -> Array:
    """Marks the start of each row: all but one element, or in some rows half of them."""
    shape = draw.shapes[name] or (1,)
    axis = draw.attrs.get("dim")
    axis = axis if type(axis) is int and -len(shape) <= axis < len(shape) else -1
    length, rows = shape[axis], [*shape]
    rows[axis] = 1
    halved = np.arange(math.prod(rows)).reshape(rows) % 3 == 1
    positions = np.indices(shape, sparse=True)[axis]
    return np.asarray(positions < np.where(halved, length // 2, length - 1)).reshape(
        draw.shapes[name]
    )


def exact_probe(
    pattern: str, rng: np.random.Generator, shape: Shape, fmt: Format, sum_bits: int, factors: int
) -> Array:
    """Values whose sums are exact in f32, in any order: ±1 for "signs", or else multiples of 1/64.

    A sum may have 2^`sum_bits` terms, each the product of so many `factors`.
    """
    signs = rng.integers(2, size=shape) * 2.0 - 1
    if pattern == "signs":
        return signs
    bits = max(min(fmt.digits, (EXACT_SUM_BITS - sum_bits) // factors), 1)
    return signs * rng.integers(1, 1 << bits, shape) / 64


def _integers(draw: Draw, name: str) -> Array | None:
    fmt, shape = FORMATS[draw.formats[name]], draw.shapes[name]
    if draw.pattern in (TIES, *PROBES):
        return np.asarray(draw.rng.integers(3, size=shape))
    if fmt.bits < 32:
        return None
    if draw.pattern == OFFSET:  # There a float of the same width cannot tell neighbours apart.
        return np.asarray(draw.rng.integers(4, size=shape) + (1 << fmt.bits - 6))
    return np.asarray(draw.rng.integers(max(int(fmt.min), -1 << 26), 1 << 26, shape))
