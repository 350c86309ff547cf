"""Steps that have no rule and can only be called. Noise in their inputs shows how they may err."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kerncheck.errors import NoRule
from kerncheck.formats import Array
from kerncheck.numerics import sensitivity
from kerncheck.numerics.accuracy import Arguments
from kerncheck.numerics.sensitivity import finite
from kerncheck.numerics.traced.graph import Graph, Node, real_type, wide
from kerncheck.numerics.traced.rules import DISCONTINUOUS, Kind, Rule

NOISE = Rule(Kind.POINTWISE, 8)
"""Comes before such a step, so that each jump inside it can go either way."""
BLACK_BOX = Rule(Kind.BLACK_BOX, 8, terms=64)
"""The terms stand for the cost of measuring it."""
FINE, COARSE = 2.0**-22, 2.0**-14
"""Two sizes of noise. A slope is the same at both, and a jump is not."""
MOST_DISAGREEMENT = 1 / 8
ELEMENTWISE_TERMS = 16


class Failed(NoRule, RuntimeError):
    """A step raises for values near to those that it took."""


class BlackBox:
    """Calls a function in the widest format in which it gives about what it gave in its own."""

    def __init__(
        self, name: str, function: Callable[..., Tensor], own: Sequence[Any], eager: Tensor
    ) -> None:
        """`own` has the type of each tensor, in the places of a call's arguments."""
        self.name, self._function, self._own, self._eager = name, function, own, eager
        self._least: torch.dtype | None = None

    def __call__(self, *args: Any) -> Tensor:
        if self._least is None:
            for self._least in (torch.float64, torch.float32):
                with suppress(Failed):
                    if self._agrees(result := self.at_least(self._least, args)):
                        return result
            self._least = torch.float16
        return self.at_least(self._least, args)

    def at_least(self, least: torch.dtype, args: Sequence[Any]) -> Tensor:
        def cast(arg: Any, own: Any) -> Any:
            if type(arg) is list:
                return list(map(cast, arg, own))
            if not isinstance(arg, Tensor):
                return arg
            is_widened = own.is_floating_point and 2 <= own.itemsize < least.itemsize
            return arg.to(least if is_widened else own, copy=True)

        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                return wide(self._function(*map(cast, args, self._own)).detach())
        except MemoryError:
            raise
        except Exception as error:
            raise Failed(f"{self.name} has no error rule, and raises when rerun: {error}") from None

    def _agrees(self, result: Tensor) -> bool:
        """It does not if the function reads bits, or takes its data for f32 without looking."""
        eager = wide(self._eager)
        if result.shape != eager.shape:
            return False
        if not eager.is_floating_point():
            return bool((result != eager).sum() <= MOST_DISAGREEMENT * eager.numel())
        kept = eager.isfinite()
        return bool((result - eager)[kept].norm() <= MOST_DISAGREEMENT * eager[kept].norm())

    @property
    def roundoff(self) -> float:
        """That of the format in which it is called."""
        own = [it for it in _leaves(self._own) if getattr(it, "is_floating_point", False)]
        least = self._least or torch.float64
        used = [it if it.itemsize >= least.itemsize else least for it in own]
        return max((torch.finfo(it).eps / 2 for it in used), default=0.0)


class Steps:
    """Makes the nodes of such steps. Those with one operand share the noise in it."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._noisy: dict[Node, Node] = {}

    def add(
        self,
        name: str,
        function: Callable[..., Tensor],
        args: Sequence[Any],
        own: Sequence[Any],
        result: Tensor,
    ) -> Node:
        rule = BLACK_BOX if real_type(result).is_floating_point else DISCONTINUOUS
        eager = result.detach().clone()
        box, shape = BlackBox(name, function, own, eager), wide(eager).shape
        self._nodes.append(Node(name, rule, box, self._with_noise(args), real_type(result), shape))
        return self._nodes[-1]

    def _with_noise(self, arg: Any) -> Any:
        if type(arg) is list:
            return list(map(self._with_noise, arg))
        if type(arg) is not Node or not arg.dtype.is_floating_point or arg.dtype.itemsize < 2:
            return arg
        if arg not in self._noisy:
            self._noisy[arg] = Node("noise", NOISE, torch.clone, [arg], arg.dtype, arg.shape)
            self._nodes.append(self._noisy[arg])
        return self._noisy[arg]


def notes(graph: Graph) -> tuple[str, ...]:
    names = dict.fromkeys(it.name for it in graph.nodes if isinstance(it.function, BlackBox))
    return tuple(f"{it} has no error rule, and is judged by noise in its inputs" for it in names)


def rerun(node: Node, value_of: Callable[[Node], Tensor], exact: Tensor) -> Tensor:
    """Noise that takes the operands out of the step's domain, or changes a shape, moves nothing."""
    with suppress(Failed):
        if (value := node.apply(value_of)).shape == exact.shape:
            return value
    return exact


