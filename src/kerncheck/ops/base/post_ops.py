"""The steps that can follow a matmul, with oneDNN's names and meanings."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kerncheck import simd
from kerncheck.errors import UsageError, unknown
from kerncheck.formats import Array, widen
from kerncheck.numerics.chain import Step
from kerncheck.ops.base.form import Form
from kerncheck.ops.base.roles import Compound

LONGEST_CHAIN = 32


@dataclass(frozen=True, eq=False)
class PostOp:
    """One step that `matmul` applies to its product, with oneDNN's name and meaning.

    Args:
        kind: Such as "add", "sum" or "relu". `kerncheck ops matmul` lists them.
        operand: The right-hand side of a binary step, or the old destination for "sum".
        alpha: The first parameter of an eltwise step, such as the slope of "relu".
        beta: Its second.
        scale: Multiplies the operand of "sum", or the result of an eltwise step.
        zero_point: Is subtracted from the operand of "sum".

    >>> a, b = np.float32([[1], [-3]]), np.float32([[2]])
    >>> steps = [kc.PostOp("add", np.float32([1])), kc.PostOp("relu", alpha=0.5)]
    >>> kc.ops.matmul.reference(a, b, post_ops=steps).tolist()
    [[3.0], [-2.5]]
    """

    kind: str
    operand: Any = None
    alpha: float = 0.0
    beta: float = 0.0
    scale: float = 1.0
    zero_point: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.kind, str) or self.kind not in KINDS:
            raise unknown("post-op", self.kind, KINDS)
        if self.kind in ELTWISE and self.operand is not None:
            raise UsageError(
                f"{self.kind} takes no operand; give its parameters as alpha= and beta="
            )
        for name, default in _NUMBERS.items():
            value = getattr(self, name)
            if not isinstance(value, int | float | np.number):
                raise UsageError(f"{name} of {self.kind} is {value!r}; expected a number")
            if value != default and name not in self.parameters:
                raise UsageError(f"{name} is {value!r}, but {self.kind} has no such parameter")

    @property
    def parameters(self) -> tuple[str, ...]:
        if self.kind in ELTWISE:
            return "alpha", "beta", "scale"
        return ("scale", "zero_point") if self.kind == "sum" else ()

    def __str__(self) -> str:
        """As benchdnn writes it, such as `relu:0.1`."""
        names = list(self.parameters)
        while names and getattr(self, names[-1]) == _NUMBERS[names[-1]]:
            names.pop()
        numbers = (repr(float(getattr(self, name))).removesuffix(".0") for name in names)
        return ":".join([self.kind, *numbers]).replace("e+", "e")

    def steps(self) -> Iterator[Step]:
        if self.kind == "sum":
            addend = self.scale * (widen(self.operand) - self.zero_point)
            yield Step(lambda x: x + addend, lambda x, y: 4 * (abs(x) + abs(y)), (), True)
        elif self.kind in BINARY:
            yield BINARY[self.kind](widen(self.operand))
        else:
            yield ELTWISE[self.kind](self.alpha, self.beta)
            if self.scale != 1:
                yield BINARY["mul"](np.asarray(self.scale))


_NUMBERS = {"alpha": 0, "beta": 0, "scale": 1, "zero_point": 0}


def _arithmetic(operation: np.ufunc) -> Callable[[Array], Step]:
    return lambda other: Step(lambda x: operation(x, other), lambda x, y: 2 * abs(y), (), True)


def _selection(operation: np.ufunc) -> Callable[[Array], Step]:
    return lambda other: Step(lambda x: operation(x, other).astype(float), turns=[other])


def _leaky(slope: Array | float) -> Step:
    return Step(lambda x: np.where(x > 0, x, x * slope), lambda x, y: 2 * abs(y) * (x < 0), [0])


BINARY: dict[str, Callable[[Array], Step]] = {
    "add": _arithmetic(np.add),
    "sub": _arithmetic(np.subtract),
    "mul": _arithmetic(np.multiply),
    "div": lambda other: Step(lambda x: x / other, lambda x, y: 8 * abs(y)),
    "min": _selection(np.minimum),
    "max": _selection(np.maximum),
    "eq": _selection(np.equal),
    "ne": _selection(np.not_equal),
    "lt": _selection(np.less),
    "le": _selection(np.less_equal),
    "gt": _selection(np.greater),
    "ge": _selection(np.greater_equal),
    "prelu": _leaky,
}


def _logistic(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _gated(gate: Callable[[Array], Array], *turns: float) -> Step:
    """x times a gate from 0 to 1, which approximations get right only in absolute terms."""
    return Step(lambda x: x * gate(x), lambda x, y: 16 * abs(x), turns)


@simd.kernel
def _erfc(values: simd.Output, size: simd.Int) -> None:
    """The C library's, in place. NumPy has no error function."""
    for at in simd.loop(0, size):
        value = values.load(simd.f64, at).ir
        values.store(simd.Value(simd.external("erfc", value.type, value), simd.f64), at)


def _normal_cdf(x: Array) -> Array:
    values = np.array(-x / math.sqrt(2), np.float64, order="C")
    _erfc[()](values, values.size)
    return np.asarray(values / 2)


def _tanh_cdf(x: Array) -> Array:
    return _logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


