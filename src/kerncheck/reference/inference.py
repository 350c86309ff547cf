"""Infers the structure of an example's integer inputs. What stays unclear is kept as it is."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kerncheck.formats import Array
from kerncheck.numerics.traced.operators import OVERWRITES
from kerncheck.ops.base.form import Axis
from kerncheck.ops.base.structure import Structure
from kerncheck.reference.dimensions import unused_names
from kerncheck.reference.experiments import Experiments, outputs, tensors_of
from kerncheck.reference.partial_op import PartialOp, Sizes
from kerncheck.reference.structures.counts import Counts
from kerncheck.reference.structures.distinct import Distinct, DistinctRows
from kerncheck.reference.structures.indices import Indices
from kerncheck.reference.structures.lengths import Lengths
from kerncheck.reference.structures.offsets import Ends, Offsets, Starts
from kerncheck.reference.structures.parts import Parts
from kerncheck.reference.structures.sorted import Sorted, SortedDistinct
from kerncheck.reference.uses import uses_of

BY_CHANCE = 0.2
"""Indices that random draws would leave distinct more often than this need not be."""
ADVICE = "declare the inputs, or give make_inputs, to vary them"


def with_structures(
    partial: PartialOp, sizes: Sizes, example: Mapping[str, Any]
) -> tuple[PartialOp, Sizes]:
    """`sizes` are the example's. Integers that are only computed with keep their range."""
    integers = [name for name, it in partial.tensors.items() if it.range and not it.is_float]
    if not integers or outputs(partial, example) is None:
        return partial, sizes
    tensors = tensors_of(example)
    with torch.no_grad():
        uses, called = uses_of(
            lambda: partial.everything(partial.tensors, **tensors),
            {n: tensors[n] for n in integers},
        )
    inferrer = _Inferrer(partial, sizes, example, called)
    used = [name for name in integers if uses[name] - {"number"}]
    found = {name: it for name in used if (it := inferrer.kind_of(name))}
    unclear = [n for n in integers if n not in found and ("control" in uses[n] or not uses[n])]
    found |= {name: it for name in unclear if (it := inferrer.echo(name, found))}
    unclear = [name for name in unclear if name not in found] or inferrer.related(found)
    if unclear:
        kept = [*unclear, *(name for name in found if name not in unclear)]
        note = f"the structure of {', '.join(unclear)} is unclear, so the example's sizes and"
        note += f" its values of {', '.join(kept)} are kept; {ADVICE}"
        partial = partial.changed(dict.fromkeys(kept, True), "is_fixed")
        own = {**partial.example, **{name: example[name] for name in kept}}
        return replace(partial, example=own, pinned=sizes, notes=(note,)), sizes
    for name, structure in found.items():
        partial, sizes = _declared(partial, sizes, name, structure, inferrer.mark_of(name))
    return partial, {dim: sizes[dim] for dim in partial.dims}


def _declared(
    partial: PartialOp, sizes: Sizes, name: str, structure: Structure, mark: int | None
) -> tuple[PartialOp, Sizes]:
    own = replace(partial.inputs[name], range=None, structure=structure, also=mark)
    if isinstance(structure, Offsets):
        count = partial.forms[0].shapes(sizes)[name][0] - 1
        dim = next((it for it in sizes if sizes[it] == count), None)
        dim = dim or next(unused_names(list(sizes), "B"))
        own, sizes = replace(own, axes=f"{dim}+1"), {**sizes, dim: count}
    return replace(partial, inputs={**partial.inputs, name: own}), sizes


