"""Learns, by trial at small sizes, along which axes a definition can be run on part of its inputs.

A product's rows come from the same rows of its first factor, so a few of them are cheap to judge
at any size.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from kerncheck.cases.call import LARGE_WORK, calls_of, work
from kerncheck.cases.case import Case
from kerncheck.cases.values import formats_of
from kerncheck.formats import Array, format_of, placeholder, widen
from kerncheck.frozen import Frozen
from kerncheck.numerics.accuracy import Arguments
from kerncheck.ops.base.form import Form, Sizes
from kerncheck.ops.base.op import Op

TRIAL_COUNT = 8
MOST_AXES_APART = 4
"""Of one dimension. With more, they are tried only all together."""
LEAST_LARGE_ELEMENTS = 1 << 18
"""Smaller operands are taken to be cheap, without a closer look."""


class Share(NamedTuple):
    """How one output follows from what the definition gives for the parts of its inputs."""

    axis: int | None
    """Along which the parts' results lie side by side. With none, they are added."""
    weight: Literal["one", "fraction"] | None
    """By which each is multiplied, as for a sum or a mean. With none, it does not follow."""

    @property
    def is_apart(self) -> bool:
        """Whether a part of the inputs gives a part of the output, as it is."""
        return self.axis is not None and self.weight == "one"


@dataclass(frozen=True, eq=False)
class Cut:
    """Axes of operands, from which the same positions may be taken."""

    dim: str
    axes: Mapping[str, int]
    count: int
    """Of positions. Each is a run of elements, where an axis is a multiple of that."""
    shares: tuple[Share, ...] = ()
    """For each output."""

    def take(self, array: Array, axis: int, positions: Array) -> Array:
        if len(positions) == self.count:
            return array
        places = self.places(array.shape[axis], positions)
        return np.ascontiguousarray(array[(slice(None),) * axis + (places,)])

    def places(self, length: int, positions: Array) -> Array:
        run = length // self.count
        return np.ravel(positions[:, None] * run + np.arange(run))


Part = Mapping[Cut, Array]
"""The positions that are taken along each cut, in order."""


def part_of(arguments: Arguments, part: Part) -> dict[str, Any]:
    taken = dict(arguments)
    # The shortest first, so that each copy is as small as it can be.
    for cut, positions in sorted(part.items(), key=lambda it: len(it[1]) / it[0].count):
        for name, axis in cut.axes.items():
            taken[name] = cut.take(taken[name], axis, positions)
    return taken


def case_of(op: Op, arguments: Arguments) -> Case | None:
    """A case with the shapes, formats and attributes of a call, if one of the forms has them."""
    grads = op.convention.grad_outputs if op.convention else ()
    given = {n: it for n, it in arguments.items() if isinstance(it, np.ndarray) and n not in grads}
    shapes = {name: it.shape for name, it in given.items()}
    formats = {name: format_of(it).name for name, it in given.items()}
    attrs = {n: it for n, it in arguments.items() if isinstance(it, int | float | str | tuple)}
    index_format = next((formats[name] for name in op.indices if name in given), "i64")
    for form in op.forms:
        if (sizes := form.match(shapes)) is not None:
            sized = {name: it for name, it in form.attrs.items() if isinstance(it, Sizes)}
            own = form.extended({}, **attrs | sized)
            tried = (*formats.values(), *op.formats)
            cases = [Case(own, Frozen(sizes), fmt, index_format) for fmt in tried]
            return next((it for it in cases if formats_of(op, it) == formats), cases[0])
    return None


