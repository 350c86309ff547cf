"""Proposes the conditions that may explain a failure."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from kerncheck.cases.call import footprint, is_valid
from kerncheck.cases.case import Case
from kerncheck.cases.dims import is_pow2, next_pow2
from kerncheck.cases.plan import Supported
from kerncheck.cases.values import ORDINARY
from kerncheck.diagnosis import conditions as c
from kerncheck.diagnosis.conditions import Condition, Dim, Size
from kerncheck.diagnosis.form_conditions import (
    AttributeIn,
    Given,
    RankIs,
    form_conditions,
)
from kerncheck.diagnosis.shrink import SMALL_SIZES
from kerncheck.engine.results import Result
from kerncheck.formats import FORMATS
from kerncheck.frozen import Frozen
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.structure import Fact
from kerncheck.reference.structures.counts import EQUAL

Passing = Callable[[Case], Result | None]
"""Runs a case, and gives its result if that lacks the failure being explained."""

AXIS_ATTRIBUTES = ("dim", "axis")
STEPS = tuple(2 << power for power in range(12))
"""The usual widths of vectors and tiles."""
TINY = 4
"""Sizes up to this are never taken for a tile's boundary."""
WIDEST_VECTOR = 64
"""In elements. It bounds the remainders that are tried, and the cases that are made square."""
WIDEST_GUESS = 256
"""Few planned sizes are multiples of more, so only an experiment can show such a step."""
ROUND_SIZE = 128
"""Chance would hardly make rare values first turn up at a power of two this large."""
ROOM_FOR_TILES = 1 << 19
"""The elements to which a small case may grow when its sizes are rounded up to whole tiles."""
PATTERNS_WITHOUT: dict[Fact, tuple[str, ...]] = {
    "repeated": ("distinct-indices", "consecutive-indices"),
    "unsorted": ("sorted-indices", "consecutive-indices"),
    "empty": (EQUAL,),
}


def non_default(failure: Result, supported: Supported, passing: Passing) -> Condition | None:
    """A layout, autotuning or a value pattern that survived shrinking, and so is the trigger."""
    case = failure.case
    condition: c.LaidOut | c.Autotuned | c.ValuesAre | None = None
    if supported.has_other_layouts(case):
        condition = c.LaidOut()
    elif case.config is None:
        condition = c.Autotuned()
    elif case.values not in ORDINARY:
        condition = c.ValuesAre(case.values)
    return condition and replace(condition, contrast=passing(condition.undo(case)))


def by_experiment(
    op: Op, failure: Result, supported: Supported, passing: Passing
) -> list[Condition]:
    """Those that hold of a shrunk case and whose undoing makes it pass, the likelier first."""
    derived = list(_derived_sizes(op, failure.case, supported))
    candidates = (
        *_formats(failure, supported, passing),
        *_powers_of_two(failure.case, passing),
        *_multiples(op, failure, derived, passing),
        *(it for dim in failure.case.sizes for it in _lengths(dim, failure, derived, passing)),
        *_comparisons(failure, derived, passing),
        *_configs(failure, supported, passing),
        *_forms(failure.case, supported, passing),
        *_indices(failure, supported, passing),
    )
    return [
        it for it in candidates if it.holds(failure) and it.contrast and not it.holds(it.contrast)
    ]


def _derived_sizes(op: Op, case: Case, supported: Supported) -> Iterator[Size]:
    """What a kernel sees as one size, though no one dimension is that in every form."""
    first = next(iter(op.operands))
    for attribute in AXIS_ATTRIBUTES:
        if attribute in op.signature.parameters:
            yield c.AxisLength(first, attribute, op.defaults.get(attribute))
    yield c.OutputSize(op)
    yield c.Rows(first)
    for operand, axes in case.form.axes.items():
        others = [base.form.axes.get(operand, ()) for base in supported.bases]
        for axis in range(-len(axes), 0):
            if any(len(other) >= -axis and other[axis] != axes[axis] for other in others):
                yield c.AxisLength(operand, "", axis)