def _clip(alpha: float, beta: float) -> Step:
    return Step(lambda x: np.minimum(np.maximum(x, alpha), beta), lambda x, y: abs(y) * (x != y))


def _ramp(alpha: float, beta: float) -> Callable[[Array], Array]:
    return lambda x: np.clip(alpha * x + beta, 0, 1)


ELTWISE: dict[str, Callable[[float, float], Step]] = {
    "relu": lambda alpha, beta: _leaky(alpha) if alpha else _selection(np.maximum)(np.zeros(())),
    "linear": lambda alpha, beta: Step(
        lambda x: alpha * x + beta, lambda x, y: 4 * (abs(y) + abs(beta)), (), True
    ),
    "clip": _clip,
    "clip_v2": _clip,
    "abs": lambda *_: Step(np.abs, turns=[0]),
    "square": lambda *_: Step(np.square, lambda x, y: 2 * y, [0], True),
    "sqrt": lambda *_: Step(np.sqrt, lambda x, y: 8 * y, [0]),
    "round": lambda *_: Step(np.rint),
    "exp": lambda *_: Step(np.exp, lambda x, y: 8 * y * (1 + abs(x))),
    "log": lambda *_: Step(np.log, lambda x, y: 8 * (1 + abs(y)), [0]),
    "pow": lambda alpha, beta: Step(
        lambda x: alpha * x**beta, lambda x, y: 8 * abs(y) * (2 + abs(beta * np.log(abs(x)))), [0]
    ),
    "tanh": lambda *_: Step(np.tanh, lambda x, y: 8.0),
    "logistic": lambda *_: Step(_logistic, lambda x, y: 8.0),
    "elu": lambda alpha, beta: Step(
        lambda x: np.where(x > 0, x, alpha * np.expm1(x)),
        lambda x, y: 8 * abs(alpha) * (x < 0),
        [0],
    ),
    "soft_relu": lambda alpha, beta: Step(
        lambda x: np.logaddexp(0, alpha * x) / alpha, lambda x, y: 8 * (abs(y) + 1 / np.abs(alpha))
    ),
    "hardsigmoid": lambda alpha, beta: Step(_ramp(alpha, beta), lambda x, y: 4 * (1 + abs(beta))),
    "hardswish": lambda alpha, beta: _gated(
        _ramp(alpha, beta), *(edge / (alpha or 1) for edge in (-beta, -beta / 2, 1 - beta))
    ),
    "swish": lambda alpha, beta: _gated(lambda x: _logistic(alpha * x), -1.2784645 / (alpha or 1)),
    "mish": lambda *_: _gated(lambda x: np.tanh(np.logaddexp(0, x)), -1.1924312),
    "gelu_erf": lambda *_: _gated(_normal_cdf, -0.7517915),
    "gelu_tanh": lambda *_: _gated(_tanh_cdf, -0.7524614),
}

KINDS = ("sum", *BINARY, *ELTWISE)


def assemble(text: str, operands: Mapping[int, Any]) -> tuple[PostOp, ...]:
    """From a text such as `add+relu:0.1`."""
    chain = []
    for position, word in enumerate(text.split("+") if text else ()):
        kind, *numbers = word.strip().split(":")
        step = PostOp(kind, operands.get(position))
        try:
            given: Any = dict(
                zip(step.parameters[: len(numbers)], map(float, numbers), strict=True)
            )
        except ValueError:
            expected = ":".join([kind, *(name.upper() for name in step.parameters)])
            raise UsageError(f"a post-op is {word!r}; expected at most {expected}") from None
        chain.append(replace(step, **given) if given else step)
    return tuple(chain)


def take_apart(chain: Sequence[PostOp]) -> tuple[str, dict[int, Any]]:
    if not isinstance(chain, tuple | list) or not all(isinstance(it, PostOp) for it in chain):
        raise UsageError(f"post_ops is {chain!r:.80}; expected a list of kc.PostOp")
    if len(chain) > LONGEST_CHAIN:
        raise UsageError(f"post_ops has {len(chain)} steps; expected at most {LONGEST_CHAIN}")
    operands = {position: it.operand for position, it in enumerate(chain) if it.operand is not None}
    return "+".join(map(str, chain)), operands


def forms(base: Form, text: str) -> Iterator[Form]:
    """Each binary operand spans each subset of the result's axes in turn, the fullest first."""
    plain = {name: " ".join(axes) for name, axes in base.axes.items() if "." not in name}
    result = ("A", "B", "M", "N")[-base.rank :]
    masks = [" ".join(mask) for mask in itertools.product(*((axis, "1") for axis in result))]
    masks = masks if base.rank < 4 else masks[::3]
    chain = [(f"post_ops.{i}", it.kind) for i, it in enumerate(assemble(text, {}))]
    binary = [name for name, kind in chain if kind in BINARY]
    sums = {name: masks[0] for name, kind in chain if kind == "sum"}
    for turn in range(len(masks) if binary else 1):
        shapes = {name: masks[(turn + i) % len(masks)] for i, name in enumerate(binary)}
        yield Form(plain | sums | shapes, **{**base.attrs, "post_ops": text})


POST_OPS = Compound("post_ops", assemble, take_apart, forms)