def cuts_of(op: Op, case: Case) -> list[Cut]:
    """No two of them share an axis."""
    cuts = _learnt(op, case.resized(_trial_sizes(op, case)))
    return [replace(it, count=case.sizes[it.dim] // case.form.multiples[it.dim]) for it in cuts]


def _trial_sizes(op: Op, case: Case) -> dict[str, int]:
    return {
        dim: op.known_sizes.get(dim) or min(size, TRIAL_COUNT * case.form.multiples[dim])
        for dim, size in case.sizes.items()
    }


class LargeResults(dict[Case, list[Array]]):
    """Arrays with the shapes and formats of large calls' results, each found from a small part."""

    def of(self, op: Op, arguments: Arguments) -> list[Array]:
        """Gives none for a call that is small, or cannot be cut."""
        count = sum(it.size for it in arguments.values() if isinstance(it, np.ndarray))
        case = case_of(op, arguments) if count >= LEAST_LARGE_ELEMENTS else None
        if not case or work(op, case) <= LARGE_WORK:
            return []
        # A deep network is large at any size, and the trials themselves come through here.
        if all(case.sizes[dim] <= size for dim, size in _trial_sizes(op, case).items()):
            return []
        if case not in self:
            cuts = [it for it in cuts_of(op, case) if it.count > 1]
            self[case] = _placeholders(op, arguments, cuts) if cuts else []
        return self[case]


def _placeholders(op: Op, arguments: Arguments, cuts: Sequence[Cut]) -> list[Array]:
    results = op.results(part_of(arguments, dict.fromkeys(cuts, np.arange(1))))

    def whole(at: int, axis: int, size: int) -> int:
        return size * math.prod(it.count for it in cuts if it.shares[at].axis == axis)

    return [
        placeholder(tuple(whole(at, *it) for it in enumerate(shape)), fmt.dtype)
        for at, (_, shape, fmt) in enumerate(results)
    ]


@lru_cache(maxsize=64)
def _learnt(op: Op, case: Case) -> list[Cut]:
    cuts: list[Cut] = []
    try:
        arguments = op.complete(calls_of(op, case, with_out=False)[-1].arguments)
        whole = _evaluated(op, arguments)
    except Exception:  # It takes only the larger sizes.
        return cuts
    for dim, size in case.sizes.items():
        count, used = size // case.form.multiples[dim], set[tuple[str, int]]()
        for axes in _choices(case.form, dim) if count > 1 else ():
            if used.isdisjoint(axes.items()) and (
                cut := _tried(op, arguments, whole, Cut(dim, axes, count))
            ):
                cuts.append(cut)
                used |= axes.items()
    return cuts


def _choices(form: Form, dim: str) -> Iterator[dict[str, int]]:
    """Sets of the axes of a dimension, the largest first. Queries may be cut without their keys."""
    axes = [(n, at) for n, dims in form.dims_of.items() for at, it in enumerate(dims) if it == dim]
    for count in range(len(axes), 0 if len(axes) <= MOST_AXES_APART else len(axes) - 1, -1):
        yield from (
            dict(it) for it in itertools.combinations(axes, count) if len(dict(it)) == count
        )


def _tried(op: Op, arguments: Arguments, whole: Sequence[Array], cut: Cut) -> Cut | None:
    """With its shares, if some output follows from the parts."""
    if any(arguments[name].shape[axis] % cut.count for name, axis in cut.axes.items()):
        return None
    rest = np.delete(np.arange(cut.count), -2)
    parts = [it for it in (np.array([cut.count - 2]), rest[::2], rest[1::2]) if it.size]
    try:
        cut = _with_gradients(op, arguments, cut)
        results = [_evaluated(op, part_of(arguments, {cut: it})) for it in parts]
        shares = tuple(_share(cut, parts, *it) for it in zip(whole, *results, strict=True))
    except Exception:  # The definition refuses such a part, or gives shapes that do not follow.
        return None
    return replace(cut, shares=shares) if any(it.weight for it in shares) else None


def _with_gradients(op: Op, arguments: Arguments, cut: Cut) -> Cut:
    """The gradient of an output is cut as that output is."""
    if not (op.forward and op.convention):
        return cut
    grads = op.convention.grad_outputs
    part = part_of({n: it for n, it in arguments.items() if n not in grads}, {cut: np.arange(1)})
    pairs = zip(grads, op.forward.results(part), strict=True)
    axes = {name: _cut_axis(arguments[name].shape, it.shape) for name, it in pairs if name}
    return replace(cut, axes={**cut.axes, **{n: it for n, it in axes.items() if it is not None}})


def _cut_axis(whole: Sequence[int], part: Sequence[int]) -> int | None:
    axes = [at for at, (a, b) in enumerate(zip(whole, part, strict=True)) if a != b]
    if len(axes) > 1:
        raise ValueError("several axes have shrunk")
    return axes[0] if axes else None


def _share(cut: Cut, parts: Sequence[Array], whole: Array, *results: Array) -> Share:
    (axis,) = {_cut_axis(whole.shape, it.shape) for it in results}

    def joined(weights: Sequence[float]) -> Array:
        weighted = [weight * widen(it) for weight, it in zip(weights, results, strict=True)]
        if axis is None:
            return np.asarray(sum(weighted))
        places = [cut.places(whole.shape[axis], it) for it in parts]
        if [len(it) for it in places] != [it.shape[axis] for it in results]:
            raise ValueError("the output does not shrink in proportion")
        return np.concatenate(weighted, axis).take(np.argsort(np.concatenate(places)), axis)

    def is_whole(weights: Sequence[float]) -> bool:
        return np.allclose(joined(weights), widen(whole), 1e-9, 1e-12, equal_nan=True)

    if is_whole([1] * len(parts)):
        return Share(axis, "one")
    return Share(axis, "fraction" if is_whole([len(it) / cut.count for it in parts]) else None)


def _evaluated(op: Op, arguments: Arguments) -> list[Array]:
    op.check(arguments)
    with np.errstate(all="ignore"):
        return list(map(np.asarray, op.each(op.accuracy.evaluate(op.definition, arguments))))