def by_observation(failed: Sequence[Result], passed: Sequence[Result]) -> Iterator[Condition]:
    """Those that the failures suggest when no further case can be run, the likelier first."""
    cases = [result.case for result in failed]
    yield from (c.FormatIn((case.format,)) for case in cases)
    yield from (c.IndexFormatIs(case.index_format) for case in cases)
    yield from (c.ValuesAre(case.values) for case in cases if case.values not in ORDINARY)
    yield from (RankIs("", case.form.rank) for case in cases)
    for result, case in zip(failed, cases, strict=True):
        yield from map(c.IndicesAre, sorted(result.index_facts))
        yield from map(Given, case.form.axes)
        yield from (AttributeIn(name, (value,)) for name, value in case.form.attrs.items())
        yield from (c.Equals(Dim(dim), 0, dim) for dim, size in case.sizes.items() if not size)
    yield from (c.Strided((name,)) for name in sorted({n for it in failed for n in it.strided}))
    yield from (c.LaidOut(layouts=(it,)) for case in cases for it in case.layouts.values())
    dims = dict.fromkeys(Dim(dim) for case in cases for dim in case.sizes)
    yield from (
        c.NotMultiple(((dim, step),)) for dim in dims for step in STEPS if step <= WIDEST_GUESS
    )
    for dim in dims:
        yield from (c.Above(dim, edge) for edge in sorted(set(map(dim.of, passed)), reverse=True))


def for_rare_values(condition: Condition) -> Condition:
    """A failure that needs rare values shows first at some size by chance, which is no edge."""
    is_round = condition.edge >= ROUND_SIZE and is_pow2(condition.edge)
    if condition.subject != "size" or condition.edge <= TINY or is_round:
        return condition
    return c.ForSomeValues(condition)


def _formats(failure: Result, supported: Supported, passing: Passing) -> Iterator[Condition]:
    case = failure.case

    def only_hides(fmt: str) -> bool:
        """A coarser format's budget has room for a slight error, until long axes are doubled."""
        if not failure.is_slight or FORMATS[fmt].digits >= FORMATS[case.format].digits:
            return False
        doubled = case.resized({dim: 2 * size for dim, size in case.sizes.items() if size > 16})
        return not passing(replace(doubled, format=fmt))

    others = [fmt for fmt in supported.formats if fmt != case.format]
    contrasts = {fmt: passing(replace(case, format=fmt)) for fmt in others}
    right = tuple(fmt for fmt in others if contrasts[fmt] and not only_hides(fmt))
    for good in filter(None, dict.fromkeys([right, *((fmt,) for fmt in right)])):
        bad = tuple(fmt for fmt in supported.formats if fmt not in good)
        yield c.FormatIn(bad, good, contrast=contrasts[good[0]])


def _powers_of_two(case: Case, passing: Passing) -> Iterator[Condition]:
    sizes = {dim: next_pow2(size) for dim, size in case.sizes.items() if size and not is_pow2(size)}
    if not sizes or not passing(case.resized(sizes)):
        return
    for dim in list(sizes):
        if passing(case.resized({d: n for d, n in sizes.items() if d != dim})):
            del sizes[dim]
    yield c.NotPowerOfTwo(tuple(sizes), contrast=passing(case.resized(sizes)))


def _multiples(
    op: Op, failure: Result, derived: Sequence[Size], passing: Passing
) -> Iterator[Condition]:
    case = failure.case
    tiles = [size for size in failure.settings.values() if isinstance(size, int) and size > 1]
    steps = sorted({*STEPS, *tiles})
    room = max(ROOM_FOR_TILES, 4 * footprint(op, case))

    def rounded(multiples: Mapping[str, int]) -> Result | None:
        whole = c.rounded_up(case, multiples)
        return passing(whole) if is_valid(op, whole) and footprint(op, whole) <= room else None

    groups = [[dim] for dim in case.sizes] + [list(case.sizes)]
    tries = (dict.fromkeys(group, step) for group in groups for step in steps)
    needed = next(filter(rounded, tries), None)
    if not needed or case.is_empty:
        return
    for dim in needed:
        needed[dim] = next(step for step in (1, *steps) if rounded({**needed, dim: step}))
    if not (multiples := {dim: step for dim, step in needed.items() if step > 1}):
        return
    # An error that merely fades with size goes away at any large size, multiple or not.
    beyond = {dim: c.rounded_up(case, multiples).sizes[dim] + 1 for dim in multiples}
    if min(multiples.values()) >= WIDEST_VECTOR and passing(case.resized(beyond)):
        return
    contrast = rounded(multiples)
    yield c.NotMultiple(tuple((Dim(d), step) for d, step in multiples.items()), contrast=contrast)
    if len(multiples) == 1:
        (step,) = multiples.values()
        yield from (c.NotMultiple(((size, step),), contrast=contrast) for size in derived)


