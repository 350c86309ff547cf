"""Fits a plan to its budget of elements, by making cases cheaper rather than dropping them."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from kerncheck.cases.call import work
from kerncheck.cases.case import Case
from kerncheck.cases.cheaper import longest_dim, shorter, thinner, thinnest
from kerncheck.cases.dims import is_pow2
from kerncheck.cases.plan import MODEST_WORK, TINY_WORK, priority
from kerncheck.cases.space import SearchSpace
from kerncheck.engine.budget import TOO_LARGE, Budget, Planned
from kerncheck.engine.variety import unlike, varied_first
from kerncheck.ops.base.form import Form

NEVER_THINNED = MODEST_WORK // 4
"""At normal effort. Thinning a case of less work would save little."""
CHEAPEST_SHARE, LONGEST_SHARE = 0.7, 0.2
"""Of a budget that is too small even for thin cases. What is left goes to shortened ones."""
LEAST_SHORTENED = 4 * TINY_WORK
"""A case that was cut to less would only repeat the tiny ones."""


def affordable(
    cases: Sequence[Case], favoured: Collection[Case], space: SearchSpace, budget: Budget
) -> tuple[list[Planned], list[Case]]:
    """The plan, and the cases that it has in a cheaper version. A plan that fits is not changed.

    Its tiny and `favoured` cases stay first. Those, and the longest on each axis, get more steps.
    """
    plan = _Plan(space, budget)
    thin, fits = plan.thinned(cases)
    # With a few sampled cases in all, those at the tiles would only repeat discovery's.
    favoured = () if budget.is_sampled else favoured
    favoured = {it for case, it in zip(cases, thin, strict=True) if case in favoured}
    thin.sort(key=lambda it: priority(space.op, it, it in favoured))
    if is_chosen := not fits and bool(space.op.real_sizes):
        thin = varied_first(thin, plan.work)
    room = budget.total * (1 if fits else CHEAPEST_SHARE)
    left = [case for case in thin if not plan.take(case, room)]
    plan.take_longest(left, plan.spent + budget.total * LONGEST_SHARE)
    left = [case for case in left if not plan.has(case)]
    untested = plan.take_shortened(left)
    untested = list(unlike(untested, plan.taken.values())) if is_chosen else untested
    favoured |= {*{_long_axis(it): it for it in sorted(plan.taken.values(), key=_length)}.values()}
    example = [space.example] if space.example and space.example.is_sampled else []
    planned = [
        *(Planned(it, budget.steps(it in favoured)) for it in (*plan.taken.values(), *example)),
        *(Planned(it, 0, budget.objection(it) or TOO_LARGE) for it in untested),
    ]
    kept = {it.case for it in planned}
    return planned, [case for case in cases if case not in kept]


class _Plan:
    def __init__(self, space: SearchSpace, budget: Budget) -> None:
        self.space, self.budget, self.work = space, budget, partial(work, space.op)
        self.taken: dict[Case, Case] = {}
        """By the same case without its seed."""
        self.spent = 0

    def has(self, case: Case) -> bool:
        return replace(case, seed=0) in self.taken

    def take(self, case: Case, room: float) -> bool:
        """Whether it is in the plan now, which then costs no more than `room`."""
        if self.has(case):
            return True
        spent = self.spent + self.work(case)
        if spent > min(room, self.budget.total) or self.budget.objection(case):
            return False
        self.taken[replace(case, seed=0)], self.spent = case, spent
        return True

    def thinned(self, cases: Sequence[Case]) -> tuple[list[Case], bool]:
        """The cases, with as few of the costliest thinned as make all fit; and whether all do."""
        thin, most = list(cases), self.budget.largest
        while True:
            thin = [it if self.work(it) <= most else self._thinned(it, most) for it in thin]
            cost = sum(self.work(it) for it in thin if not self.budget.objection(it))
            if (fits := cost <= self.budget.total) or most <= NEVER_THINNED * self.budget.effort:
                return thin, fits
            most /= 4

    def _thinned(self, case: Case, most: float) -> Case:
        """A saving of less than half is not worth the risk that the kernel declines it."""
        thin = [it for it in thinner(case, self.space) if 2 * self.work(it) <= self.work(case)]
        return next((it for it in thin if self.work(it) <= most), thin[-1] if thin else case)

    def take_longest(self, cases: Sequence[Case], room: float) -> None:
        """Of each ladder, the longest case that its part of the `room` allows."""
        ladders = sorted(_ladders(cases, self.taken), key=lambda it: self.work(it[-1]))
        for place, ladder in enumerate(ladders):
            part = self.spent + (room - self.spent) / (len(ladders) - place)
            any(self.take(case, part) for case in reversed(ladder))

    def take_shortened(self, cases: Sequence[Case]) -> list[Case]:
        """Gives those that cannot be cut to fit."""
        each = (self.budget.total - self.spent) / max(len(cases), 1)
        each = min(max(each, LEAST_SHORTENED), MODEST_WORK)

        def shortened(case: Case) -> Case:
            cuts = (it for it in shorter(case, self.space) if self.work(it) <= each)
            return next((it for it in cuts if not self.budget.objection(it)), case)

        return [case for case in cases if not self.take(shortened(case), self.budget.total)]


def bounding(
    replaced: Mapping[Case, str], judged: Iterable[Case], space: SearchSpace
) -> dict[Case, str]:
    """Of the cases that were `replaced` by cheaper ones, the first past all that were judged.

    These count as untested, for the same reasons, so that the headline bounds each such axis. They
    are plain and thin, so that no bound on layouts, values or elements leaves them out instead.
    """
    firsts = (min(it, key=_is_special) for it in _ladders(replaced, judged))
    return {thinnest(case, space): replaced[case] for case in firsts}


def _is_special(case: Case) -> bool:
    return bool(case.layouts) or case.values != "normal"


def _ladders(cases: Iterable[Case], known: Iterable[Case]) -> list[list[Case]]:
    """For each axis, the cases that are longer there than any `known`, the shortest first.

    Powers of two make a ladder of their own, as they may be all that the kernel takes.
    """
    longest: defaultdict[Hashable, int] = defaultdict(int)
    for case in known:
        for dim, size in case.sizes.items():
            axis = _axis(case.form, dim)
            longest[axis] = max(longest[axis], size)
    ladders: defaultdict[Hashable, list[Case]] = defaultdict(list)
    for case in sorted(cases, key=_length):
        if (size := _length(case)) > longest[axis := _long_axis(case)]:
            ladders[axis, is_pow2(size)].append(case)
    return list(ladders.values())


def _length(case: Case) -> int:
    return max(case.sizes.values(), default=0)


def _long_axis(case: Case) -> Hashable:
    return _axis(case.form, longest_dim(case))


@cache
def _axis(form: Form, dim: str) -> Hashable:
    """With the operands that have it, as it may cost far more in a form where they share it."""
    return dim, *(name for name, dims in form.dims_of.items() if dim in dims)
