"""Chooses the edge-case values for a reference from the torch operators that it calls."""

from contextlib import suppress

from kerncheck.cases.case import EXAMPLE
from kerncheck.errors import NoRule
from kerncheck.formats import as_torch
from kerncheck.numerics.traced.exactness import exact_outputs
from kerncheck.numerics.traced.graph import Graph, ancestors
from kerncheck.numerics.traced.rules import Kind
from kerncheck.ops.base import edge_values
from kerncheck.reference.drawing import mark_patterns
from kerncheck.reference.partial_op import PartialOp, Sizes

SOFTMAXES = {"_softmax", "_log_softmax", "_safe_softmax", "logsumexp"}
SENSITIVE = {"exp", "exp2", "expm1", "sigmoid", "tanh", "erf", "log", "log1p", "sqrt", "rsqrt"}
THRESHOLDS = {"ge", "gt", "le", "lt", "hardtanh"}
EXTREMES = {"amax", "max", "argmax", "cummax", "topk"}
SLICING = {"slice", "narrow", "select", "index", "gather", "index_select", "embedding"}
KEEP_NAN = {"input", "cast", "reshape", "t", "transpose", "permute", "expand", "unsqueeze", "neg"}
"""Moves that select nothing. Elsewhere, what becomes of NaN differs from machine to machine."""


def sensitive(graph: Graph) -> tuple[str, ...]:
    """The operands that lead to an exponent, a root or the like."""
    steps = ancestors(graph.nodes, [node for node in graph.nodes if node.name in SENSITIVE])
    return tuple(name for name, node in graph.given.items() if node in steps)


def largest_constant(graph: Graph) -> float:
    """The largest constant at which the reference clamps or compares."""
    steps = (it for it in graph.nodes if it.name.startswith("clamp") or it.name in THRESHOLDS)
    sizes = (abs(it) for node in steps for it in node.args if type(it) in (int, float))
    return max((size for size in sizes if size < 1e15), default=0)


def patterns_for(partial: PartialOp, sizes: Sizes, graph: Graph) -> tuple[str, ...]:
    patterns = [*edge_values.USUAL, EXAMPLE] if partial.example else [*edge_values.USUAL]
    patterns += mark_patterns(partial.tensors)
    has_mask = any(it.format == "bool" for it in partial.tensors.values())
    names = {node.name for node in graph.nodes}
    has_softmax = graph.called & SOFTMAXES or {"exp", "sum"} <= names
    is_unseen = any(node.rule.kind is Kind.BLACK_BOX for node in graph.nodes)
    if is_unseen or has_softmax or any("max" in name or name in ("sort", "topk") for name in names):
        patterns.append(edge_values.LOW)
    if has_mask or has_softmax:
        masked = partial.trial(sizes, values=edge_values.MASKED)
        if masked and not any(as_torch(it).isnan().any() for it in masked.eager):
            patterns.append(edge_values.MASKED)
    if is_unseen or any(
        node.rule.kind is Kind.SUM or node.name in EXTREMES for node in graph.nodes
    ):
        patterns.append(edge_values.SPIKES)
    is_ragged = partial.op.indices or partial.op.structures or partial.make
    if is_ragged or (names & SLICING and partial.unread_in(partial.arguments(sizes))):
        patterns.append(edge_values.UNREAD)
    arithmetic = (Kind.POINTWISE, Kind.SUM, Kind.ROUND)
    if all(node.rule.kind in arithmetic or node.name in KEEP_NAN for node in graph.nodes):
        patterns.append("nan")
    elif names & {"nan_to_num", "isnan", "isinf", "isfinite"}:
        patterns += ["nan", "inf"]
    signs = partial.trial(sizes, values="signs")
    with suppress(NoRule):
        exact = zip(signs.outputs, exact_outputs(signs, 24), strict=True) if signs else ()
        if any(is_exact and not node.is_exact for node, is_exact in exact):
            patterns += edge_values.PROBES
    if partial.convention.draws:  # Multiplying by a mask is right, though it keeps no infinity.
        return tuple(it for it in patterns if it not in (edge_values.MASKED, "nan", "inf"))
    return tuple(patterns)
