"""How far a definition's results move when its inputs are disturbed as rounding would.

The definition is only called, in float64, so it may be any function.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from kerncheck.formats import Array, Format, widen
from kerncheck.numerics.accuracy import Arguments

Evaluate = Callable[[Arguments], Sequence[Array]]
"""Gives each output of a definition, for arguments whose floats are in float64."""

SAMPLES = 16
POPULATION = 128
"""The largest of n values of very different sizes may fall short by 2^(POPULATION / n)."""
MOST_SHORTFALL = 10
"""In bits. A narrower format loses more than that, and so shows even in a single element."""


def roundoff(fmt: Format) -> float:
    return float(fmt.epsilon) / 2


def sigmas(
    evaluate: Evaluate,
    args: Arguments,
    roundoffs: Mapping[str, Array | float],
    samples: int = SAMPLES,
) -> list[Array]:
    """For each element of each output, the RMS of its shift. Shifts that are not finite count as 0.

    Args:
        args: With floats in float64, as `widened` gives them.
        roundoffs: The inputs to disturb. Each element moves by up to this share of itself.
    """
    rng = np.random.default_rng(0)
    amplitudes = {name: share * _sizes(name, args) for name, share in roundoffs.items()}
    with np.errstate(all="ignore"):
        exact = list(map(widen, evaluate(args)))
        squares = [np.zeros(it.shape) for it in exact]
        for _ in range(samples):
            noisy = {
                name: np.asarray(args[name] + it * rng.uniform(-1, 1, it.shape))
                for name, it in amplitudes.items()
            }
            for total, moved, still in zip(
                squares, evaluate({**args, **noisy}), exact, strict=True
            ):
                if moved.shape == still.shape:  # A comparison may select other elements.
                    total += finite(np.square(widen(moved) - still))
    return [np.sqrt(it / samples) for it in squares]


def pooled(scales: Array, inputs: int, terms: float = 1) -> Array:
    """For each element, the scale of those around it, since its own may be small by chance.

    That is the largest in its row, or in its matrix, and so on: whichever is least after allowing
    for how few values it rests on. So rows of different scales do not excuse each other.

    Args:
        inputs: How many elements the largest input has.
        terms: How many of them are summed in one element of the output.
    """
    least = np.full(scales.shape, np.inf)
    for first in range(scales.ndim + 1 if scales.size else 0):
        largest = scales.max(tuple(range(first, scales.ndim)), keepdims=True)
        count = min(inputs, scales.size * terms) / largest.size
        shortfall = POPULATION / max(count, 1)
        if not first or shortfall <= MOST_SHORTFALL:
            least = np.minimum(least, largest * 2 ** min(shortfall, MOST_SHORTFALL))
    return least


def finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def _sizes(name: str, args: Arguments) -> Array:
    """A state that starts at zero is taken to be as large as the inputs of its shape."""
    own = finite(np.abs(args[name]))
    if own.any():
        return own
    peers = (it for it in args.values() if isinstance(it, np.ndarray) and it.dtype == np.float64)
    largest = (finite(np.abs(it)).max(initial=0) for it in peers if it.shape == own.shape)
    return np.full(own.shape, max(largest, default=0.0))
