"""Chooses among cases when only a few can be run, as for a model with many weights."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from kerncheck.cases.call import strided_operands
from kerncheck.cases.case import Case
from kerncheck.cases.dims import is_pow2


def varied_first(cases: Sequence[Case], work: Callable[[Case], int]) -> list[Case]:
    """Each next case has the most that is new for its work. Those with nothing new come last."""
    traits = {case: {*_manners(case), *_sizes(case)} for case in cases}
    works, firsts = {case: work(case) + 1 for case in cases}, []
    while traits := {case: new for case, new in traits.items() if new}:
        firsts.append(best := max(traits, key=lambda it: len(traits[it]) / works[it]))
        traits = {case: new - traits[best] for case, new in traits.items()}
    return list(dict.fromkeys([*firsts, *cases]))


def unlike(cases: Iterable[Case], taken: Iterable[Case]) -> Iterator[Case]:
    """One case for each layout, pattern of values, format or config that none `taken` has."""
    seen = {manner for case in taken for manner in _manners(case)}
    for case in cases:
        if not seen >= (own := set(_manners(case))):
            seen |= own
            yield case


def _manners(case: Case) -> Iterator[Hashable]:
    yield from ((name, case.layouts[name]) for name in strided_operands(case))
    yield from (("values", case.values), ("format", case.format), ("config", case.config))
    yield "follows a call", bool(case.before)


def _sizes(case: Case) -> Iterator[Hashable]:
    return ((dim, size.bit_length(), is_pow2(size)) for dim, size in case.sizes.items())
