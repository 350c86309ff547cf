"""Finds the smallest and simplest case that still fails in the same way."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from kerncheck.cases.case import AS_GIVEN, EXAMPLE, Case
from kerncheck.cases.dims import next_pow2
from kerncheck.cases.layouts import LAYOUTS, applies
from kerncheck.cases.plan import Supported
from kerncheck.cases.space import SearchSpace
from kerncheck.cases.structured import shrunk
from kerncheck.ops.base.form import Form
from kerncheck.ops.base.op import Op

SMALL_SIZES = sorted(
    {*range(1, 10)}
    | {3 << power for power in range(2, 9)}
    | {(1 << power) + step for power in range(4, 17) for step in (0, 1, 2)}
)
"""Sizes at and just past common tiles. Each is tried, as failure need not be monotonic."""
FLATTENED = range(65, 1 << 22)
"""The volumes worth moving onto one axis: above what shrinks at once, below what is slow."""

Reproduce = Callable[[Case], Case | None]
"""Gives the case, perhaps with another seed, if it fails in the way that is being explained."""
Clears = Callable[[Case], object]
"""Whether a case is seen to pass, and so vouches for the shorter ones."""


def shrink(
    case: Case,
    space: SearchSpace,
    supported: Supported,
    reproduce: Reproduce,
    clears: Clears | None = None,
) -> Case:
    def attempt(candidate: Case) -> Case | None:
        return reproduce(candidate) if space.admits(candidate) else None

    while True:
        start = case
        while simpler := next(
            filter(None, map(attempt, _simpler(space.op, case, supported))), None
        ):
            case = simpler
        case = _shorten_earlier_call(shortened(case, space, reproduce, clears), attempt)
        if case == start:
            return case


def shortened(
    case: Case, space: SearchSpace, reproduce: Reproduce, clears: Clears | None = None
) -> Case:
    """With each dimension as short as it can be. The cases that this tries start out cheap."""
    for dim in sorted(case.sizes, key=lambda dim: case.sizes[dim]):
        case = _shorten(case, dim, lambda it: reproduce(it) if space.admits(it) else None, clears)
    return case


def just_below(case: Case) -> Iterator[Case]:
    """Cases at which a long axis may begin to fail, though an unlucky draw hid that before."""
    for dim, size in case.sizes.items():
        unit = case.form.multiples[dim]
        sizes = {next_pow2(size) // 2 + unit, size - unit}
        yield from (case.resized({dim: it}) for it in sorted(sizes) if 16 < it < size)


def _simpler(op: Op, case: Case, supported: Supported) -> Iterator[Case]:
    """Cases that are each strictly simpler in one way."""
    if case.is_sampled:
        yield replace(case, is_sampled=False)
    if case.before:
        yield replace(case, before=None)
    yield from (case.laid_out({name: "contiguous"}) for name in case.layouts)
    if case.values != "normal":
        yield replace(case, values="normal")
    if case.values == AS_GIVEN:
        yield replace(case, values=EXAMPLE)
    yield from shrunk(op, case)
    if case.config != 0:
        yield replace(case, config=0)
    if supported.bases and not case.before:
        if case.format != supported.formats[0]:
            yield replace(case, format=supported.formats[0])
        if case.index_format != supported.index_formats[0]:
            yield replace(case, index_format=supported.index_formats[0])
        yield from _other_forms(case, supported)
    for name, layout in case.layouts.items():
        simplest = LAYOUTS[1]
        if layout in LAYOUTS[2:] and applies(simplest, name, len(case.shapes.get(name, ()))):
            yield case.laid_out({name: simplest})
    long = [dim for dim, size in case.sizes.items() if size > case.form.multiples[dim]]
    if len(long) > 1:
        # All at once, for kernels that want equal sizes, or that see only the number of elements.
        ones = {dim: case.form.multiples[dim] for dim in long}
        yield case.resized(ones)
        yield case.resized({dim: -(-case.sizes[dim] // 2) for dim in long})
        volume = math.prod(case.sizes[dim] for dim in long)
        if volume in FLATTENED:
            yield from (case.resized({**ones, dim: volume}) for dim in reversed(long))


def _other_forms(case: Case, supported: Supported) -> Iterator[Case]:
    forms = [base.form for base in supported.bases]

    def complexity(form: Form) -> tuple[int, int, int]:
        place = forms.index(form) if form in forms else len(forms)
        return sum(map(len, form.axes.values())), len(form.attrs), place

    longest = max(case.sizes.values(), default=1)
    for form in sorted(forms, key=complexity):
        if complexity(form) < complexity(case.form):
            sizes = {**form.multiples, **case.sizes}
            yield case.reformed(form, sizes)
            if longest not in [sizes[dim] for dim in form.dims]:
                yield from (case.reformed(form, {**sizes, dim: longest}) for dim in form.dims)


def _shorten_earlier_call(case: Case, attempt: Reproduce) -> Case:
    """Shortens the call before, in the dimensions that it does not share with the failing one."""

    def attempt_after(earlier: Case) -> Case | None:
        return earlier if attempt(replace(case, before=earlier)) else None

    earlier = case.before
    for dim, size in earlier.sizes.items() if earlier else ():
        if earlier and size != case.sizes.get(dim):
            earlier = _shorten(earlier, dim, attempt_after)
    return attempt(replace(case, before=earlier)) or case if earlier else case


def _shorten(case: Case, dim: str, attempt: Reproduce, clears: Clears | None = None) -> Case:
    unit, passing = case.form.multiples[dim], 0
    sizes = [size for size in SMALL_SIZES if size * unit < case.sizes[dim]]
    if clears and sizes and clears(case.resized({dim: sizes[-1] * unit})):
        sizes = sizes[-1:]
    for size in sizes:
        if shorter := attempt(case.resized({dim: size * unit})):
            case = shorter
            break
        passing = size
    while case.sizes[dim] // unit - passing > 1:
        size = (passing + case.sizes[dim] // unit) // 2
        if shorter := attempt(case.resized({dim: size * unit})):
            case = shorter
        else:
            passing = size
    return case
