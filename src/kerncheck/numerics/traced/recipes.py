"""Fused operators in the steps that a kernel takes. torch's own decompositions serve the rest.

A recipe gets its floats in f32 or wider, and may give `NotImplemented` to leave a call whole. In
place of a result that only torch's backward pass reads, it may give `None`.
"""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Recipe = Callable[..., Any]
Axes = list[int] | None

RECIPES: dict[str, Recipe] = {}


def recipe(function: Recipe) -> Recipe:
    RECIPES[function.__name__] = function
    return function


def _count(x: Tensor, total: Tensor) -> int:
    return x.numel() // max(total.numel(), 1)


@recipe
def copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.to(target.dtype).expand(target.shape)


@recipe
def mean(x: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim)
    return total / _count(x, total)


@recipe
def var_mean(
    x: Tensor, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    centre = mean(x, dim, True)
    deviation = x - centre
    total = (deviation * deviation.conj()).real.sum(dim, keepdim)
    freedom = max(_count(x, total) - (1 if correction is None else correction), 0)
    return total / freedom, centre.reshape(total.shape)


@recipe
def std_mean(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, centre = var_mean(*args, **kwargs)
    return variance.sqrt(), centre


RECIPES["var"] = lambda *args, **kwargs: var_mean(*args, **kwargs)[0]
RECIPES["std"] = lambda *args, **kwargs: std_mean(*args, **kwargs)[0]


@recipe
def native_layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    axes = list(range(-len(shape), 0))
    centre = mean(x, axes, True)
    deviation = x - centre
    scale = (mean(deviation * deviation, axes, True) + eps).rsqrt()
    y = deviation * scale if weight is None else deviation * scale * weight
    return y if bias is None else y + bias, centre, scale


def _shifted(x: Tensor, dim: int) -> Tensor:
    return x - x.amax(dim, keepdim=True) if x.numel() else x


@recipe
def _softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    powers = _shifted(x, dim).exp()
    return powers / powers.sum(dim, keepdim=True)


RECIPES["_safe_softmax"] = _softmax  # A row that is all masked is then unspecified, not zero.


@recipe
def _log_softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    shifted = _shifted(x, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


@recipe
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return x * 0.5 * ((x * math.sqrt(0.5)).erf() + 1)
    return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).tanh() + 1)


@recipe
def silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


@recipe
def pow(x: Any, exponent: Any) -> Any:
    return x * x if type(exponent) in (int, float) and exponent == 2 else NotImplemented


@recipe
def div(a: Tensor, b: Any, *, rounding_mode: str | None = None) -> Any:
    return getattr(a / b, rounding_mode)() if rounding_mode else NotImplemented


RECIPES["floor_divide"] = lambda a, b: (a / b).floor()
RECIPES["remainder"] = lambda a, b: a - (a / b).floor() * b
RECIPES["fmod"] = lambda a, b: a - (a / b).trunc() * b


@recipe
def addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = a @ b if alpha == 1 else a @ b * alpha
    return product + (bias if beta == 1 else bias * beta) if beta else product


RECIPES["baddbmm"] = RECIPES["addmv"] = addmm


@recipe
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    if bias is None:
        return NotImplemented
    return torch.convolution(x, weight, None, *geometry) + bias.view(-1, *[1] * (x.ndim - 2))


@recipe
def _trilinear(*args: Any) -> Tensor:
    """A sum of products of three tensors. Each lists the axes that it lacks."""
    factors, lacking, summed = args[:3], args[3:6], args[6]
    axes = string.ascii_letters[: factors[0].ndim + len(lacking[0])]
    a, b, c, out = (
        "".join(it for it in axes if it not in {axes[at] for at in absent})
        for absent in (*lacking, summed)
    )
    kept = "".join(it for it in axes if it in a + b and it in c + out)
    first = torch.einsum(f"{a},{b}->{kept}", *factors[:2])
    return torch.einsum(f"{kept},{c}->{out}", first, factors[2])


@recipe
def _cdist_forward(a: Tensor, b: Tensor, p: float, mode: int | None) -> Tensor:
    return torch.linalg.vector_norm(a[..., :, None, :] - b[..., None, :, :], p, -1)  # type: ignore[no-any-return]


@recipe
def fake_quantize_per_tensor_affine_cachemask(
    x: Tensor, scale: float, zero: int, low: int, high: int
) -> tuple[Tensor, Tensor]:
    codes = (x / scale).round() + zero
    return (codes.clamp(low, high) - zero) * scale, (low <= codes) & (codes <= high)
