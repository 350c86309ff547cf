"""Learns by trial which of an example's equal sizes can differ, and which are related."""

import itertools
from collections.abc import Iterator, Sequence

from kerncheck.reference.partial_op import PartialOp, Sizes

MOST_TIED_AXES = 8

AxisRef = tuple[str, int]
"""An operand, and one of its axes."""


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
        return apart.trial({**sizes, new: 2 * size}) is not None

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
    fixed = [dim for dim, size in sizes.items() if not partial.trial({**sizes, dim: 2 * size})]
    for small, large in itertools.permutations(fixed, 2):
        if {small, large} <= sizes.keys() and sizes[large] % sizes[small] == 0:
            refs = _axes_of(partial, large)
            joined, _ = _renamed(partial, refs, f"{sizes[large] // sizes[small]}*{small}")
            is_indexed = any(it.index == large for it in partial.tensors.values())
            if not is_indexed and joined.trial({**sizes, small: 2 * sizes[small]}):
                partial, sizes = joined, {dim: size for dim, size in sizes.items() if dim != large}
    return partial, sizes
