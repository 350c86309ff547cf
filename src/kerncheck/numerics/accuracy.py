"""How near to its definition an operator's result must be."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from kerncheck.formats import Array, Format, format_of, widen
from kerncheck.numerics.compare.comparison import compare, mismatch_mask
from kerncheck.numerics.precision import Precision

Arguments = Mapping[str, Any]
Definition = Callable[..., Any]

Probe = Literal["signs", "bits", "one-hot"]
"""Inputs on which a sum is exact, or has one term, so that far less error is allowed."""
PROBES: tuple[Probe, ...] = get_args(Probe)

LOGIC_SLACK = 32
"""Times the budget of f32, for a wide rerun. Constants that are typed to five digits then pass."""


@dataclass(frozen=True)
class Candidate:
    """A kernel's output, `got`, to be compared with what `definition` gives for `args`."""

    got: Array
    definition: Definition
    args: Arguments
    precision: Precision
    probe: Probe | None = None


@dataclass(frozen=True)
class AccuracyResult:
    """How one output compares with its definition."""

    got: Array
    expected: Array
    max_ulps: float
    wrong: Array | None = None
    """Which elements are out of budget, if any are."""
    bias: float = 0.0
    """The mean error away from zero in ULPs, if it is more than rounding to nearest gives."""
    staged: bool = False
    """Whether it is right only if intermediate values were rounded to the storage format."""
    vacuous: bool = False
    """Whether the budget is so wide that zeros would have passed."""
    untestable: int = 0
    """How many elements pass though zeros would have too, where a model counts them."""
    has_budget: bool = True
    """False if the values are only moved or cast, so that no slack applies."""
    name: str = "out"
    remark: str = ""
    """Why the elements are wrong, if a statistic of them all is what failed."""
    is_of_draws: bool = False
    """Whether it is right for the kernel's random numbers, but they fail a test."""

    @property
    def failed(self) -> bool:
        return self.wrong is not None or self.bias != 0


class Accuracy:
    """An error model: how far a kernel's output may be from the operator's definition.

    A subclass implements `assess` or `assess_each`, and a `__str__` that states its demand. The
    other members tell the planner and the diagnosis what kind of arithmetic the operator does.
    """

    takes_torch: ClassVar[bool] = False
    """Whether the definition is a function of torch tensors, not of NumPy arrays."""
    may_use_tf32: ClassVar[bool] = False
    """Whether the operator may hold matrix products, which a GPU can run in TF32."""
    is_data_dependent: ClassVar[bool] = False
    """Whether particular inputs, and not only long sums, can make the budget too wide to test."""
    allows_rearranging: ClassVar[bool] = False
    """Whether its budget follows one order of work, so that it heeds `Precision.is_rearranged`."""
    judges_logic: ClassVar[bool] = False
    """Whether it has `assess_logic`."""

    @property
    def factors(self) -> Mapping[str, int]:
        """For a sum of products, the operands that are multiplied, each with its summed axis."""
        return {}

    def term_count(self, shapes: Mapping[str, tuple[int, ...]]) -> int:
        """How many products of the `factors` are summed in each element of the result."""
        return 0

    def patterns(self, fmt: Format, attrs: Arguments) -> list[str]:
        """The patterns of input values that this model can judge, beyond the ordinary ones."""
        return [name for name, has in (("inf", fmt.has_inf), ("nan", fmt.has_nan)) if has]

    def evaluate(self, definition: Definition, args: Arguments) -> Any:
        """The operator's result, before any rounding."""
        return definition(**widened(args))

    def assess(self, candidate: Candidate) -> AccuracyResult:
        raise NotImplementedError

    def assess_each(self, gots: Sequence[Array], candidate: Candidate) -> list[AccuracyResult]:
        """Judges each of several outputs, in place of `candidate.got`."""
        if len(gots) == 1:
            return [self.assess(candidate)]
        results = self.evaluate(candidate.definition, candidate.args)
        return [
            self.assess(replace(candidate, got=got, definition=lambda it=result, **_: it))
            for got, result in zip(gots, results, strict=True)
        ]

    def assess_logic(self, wides: Sequence[Array], candidate: Candidate) -> list[AccuracyResult]:
        """Judges outputs that were computed with no rounding to 16 bits, as results in f32."""
        raise NotImplementedError

    def repeated(self, *calls: tuple[Sequence[Array], Candidate]) -> str:
        """The name of a random draw that is the same in two calls, each given with its outputs."""
        return ""

    def known_bugs(self) -> Mapping[str, "Accuracy"]:
        """Known bugs by description, each with the model that passes a kernel which has it."""
        return {}


