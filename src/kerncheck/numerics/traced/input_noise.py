"""Allows the errors that noise in a graph's inputs would explain, whatever the order of work."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch

from kerncheck.formats import Array, as_numpy, format_of, widen
from kerncheck.numerics.accuracy import AccuracyResult, Arguments, if_any
from kerncheck.numerics.sensitivity import finite, pooled, roundoff, sigmas
from kerncheck.numerics.traced.graph import Graph, Node
from kerncheck.numerics.traced.undecided import SIGMAS

FIRST_SAMPLES, HOPELESS = 2, 64
"""An error that is so many times past what the first samples allow needs no more of them."""


def without_input_noise(
    graph: Graph, found: Sequence[AccuracyResult], outputs: Collection[int], share: float = 0
) -> list[AccuracyResult]:
    """Of these outputs, only the elements that are further off than that stay wrong.

    Args:
        share: The relative noise in every input. By default each has its own format's roundoff.
    """
    pending = [at for at in outputs if found[at].wrong is not None and has_rounding(found[at].got)]
    inputs = {n: it for n, it in graph.given.items() if it in graph.exact and _is_float(it)}
    if not (pending and inputs):
        return list(found)
    # A format of a few bits holds codes, which a kernel decodes into that of its result.
    coarsest = max(roundoff(format_of(found[at].got)) for at in pending)
    roundoffs = {
        name: share or (roundoff(format_of(it.dtype)) if it.dtype.itemsize > 1 else coarsest)
        for name, it in inputs.items()
    }
    largest = max(math.prod(it.shape) for it in inputs.values())
    differences = _scaled_differences(graph)
    terms = {f"term {at}": it for at, it in enumerate(t for d in differences for t in d.inputs)}
    roundoffs |= dict.fromkeys(terms, share or coarsest)
    args = {name: as_numpy(graph.exact[it].double()) for name, it in (inputs | terms).items()}

    shares = {name: it * _shortfall(args[name], args) for name, it in roundoffs.items()}

    def evaluate(noisy: Arguments) -> list[Array]:
        values, as_floats = (
            {it: torch.from_numpy(noisy[name]) for name, it in nodes.items()}
            for nodes in (inputs, terms)
        )
        try:
            for node in (it for it in graph.nodes if it not in values):
                known = as_floats if node in differences else values
                values[node] = node.apply(known.__getitem__)
        except (RuntimeError, IndexError):  # Noise changed a shape, or an index.
            values = dict(graph.exact)
        return [as_numpy(values[graph.outputs[at]]) for at in pending]

    underflow = 0 if share else _underflow(graph, args)

    def beyond(each: Sequence[Array], factor: float) -> list[Array]:
        allowed = (
            factor * (pooled(it, largest, max(largest / it.size, 1)) * _peaks(args, it.shape))
            + factor * underflow
            for it in each
        )
        return [_beyond(found[at], it) for at, it in zip(pending, allowed, strict=True)]

    first = sigmas(evaluate, args, shares, FIRST_SAMPLES)
    if any(it.any() for it in beyond(first, SIGMAS * HOPELESS)):
        return list(found)
    wrongs = dict(zip(pending, beyond(sigmas(evaluate, args, shares), SIGMAS), strict=True))
    return [
        replace(it, wrong=if_any(wrongs[at])) if at in wrongs else it for at, it in enumerate(found)
    ]


def has_rounding(output: Array) -> bool:
    """Whether it holds results of arithmetic, and not positions or codes."""
    return format_of(output).is_float and output.itemsize > 1


def _scaled_differences(graph: Graph) -> list[Node]:
    """Of integers that then become floats, as in (q - z) * s. A kernel may scale each term."""
    otherwise = {
        it
        for node in graph.nodes
        if not (node.name in ("cast", "mul") and node.dtype.is_floating_point)
        for it in node.inputs
    }
    return [
        it
        for it in graph.nodes
        if it.name == "sub" and not it.dtype.is_floating_point
        if it not in otherwise and it not in graph.outputs
    ]


def _shortfall(values: Array, args: Arguments) -> Array | float:
    """An expanded input has few values, which may be small by chance. So along the axes on which
    it is constant, it is taken to be as large as the other inputs of its shape."""
    long_axes = (axis for axis, size in enumerate(values.shape) if size > 1)
    if not (constant := tuple(it for it in long_axes if (values == values.take([0], it)).all())):
        return 1
    peers = (finite(abs(it)) for it in args.values() if it.shape == values.shape)
    largest = np.max([it.max(constant, keepdims=True) for it in peers], 0)
    return np.maximum(finite(largest / abs(values)), 1)


def _underflow(graph: Graph, args: Arguments) -> float:
    """The error of a tiny value that is kept in the inputs' format, and then multiplied by one."""
    if not graph.input_stage:
        return 0
    fmt, largest = (
        format_of(graph.input_stage),
        (finite(abs(it)).max(initial=1) for it in args.values()),
    )
    return float(fmt.min_normal * roundoff(fmt) * max(largest))


def _peaks(args: Arguments, shape: tuple[int, ...]) -> Array:
    """Where an input of this shape has the largest element of a line, its ratio to the next.

    A kernel may add that element and take it out again, as `cumsum(x) - x` does, though no result
    depends on it.
    """
    ratios = np.ones(shape)
    for sizes in (finite(abs(it)) for it in args.values() if it.shape == shape):
        for axis in (at for at, length in enumerate(shape) if length > 1):
            second = np.partition(sizes, -2, axis).take([-2], axis)
            ratios = np.maximum(ratios, sizes / np.where(second > 0, second, np.inf))
    return ratios


def _is_float(node: Node) -> bool:
    return node.dtype.is_floating_point and math.prod(node.shape) > 0


def _beyond(found: AccuracyResult, allowed: Array) -> Array:
    assert found.wrong is not None
    errors = abs(widen(found.got) - found.expected)
    return np.asarray(found.wrong & ~(errors <= allowed + format_of(found.got).ulp(found.expected)))
