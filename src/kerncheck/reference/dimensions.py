"""Learns by trial which of an example's equal sizes can differ, and which are related."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from kerncheck.numerics.traced.graph import Graph, Node
from kerncheck.ops.base.form import Form
from kerncheck.reference.partial_op import PartialOp, Sizes
from kerncheck.reference.trials import bounded_trial

MOST_TIED_AXES = 8
ALONG_AN_AXIS = "gather", "scatter", "scatter_add", "scatter_reduce"

AxisRef = tuple[str, int]
"""An operand, and one of its axes."""
Search = Callable[[PartialOp, Sizes], tuple[PartialOp, Sizes]]


def unused_names(taken: Sequence[str], preferred: str = "") -> Iterator[str]:
    names = itertools.chain(
        dict.fromkeys(preferred + "NKLPQRSTU"), map("D{}".format, itertools.count())
    )
    return (name for name in names if name not in taken)


def untied(partial: PartialOp, sizes: Sizes) -> tuple[PartialOp, Sizes]:
    """A size that one operand has twice, as a square matrix does, may be several dimensions."""
    for dim in partial.dims:
        refs = _axes_of(partial, dim)
        if len({name for name, _ in refs}) == len(refs) or len(refs) > MOST_TIED_AXES:
            continue
        for group in _merged_by_position(_independent(partial, sizes, refs), partial)[1:]:
            partial, new = _renamed(partial, group)
            sizes = {**sizes, new: sizes[dim]}
    return partial, sizes


def with_own_batch(partial: PartialOp, sizes: Sizes) -> tuple[PartialOp, Sizes]:
    """A batch that happens to be as large as an image's side is another dimension."""
    axes = {name: partial.forms[0].axes[name] for name in partial.tensors}
    batch, *others = next(iter(axes.values())) or [""]
    if len(others) < 2 or batch not in others or batch not in sizes:
        return partial, sizes
    apart, new = _renamed(partial, [(name, 0) for name, it in axes.items() if it[:1] == (batch,)])
    return apart, {**sizes, new: sizes[batch]}


def with_fixed_apart(
    partial: PartialOp, sizes: Sizes, suspects: Sequence[str], search: Search
) -> tuple[PartialOp, Sizes, Sizes]:
    """A dimension may join axes that are free with one that is fixed, and as large by chance.

    Each of the `suspects` is taken apart while `search` finds small sizes, and its axes that prove
    alike are then joined again. Gives `sizes` for the new dimensions, and the small ones.
    """
    origins = {dim: dim for dim in suspects}
    for dim in suspects:
        for group in _merged_by_position([[it] for it in _axes_of(partial, dim)], partial)[1:]:
            partial, new = _renamed(partial, group)
            sizes, origins[new] = {**sizes, new: sizes[dim]}, dim
    partial, small = search(partial, sizes)
    parts = [dim for dim, origin in origins.items() if [*origins.values()].count(origin) > 1]
    kinds = {dim: (origins[dim], small[dim], can_double(partial, small, dim)) for dim in parts}
    for dim, kind in kinds.items():
        first = next(it for it in kinds if kinds[it] == kind)
        partial, _ = _renamed(partial, _axes_of(partial, dim), first)
    return partial, {it: sizes[it] for it in partial.dims}, {it: small[it] for it in partial.dims}


def larger_than_index(partial: PartialOp, sizes: Sizes, graph: Graph) -> Iterator[Form]:
    """The forms in which an operand of a scatter or a gather is larger than its index.

    Only torch's own rules count. A loop in Python may take a longer operand by mere accident.
    """
    names = {node: name for name, node in graph.given.items()}
    form = partial.forms[0]
    for node in (it for it in graph.nodes if it.name in ALONG_AN_AXIS):
        given = [names.get(_before_casts(it), "") for it in node.inputs]
        index = next((it for it in given if it in partial.op.indices), None)
        for name in (it for it in given if index and it in partial.tensors and it != index):
            pairs = zip(form.axes[name], form.axes[index or ""], strict=False)
            axes = " ".join(f"{it}+2" if it == own and it in sizes else it for it, own in pairs)
            larger = partial.changed({name: axes}, "axes")
            if larger.forms[0] != form and larger.trial(sizes):
                yield larger.forms[0]


def _before_casts(node: Node) -> Node:
    is_cast = node.name in ("cast", "clone") and node.inputs
    return _before_casts(node.inputs[0]) if is_cast else node


def can_double(partial: PartialOp, sizes: Sizes, dim: str) -> bool:
    return bounded_trial(partial, {**sizes, dim: 2 * sizes[dim]}) is not None


def _axes_of(partial: PartialOp, dim: str) -> list[AxisRef]:
    axes = partial.forms[0].axes
    return [(name, at) for name in partial.tensors for at, it in enumerate(axes[name]) if it == dim]


def _renamed(partial: PartialOp, refs: Sequence[AxisRef], text: str = "") -> tuple[PartialOp, str]:
    text = text or next(unused_names(partial.dims))
    axes = {name: list(partial.forms[0].axes[name]) for name, _ in refs}
    for name, at in refs:
        axes[name][at] = text
    return partial.changed({name: " ".join(it) for name, it in axes.items()}, "axes"), text


def _independent(partial: PartialOp, sizes: Sizes, refs: list[AxisRef]) -> list[list[AxisRef]]:
    """The smallest groups of axes that can grow by themselves."""
    name, at = refs[0]
    size, groups = sizes[partial.forms[0].axes[name][at]], []

    def can_grow(group: list[AxisRef]) -> bool:
        apart, new = _renamed(partial, group)
        return can_double(apart, {**sizes, new: size}, new)

    while refs:
        first, *rest = refs
        some = (it for count in range(len(rest)) for it in itertools.combinations(rest, count))
        groups.append(next(filter(can_grow, ([first, *it] for it in some)), refs))
        refs = [ref for ref in refs if ref not in groups[-1]]
    return groups


def _merged_by_position(groups: list[list[AxisRef]], partial: PartialOp) -> list[list[AxisRef]]:
    """The same axis of different operands stays one dimension, as a kernel may well assume."""
    merged: dict[object, list[AxisRef]] = {}
    for group in groups:
        positions = frozenset(at - len(partial.forms[0].axes[name]) for name, at in group)
        merged.setdefault(positions if len(positions) == 1 else id(group), []).extend(group)
    return list(merged.values())


def related(partial: PartialOp, sizes: Sizes) -> tuple[PartialOp, Sizes]:
    """Two dimensions that cannot change alone may be a size and its multiple."""
    fixed = [dim for dim in sizes if not can_double(partial, sizes, dim)]
    for small, large in itertools.permutations(fixed, 2):
        if {small, large} <= sizes.keys() and sizes[large] % sizes[small] == 0:
            refs = _axes_of(partial, large)
            joined, _ = _renamed(partial, refs, f"{sizes[large] // sizes[small]}*{small}")
            is_indexed = any(it.index == large for it in partial.tensors.values())
            if not is_indexed and can_double(joined, sizes, small):
                partial, sizes = joined, {dim: size for dim, size in sizes.items() if dim != large}
    return partial, sizes
