"""How each of torch's primitive operators may err."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from torch import Tensor


class Kind(Enum):
    MOVE = auto()
    """Copies or selects values, and so adds no error."""
    POINTWISE = auto()
    SUM = auto()
    ROUND = auto()
    """Stores a value in a narrower format."""
    DISCONTINUOUS = auto()
    """Exact, but a small error in its operand can make a large one in its result."""
    CHOICE = auto()
    """A discontinuity that gives positions, among which a tie may go either way."""
    BLACK_BOX = auto()
    """It has no rule, so its error is measured."""
    UNKNOWN = auto()
    """It cannot be run again, as it draws random numbers."""


@dataclass(frozen=True)
class Rule:
    kind: Kind
    units: float = 0
    """The error of a pointwise result y is this many unit roundoffs of max(|y|, `floor`)."""
    floor: float = 0
    terms: float | None = None
    """The terms in a sum. If that varies by element, they are counted by summing ones."""
    is_product: bool = False
    is_scattered: bool = False
    """Whether a sum may be made of atomic additions, each of which rounds."""
    is_written: bool = False
    """Whether the reference's own code asks for this rounding, as with `.half()`."""
    total: Callable[..., Tensor] | None = None
    """Adds up the sizes of a sum's terms, if its own function would let them cancel."""


MOVE, DISCONTINUOUS, CHOICE, UNKNOWN = map(
    Rule, (Kind.MOVE, Kind.DISCONTINUOUS, Kind.CHOICE, Kind.UNKNOWN)
)
ARITHMETIC = Rule(Kind.POINTWISE, 1)
RELATIVE = Rule(Kind.POINTWISE, 8)
ABSOLUTE = Rule(Kind.POINTWISE, 8, floor=1)
"""Polynomials, and forms such as exp(x) - 1, are not right in relative terms near zero."""
SCATTERED = Rule(Kind.SUM, is_scattered=True)

_NAMES = {
    MOVE: """
        abs alias amax amin aminmax broadcast_in_dim cat clamp clamp_max clamp_min clone
        collapse_view constant_pad_nd copysign detach diag_embed diagonal diagonal_scatter embedding
        expand fill flip fmax fmin gather hardtanh im2col index index_copy index_fill index_select
        lift_fresh lift_fresh_copy masked_fill masked_scatter masked_select maximum minimum narrow
        nan_to_num neg permute pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d
        reflection_pad3d relu repeat replication_pad1d replication_pad2d replication_pad3d reshape
        roll select select_backward select_scatter slice slice_backward slice_scatter split
        split_dim split_with_sizes squeeze stack t take transpose tril triu unbind unfold
        unsafe_split unsqueeze upsample_nearest1d upsample_nearest2d upsample_nearest3d view view_of
        where _reshape_alias _unsafe_index _unsafe_view _upsample_nearest_exact1d
        _upsample_nearest_exact2d _upsample_nearest_exact3d
    """,
    ARITHMETIC: "add sub rsub mul",
    RELATIVE: "cosh div erfinv exp exp2 hypot reciprocal rsqrt sqrt tan",
    Rule(Kind.POINTWISE, 16): "pow",
    ABSOLUTE: """
        acos acosh asin asinh atan atan2 atanh cos digamma erf erfc expm1 lgamma log log10 log1p
        log2 sigmoid sin sinh tanh
    """,
    DISCONTINUOUS: """
        all any bucketize ceil count_nonzero eq floor ge gt isfinite isinf isnan isneginf isposinf
        le logical_and logical_not logical_or logical_xor lt ne nonzero round searchsorted sgn sign
        signbit trunc
    """,
    CHOICE: "argmax argmin",
    Rule(Kind.SUM): """
        col2im cumsum reflection_pad1d_backward reflection_pad2d_backward unfold_backward
        replication_pad1d_backward replication_pad2d_backward upsample_nearest1d_backward
        upsample_nearest2d_backward upsample_nearest3d_backward
    """,
    Rule(Kind.SUM, is_product=True): "convolution_backward",
    SCATTERED: """
        adaptive_max_pool2d_backward adaptive_max_pool3d_backward embedding_dense_backward
        index_add max_pool2d_with_indices_backward max_pool3d_with_indices_backward scatter_add
    """,
}
_FIXED = {name: rule for rule, names in _NAMES.items() for name in names.split()}

