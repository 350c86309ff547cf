"""Chooses a check's cases, from the inputs that discovery found the kernel to support."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from kerncheck.cases import axis_sizes
from kerncheck.cases.call import calls_of, work
from kerncheck.cases.case import Case
from kerncheck.cases.dims import Dim
from kerncheck.cases.layouts import ABSENT, LAYOUTS, applies
from kerncheck.cases.space import SearchSpace
from kerncheck.cases.structured import own_dims
from kerncheck.cases.values import patterns
from kerncheck.numerics.accuracy import PROBES
from kerncheck.ops.base.edge_values import SPIKES, UNREAD
from kerncheck.ops.base.form import Form
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.roles import GRAD_OUTPUT, parameter_of

Item = TypeVar("Item")

PERMUTED = LAYOUTS[1 : LAYOUTS.index("padded")]
"""The layouts that only change the order of the axes."""

MODEST_WORK = 1 << 18
"""Cases with several long axes are kept below this, as there are many of them."""
TINY_WORK = 1000
"""Cheaper cases go first: together they cost almost nothing, and most bugs show in them."""

USUAL_TILE, LARGEST_SQUARE_TILE = 16, 128
"""A kernel's tile if it names none, and the most that all inner axes can afford to exceed."""
FEW_CONFIGS = 3
"""With more autotune configs, only the first is tried at every size around its tiles."""

# How many cases each kind of random sampling adds at normal effort.
TILED_SAMPLES, LADDER_SAMPLES, LAYOUT_SAMPLES, MIXED_SAMPLES = 24, 24, 80, 100
LARGE_LAYOUT_SAMPLES = 20  # At any effort.

ANY_FORM_CHANCE, LAYOUT_CHANCE = 0.6, 0.25
"""In a mixture. The rest favour the leading forms, and leave most operands contiguous."""


@dataclass(frozen=True)
class Supported:
    """The inputs that a kernel accepts."""

    bases: Sequence[Case]
    """A small case for each form, the most ordinary first."""
    formats: Sequence[str]
    index_formats: Sequence[str]
    tiles: Sequence[Mapping[str, int]]
    """The tile sizes under each autotune config. A kernel with no autotuner has one config."""
    layouts: Sequence[str] = ()
    """The layouts that it accepts, other than contiguous."""
    out: bool = False
    out_is_optional: bool = False
    limits: Mapping[str, Dim] = field(default_factory=dict)
    """The sizes that it seems to take, for each dimension of which it declines most."""

    @property
    def leading(self) -> list[Case]:
        """The bases that get the most cases: the first two, and any that adds a dimension."""
        firsts = {dim: base for base in reversed(self.bases) for dim in base.sizes}
        return [base for base in self.bases if base in (*self.bases[:2], *firsts.values())]

    def has_other_layouts(self, case: Case) -> bool:
        """Other than contiguous, and than those which the kernel demands."""
        demanded = self.bases[0].layouts.items() if self.bases else ()
        return any(it not in demanded for it in case.layouts.items())


def plan(space: SearchSpace, supported: Supported) -> list[Case]:
    """The tiny cases, then those at the kernel's own tiles, then the rest, cheapest first."""
    if not supported.bases:
        return []
    planner = _Planner(space, supported)
    tiled = list(planner.at_tiles())
    others = [
        *planner.long_axes(),
        *planner.several_long_axes(),
        *planner.layouts(),
        *planner.values(),
        *planner.sequences(),
        *planner.mixtures(),
        *planner.fused_layouts(),
        *planner.spikes(),
        *planner.indexed(),
        *planner.structures(),
    ]
    distinct = {replace(case, seed=0): case for case in (*others, *tiled) if space.admits(case)}
    urgent = set(tiled)
    return sorted(distinct.values(), key=lambda case: priority(space.op, case, case in urgent))


def priority(op: Op, case: Case, is_at_tiles: bool) -> tuple[int, int, int]:
    cost = work(op, case)
    return 0 if cost < TINY_WORK else 1 if is_at_tiles else 2, cost, case.seed


def at_tiles(space: SearchSpace, supported: Supported) -> set[Case]:
    """The cases of the plan whose sizes lie around the kernel's own tiles."""
    return set(_Planner(space, supported).at_tiles()) if supported.bases else set()


