"""Learns how an example's sizes relate to its structures, to its scalars and to each other."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kerncheck.ops.base import form
from kerncheck.ops.base.form import Axis
from kerncheck.ops.base.structure import Structure
from kerncheck.reference.dimensions import unused_names
from kerncheck.reference.experiments import Experiments
from kerncheck.reference.inputs import Input
from kerncheck.reference.partial_op import PartialOp, Sizes
from kerncheck.reference.structures.counts import Counts
from kerncheck.reference.structures.indices import Indices
from kerncheck.reference.structures.parts import Parts

AXIS_NAMES = "dim", "axis"


def settled(partial: PartialOp, sizes: Sizes, known: Sizes) -> PartialOp:
    """Where several bounds are equal at the example's sizes, `known`, other `sizes` tell which.

    If they do not, those dimensions keep the example's sizes.
    """
    for name, tensor in partial.tensors.items():
        if not (structure := tensor.structure):
            continue
        rivals = list(_rivals(partial, name, structure, known))
        if len(rivals) > 1:
            right = (
                it for it in _versions(partial, name, rivals) if _is_right(it, name, sizes, rivals)
            )
            dims = {dim: known[dim] for it in rivals for dim in it.axis.dims}
            partial = next(right, replace(partial, pinned={**partial.pinned, **dims}))
    return partial


def _rivals(
    partial: PartialOp, name: str, structure: Structure, known: Sizes
) -> Iterator[Structure]:
    pairs = () if isinstance(structure, Parts) else itertools.combinations(partial.dims, 2)
    bounds = map(Axis.parse, (*partial.dims, *map("*".join, pairs)))
    for axis in bounds:
        is_trivial = len(axis.dims) > 1 and min(known[dim] for dim in axis.dims) == 1
        if axis.size(known) == structure.axis.size(known) and not is_trivial:
            yield replace(structure, bound="*".join(axis.dims))


def _versions(partial: PartialOp, name: str, rivals: list[Structure]) -> Iterator[PartialOp]:
    return (partial.changed({name: it}, "structure") for it in rivals)


def _is_right(partial: PartialOp, name: str, sizes: Sizes, rivals: list[Structure]) -> bool:
    """Whether the bound follows each dimension that the reference lets grow."""
    structure, seen = partial.inputs[name].structure, []
    assert structure
    for dim in dict.fromkeys(dim for it in rivals for dim in it.axis.dims):
        grown = partial.case({**sizes, dim: 3 * sizes[dim]}).sizes
        if partial.trial(grown):
            tried, size = (
                Experiments(partial, partial.arguments(grown), name),
                structure.axis.size(grown),
            )
            is_index = isinstance(structure, Indices)
            seen.append(tried.points_into(size) if is_index else _counts_to(tried, structure, size))
        elif dim in structure.axis.dims:
            seen.append(False)
    return bool(seen) and all(seen)


def _counts_to(tried: Experiments, structure: Structure, size: int) -> bool:
    if not isinstance(structure, Parts):
        return tried.counts_up_to(size)
    own = tried.arguments[tried.name]
    lengths = structure.lengths(own, size)
    longest = np.arange(len(lengths)) == lengths.argmax()
    changed = (structure.encoded(lengths + step * longest) for step in (-1, 0, 1))
    short, whole, over = (tried.with_values(it.astype(own.dtype)) for it in changed)
    return whole not in (None, short) and over in (None, whole)


def with_longest(partial: PartialOp, sizes: Sizes, example: Mapping[str, Any]) -> PartialOp:
    """A scalar such as `max_seqlen` follows the sequences, or else bounds them."""
    counted = {n: s for n, it in partial.tensors.items() if isinstance(s := it.structure, Counts)}
    longest = {n: it.lengths(example[n], it.axis.size(sizes)).max() for n, it in counted.items()}
    for name, value in _integers(partial, example).items():
        is_limit = "max" in name.lower()
        if is_limit and (equal := [it for it in longest if longest[it] == value]):
            partial = replace(partial, inputs={**partial.inputs, name: Input(longest=equal[0])})
            continue
        for other, length in longest.items():
            if value == length or (is_limit and value > length):
                counted[other] = replace(counted[other], most=min(counted[other].most, value))
    return partial.changed(counted, "structure")


def with_sized_scalars(
    partial: PartialOp, sizes: Sizes, known: Sizes, example: Mapping[str, Any]
) -> PartialOp:
    """A scalar that equals a size follows it if the reference needs that, or else the size stays.

    The kernel may take it for that size, whatever the reference does with it.
    """
    axes = (partial.forms[0].axes[name] for name in partial.tensors)
    volumes = ["*".join(it) for it in axes if len(it) > 1 and all(map(str.isidentifier, it))]
    for name, value in _integers(partial, example).items():
        equal = [it for it in (*partial.dims, *volumes) if Axis.parse(it).size(known) == value]
        for text in equal if name not in AXIS_NAMES else ():
            dims = Axis.parse(text).dims
            following = partial.changed({name: (form.Sizes(text, is_tuple=False),)}, "choices")
            grown = {**sizes, dims[-1]: 2 * sizes[dims[-1]]}
            if following.trial(grown) and not partial.trial(grown):
                partial = following
                break
            note = f"{name}={value} may be the size {text}, which is kept; to vary both, declare"
            notes = *partial.notes, f"{note} the input '{name}: = {text}'"
            pinned = {**partial.pinned, **{dim: known[dim] for dim in dims}}
            partial = replace(partial, pinned=pinned, notes=notes)
    return partial


def _integers(partial: PartialOp, example: Mapping[str, Any]) -> dict[str, int]:
    scalars = {name: example.get(name) for name, it in partial.inputs.items() if it.choices}
    return {name: it for name, it in scalars.items() if type(it) is int and it > 1}


def with_groups(partial: PartialOp, sizes: Sizes, known: Sizes) -> tuple[PartialOp, Sizes]:
    """A dimension that must be a multiple of another, as query heads must, becomes a product."""
    bounds = {
        dim for it in partial.tensors.values() if it.structure for dim in it.structure.axis.dims
    }
    texts = [it for axes in partial.forms[0].axes.values() for it in axes]
    for small, large in itertools.permutations(partial.dims, 2):
        is_multiple = known[large] > known[small] > 1 and known[large] % known[small] == 0
        is_free = not {small, large} & partial.pinned.keys() and large not in bounds
        is_plain = all(it == large for it in texts if large in Axis.parse(it).dims)
        if not (is_multiple and is_free and is_plain and large in texts):
            continue
        trials = ({**sizes, small: 3, large: it} for it in (7, 6, 9))
        if all(bool(partial.trial(it)) == (it[large] % 3 == 0) for it in trials):
            group = next(unused_names(partial.dims, "G"))
            axes = {
                name: " ".join(f"{group}*{small}" if it == large else it for it in own)
                for name, own in partial.forms[0].axes.items()
                if name in partial.tensors
            }
            others = {dim: size for dim, size in sizes.items() if dim != large}
            return partial.changed(axes, "axes"), others | {group: 2}
    return partial, sizes
