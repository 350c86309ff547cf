"""Tests whether a kernel's random numbers have their distribution, and do not repeat.

Each test is a tail bound that holds at every size, so a right kernel fails by chance less often
than once in 10^10 cases.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from kerncheck.errors import OutsideDomain
from kerncheck.formats import Array, format_of, widen
from kerncheck.numerics.accuracy import Arguments

SURPRISE = 27
"""The negative logarithm of the probability below which a test fails."""
RATE_STEP = 1 / 256
"""A rate may be off by this much, as kernels that compare random bytes with a threshold are."""
QUANTILES = 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99


@dataclass(frozen=True)
class Distribution:
    kind: Literal["bernoulli", "uniform", "normal"]
    rate: str = ""
    """For a mask, the share of it that is true: a number or a scalar's name, alone or after 1-."""
    is_returned: bool = False
    """Whether the kernel returns the draws, after its results."""

    def __str__(self) -> str:
        return f"{self.kind} {self.rate}".strip() + "; returned" * self.is_returned

    @property
    def scalar(self) -> str:
        """The argument that gives the rate, if one does."""
        return name if (name := self.rate.removeprefix("1-")).isidentifier() else ""

    def objection(self, draws: Array, args: Arguments, is_known: Array) -> str:
        """Why those that are known are no independent samples of it, or else ""."""
        if not is_known.any():
            return ""
        values = widen(draws)
        if self.kind == "bernoulli":
            bits = values != 0
            return _repeat(bits, is_known) or _misfit(bits, is_known, self._rate(args))
        is_inside = (values >= 0) & (values <= 1) if self.kind == "uniform" else np.isfinite(values)
        if not is_inside.all():
            return f"holds {values[~is_inside][0]:g}, which is no {self.kind} draw"
        if repeat := _repeat(values < self._quantile(0.5), is_known):
            return repeat
        for share in QUANTILES:
            below = values < self._quantile(share)
            if not _is_plausible(below, share, float(format_of(draws).epsilon)):
                found = f"{below.mean():.1%} of its elements below {self._quantile(share):.3g}"
                return f"has {found}; expected {share:.0%}"
        return ""

    def _rate(self, args: Arguments) -> float:
        given = float(args[self.scalar] if self.scalar else self.rate.removeprefix("1-"))
        if not 0 <= given <= 1:
            raise OutsideDomain(f"{self.scalar} is {given:g}, which is no probability")
        return 1 - given if self.rate.startswith("1-") else given

    def _quantile(self, share: float) -> float:
        return share if self.kind == "uniform" else NormalDist().inv_cdf(share)


def are_the_same(first: Array, second: Array) -> bool:
    """Whether two samples are equal, and so long that independent ones would not be."""
    if not np.array_equal(first, second) or not first.size:
        return False
    shares = np.unique(first, return_counts=True)[1] / first.size
    return bool(-first.size * math.log(shares.max()) > SURPRISE)


def _is_plausible(bits: Array, rate: float, step: float) -> bool:
    """By Chernoff's bound, for the nearest rate that is within `step`."""
    seen = float(bits.mean())
    rate = min(max(seen, rate - step), rate + step)
    pairs = [(it, own) for it, own in ((seen, rate), (1 - seen, 1 - rate)) if it]
    divergence = sum(it * math.log(it / own) if own else math.inf for it, own in pairs)
    return bool(bits.size * divergence < SURPRISE)


def _misfit(bits: Array, is_known: Array, rate: float) -> str:
    places, known = np.flatnonzero(is_known), bits[is_known]
    if not _is_plausible(known, rate, step := RATE_STEP if 0 < rate < 1 else 0):
        return f"is true in {known.mean():.1%} of its elements; expected {rate:.1%}"
    # A tile that draws nothing hardly moves the rate of a large mask, but leaves a long run.
    starts = np.flatnonzero(np.r_[True, known[1:] != known[:-1]])
    lengths = np.diff(starts, append=known.size)
    surprises = -lengths * np.log(np.minimum(np.where(known[starts], rate, 1 - rate) + step, 1))
    if surprises[worst := surprises.argmax()] < SURPRISE + math.log(known.size):
        return ""
    where = ", ".join(map(str, np.unravel_index(places[starts[worst]], bits.shape)))
    word = "true" if known[starts[worst]] else "false"
    return f"is {word} in {lengths[worst]:,} elements on end, from [{where}]"


def _repeat(bits: Array, is_known: Array) -> str:
    """By Freedman's bound on the correlation of each element with the one so many places on."""
    count, rate = bits.size, float(bits[is_known].mean())
    if not 0 < rate < 1 or count < 2:
        return ""
    scores = np.where(is_known, (bits - rate) / math.sqrt(rate * (1 - rate)), 0).ravel()
    length = 1 << (2 * count - 1).bit_length()
    sums = np.fft.irfft(abs(np.fft.rfft(scores, length)) ** 2)[1:count]
    variances, surprise = np.cumsum(scores**2)[-2::-1], SURPRISE + 2 * math.log(count)
    reach = surprise * max(rate, 1 - rate) / min(rate, 1 - rate) / 3
    excess = sums / (reach + np.sqrt(reach**2 + 2 * surprise * variances))
    if excess.max() <= 1:
        return ""
    lag = int(excess.argmax()) + 1
    rows, rest = divmod(lag, bits.shape[-1])
    if not rest:
        return "has the same draws in " + (f"rows {rows:,} apart" if rows > 1 else "each row")
    return f"repeats its draws {lag:,} elements on" if lag > 1 else "has runs of one draw"
