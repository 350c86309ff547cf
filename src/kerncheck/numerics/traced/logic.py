"""Judges what a kernel gives when nothing in it is rounded to 16 bits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kerncheck.formats import FORMATS, Array, widen
from kerncheck.numerics.accuracy import LOGIC_SLACK, AccuracyResult
from kerncheck.numerics.precision import Precision
from kerncheck.numerics.sensitivity import roundoff
from kerncheck.numerics.slack import nearer
from kerncheck.numerics.traced.copies import changed
from kerncheck.numerics.traced.graph import Graph, Node
from kerncheck.numerics.traced.input_noise import has_rounding, without_input_noise
from kerncheck.numerics.traced.rules import Kind, Rule
from kerncheck.numerics.traced.verdict import assess

F32 = FORMATS["f32"]


def assess_logic(graph: Graph, wides: Sequence[Array]) -> list[AccuracyResult]:
    """One result for each output. Only those that `has_rounding` can be wrong."""
    single, exact = _in_f32(graph), graph.exact_results()
    floats = [at for at, it in enumerate(wides) if has_rounding(it) and it.shape == exact[at].shape]
    if any(node.name == "bits" for node in graph.nodes):  # The reference itself cannot be widened.
        floats = []
    gots = [F32.round(widen(it)) if at in floats else exact[at] for at, it in enumerate(wides)]
    shown = [nearer(gots[at], exact[at], LOGIC_SLACK) for at in floats]
    single.outputs, single.eager = [single.outputs[at] for at in floats], shown
    found = [AccuracyResult(it, it, 0.0) for it in wides]
    for at, it in zip(floats, assess(single, shown, Precision(), is_probe=False), strict=True):
        found[at] = replace(it, got=gots[at])
    return without_input_noise(graph, found, floats, roundoff(F32) * LOGIC_SLACK)


def _in_f32(graph: Graph) -> Graph:
    """Only values that the exact run has rounded to 16 bits keep that error, as the rerun of a
    right kernel does not round them."""
    given = set(graph.given.values())

    def changes(node: Node) -> Mapping[str, Any]:
        # In float64 a sum's length hardly matters, and a budget that grew with it would hide n - 1.
        is_sum = node.rule.kind is Kind.SUM
        return formats(node) | ({"rule": replace(node.rule, terms=2)} if is_sum else {})

    def formats(node: Node) -> dict[str, Any]:
        if not (node.dtype.is_floating_point and node.dtype.itemsize == 2):
            return {}
        values = graph.exact[node].numpy()
        if node.name == "cast" and node.rule.kind is not Kind.ROUND:
            is_rounded = not np.array_equal(values, graph.exact[node.inputs[0]].double().numpy())
        else:
            is_rounded = node.name == "input" and node not in given and (values % 1).any()
        return {"rule": Rule(Kind.ROUND, is_written=True)} if is_rounded else {"dtype": torch.float}

    single = changed(graph, changes)
    single.exact = {
        new: graph.exact[old] for new, old in zip(single.nodes, graph.nodes, strict=True)
    }
    single.intermediates = set(single.nodes)
    return single
