"""Runs a graph again, with the errors that a right kernel might make."""

import math
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kerncheck.formats import FORMATS, Format, format_of
from kerncheck.numerics.precision import Precision
from kerncheck.numerics.traced import black_boxes
from kerncheck.numerics.traced.graph import Graph, Node, Values, ancestors, origin
from kerncheck.numerics.traced.noise import Noise, Sums, amplitude_of_sums, disturbed, has_moved
from kerncheck.numerics.traced.rules import Kind

EXPONENTIALS = ("exp", "exp2", "sigmoid", "tanh", "erf")
GAIN, EXTREME_GAIN = 2.5, 50
"""Errors are amplified at a discontinuity, so that a few samples find each way it can go."""
EXPONENT_NOISE = 0.25
"""With more noise than this in its argument, an exponential's errors are far from normal."""
LEAST_ROUNDOFF = 2.0**-51
"""In float64 the exact run has errors of its own, and noise of one roundoff would vanish."""
LARGEST = FORMATS["f64"].max
TIE_BREAKER = Noise(2.0**-48, 2.0**-200, FORMATS["f64"], None, LARGEST)
"""A few ULPs of float64, which reorder equal values, zeros included, and nothing else."""
TF32 = 2.0**-10
"""The most that a factor loses if it is cut to TF32."""


@dataclass(frozen=True)
class Arithmetic:
    """What a kernel is taken to compute with."""

    precision: Precision
    working: Format
    is_exact: bool = False
    """Whether the inputs are a probe, on which the working format makes no error."""
    has_stages: bool = False
    """Whether each step may round to a 16-bit format: its own, or else `stage`."""
    stage: torch.dtype | None = None

    def stored(self, node: Node) -> Format | None:
        own = node.dtype if node.dtype.itemsize == 2 else None
        if self.has_stages:
            own = own or self.stage
        elif not node.rule.is_written or "single-rounding" in self.precision:
            return None
        return format_of(own) if own else None


class Sample(NamedTuple):
    noisy: Values
    """With noise at every step, but each discontinuity going as it does in the exact run."""
    flipped: Sequence[Values]
    """With noise only in the inputs of discontinuities, which may then go the other way."""
    extreme: Sequence[Values]
    """The same, with far more there than any right kernel has."""