_WITH_POSITIONS = """
    adaptive_max_pool2d adaptive_max_pool3d cummax cummin kthvalue max max_pool2d_with_indices
    max_pool3d_with_indices median min sort topk
""".split()  # noqa: SIM905
"""Operators that return values, and then the positions of those values."""

Derive = Callable[[Sequence[Any], dict[str, Any], Tensor], Rule]


def _shrinkage(x: Tensor, result: Tensor) -> float:
    """How many elements of `x` there are for each one of the result."""
    return x.numel() / max(result.numel(), 1)


def _length(x: Tensor, axis: int) -> int:
    return x.size(axis) if x.ndim else 1


def _average(args: Sequence[Any], kwargs: Any, result: Tensor) -> Rule:
    window = args[1] if isinstance(args[1], list) else ()
    return Rule(Kind.SUM, terms=max(math.prod(window), 2 * _shrinkage(args[0], result), 2))


def _interpolation(args: Sequence[Any], kwargs: Any, result: Tensor) -> Rule:
    """The weights come from coordinates, whose error grows with the size."""
    return Rule(Kind.SUM, terms=16 + 8 * max(*args[0].shape[2:], *result.shape[2:]))


def _scatter(args: Sequence[Any], kwargs: dict[str, Any], result: Tensor) -> Rule:
    how = kwargs.get("reduce", args[4] if len(args) > 4 else "amax")
    return SCATTERED if how in ("add", "sum") else MOVE if how in ("amax", "amin") else UNKNOWN


def _put(args: Sequence[Any], kwargs: Any, result: Tensor) -> Rule:
    return SCATTERED if len(args) > 3 and args[3] else MOVE


def _convolution(args: Sequence[Any], kwargs: Any, result: Tensor) -> Rule:
    return Rule(Kind.SUM, terms=args[1].numel() / max(result.shape[1], 1), is_product=True)


def _each(names: str, derive: Derive) -> dict[str, Derive]:
    return dict.fromkeys(names.split(), derive)


_DERIVED: dict[str, Derive] = {
    "sum": lambda args, _, result: Rule(Kind.SUM, terms=_shrinkage(args[0], result)),
    "prod": lambda args, _, result: Rule(Kind.POINTWISE, 1 + _shrinkage(args[0], result)),
    "cumprod": lambda args, *_: Rule(Kind.POINTWISE, 1 + _length(*args[:2])),
    "logcumsumexp": lambda args, *_: Rule(Kind.POINTWISE, 8 + _length(*args[:2]), floor=1),
    "convolution": _convolution,
    **_each(
        "bmm dot mm mv _int_mm",
        lambda args, *_: Rule(Kind.SUM, terms=args[0].shape[-1], is_product=True),
    ),
    **_each("scatter scatter_reduce", _scatter),
    **_each("index_put _index_put_impl _unsafe_index_put", _put),
    **_each(
        """avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_avg_pool3d
        avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward""",
        _average,
    ),
    **_each(
        """upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_linear1d_backward
        upsample_bilinear2d_backward upsample_trilinear3d_backward""",
        _interpolation,
    ),
}


def has_rule(name: str) -> bool:
    return name in _FIXED or name in _DERIVED or name in _WITH_POSITIONS


def rule_for(
    name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Tensor, position: int | None
) -> Rule:
    """The rule for one result of an operator. `position` says which, if there are several."""
    if name in _WITH_POSITIONS:
        if position != 1:
            return MOVE
        return DISCONTINUOUS if kwargs.get("stable") else CHOICE
    return _FIXED.get(name) or _DERIVED[name](args, kwargs, result)
