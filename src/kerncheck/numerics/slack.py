"""Multiplies the budget of any error model, by dividing the errors that it is shown."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kerncheck.formats import Array, format_of, widen
from kerncheck.numerics.accuracy import AccuracyResult

Assess = Callable[[Sequence[Array]], list[AccuracyResult]]


def with_slack(
    assess: Assess, gots: Sequence[Array], factors: Sequence[float]
) -> list[AccuracyResult]:
    """Judges each output with its budget multiplied by its factor."""
    found = assess(gots)
    changed = {
        at: nearer(it.got, it.expected, factor)
        for at, (it, factor) in enumerate(zip(found, factors, strict=True))
        if factor > 1 and it.failed and it.has_budget and format_of(it.got).is_float
    }
    again = assess([changed.get(at, it) for at, it in enumerate(gots)]) if changed else []
    for at in changed:
        own = found[at]
        bias = again[at].bias and own.bias  # Rounding the divided errors can make them lean.
        found[at] = replace(again[at], got=own.got, max_ulps=own.max_ulps, bias=bias)
    return found


def nearer(got: Array, expected: Array, factor: float) -> Array:
    """The output, with each finite error divided by the factor."""
    values, expected = widen(got), widen(expected)
    errors = values - expected
    divided = np.where(np.isfinite(errors), expected + errors / factor, values)
    return format_of(got).round(np.asarray(divided))