class Sampler:
    """Stochastic arithmetic: evaluates a graph in float64, with random rounding errors added."""

    def __init__(self, graph: Graph, arithmetic: Arithmetic, extra: Sequence[Node] = ()) -> None:
        """`extra` nodes follow those of the graph."""
        self.graph, self.arithmetic, self.rng = graph, arithmetic, random.Random(0)
        self.nodes, self.exact = [*graph.nodes, *extra], dict(graph.exact)
        for node in extra:
            self.exact[node] = node.apply(self.exact.__getitem__)
        self.roundoff = (
            0 if arithmetic.is_exact else max(arithmetic.working.epsilon / 2, LEAST_ROUNDOFF)
        )
        self.is_heavy_tailed = False
        """Whether noise reaches an exponent, so that a few samples may miss its worst effects."""
        self._amplitudes: dict[Node, Tensor] = {}
        self._paths: dict[tuple[Node, ...], list[tuple[Node, list[Node]]]] = {}

    def sample(self, outputs: tuple[Node, ...], with_extremes: bool = False) -> Sample:
        errors: dict[Node, Tensor] = {}
        nudged: dict[Node, Tensor] = {}

        def noisily(node: Node, changed: Values) -> Tensor | None:
            if not node.is_discontinuous:
                return self._noisily(node, changed, nudged)
            for source in node.inputs:
                if source in changed:
                    errors[source] = (changed[source] - self.exact[source]).nan_to_num(0, 0, 0)
            return None

        noisy = self._run(outputs, noisily)
        signs = (1, -1) if any(node.is_discontinuous for node, _ in self._path(outputs)) else ()
        return Sample(
            noisy,
            [self._flipped(outputs, errors, sign * GAIN) for sign in signs],
            [self._flipped(outputs, errors, sign * EXTREME_GAIN) for sign in signs * with_extremes],
        )

    def _path(self, outputs: tuple[Node, ...]) -> list[tuple[Node, list[Node]]]:
        """The inexact nodes that lead to the outputs, each with those that it is last to read."""
        if outputs not in self._paths:
            nodes = [node for node in ancestors(self.nodes, outputs) if not node.is_exact]
            last = {it: node for node in nodes for it in node.inputs if it not in outputs}
            self._paths[outputs] = [
                (node, [it for it in node.inputs if last.get(it) is node]) for node in nodes
            ]
        return self._paths[outputs]

    def _run(
        self, outputs: tuple[Node, ...], step: Callable[[Node, Values], Tensor | None]
    ) -> Values:
        """`step` gives a node's value from those that differ from the exact run, if it differs."""
        changed: dict[Node, Tensor] = {}
        for node, finished in self._path(outputs):
            if (value := step(node, changed)) is not None:
                changed[node] = value
            for source in finished:
                changed.pop(source, None)
        return {node: changed.get(node, self.exact[node]) for node in outputs}

    def _updated(self, node: Node, changed: Values) -> Tensor | None:
        if changed.keys().isdisjoint(node.inputs):
            return None
        return node.apply(lambda it: changed.get(it, self.exact[it]))

    def _noisily(self, node: Node, changed: Values, nudged: dict[Node, Tensor]) -> Tensor | None:
        rule, arithmetic = node.rule, self.arithmetic

        def operand(source: Node) -> Tensor:
            """A kernel may rearrange the algebra, which is like an error in each operand."""
            if source in changed or arithmetic.is_exact or not source.dtype.is_floating_point:
                return changed.get(source, self.exact[source])
            if source not in nudged:
                stored = arithmetic.stored(node) if source.dtype.itemsize > 2 else None
                noise = Noise(self.roundoff, 0, arithmetic.working, stored, LARGEST)
                nudged[source] = disturbed(self.exact[source], noise, self.rng)
            return nudged[source]

        def constant(number: float) -> float:
            stored = arithmetic.stored(node)
            if not stored or (math.frexp(number)[0] * 2**stored.digits).is_integer():
                return number
            return number * (1 + self.rng.uniform(-1, 1) * stored.epsilon / 2)

        if (
            node.name in EXPONENTIALS
            and not self.is_heavy_tailed
            and (x := node.inputs[0]) in changed
        ):
            self.is_heavy_tailed = has_moved(changed[x], self.exact[x], EXPONENT_NOISE)
        value: Tensor | None
        if rule.kind is Kind.POINTWISE:
            value = node.apply(operand, constant)
        elif rule.kind is Kind.BLACK_BOX:
            return self._measured(node, changed)
        else:
            value = self._updated(node, changed)
        if rule.kind is Kind.MOVE:
            return value
        value = self.exact[node] if value is None else value
        if rule.is_product and self._is_tf32(node):  # Cutting makes every term smaller alike.
            value = value * (1 + self.rng.uniform(-1, 1) * TF32)
        extra = self._amplitude(node) if rule.kind is Kind.SUM and not arithmetic.is_exact else None
        return disturbed(value, self._noise(node), self.rng, extra)

    def _measured(self, node: Node, changed: Values) -> Tensor:
        if node not in self._amplitudes:
            stored = self.arithmetic.stored(node)
            of_stages = (stored.epsilon / 2 if stored else 0) + 2 * TF32 * self._is_tf32(node)
            self._amplitudes[node] = black_boxes.amplitude(
                node, self.exact, self.roundoff, of_stages
            )
        value = black_boxes.rerun(
            node, lambda it: changed.get(it, self.exact[it]), self.exact[node]
        )
        return disturbed(value, self._noise(node), self.rng, self._amplitudes[node])

    def _noise(self, node: Node) -> Noise:
        working, largest = self.arithmetic.working, self.arithmetic.working.max
        stored = self.arithmetic.stored(node) if node in self.graph.intermediates else None
        # Only where torch too would keep a 16-bit value is an overflow no fault of the kernel's.
        if stored and (node.dtype.itemsize == 2 or node.rule.is_product):
            largest = stored.max
        return Noise(node.rule.units * self.roundoff, node.rule.floor, working, stored, largest)

    def _is_tf32(self, node: Node) -> bool:
        is_declared = "tf32" in self.arithmetic.precision and not self.arithmetic.is_exact
        return is_declared and self.arithmetic.working is FORMATS["f32"]

    def _amplitude(self, node: Node) -> Tensor:
        """The size of a sum's rounding error in any order. `docs/judging.md` derives it."""
        if node in self._amplitudes:
            return self._amplitudes[node]

        def total(change: Callable[[Tensor], Tensor]) -> Tensor:
            return node.total(
                lambda it: change(x) if (x := self.exact[it]).is_floating_point() else x
            )

        rule, arithmetic = node.rule, self.arithmetic
        terms = total(torch.ones_like).abs().numpy() if rule.terms is None else rule.terms
        accumulator = arithmetic.precision.accumulator(arithmetic.working)
        growth = max(accumulator.epsilon / 2, self.roundoff) * (terms + 4) / 2
        stored = arithmetic.stored(node)
        if stored and rule.is_scattered:
            growth = growth + stored.epsilon / 2 * np.sqrt(terms)
        # A product's factors may have been scaled, and stored again.
        of_factors = (stored.epsilon / 2 if stored else 0) + 2 * TF32 * self._is_tf32(node)
        self._amplitudes[node] = amplitude_of_sums(
            Sums(self.exact[node], total(torch.abs), total(torch.square)),
            of_partial_sums=growth * (rule.is_product or terms > 1),
            of_terms=of_factors * rule.is_product,
            of_result=2 * self.roundoff * self._shift(node),
            extra=self._regrouped(node, growth + (stored.epsilon / 2 if stored else 0)),
        )
        return self._amplitudes[node]

    def _shift(self, node: Node) -> float:
        """The largest m in a sum of exp(x - m). A kernel may add m to its logarithm, and round."""
        power = origin(node.inputs[0])
        if node.name != "sum" or power.name not in ("exp", "exp2"):
            return 0
        difference = origin(power.inputs[0])
        if difference.name != "sub" or not math.prod(difference.shape):
            return 0
        return self.exact[difference.inputs[-1]].abs().nan_to_num(0, 0).max().item()

    def _regrouped(self, node: Node, growth: Any) -> Tensor | float:
        """A weighted sum of a matrix product may be taken in the other order, as the gradient of
        attention is. It then has the product's error, but not the very same one."""
        term = origin(node.inputs[0])
        if node.name != "sum" or term.name != "mul":
            return 0
        product = next((it for it in term.inputs if origin(it).rule.is_product), None)
        if product is None:
            return 0

        def weighted(values: Tensor) -> Tensor:
            return term.apply(lambda it: values if it is product else self.exact[it])

        error = self._amplitude(source := origin(product)).reshape(product.shape)
        squares = node.apply(lambda it: weighted(error).square().reshape(it.shape))
        is_of_rows = list(node.args[1:2]) in ([[-1]], [[len(term.shape) - 1]])
        is_alike = node.inputs[0].shape == term.shape == product.shape
        is_alike &= product.shape[-1:] == source.shape[-1:] and term.inputs.count(product) == 1
        if is_of_rows and is_alike and source.name in ("mm", "bmm"):
            # The sums that now come first err by `growth` of themselves, though they then cancel.
            a, b = (self.exact[it] for it in source.inputs)
            terms = a * (weighted(torch.ones_like(error)).reshape(source.shape) @ b.mT)
            squares = squares + growth**2 * terms.square().sum(-1).reshape(squares.shape)
        return squares.sqrt()

    def _flipped(self, outputs: tuple[Node, ...], errors: Values, gain: float) -> Values:
        def step(node: Node, changed: Values) -> Tensor | None:
            def operand(source: Node) -> Tensor:
                value = changed.get(source, self.exact[source])
                value = value + gain * errors[source] if source in errors else value
                return self._untied(value) if node.rule.kind is Kind.CHOICE else value

            return node.apply(operand) if node.is_discontinuous else self._updated(node, changed)

        try:
            flipped = self._run(outputs, step)
        except (RuntimeError, IndexError):  # A flip changed a shape, or took an index out of range.
            flipped = {}
        fits: Collection[Node] = [n for n, it in flipped.items() if it.shape == self.exact[n].shape]
        return {node: flipped[node] if node in fits else self.exact[node] for node in outputs}

    def _untied(self, values: Tensor) -> Tensor:
        return disturbed(values.double(), TIE_BREAKER, self.rng)
