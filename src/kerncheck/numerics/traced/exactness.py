"""Tells whether a probe's values make a graph exact, in whatever order a kernel works."""

import math
from typing import NamedTuple

from torch import Tensor

from kerncheck.numerics.traced.graph import Graph, Node
from kerncheck.numerics.traced.rules import Kind
from kerncheck.numerics.traced.widened import Widened


class _Grid(NamedTuple):
    """Every value is a multiple of `step`, and none is larger than `bound`."""

    step: float
    bound: float


_ANY = _Grid(0, math.inf)
_STEPS = (1, 2.0**-6)


def exact_outputs(graph: Graph, digits: int) -> list[bool]:
    """For each output, whether all that leads to it fits in so many bits."""
    grids: dict[Node, _Grid] = {}
    for node in graph.nodes:
        grid = _measured(graph.exact[node]) if node.is_exact else _derived(node, graph, grids)
        grids[node] = grid if grid.step and grid.bound <= grid.step * 2.0**digits else _ANY
    return [grids[node].step > 0 for node in graph.outputs]


def _measured(values: Tensor) -> _Grid:
    if isinstance(values, Widened):
        return _ANY
    values = values.double()
    parts = values[(slice(1),) * values.ndim], values  # The first of many weights is enough.
    step = next((it for it in _STEPS if not any(x.remainder(it).any() for x in parts)), 0)
    return _Grid(step, values.abs().max().item() if step and values.numel() else 0)


def _of_number(number: float) -> _Grid:
    return _Grid(1 / number.as_integer_ratio()[1], abs(number)) if math.isfinite(number) else _ANY


def _derived(node: Node, graph: Graph, grids: dict[Node, _Grid]) -> _Grid:
    kind, is_pointwise = node.rule.kind, node.rule.kind is Kind.POINTWISE
    inputs = [grids[it] for it in node.inputs if is_pointwise or it.dtype.is_floating_point]
    if _ANY in (grids[it] for it in node.inputs) or kind is Kind.CHOICE or not inputs:
        return _ANY
    if kind is Kind.DISCONTINUOUS:
        return _measured(graph.exact[node])
    kinds = (int, float) if is_pointwise else (float,)
    inputs += [_of_number(float(it)) for it in node.args if type(it) in kinds]
    steps, bounds = zip(*inputs, strict=True)
    if kind in (Kind.MOVE, Kind.ROUND):
        return _Grid(min(steps), max(bounds))
    if getattr(node.function, "keywords", {}).get("alpha", 1) != 1:
        return _ANY
    terms = node.rule.terms or max(math.prod(it.shape) for it in node.inputs)
    if node.name == "mul" or (node.rule.is_product and len(inputs) == 2):
        return _Grid(math.prod(steps), math.prod(bounds) * (terms if node.rule.is_product else 1))
    if node.name in ("add", "sub", "rsub"):
        return _Grid(min(steps), sum(bounds))
    if node.name in ("sum", "cumsum") or node.rule.is_scattered:
        return _Grid(min(steps), sum(bounds) * terms)
    return _ANY