class _Inferrer:
    def __init__(
        self, partial: PartialOp, sizes: Sizes, example: Mapping[str, Any], called: set[str]
    ) -> None:
        self.partial, self.sizes, self.example = partial, sizes, example
        self.axes = partial.forms[0].axes
        self.overwrites = bool(called & {*OVERWRITES, "copy"})

    def kind_of(self, name: str) -> Structure | None:
        values, tried = self.example[name], Experiments(self.partial, self.example, name)
        if self.partial.inputs[name].range[0] < 0:  # type: ignore[index]
            return None
        for bound in self._bounds(name, values.max() + 1):
            if tried.points_into(self._size(bound)):
                return self._ordered(name, bound)
            if tried.at(self._size(bound)) is None:
                break
        if values.ndim != 1 or values.min() < 0:
            return None
        split, lengths = self._split(name), self._lengths(name, tried)
        # Rising lengths may be ends, and ends are valid either way.
        return split if not lengths or (split and split.bound == lengths.bound) else lengths

    def echo(self, name: str, found: Mapping[str, Structure]) -> Structure | None:
        """The kind of an input that only restates how another divides a dimension."""
        for other, known in found.items():
            if not isinstance(known, Parts):
                continue
            for kind in (Offsets, Starts, Ends, Parts):
                own = kind(known.bound, self._format(name))
                if np.array_equal(own.encoded(self._counts(other, known)), self.example[name]):
                    return own
        return None

    def related(self, found: Mapping[str, Structure]) -> list[str]:
        """Inputs whose values may depend on each other, and would not if each were drawn alone."""
        for (first, one), (second, other) in itertools.permutations(found.items(), 2):
            if not isinstance(one, Counts):
                continue
            counts = self._counts(first, one)
            if not isinstance(other, Counts):
                are_related = np.array_equal(counts, self._histogram(second, other))
            elif len(counts) != len(others := self._counts(second, other)):
                continue
            elif isinstance(one, Parts) and isinstance(other, Parts) and one.bound == other.bound:
                are_related = not np.array_equal(counts, others)
            else:
                are_related = bool((counts <= others).all())
            if are_related:
                return [first, second]
        return []

    def mark_of(self, name: str) -> int | None:
        """A value that only fills what is never read, as in a page table, is no mark."""
        values, mark = self.example[name], self.partial.inputs[name].also
        if mark is None:
            return None
        tried = Experiments(self.partial, self.example, name)
        others = (np.where(values == mark, it, values) for it in (0, values.max()))
        is_filler = all(tried.with_values(it) == tried.with_values(values) for it in others)
        return None if is_filler else mark

    def _bounds(self, name: str, least: int) -> list[str]:
        """The other tensors' dimensions and their products, by size, from the `least` up."""
        dims = [it for it in self.sizes if any(it in a for n, a in self.axes.items() if n != name)]
        bounds = [*dims, *map("*".join, itertools.combinations(dims, 2))]
        most = np.iinfo(self.example[name].dtype).max
        return sorted((it for it in bounds if least <= self._size(it) < most), key=self._size)

    def _ordered(self, name: str, bound: str) -> Structure:
        """An order that is unlikely to be chance is kept, unless it is just `arange`."""
        values, size, fmt = self.example[name], self._size(bound), self._format(name)
        live = values[values >= 0]
        is_distinct = Distinct(bound).holds(live, size) and (
            self.overwrites or _chance_of_distinct(live.size, size) < BY_CHANCE
        )
        is_rising = live.size > 3 and Sorted(bound).holds(live, size)
        if is_rising and values.ndim == 1 and np.ptp(live) > 0 and (np.diff(live) != 1).any():
            return (SortedDistinct if is_distinct else Sorted)(bound, fmt)
        if values.ndim == 2 and DistinctRows(bound).holds(values, size) and not is_distinct:
            chance = _chance_of_distinct(values.shape[1], size) ** len(values)
            return (DistinctRows if chance < BY_CHANCE or self.overwrites else Indices)(bound, fmt)
        return (Distinct if is_distinct else Indices)(bound, fmt)

    def _split(self, name: str) -> Parts | None:
        values, own = self.example[name], self.axes[name]
        dims = [it for it in self._bounds(name, 1) if it in self.sizes]
        kinds = (kind(dim, self._format(name)) for kind in (Offsets, Ends, Parts) for dim in dims)
        found = (it for it in kinds if it.holds(values, self._size(it.bound)))
        return next((it for it in found if (it.bound,) != own or type(it) is not Parts), None)

    def _lengths(self, name: str, tried: Experiments) -> Lengths | None:
        """Lengths count along an axis of a tensor that has a row for each."""
        values, (batch,) = self.example[name], self.axes[name]
        rows = {n: it for n, it in self.axes.items() if n != name and batch in it}
        for bound in self._bounds(name, values.max()):
            dims = Axis.parse(bound).dims
            along = [(n, it.index(bound)) for n, it in rows.items() if bound in it]
            if any(dim in it for dim in dims for it in rows.values()) and (
                tried.counts_up_to(self._size(bound))
                or any(tried.reads_up_to(*it) for it in along[:1])
            ):
                return Lengths(bound, self._format(name), least=min(int(values.min()), 1))
        return None

    def _counts(self, name: str, structure: Counts) -> Array:
        return structure.lengths(self.example[name], self._size(structure.bound))

    def _histogram(self, name: str, structure: Structure) -> Array:
        values = self.example[name]
        return np.bincount(values[values >= 0], minlength=self._size(structure.bound))

    def _size(self, bound: str) -> int:
        return Axis.parse(bound).size(self.sizes)

    def _format(self, name: str) -> str:
        return self.partial.inputs[name].format or "i64"


def _chance_of_distinct(count: int, size: int) -> float:
    return math.prod(1 - taken / size for taken in range(min(count, size)))
