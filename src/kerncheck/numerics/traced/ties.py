"""The other places to which a right kernel may send the gradient of a tied maximum or minimum.

torch itself has no one rule: `amax` and `maximum` share it evenly, and `max` gives it to the first.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerncheck.numerics.traced.copies import changed
from kerncheck.numerics.traced.graph import Graph, Node, ancestors
from kerncheck.numerics.traced.rules import DISCONTINUOUS, RELATIVE, Kind

Fields = Mapping[str, Any]

_EXTREMES = ("amax", "amin", "aminmax", "max", "min")
_KEEP_VALUES = ("detach", "reshape", "unsqueeze")


def with_torchs_tie_rule(graph: Graph, gradients: int) -> Graph:
    """A copy in which ties go as in torch, where only the last so many outputs depend on them.

    If each element of a tie might get the gradient or not, a kernel could give it to all of them.
    """
    forward = set(ancestors(graph.nodes, graph.outputs[: len(graph.outputs) - gradients]))
    choices = {it for it in graph.nodes if _finds_extreme(it) and it not in forward}
    if not choices:
        return graph
    fixed = changed(graph, lambda node: {"rule": DISCONTINUOUS} if node in choices else {})
    return replace(fixed, matches_eager=graph.matches_eager)


def with_other_tie_rules(graph: Graph) -> Iterator[Graph]:
    """Copies of a graph in which the first of a tie gets it all, or the last, or each a share."""
    pairs = {frozenset(it.inputs) for it in graph.nodes if it.name in ("maximum", "minimum")}
    rules: list[Callable[[Node], Fields]] = [
        partial(_to_one_end, pairs, is_last=False),
        partial(_to_one_end, pairs, is_last=True),
        partial(_shared, graph),
    ]
    return (changed(graph, rule) for rule in rules if any(map(rule, graph.nodes)))


def _to_one_end(pairs: set[frozenset[Node]], node: Node, is_last: bool) -> Fields:
    if node.rule.kind is Kind.CHOICE or _finds_extreme(node):
        return {"function": lambda x, *rest: node.function(_ranks(x, is_last), *rest)}
    if node.name == "eq" and any(_source(it).name in _EXTREMES for it in node.inputs):
        return {"function": partial(_one_equal, is_last)}
    if frozenset(node.inputs) not in pairs:
        return {}
    # The backward pass halves the gradient where they are equal, and drops it where one is beyond.
    if node.name == "eq":
        return {"function": lambda a, b: torch.zeros_like(a == b)}
    if node.name == ("lt" if is_last else "gt"):
        return {"function": torch.le if is_last else torch.ge}
    return {}


def _finds_extreme(node: Node) -> bool:
    """Whether it gives the positions of maxima or minima, as of a row or of a pool's window."""
    is_named_so = node.name in ("max", "min") or "max_pool" in node.name
    return is_named_so and node.rule.kind is not Kind.MOVE and node.dtype == torch.int64


def _ranks(values: Tensor, is_rising: bool) -> Tensor:
    """Distinct numbers in the order of `values`. Those of a tie rise or fall with their place."""
    places = torch.arange(values.numel(), device=values.device).reshape(values.shape)
    ranks: Tensor = values.unique(return_inverse=True)[1] * values.numel()
    return (ranks + (places if is_rising else -places)).double()


def _one_equal(is_last: bool, *operands: Tensor) -> Tensor:
    """Marks one of the elements that equal each extreme."""
    extremes, values = sorted(operands, key=Tensor.numel)
    shape = (1,) * (values.ndim - extremes.ndim) + extremes.shape
    reduced = [axis for axis, size in enumerate(shape) if size != values.shape[axis]]
    ranks = _ranks(is_equal := values == extremes, is_last)
    return is_equal & (ranks == ranks.amax(reduced, keepdim=True)) if reduced else is_equal


def _shared(graph: Graph, node: Node) -> Fields:
    if node.name != "scatter" or len(node.inputs) != 3:
        return {}
    choice = _source(node.inputs[1])
    if not _finds_extreme(choice) or choice.inputs[0].shape != node.shape:
        return {}

    def share(zeros: Tensor, dim: int, index: Tensor, gradient: Tensor) -> Tensor:
        values = graph.exact[choice.inputs[0]]  # Noise would break the ties.
        is_tied = values == values.gather(dim, index)
        return torch.where(is_tied, gradient / is_tied.sum(dim, keepdim=True), zeros)

    return {"function": share, "rule": RELATIVE}


def _source(node: Node) -> Node:
    return _source(node.inputs[0]) if node.name in _KEEP_VALUES else node