def _lengths(
    dim: str, failure: Result, derived: Sequence[Size], passing: Passing
) -> Iterator[Condition]:
    case = failure.case
    length, unit = case.sizes[dim], case.form.multiples[dim]
    longer = passing(c.lengthened(case, dim))
    if length <= unit:
        yield c.Equals(Dim(dim), length, dim, contrast=longer)
        return
    smaller = [unit * size for size in reversed(SMALL_SIZES) if unit * size < length - unit]
    # The size just below may fail for another reason, so a few more are tried.
    tries = (passing(case.resized({dim: size})) for size in (length - unit, *smaller[:6]))
    if shorter := next(filter(None, tries), None):
        for size in (Dim(dim), *(it for it in derived if it.of(shorter) > TINY)):
            # Between the two lie sizes that are within this limit, if past another.
            is_far = failure.is_at_limit and shorter.case.sizes[dim] < length - unit
            bound = size.of(failure) - 1 if is_far else size.of(shorter)
            yield c.Above(size, bound, contrast=shorter)
    vectors = [step for step in reversed(STEPS) if step <= WIDEST_VECTOR]
    for size, step in itertools.product((Dim(dim), *derived), vectors):
        if size.of(failure) > step // 2 + 1:
            yield c.Equals(size, size.of(failure) % step, dim, modulo=step, contrast=longer)


def _comparisons(failure: Result, derived: Sequence[Size], passing: Passing) -> Iterator[Condition]:
    dims = list(map(Dim, failure.case.sizes))
    if all(dim.of(failure) <= WIDEST_VECTOR for dim in dims):
        for long, short in itertools.product(dims, (*dims, *derived)):
            if long.of(failure) > short.of(failure):
                yield c.Exceeds(long, short, contrast=passing(c.levelled(failure.case)))


def _configs(failure: Result, supported: Supported, passing: Passing) -> Iterator[Condition]:
    case = failure.case
    results = [passing(replace(case, config=config)) for config in range(len(supported.tiles))]
    if contrast := next(filter(None, results), None):
        bad = [config for config, result in enumerate(results) if not result]
        bad.sort(key=lambda config: config != case.config)
        changed = {k: v for k, v in failure.settings.items() if contrast.settings.get(k) != v}
        name = next((it.names[it.chosen] for it in failure.trace.tuners if it.names), "")
        yield c.ConfigIn(tuple(bad), Frozen(changed), name, contrast=contrast)


def _forms(case: Case, supported: Supported, passing: Passing) -> Iterator[Condition]:
    results = [
        passing(case.reformed(it.form, {**it.sizes, **case.sizes})) for it in supported.bases
    ]
    passed = list(filter(None, results))
    bad = [base.form for base, result in zip(supported.bases, results, strict=True) if not result]
    for condition in form_conditions(case.form, [it.case.form for it in passed], bad):
        contrasts = itertools.filterfalse(condition.holds, passed)
        nearest = min(contrasts, key=lambda it: it.case.form.axes != case.form.axes, default=None)
        yield replace(condition, contrast=nearest)


def _indices(failure: Result, supported: Supported, passing: Passing) -> Iterator[Condition]:
    case = failure.case
    for other in supported.index_formats:
        if other != case.index_format:
            contrast = passing(replace(case, index_format=other))
            yield c.IndexFormatIs(case.index_format, contrast=contrast)
    # Distinct indices need an axis as long as the index, and that alone must not make it pass.
    roomy = c.levelled(case) if max(case.sizes.values(), default=1) <= WIDEST_VECTOR else case
    for fact, patterns in PATTERNS_WITHOUT.items():
        if fact not in failure.index_facts:
            continue
        if not ((control := passing(roomy)) and fact in control.index_facts):
            contrasts = (passing(replace(roomy, values=it)) for it in patterns)
            yield c.IndicesAre(fact, contrast=next(filter(None, contrasts), None))
