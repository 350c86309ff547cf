"""Copies a graph, with changes to its steps."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from kerncheck.numerics.traced.graph import Graph, Node


def changed(graph: Graph, changes: Callable[[Node], Mapping[str, Any]]) -> Graph:
    """`changes` gives the new fields of a node. The copy has the nodes in the same order."""
    copies: dict[Node, Node] = {}

    def copied(arg: Any) -> Any:
        if type(arg) is list:
            return list(map(copied, arg))
        return copies[arg] if type(arg) is Node else arg

    for node in graph.nodes:
        copies[node] = replace(node, args=copied([*node.args]), **changes(node))
    given = {name: copies[it] for name, it in graph.given.items() if it in copies}
    nodes, outputs = [*copies.values()], copied(graph.outputs)
    return Graph(nodes, outputs, graph.eager, given=given, matches_eager=False)