class _Planner:
    """Each kind of case is one generator. They share `rng`, so their order decides the plan."""

    def __init__(self, space: SearchSpace, supported: Supported) -> None:
        self.space, self.supported, self.op = space, supported, space.op
        self.rng = random.Random(space.seed)
        self.main = supported.bases[0]
        self.leading = supported.leading
        self._result_ranks: dict[Form, int] = {}

    def at_tiles(self) -> Iterator[Case]:
        """Each config in each format, and at the sizes on either side of its tiles."""
        configs = list(enumerate(self.supported.tiles))
        for (config, named), fmt in itertools.product(configs, self.supported.formats):
            yield self.vary(self.main, config=config, format=fmt)
            past = 2 * min(max(named.values(), default=USUAL_TILE), LARGEST_SQUARE_TILE) + 1
            yield self.vary(self.main, self.inner(self.main, past), config=config, format=fmt)
        for config, named in configs:
            tiles = sorted(set(named.values()))
            thorough = config == 0 or len(configs) <= FEW_CONFIGS
            for base in self.leading if thorough else self.leading[:2]:
                for dim, tile in itertools.product(base.sizes, tiles):
                    around = [tile - 1, tile, tile + 1, tile + 2, 2 * tile + 1, 3 * tile]
                    for size in around if thorough and base is self.main else [2 * tile + 1]:
                        yield self.stretch(base, dim, size, config=config)
            # A second program, a third, and a tenth, which is past the usual group of 8.
            spans = [size for tile in tiles for size in (tile + 1, 2 * tile + 1, 9 * tile + 2)]
            for _ in range(self.scaled(TILED_SAMPLES / len(configs)) if tiles else 0):
                yield self.modest(self.rng.choice(self.leading[:2]), spans, config=config)

    def long_axes(self) -> Iterator[Case]:
        """One axis at a time is long, or trivial."""
        short = [size for size in axis_sizes.LADDER if size < axis_sizes.LONG]
        for place, base in enumerate(self.supported.bases):
            for dim in base.sizes:
                is_new = all(dim not in earlier.sizes for earlier in self.supported.bases[:place])
                chosen = [1, self.rng.choice([0, 0, 2])]
                chosen += self.some(short, LADDER_SAMPLES if is_new else 1)
                if place == 1:
                    chosen += self.some(short, LADDER_SAMPLES)
                if base in self.leading:
                    chosen += [0, axis_sizes.PAST_A_TILE, axis_sizes.PAST_16_BITS]
                for size in axis_sizes.LADDER if base is self.main else chosen:
                    yield self.stretch(base, dim, size)
            if base.sizes:
                yield self.stretch(base, self.rng.choice(list(base.sizes)), axis_sizes.PAST_A_TILE)
                yield self.vary(base, dict.fromkeys(base.sizes, 1))
        for dim, fmt in itertools.product(self.main.sizes, self.supported.formats):
            for size in axis_sizes.FOR_EACH_FORMAT:
                yield self.stretch(self.main, dim, size, format=fmt)
        for dim, fmt in itertools.product(self.main.sizes, self.supported.index_formats[1:]):
            for size in axis_sizes.FOR_EACH_INDEX_FORMAT:
                yield self.stretch(self.main, dim, size, index_format=fmt)
        if not self.op.accuracy.factors:
            yield from self.huge_axes()

    def huge_axes(self) -> Iterator[Case]:
        """The last axis of each operand has millions of elements."""
        thin = self.vary(self.main, dict.fromkeys(self.main.sizes, 1), format=self.main.format)
        if not self.space.dims.keys() & {*thin.sizes, "all"}:
            thin = thin.resized({d: n for d, n in self.main.sizes.items() if not is_free(n)})
        for name, axes in thin.form.dims_of.items():
            if axes and axes[-1] in thin.sizes:
                is_source = any(index.into == name for index in self.op.indices.values())
                size = axis_sizes.PAST_F32 if is_source else axis_sizes.PAST_A_GRID
                yield self.space.fit(thin.resized({axes[-1]: size}))

    def several_long_axes(self) -> Iterator[Case]:
        """The inner axes span several tiles at once."""
        for base in self.supported.bases:
            leads = base in self.leading
            for size in axis_sizes.ALIGNED if leads else (4, 32):
                yield self.vary(base, self.inner(base, size))
            yield self.vary(base, dict.fromkeys(base.sizes, self.rng.choice([3, 4])))
            for size in axis_sizes.RAGGED if leads else self.some(axis_sizes.RAGGED[:-1], 1):
                sizes = {dim: size + 2 * i for i, dim in enumerate(self.inner(base, size))}
                yield self.vary(base, sizes)
        for base in self.leading:
            for first, second in itertools.permutations(base.sizes, 2):
                for long, short in (
                    axis_sizes.OBLONG if base in self.leading[:2] else axis_sizes.OBLONG[:1]
                ):
                    yield self.vary(base, {first: long, second: short})
        yield self.vary(
            self.main, dict.fromkeys(list(self.main.sizes)[-2:], axis_sizes.LARGE_SQUARE)
        )

    def layouts(self) -> Iterator[Case]:
        """One operand at a time is strided, and then all of them alike."""
        choices = [
            (base, name, layout)
            for base in self.supported.bases
            for name, layouts in self.layouts_of(base).items()
            for layout in layouts
        ]
        # Each operand is seen in each layout for each of its shapes; in which form is left to luck.
        firsts = {
            (name, base.form.axes.get(name, base.form.rank), layout): (base, name, layout)
            for base, name, layout in reversed(choices)
        }
        for base, name, layout in (*firsts.values(), *self.some(choices, LAYOUT_SAMPLES)):
            yield self.vary(base).laid_out({name: layout})
        for base, name, layout in choices:
            if base in self.leading[:2] or self.rng.random() < LARGE_LAYOUT_SAMPLES / len(choices):
                for size in (
                    axis_sizes.STRIDED_ALIGNED,
                    self.rng.choice(axis_sizes.STRIDED_RAGGED),
                ):
                    yield self.vary(base, self.inner(base, size)).laid_out({name: layout})
            if base is self.main:
                for dim in base.sizes:
                    size = self.rng.choice(axis_sizes.STRIDED_LONG)
                    yield self.stretch(base, dim, size).laid_out({name: layout})
        for base, layout in itertools.product(self.leading, self.supported.layouts):
            offered = self.layouts_of(base)
            yield self.vary(base).laid_out({n: layout for n in offered if layout in offered[n]})

    def fused_layouts(self) -> Iterator[Case]:
        """A fused operand is found from a position in the result, through the layouts of both.

        Each way of broadcasting it tends to have code of its own, so none is left to luck.
        """
        for base in self.supported.bases:
            if fused := [name for name in base.form.axes if name != parameter_of(name)]:
                offered = self.layouts_of(base)
                for name, layout in itertools.product((*fused, "out"), PERMUTED):
                    if layout in offered.get(name, ()):
                        yield self.vary(base, format=base.format, config=0).laid_out({name: layout})

    def values(self) -> Iterator[Case]:
        """Each pattern of values: in small cases, in whole and partial tiles, and in sums."""
        for fmt in self.supported.formats:
            for base in self.leading[:2]:
                for values in patterns(self.op, replace(base, format=fmt)):
                    for sizes in ({}, self.inner(base, 64 if base is self.main else 35)):
                        yield self.vary(base, sizes, format=fmt, values=values)
            for_sums = [it for it in patterns(self.op, self.main) if it in (*PROBES, "positive")]
            for values, size in itertools.product(for_sums, axis_sizes.SUMMED):
                for summed in self.summed(self.main):
                    yield self.vary(self.main, {summed: size}, format=fmt, values=values)
        for base in self.supported.bases:
            for case in (self.vary(base), self.vary(base, self.inner(base, 32))):
                offered = patterns(self.op, case)
                yield replace(case, values=self.rng.choice(offered))
                nan = ["nan"] if base.attrs else []  # An attribute may change what NaN does.
                for values in ("bits", *nan, *self.op.patterns):
                    yield replace(case, values=values)
        for values, dim in itertools.product(patterns(self.op, self.main), self.main.sizes):
            for size in (
                axis_sizes.FOR_OWN_PATTERNS
                if values in self.op.patterns
                else axis_sizes.FOR_EACH_PATTERN
            ):
                yield self.stretch(self.main, dim, size, format=self.main.format, values=values)

    def sequences(self) -> Iterator[Case]:
        """A call after another of its shape, which shows stale state; and autotuned calls."""
        for base, size in itertools.product(self.leading[:2], (0, 32)):
            for fmt in self.supported.formats:
                case = self.vary(base, self.inner(base, size) if size else {}, format=fmt)
                yield replace(case, before=replace(case, seed=case.seed + 1))
                if len(self.supported.tiles) > 1:
                    yield replace(case, config=None)
        if len(self.supported.tiles) > 1:
            yield self.vary(self.main, self.inner(self.main, 67), config=None)

    def mixtures(self) -> Iterator[Case]:
        """Sizes, layouts and values at random, for bugs that need several at once."""
        for _ in range(self.scaled(MIXED_SAMPLES)):
            base = self.rng.choice(
                self.supported.bases if self.rng.random() < ANY_FORM_CHANCE else self.leading
            )
            # Sizes up to 256 on a log scale, and a multiple of 8 for the vectorised paths.
            spans = [round(2 ** self.rng.uniform(0, 8)) for _ in range(4)]
            case = self.modest(base, [*spans, 8 * self.rng.randint(1, 24)])
            layouts = {
                name: self.rng.choice(offered)
                for name, offered in self.layouts_of(base).items()
                if offered and self.rng.random() < LAYOUT_CHANCE
            }
            values = self.rng.choice(["normal", self.rng.choice(patterns(self.op, case))])
            yield replace(case.laid_out(layouts), values=values)

    def spikes(self) -> Iterator[Case]:
        """One term that is dropped from a long sum is lost in its rounding, unless it is huge."""
        if SPIKES in self.op.patterns:
            for dim, size in itertools.product(inner_dims(self.main), axis_sizes.FOR_SPIKES):
                yield self.stretch(self.main, dim, size, values=SPIKES)

    def indexed(self) -> Iterator[Case]:
        """Many indices, and an axis so long that they need not share its entries."""
        own = [it for it in self.op.patterns if it == UNREAD]
        for base in self.leading[:2]:
            dims = {it for name in self.op.indices for it in base.form.dims_of.get(name, ())}
            for dim, size in itertools.product(base.sizes, axis_sizes.FOR_INDEX_COUNTS):
                for values in ("normal", *own) if dim in dims else ():
                    case = self.stretch(base, dim, size, values=values)
                    yield with_room_for_indices(case, self.space, 4 * MODEST_WORK)

    def structures(self) -> Iterator[Case]:
        """A few sequences or pages that span several tiles, in each of their patterns."""
        for name, structure in self.op.structures.items():
            counts = [dim for dim in own_dims(self.main, name) if dim not in structure.axis.dims]
            for values, (count, size), dim in itertools.product(
                ("normal", *structure.PATTERNS), axis_sizes.FOR_STRUCTURES, structure.axis.dims
            ):
                sizes = dict.fromkeys(counts, count)
                sizes[dim] = structure.axis.solved(dim, size, {**self.main.sizes, **sizes})
                yield self.vary(self.main, sizes, values=values)

    def vary(self, base: Case, sizes: Mapping[str, int] | None = None, **fixed: Any) -> Case:
        """`base` at other sizes, with whatever is not fixed drawn at random."""
        drawn: dict[str, Any] = {
            "format": self.rng.choice(self.supported.formats),
            "index_format": self.rng.choice([base.index_format, *self.supported.index_formats]),
            "config": self.rng.randrange(len(self.supported.tiles)),
            "seed": self.rng.getrandbits(31),
        }
        return self.space.fit(replace(self.resized(base, sizes or {}), **{**drawn, **fixed}))

    def resized(self, base: Case, sizes: Mapping[str, int]) -> Case:
        """At the nearest sizes that the kernel takes, since a declined case shows nothing."""
        limits = self.supported.limits
        return base.resized(
            {d: limits[d].nearest(n) if d in limits else n for d, n in sizes.items()}
        )

    def stretch(self, base: Case, dim: str, size: int, **fixed: Any) -> Case:
        """One axis at just `size`. The longer it is, the shorter the others."""
        thin = {d: 2 for d, n in base.sizes.items() if size > axis_sizes.LONG and is_free(n)}
        return self.vary(base.resized({**thin, dim: size}), **fixed)

    def modest(self, base: Case, sizes: Sequence[int], **fixed: Any) -> Case:
        """A case with each axis at one of `sizes`, or as near to that as its cost allows."""
        case = self.vary(base, **fixed)
        for dim in self.rng.sample(list(base.sizes), len(base.sizes)):
            size, step = self.rng.choice(sizes), base.sizes[dim]
            size = size if is_free(step) else -(-size // step) * step
            grown = self.space.fit(self.resized(case, {dim: size}))
            case = grown if work(self.op, grown) <= MODEST_WORK else case
        return case

    def inner(self, base: Case, size: int) -> dict[str, int]:
        """The last two axes of each operand at `size`, as far as a modest cost allows."""
        sizes: dict[str, int] = {}
        for dim in inner_dims(base):
            if (
                len(sizes) < 2
                or work(self.op, self.resized(base, {**sizes, dim: size})) < 4 * MODEST_WORK
            ):
                sizes[dim] = size
        return sizes

    def summed(self, base: Case) -> list[str]:
        """The dimensions along which the operator may sum."""
        if not self.op.accuracy.factors:
            return list(base.sizes) if "bits" in self.op.patterns else []
        name, axis = next(iter(self.op.accuracy.factors.items()))
        return [dim] if (dim := base.form.dims_of[name][axis]) in base.sizes else []

    def layouts_of(self, base: Case) -> dict[str, list[str]]:
        ranks = {name: len(axes) for name, axes in base.form.axes.items()}
        if self.supported.out:
            ranks["out"] = self.result_rank(base)
        if self.op.forward:
            ranks[GRAD_OUTPUT] = self.result_rank(base)

        def suited(name: str) -> list[str]:
            layouts = (it for it in self.supported.layouts if applies(it, name, ranks[name]))
            return [it for it in layouts if self.space.varies(name, it)]

        offered = {name: suited(name) for name in ranks}
        if self.supported.out_is_optional:
            offered["out"].append(ABSENT)
        return offered

    def result_rank(self, base: Case) -> int:
        if base.form not in self._result_ranks:
            op = self.op.forward or self.op
            (call,) = calls_of(op, replace(base, before=None), with_out=False)
            self._result_ranks[base.form] = len(op.results(call.arguments)[0].shape)
        return self._result_ranks[base.form]

    def some(self, items: Sequence[Item], count: int) -> list[Item]:
        return self.rng.sample(items, min(self.scaled(count), len(items)))

    def scaled(self, count: float) -> int:
        return max(round(count * self.space.effort), 1)


def with_room_for_indices(case: Case, space: SearchSpace, most_work: float = math.inf) -> Case:
    """With each indexed axis twice as long as its indices are many, as far as cost allows."""
    attrs = {**space.op.defaults, **case.attrs}
    for name, index in space.op.indices.items():
        if name not in case.shapes or (axis := index.axis_in(attrs)) is None:
            continue
        dim = case.form.dims_of[index.into][axis]
        if dim not in case.sizes or dim in case.form.dims_of[name]:
            continue
        size = 2 * math.prod(case.shapes[name]) + 1
        while size > 2 * case.sizes[dim]:
            roomy = space.fit(case.resized({dim: size}))
            if most_work == math.inf or work(space.op, roomy) <= most_work:
                case = roomy
                break
            size = size // 2 | 1
    return case


def is_free(base_size: int) -> bool:
    """Whether an axis may have any size. Discovery gives the others a power of two above 2."""
    return base_size < 4 or base_size in (5, 7)


def inner_dims(case: Case) -> list[str]:
    """The dimensions among the last two axes of some operand, which is where tiles lie."""
    inner = {axis for axes in case.form.dims_of.values() for axis in axes[-2:]}
    return [dim for dim in case.sizes if dim in inner]