def amplitude(node: Node, exact: Any, roundoff: float, of_stages: float) -> Tensor:
    """The size of each element's rounding error. `docs/judging.md` gives the reasons.

    Args:
        exact: The exact value of each node.
        of_stages: The roundoff of the format in which a kernel may keep intermediate values.
    """
    with np.errstate(all="ignore"):
        trials = _Trials(node, exact)
        terms, size = trials.terms(), finite(abs(trials.result))
        slopes = trials.slopes()
        around = np.minimum(sensitivity.pooled(slopes, trials.elements), 4 * slopes.max(initial=0))
        if terms <= ELEMENTWISE_TERMS:  # Then one huge result does not excuse the others.
            around = np.minimum(around, np.maximum(slopes, max(trials.largest, 1)))
        roundoff = max(roundoff, trials.box.roundoff)
        total = roundoff * (around * math.sqrt(terms) + size * terms / 16)
        total += of_stages * (2 * size + np.minimum(around / 2, size.max(initial=0)))
        if trials.box.roundoff < 2.0**-24 <= roundoff:
            total += trials.own_error()
    return torch.from_numpy(np.array(total))


class _Trials:
    """Calls of one step, with changed operands."""

    def __init__(self, node: Node, exact: Any) -> None:
        assert isinstance(node.function, BlackBox)
        self.node, self.box, self.exact = node, node.function, exact
        self.result: Array = exact[node].numpy()
        self._sources = {str(id(it)): it for it in node.inputs if it.rule is NOISE}
        self.operands = {name: exact[it].numpy() for name, it in self._sources.items()}
        self.elements = sum(it.size for it in self.operands.values())
        self.largest = max(
            (finite(abs(it)).max(initial=0) for it in self.operands.values()), default=0
        )
        self._samples = 4 if self.result.size >= 256 else sensitivity.SAMPLES
        self._fine = max(FINE, 4 * self.box.roundoff)
        self._coarse = max(COARSE, 16 * self.box.roundoff)

    def _at(self, operands: Arguments, in_f32: bool = False) -> Array:
        changed = {self._sources[n]: torch.from_numpy(np.array(it)) for n, it in operands.items()}
        node = self.node
        if in_f32:
            narrow = lambda *args: self.box.at_least(torch.float32, args)  # noqa: E731
            node = Node(node.name, node.rule, narrow, node.args, node.dtype, node.shape)
        return rerun(
            node, lambda it: changed.get(it, self.exact[it]), self.exact[self.node]
        ).numpy()

    def _sigmas(self, function: Callable[[Arguments], Array], at: Arguments, share: float) -> Array:
        shares = dict.fromkeys(at, share)
        return sensitivity.sigmas(lambda it: [function(it)], at, shares, self._samples)[0]

    def terms(self) -> int:
        """A bound on how many operands an element depends on: with so few moved, most stay."""
        rng = np.random.default_rng(0)

        def moved(share: float) -> int:
            def noise(shape: tuple[int, ...]) -> Array:
                return self._coarse * rng.uniform(0.5, 1, shape) * (rng.random(shape) < share)

            values = self._at({n: it * (1 + noise(it.shape)) for n, it in self.operands.items()})
            return int(np.count_nonzero(finite(values - self.result)))

        terms, whole = 4, moved(1)
        while terms < self.elements and moved(1 / terms) > whole / 3:
            terms *= 4
        return terms

    def slopes(self) -> Array:
        """How far each element moves, for each unit of relative noise.

        Unless the step is homogeneous, a small operand counts as 1, as in exp(x) - 1.
        """
        floor = 0 if self._is_homogeneous() else 1
        sizes = {name: np.maximum(finite(abs(it)), floor) for name, it in self.operands.items()}

        def shifted(noisy: Arguments) -> Array:
            return self._at({n: it + (noisy[n] - sizes[n]) for n, it in self.operands.items()})

        fine, coarse = (self._sigmas(shifted, sizes, it) / it for it in (self._fine, self._coarse))
        return np.asarray(math.sqrt(3) * np.minimum(fine, coarse))

    def _is_homogeneous(self) -> bool:
        scaled = self._at({name: 4 * it for name, it in self.operands.items()})
        ratios = (scaled / self.result)[finite(self.result) != 0]
        return bool(np.all(ratios == ratios[:1]))

    def own_error(self) -> Array:
        """A reference is as good as its own arithmetic in f32, which may cancel or overflow."""

        def error(operands: Arguments) -> Array:
            return np.asarray(self._at(operands, in_f32=True) - self._at(operands))

        here = error(self.operands)
        errors = finite(abs(here)) + self._sigmas(error, self.operands, COARSE)
        is_long = errors.ndim and errors.shape[-1] >= 16
        # The median, since a jump that goes the other way in f32 says nothing of its neighbours.
        usual = np.median(errors, -1 if is_long else None, keepdims=True) if errors.size else 0
        overflows = np.isfinite(self.result) & ~np.isfinite(here)
        return np.where(overflows, np.inf, 2 * (errors + usual))


def _leaves(args: Sequence[Any]) -> list[Any]:
    return [it for arg in args for it in (arg if type(arg) is list else [arg])]