@dataclass(frozen=True)
class Exact(Accuracy):
    """Every element must equal the definition's, which gets the inputs in their own formats.

    >>> negate = kc.operator({"x": "N"}, accuracy=kc.Exact())(lambda x: -x)
    >>> kc.verify(np.float32([-2]), negate, [np.float32([2])]).passed
    True
    """

    def __str__(self) -> str:
        return "exact"

    def patterns(self, fmt: Format, attrs: Arguments) -> list[str]:
        return ["wide", *super().patterns(fmt, attrs)] if fmt.is_float else []

    def evaluate(self, definition: Definition, args: Arguments) -> Any:
        return definition(**args)

    def assess(self, candidate: Candidate) -> AccuracyResult:
        expected, fmt = (
            np.asarray(candidate.definition(**candidate.args)),
            format_of(candidate.got),
        )
        if expected.dtype != fmt.dtype:
            expected = fmt.round(widen(expected))
        flushed = candidate.precision.flushed(fmt) if "ftz" in candidate.precision else 0
        found = within(candidate.got, expected, 0, flushed and flushed * (candidate.got == 0))
        return replace(found, has_budget=False)


@dataclass(frozen=True)
class Rounded(Accuracy):
    """For pointwise arithmetic: each element must be near the definition's value in float64.

    Args:
        ulps: The error allowed, in ULPs of the result's format.
        atol: An absolute error that is allowed as well.

    >>> third = kc.operator({"x": "N"}, accuracy=kc.Rounded(ulps=2))(lambda x: x / 3)
    >>> [kc.verify(np.float16([y]), third, [np.float16([1])]).passed for y in (0.333, 0.33)]
    [True, False]
    """

    ulps: float = 1
    atol: float = 0

    def __str__(self) -> str:
        return f"within {self.ulps} ULP and {self.atol}"

    def assess(self, candidate: Candidate) -> AccuracyResult:
        expected = np.asarray(self.evaluate(candidate.definition, candidate.args))
        atol = self.atol + candidate.precision.flushed(format_of(candidate.got))
        return within(candidate.got, expected, self.ulps, atol)


def within(got: Array, expected: Array, ulps: float, atol: float | Array) -> AccuracyResult:
    comparison = compare(got, expected, ulps, atol)
    wrong = None if comparison.passed else mismatch_mask(got, expected, ulps, atol)
    return AccuracyResult(got, expected, comparison.max_ulps, wrong)


def between(got: Array, low: Array, high: Array, precision: Precision) -> Array:
    """Which elements are some value from `low` to `high`, rounded. NaN is between NaNs."""
    fmt, value = format_of(got), widen(got)
    is_nan = np.isnan(low)

    def rounded(bound: Array, outward: Literal["down", "up"]) -> Array:
        mode = outward if "truncate" in precision else "nearest"
        result = widen(fmt.round(np.where(is_nan, 0, bound), mode))
        # In a format with no infinity, an overflow is NaN.
        return np.where(np.isnan(result), np.copysign(np.inf, bound), result)

    least, most = rounded(low, "down"), rounded(high, "up")
    inside = (least <= value) & (value <= most)
    inside |= (value == 0) & (np.minimum(abs(low), abs(high)) < precision.flushed(fmt))
    if not fmt.has_inf:
        inside |= np.isnan(value) & (np.isinf(least) | np.isinf(most))
    return np.where(is_nan, np.isnan(value) | (not fmt.has_nan), inside)


def if_any(mask: Array) -> Array | None:
    return np.asarray(mask) if mask.any() else None


def widened(args: Arguments) -> dict[str, Any]:
    """The arguments, with every floating-point tensor in float64."""
    return {
        name: widen(it) if it is not None and is_float_tensor(it) else it
        for name, it in args.items()
    }


def is_float_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) and format_of(value).is_float
