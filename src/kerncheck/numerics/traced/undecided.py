"""Monte Carlo sampling of the elements that are more than one ULP from the exact result."""

import math
from functools import cached_property

import numpy as np

from kerncheck.formats import Array, Format, widen
from kerncheck.numerics.bias import SAMPLE

SIGMAS = 6
"""The budget, in standard deviations of the noise."""
WARM_UP = 3
"""After n samples the budget is sqrt(n / (n + WARM_UP)) of that, as sigma may be overestimated."""
LARGE_SHARE, SWAMPED_FACTOR = 1 / 4, 16
"""Once noise is that share of a value, another order of work can be so many times further off."""

RISK, RISK_MARGIN = 1e-9, 5
"""The chance that stopping early fails a right result, and a safety factor on the bound."""
KINK_FACTOR = 1e3
"""An element that some samples left unmoved may yet move so many times the largest shift seen."""
SAMPLES_FOR_FLIPS, SAMPLES_FOR_HEAVY_TAILS = 7, 96
"""Before so many, a discontinuity or an exponential may just not have gone the kernel's way."""
FEW_SAMPLES, CLEAR_FACTOR = 8, 3
"""After a failure on fewer samples, only elements that far beyond the budget are called wrong."""


class Undecided:
    """Takes noisy samples until every element is within budget, or one is clearly outside it."""

    def __init__(
        self, got: Array, exact: Array, positions: Array, fmt: Format, slack: float, reach: float
    ) -> None:
        """
        Args:
            positions: Flat positions in `got` and `exact`.
            slack: ULPs that are allowed besides those of rounding to nearest.
            reach: Multiplies the shifts that flipped discontinuities cause. Zero if there are none.
        """
        self.exact, self.positions, self.reach = exact, positions, reach
        self.count, self.has_failed, self.untestable = 0, False, 0
        self._largest_shift = 0.0
        expected, value = widen(exact.take(positions)), widen(got.take(positions))
        ulp = np.zeros_like(value)
        if fmt.is_float:
            ulp = np.nan_to_num(fmt.ulp(expected), posinf=0)
            overflow = np.copysign(fmt.max * (1 + fmt.epsilon), value)
            value = np.where(np.isinf(value) & np.isfinite(expected), overflow, value)
        error = np.where(np.isnan(value - expected), np.inf, value - expected)
        zeros = np.zeros_like(error)
        # One row for each thing that is known of the elements, so that all shrink together.
        self._table = np.stack([expected, error, ulp * (0.5 + slack), ulp / 2, *[zeros] * 6])

    @property
    def needs_samples(self) -> bool:
        return bool(self.positions.size) and not self.has_failed

    def update(
        self, noisy: Array, flipped: list[Array], extreme: list[Array], is_heavy_tailed: bool
    ) -> None:
        """Adds one `Sample` of the output, and drops the elements that are now within budget."""
        expected, error, rounding, half_ulp, squares, moves, *hulls = self._table
        self.count += 1
        count, shift = self.count, self._shift(noisy)
        squares += shift * shift
        moves += shift != 0
        sigma, allowed = np.sqrt(squares / count), rounding + half_ulp * (moves > 0)
        excess = self._beyond(hulls[:2], flipped) - allowed
        budget = SIGMAS * math.sqrt(count / (count + WARM_UP)) * sigma
        large = LARGE_SHARE * abs(expected)
        budget *= np.where(sigma > large, SWAMPED_FACTOR, 1)
        stays = (excess > budget) & np.isfinite(sigma)
        if (is_far := ~stays & (abs(error) > large)).any():  # They pass, but so would zeros.
            is_far &= abs(error) > LARGE_SHARE * self._usual_size
            self.untestable += int(np.count_nonzero(is_far))

        if count == 1 and stays.any():
            everywhere = abs(widen(noisy) - widen(self.exact))
            self._largest_shift = everywhere.max(where=np.isfinite(everywhere), initial=0)
        elif stays.any():
            unmoved = self._largest_shift * KINK_FACTOR or (0 if self.reach else np.inf)
            # The chance that n samples all fall below sigma / k is about k^-n, for each element.
            factor = RISK_MARGIN * (self.positions.size / RISK) ** (1 / count)
            gross = self._beyond(hulls[2:], extreme + flipped) - allowed
            is_gross = gross > factor * np.where(moves == count, sigma, unmoved)
            needed = (
                SAMPLES_FOR_HEAVY_TAILS
                if is_heavy_tailed
                else SAMPLES_FOR_FLIPS
                if self.reach
                else 0
            )
            is_lost = np.isinf(error) & (not is_heavy_tailed or count >= SAMPLES_FOR_FLIPS)
            self.has_failed = bool((stays & (is_gross & (count >= needed) | is_lost)).any())
        if self.has_failed and count < FEW_SAMPLES:
            stays &= excess > CLEAR_FACTOR * budget
        if not stays.all():
            self.positions, self._table = self.positions[stays], self._table[:, stays]

    def _beyond(self, hull: list[Array], samples: list[Array]) -> Array:
        """Widens a range of shifts to hold the samples, and gives each error's distance from it."""
        (low, high), error = hull, self._table[1]
        for values in samples:
            shift = self._shift(values) * self.reach
            np.fmin(low, shift, out=low)
            np.fmax(high, shift, out=high)
        return np.asarray(np.maximum(error - high, low - error))

    @cached_property
    def _usual_size(self) -> float:
        sample = np.nan_to_num(
            widen(self.exact.flat[:: self.exact.size // SAMPLE | 1]), posinf=0, neginf=0
        )
        return math.sqrt(np.mean(sample**2))

    def _shift(self, values: Array) -> Array:
        values, expected = values.take(self.positions), self._table[0]
        is_same = (values == expected) | (np.isnan(values) & np.isnan(expected))
        return np.where(is_same, 0, values - expected)
