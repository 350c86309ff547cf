"""Complex numbers and FFTs. A graph holds a complex tensor as pairs of reals, on a last axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerncheck.numerics.traced.graph import wide
from kerncheck.numerics.traced.recipes import RECIPES, recipe
from kerncheck.numerics.traced.rules import ABSOLUTE, MOVE, RELATIVE, Kind, Rule

FFTS = ("_fft_c2c", "_fft_c2r", "_fft_r2c")
RULES = {
    **dict.fromkeys(
        ["_conj", "_conj_physical", "complex", "view_as_complex", "view_as_real"], MOVE
    ),
    **dict.fromkeys(["abs", "sgn"], RELATIVE),
    "angle": ABSOLUTE,
}
"""Where they are not those of real numbers."""


def step(
    name: str, rule: Rule, function: Callable[..., Tensor], args: Sequence[Any], result: Tensor
) -> tuple[Rule, Callable[..., Tensor]]:
    """The rule and the function of a step on complex numbers, as one on their pairs."""
    marks = [_marks(it) for it in args]
    if name in FFTS:
        sizes = (result if name == "_fft_c2r" else args[0]).shape
        # A kernel may multiply by the transform's matrix, along one axis after another.
        rule = Rule(Kind.SUM, terms=2 * sum(sizes[it] for it in args[1]), is_product=True)
    if rule.kind is Kind.SUM:
        total = partial(_fft_total, name, result.shape) if name in FFTS else function
        rule = replace(rule, total=partial(_of_sizes, total, marks, result.is_complex()))
    # A copy of the rule is not taken for one of the elementwise steps, whose axes line up.
    return replace(rule), on_pairs(function, args)


def on_pairs(function: Callable[..., Tensor], args: Sequence[Any]) -> Callable[..., Tensor]:
    """The function of such arguments, with pairs in place of their complex numbers."""
    return partial(_on_pairs, function, [_marks(it) for it in args])


def _marks(arg: Any) -> Any:
    return (
        list(map(_marks, arg)) if type(arg) is list else torch.is_tensor(arg) and arg.is_complex()
    )


def _changed(change: Callable[[Tensor], Tensor], marks: Any, arg: Any) -> Any:
    if type(marks) is list:
        return [_changed(change, *it) for it in zip(marks, arg, strict=True)]
    return change(arg) if marks else arg


def _on_pairs(function: Callable[..., Tensor], marks: list[Any], *args: Any) -> Tensor:
    return wide(function(*_changed(lambda it: torch.complex(*it.unbind(-1)), marks, args)))


def _of_sizes(
    total: Callable[..., Tensor], marks: list[Any], is_complex: bool, *args: Any
) -> Tensor:
    """Both parts of a result may err in proportion to both parts of its terms."""
    sums = total(*_changed(lambda it: it.sum(-1), marks, args))
    return sums[..., None].expand(*sums.shape, 2) if is_complex else sums


def _fft_total(name: str, shape: Sequence[int], sizes: Tensor, axes: list[int], *_: Any) -> Tensor:
    """Every element is a term of every result. Half of a real signal's spectrum counts twice."""
    return (sizes.sum(axes, keepdim=True) * (1 + (name == "_fft_c2r"))).expand(shape)


def _scaled_after(name: str, x: Tensor, axes: list[int], scaling: int, last: Any) -> Any:
    """`scaling` is 0 for none, 1 to divide by the root of the length, and 2 by the length."""
    if not scaling:
        return NotImplemented
    result = getattr(torch.ops.aten, name)(x, axes, 0, last)
    sizes = (result if name == "_fft_c2r" else x).shape
    return result * math.prod(sizes[it] for it in axes) ** (-scaling / 2)


RECIPES.update({name: partial(_scaled_after, name) for name in FFTS})


@recipe
def polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * angle.cos(), size * angle.sin())


@recipe
def exp(x: Tensor) -> Any:
    return polar(x.real.exp(), x.imag) if x.is_complex() else NotImplemented
