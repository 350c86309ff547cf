"""Learns by trial which sizes and values a reference takes, and what they cost."""

import itertools
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from kerncheck.errors import UsageError
from kerncheck.formats import widen
from kerncheck.numerics.traced.graph import Graph, Node
from kerncheck.numerics.traced.rules import Kind
from kerncheck.reference.partial_op import PartialOp, Sizes
from kerncheck.reference.trials import bounded_trial

SIDES = (8, 12, 32, 64, 128, 256)
MOST_ELEMENTS, MOST_GUESSED_ELEMENTS = 1 << 26, 1 << 20
POSITIVE, FRACTIONS = (0, 4), (0, 1)
TERMS_PER_ELEMENT = 16
"""So many terms of a sum cost as much as one element, as BLAS adds them."""
FREE_PRODUCTS = 1 << 28
"""Beyond these, products are counted by themselves: trials are too small to show their weight."""
STEP_COST, FREE_STEPS = 2000, 40
"""What each recorded torch call costs in elements, beyond the first few."""
FREE_TURNS, MOST_FREE_STEPS = 2.5, 400
"""In a loop, as over sequences, those of the first turns are free: every case needs them."""
FIXED_DISCOUNT = 8
"""Work on weights counts for less, or a model would get only its smallest cases."""
EXACT_DISCOUNT = 8
"""So does a product of exact values, which is not computed again for each noisy sample."""
MOST_POWER = 4
"""Of one dimension, as where each pixel of a square image attends to every other."""

Polynomial = Counter[tuple[int, ...]]
"""Coefficients, by the power of each dimension's growth."""


def first_sizes(partial: PartialOp, hints: Sizes, trusts_hints: bool) -> tuple[PartialOp, Sizes]:
    """Small sizes that the reference takes, and `partial` with that format put first.

    `hints` are sizes that are known to matter, such as those of an example. If they are trusted,
    they are the last resort however large they are.
    """
    mild = _ranged(partial, FRACTIONS)
    trials: list[tuple[Callable[[PartialOp, Sizes, str], object], Sizes]]
    trials = [(bounded_trial, it) for it in _candidates(partial, hints)]
    for trial, sizes in trials + [(PartialOp.trial, hints)] * trusts_hints:
        for fmt in partial.formats:
            if trial(mild, sizes, fmt):
                formats = tuple(dict.fromkeys([fmt, *partial.formats]))
                return replace(partial, formats=formats), sizes
    shapes = ", ".join(f"{name}[{it.axes}]" for name, it in partial.tensors.items())
    why = partial.refusals[0] if partial.refusals else "they are too large to try"
    raise UsageError(
        f"{partial.callee.name} takes none of the sizes tried for {shapes}; {why}. "
        "Write fixed sizes as numbers, or give an example"
    )


def _candidates(partial: PartialOp, hints: Sizes) -> Iterator[Sizes]:
    form, dims = partial.forms[0], partial.dims
    fixed = [
        {dim: hints[dim] for dim in some} for some in _subsets([d for d in dims if d in hints])
    ]
    if not hints:
        own = {size for it in partial.callee.module_state.values() for size in it.shape if size > 1}
        fixed += [{dim: size} for dim in reversed(dims) for size in sorted(own)]

    def elements(sizes: Sizes) -> int:
        shapes = form.shapes(sizes)
        return sum(math.prod(shapes[name]) for name in partial.tensors)

    found = {}
    for side, kept in itertools.product(SIDES, fixed):
        sizes = {
            dim: min(math.lcm(side, form.multiples[dim]), hints.get(dim, 1 << 30)) for dim in dims
        }
        if elements(sizes | kept) <= (MOST_ELEMENTS if hints else MOST_GUESSED_ELEMENTS):
            found[tuple((sizes | kept).values())] = sizes | kept
    return iter(sorted(found.values(), key=elements))


def _subsets(dims: list[str]) -> Iterator[tuple[str, ...]]:
    counts = range(len(dims) + 1) if len(dims) < 7 else (0, 1, 2, len(dims))
    return (some for count in counts for some in itertools.combinations(dims, count))


def with_ranges(partial: PartialOp, sizes: Sizes) -> PartialOp:
    """With the inputs kept to where the reference is defined, as for a logarithm."""

    def is_defined(candidate: PartialOp) -> bool:
        graph = candidate.trial(sizes)
        return graph is not None and not any(np.isnan(widen(it)).any() for it in graph.eager)

    if is_defined(partial):
        return partial
    narrow = next(filter(is_defined, (_ranged(partial, it) for it in (POSITIVE, FRACTIONS))), None)
    if narrow is None:
        return partial if partial.trial(sizes) else _ranged(partial, FRACTIONS)
    for name, tensor in partial.tensors.items():
        if is_defined(wider := narrow.changed({name: tensor.range}, "range")):
            narrow = wider
    return narrow


