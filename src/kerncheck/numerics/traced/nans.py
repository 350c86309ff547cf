"""Tells the NaN that a kernel must keep from that which it need not."""

import numpy as np
import torch
from torch import Tensor

from kerncheck.formats import Array
from kerncheck.numerics.traced import black_boxes
from kerncheck.numerics.traced.graph import Graph, Node, ancestors
from kerncheck.numerics.traced.rules import Kind

SCALES = (1, 0.5, 2**20, -(2**20))
"""Two are in the domain of a logarithm or an arcsine, and the others win a maximum or a minimum."""


def has_nan_inputs(graph: Graph) -> bool:
    return any(graph.exact[node].isnan().any() for node in graph.nodes if not node.inputs)


def depends_on_nan(graph: Graph, output: Node) -> Array:
    """Marks the elements whose value changes with the numbers that are put in the NaNs' places.

    A NaN that is multiplied by zero changes nothing, so a kernel may skip that term.
    """
    results = [_with_numbers(graph, output, scale).numpy() for scale in SCALES]
    return np.asarray(np.fmax.reduce(results) > np.fmin.reduce(results))


def _with_numbers(graph: Graph, output: Node, scale: float) -> Tensor:
    """Masks and indices stay as they are, so that no shape changes."""
    rng, values = np.random.default_rng(0), dict(graph.exact)
    for node in ancestors(graph.nodes, [output]):
        exact = graph.exact[node]
        if not exact.is_floating_point():
            continue
        if not node.inputs:
            numbers = torch.from_numpy(rng.uniform(0.5, 1, exact.shape)) * scale
            values[node] = numbers.where(exact.isnan(), exact)
        elif node.rule.kind is Kind.BLACK_BOX:
            values[node] = black_boxes.rerun(node, values.__getitem__, exact)
        else:
            values[node] = node.apply(values.__getitem__)
    return values[output]