def _ranged(partial: PartialOp, bounds: tuple[float, float]) -> PartialOp:
    free = [name for name, it in partial.tensors.items() if it.is_float and not it.range]
    return partial.changed(dict.fromkeys(free, bounds), "range")


def limits(partial: PartialOp, sizes: Sizes) -> dict[str, str]:
    """For each dimension that the reference restricts: its one size, or what must divide it."""
    found = {}
    for dim, size in sizes.items():
        unit = partial.forms[0].multiples[dim]
        steps = [step for step in range(unit, min(size, 256) + 1, unit) if size % step == 0]
        step = next((it for it in steps if partial.trial({**sizes, dim: size + it})), None)
        smaller = (it for it in {size // 2, size - unit} if it > 1 and it % unit == 0)
        if step is None and not any(partial.trial({**sizes, dim: it}) for it in smaller):
            found[dim] = str(size)
        elif step and step > unit:
            found[dim] = f"%{step}"
    return found


def least_size(partial: PartialOp, sizes: Sizes, dim: str) -> int:
    """As for a convolution with no padding. Every size from there to that in `sizes` is taken."""

    def is_taken(size: int) -> bool:
        return partial.trial({**sizes, dim: size}) is not None

    return 1 if is_taken(1) else bisect_left(range(sizes[dim]), True, 2, key=is_taken)


def cost_model(
    partial: PartialOp, sizes: Sizes, graph: Graph, limits: Mapping[str, str]
) -> Callable[[Sizes], int]:
    """Each step's work is taken to be a product of powers of the sizes, found by doubling each."""
    steps = len(graph.nodes)
    free = {dim: size for dim, size in sizes.items() if limits.get(dim) != str(size)}
    doubled = {dim: bounded_trial(partial, {**sizes, dim: 2 * n}) for dim, n in free.items()}
    loops = [dim for dim, it in doubled.items() if it and len(it.nodes) > 1.5 * steps]
    turn = steps / math.prod(sizes[dim] for dim in loops)
    free_steps = min(FREE_TURNS * turn, MOST_FREE_STEPS) if loops else FREE_STEPS
    work, products = (_polynomial(it, graph, doubled.values()) for it in (_work, _products))

    def cost(other: Sizes) -> int:
        ratios = {dim: other.get(dim, size) / size for dim, size in free.items()}

        def value(terms: Polynomial) -> float:
            return sum(it * math.prod(map(pow, ratios.values(), own)) for own, it in terms.items())

        count = steps * math.prod(ratios[dim] for dim in loops)
        of_products = max(value(products) - FREE_PRODUCTS, 0) / TERMS_PER_ELEMENT
        return int(value(work) + of_products + STEP_COST * max(count - free_steps, 0))

    return cost


def _polynomial(
    measure: Callable[[Node], int], graph: Graph, doubled: Iterable[Graph | None]
) -> Polynomial:
    growths = [_growths(measure, graph, it) for it in doubled]
    terms: Polynomial = Counter()
    for node, *own in zip(graph.nodes, *growths, strict=True):
        powers, scale = tuple(power for power, _ in own), math.prod(it for _, it in own)
        terms[powers] += int(scale * measure(node)) // (1 if any(powers) else FIXED_DISCOUNT)
    return terms


def _growths(
    measure: Callable[[Node], int], graph: Graph, doubled: Graph | None
) -> list[tuple[int, float]]:
    if doubled and len(doubled.nodes) == len(graph.nodes):
        return [_growth(measure, *it) for it in zip(graph.nodes, doubled.nodes, strict=True)]
    # More sequences need be no more work, if they divide the same tokens.
    whole = [sum(map(measure, it.nodes)) for it in (graph, doubled) if it]
    return [(int(not doubled or whole[1] > 1.2 * whole[0]), 1.0)] * len(graph.nodes)


def _growth(measure: Callable[[Node], int], node: Node, doubled: Node) -> tuple[int, float]:
    """The power of a dimension, and a factor for the border that a window takes from each axis."""
    pairs = zip(doubled.shape, node.shape, strict=False)
    ratios = [new / old for new, old in pairs if new > old > 0]
    border = math.prod(it / 2 for it in ratios if 2 < it < 4)
    growth = (measure(doubled) + 0.1) / (measure(node) + 0.1) / border
    return min(max(round(math.log2(growth)), 0), MOST_POWER), border


def _products(node: Node) -> int:
    return int(math.prod(node.shape) * _terms(node) * node.rule.is_product)


def _work(node: Node) -> int:
    size = math.prod(node.shape)
    if node.rule.kind is Kind.MOVE and node.inputs:
        return size // 4
    return int(size * (1 + _terms(node) / TERMS_PER_ELEMENT))


def _terms(node: Node) -> float:
    is_run_once = node.rule.is_product and all(it.is_exact for it in node.inputs)
    return (node.rule.terms or 0) / (EXACT_DISCOUNT if is_run_once else 1)
