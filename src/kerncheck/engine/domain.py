"""The domain that a headline states.

It holds of the cases that were judged, and of none that was declined, skipped or left untested.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from kerncheck.cases.call import largest_tensor
from kerncheck.cases.dims import is_pow2
from kerncheck.cases.layouts import LAYOUTS
from kerncheck.cases.space import ANY_SIZE, SearchSpace
from kerncheck.cases.wording import counted, either
from kerncheck.engine.results import Result

MOST_NAMED = 3
NEW_BOUND_WEIGHT = 0.95
"""A bound on one more axis lengthens the headline, so it has to keep clearly more cases."""
ELEMENTS, NON_EMPTY = "the elements", "non-empty"
MOST_LISTED_SIZES = 5
"""So few sizes are no evidence for a rule such as "a power of two", and are listed."""


@dataclass(frozen=True)
class Rule:
    words: str
    admits: Callable[[Result], bool]
    is_due: bool = False
    """Whether it is stated even if it leaves out no case, since no other kind of case was tried."""
    bounded: str = ""
    """For an upper bound, the size that it bounds."""


def domain_of(judged: Sequence[Result], gaps: Sequence[Result], space: SearchSpace) -> list[str]:
    """The fewest simple rules that leave out the `gaps`, and an exception for the rest."""
    rules: list[Rule] = []

    def adopt(*candidates: Rule) -> None:
        nonlocal gaps
        for rule in candidates:
            if rule.is_due or not all(map(rule.admits, gaps)):
                rules.append(rule)
                gaps = list(filter(rule.admits, gaps))

    if not judged:
        return []
    adopt(*_formats(judged, space), *_forms(judged, space))
    adopt(*_shapes(judged, gaps, space), *_layouts(judged, space))
    adopt(*_configs(judged, gaps))
    refused = [it for it in gaps if it.outcome != "untested" and not it.case.is_empty]
    adopt(*_sizes(judged, refused, space))
    adopt(Rule(NON_EMPTY, lambda it: not it.case.is_empty))
    adopt(*_finite(gaps))
    for bound in _largest(judged, [it for it in gaps if it.outcome == "untested"], space):
        rules[:] = [it for it in rules if it.bounded != bound.bounded]  # It is the tighter.
        adopt(bound)
    adopt(*_exceptions(gaps))
    return [rule.words for rule in rules]


def _among(
    words: str, feature: Callable[[Result], object], values: Collection[object], is_due: bool
) -> Rule:
    return Rule(words, lambda result: feature(result) in values, is_due)


def _formats(judged: Sequence[Result], space: SearchSpace) -> Iterator[Rule]:
    formats = [name for name in space.formats if any(it.case.format == name for it in judged)]
    yield _among(", ".join(formats), lambda it: it.case.format, formats, True)
    if space.op.indices and len(indices := {it.case.index_format for it in judged}) == 1:
        yield _among(f"{min(indices)} indices", lambda it: it.case.index_format, indices, True)


def _forms(judged: Sequence[Result], space: SearchSpace) -> Iterator[Rule]:
    ranks = sorted({it.case.form.rank for it in judged})
    words, is_narrow = either((f"{it}-D" for it in ranks), "and"), {*ranks} != space.op.ranks
    yield _among(words, lambda it: it.case.form.rank, ranks, is_narrow)
    for name in dict.fromkeys(name for form in space.forms for name in form.attrs):
        yield _attribute(name, judged, space)


def _attribute(name: str, judged: Sequence[Result], space: SearchSpace) -> Rule:
    def value(result: Result) -> object:
        return result.case.form.attrs.get(name, space.op.defaults.get(name))

    values = list(dict.fromkeys(map(value, judged)))
    return _among(f"{name}={either(map(repr, values))}", value, values, name in space.attrs)


def _shapes(judged: Sequence[Result], gaps: Sequence[Result], space: SearchSpace) -> Iterator[Rule]:
    yield from (Rule(f"{name}[{it}]", lambda _: True, True) for name, it in space.shapes.items())
    shapes = {it.case.form.axes for it in judged}
    lost = {it.case.form.axes for it in gaps} - shapes
    words = f"{len(shapes)} of {len(shapes) + len(lost)} combinations of shapes"
    yield _among(words, lambda it: it.case.form.axes, shapes, False)


def _layouts(judged: Sequence[Result], space: SearchSpace) -> Iterator[Rule]:
    strided = {name for it in judged for name in it.strided}
    layouts = {layout for it in judged for layout in it.layouts}
    if not strided:
        yield Rule("contiguous", lambda it: not it.strided, is_due=True)
    elif len(space.layouts) < len(LAYOUTS):
        names = ["contiguous", *(it for it in LAYOUTS if it in layouts)]
        words = either(names) if len(names) <= MOST_NAMED else counted(len(names), "layout")
        yield Rule(words, lambda it: it.layouts <= layouts, is_due=True)
    operands = dict.fromkeys([*(name for form in space.forms for name in form.axes), "out"])
    yield from (_contiguous(name) for name in operands if name not in strided)
    if len(others := [it for it in space.layouts[1:] if it not in layouts]) <= 2 * MOST_NAMED:
        yield from map(_without_layout, others)


def _contiguous(operand: str) -> Rule:
    return Rule(f"{operand} contiguous", lambda it: operand not in it.strided)


def _without_layout(layout: str) -> Rule:
    return Rule(f"not {layout}", lambda it: layout not in it.layouts)


def _configs(judged: Sequence[Result], gaps: Sequence[Result]) -> Iterator[Rule]:
    lost = {it.case.config for it in gaps} - {it.case.config for it in judged} - {None}
    numbers = sorted(it for it in lost if it is not None)
    named = f"config {either(map(str, numbers))}"
    words = named if len(lost) <= MOST_NAMED else counted(len(lost), "config")
    yield Rule(f"without {words}", lambda it: it.case.config not in lost)


def _sizes(judged: Sequence[Result], gaps: Sequence[Result], space: SearchSpace) -> list[Rule]:
    """The declared limits, and then whichever rule leaves out the most, while one does."""
    dims = dict.fromkeys(dim for it in judged for dim in it.case.sizes)
    candidates = [rule for dim in dims for rule in _rules_of_size(dim, judged, space)]
    candidates.append(
        _at_most(ELEMENTS, max(_measures(it, space)[ELEMENTS] for it in judged), space)
    )
    chosen = [rule for rule in candidates if rule.is_due]
    while gaps := [it for it in gaps if all(rule.admits(it) for rule in chosen)]:
        best = min(candidates, key=lambda rule: sum(map(rule.admits, gaps)), default=None)
        if best is None or all(map(best.admits, gaps)):
            break
        chosen.append(best)
    return [rule for rule in candidates if rule in chosen]


def _rules_of_size(dim: str, judged: Sequence[Result], space: SearchSpace) -> Iterator[Rule]:
    def rule(words: str, test: Callable[[int], bool], is_due: bool) -> Rule:
        return Rule(words, lambda it: dim not in it.case.sizes or test(it.case.sizes[dim]), is_due)

    sizes = sorted({it.case.sizes[dim] for it in judged if dim in it.case.sizes})
    least, most, step, declared = sizes[0], sizes[-1], math.gcd(*sizes), space.dim(dim)
    is_run = len(sizes) == most - least + 1 > 1
    if len(sizes) <= MOST_LISTED_SIZES and not is_run:
        is_declared = declared != ANY_SIZE
        yield rule(f"{dim}={either(map(str, sizes))}", sizes.__contains__, is_declared)
        return
    if not is_run and all(map(is_pow2, sizes)):
        yield rule(f"{dim} a power of two", is_pow2, declared.pow2 or declared.multiple > 1)
    elif step > 1:
        yield rule(f"{dim} a multiple of {step}", lambda it: it % step == 0, declared.multiple > 1)
    yield rule(f"{dim} >= {least}", lambda it: it >= least, declared.low > 1)
    yield _at_most(dim, most, space, declared.high is not None)


def _finite(gaps: Sequence[Result]) -> Iterator[Rule]:
    """Only for a line that refuses nothing else. Another merely met such values by chance."""
    others = {it.source for it in gaps if not it.refused_non_finite}
    if any(it.refused_non_finite and it.source not in others for it in gaps):
        yield Rule("finite values", lambda it: not it.refused_non_finite)


def _largest(
    judged: Sequence[Result], untested: Sequence[Result], space: SearchSpace
) -> Iterator[Rule]:
    """The largest sizes that were judged, below every case that was too costly to run.

    Each such case is left out by a bound on its elements or on one of its axes, whichever keeps
    the most judged cases.
    """

    known = [_measures(result, space) for result in judged]
    bounds: dict[str, int] = {}
    for gap in sorted((_measures(it, space) for it in untested), key=lambda it: it[ELEMENTS]):
        if any(gap.get(name, 0) > most for name, most in bounds.items()):
            continue
        kept = {name: [it for it in known if it.get(name, 0) < gap[name]] for name in gap}
        weights = {it: 1 if it in (ELEMENTS, *bounds) else NEW_BOUND_WEIGHT for it in gap}
        best = max(gap, key=lambda name: weights[name] * len(kept[name]))
        if most := max((it.get(best, 0) for it in kept[best]), default=0):
            known, bounds[best] = kept[best], most
    for name in sorted(bounds, key=lambda it: it == ELEMENTS):
        yield _at_most(name, bounds[name], space)


def _measures(result: Result, space: SearchSpace) -> dict[str, int]:
    return {ELEMENTS: largest_tensor(space.op, result.case), **result.case.sizes}


def _at_most(name: str, most: int, space: SearchSpace, is_due: bool = False) -> Rule:
    words = f"up to {counted(most, 'element')}" if name == ELEMENTS else f"{name} <= {most}"
    return Rule(words, lambda it: _measures(it, space).get(name, 0) <= most, is_due, bounded=name)


def _exceptions(gaps: Sequence[Result]) -> Iterator[Rule]:
    """For what no simple rule describes: the lines that refuse it, or else a count."""
    sites = list(dict.fromkeys(it.site for it in gaps if it.outcome == "declined" and it.site))
    named = sites if len(sites) <= MOST_NAMED else [*sites[:2], f"{len(sites) - 2} other lines"]
    yield Rule(f"unless declined at {either(named)}", lambda it: it.site not in sites)
    for outcome in dict.fromkeys(it.outcome for it in gaps):
        cases = {it.case for it in gaps if it.outcome == outcome and it.site not in sites}
        yield _except(cases, outcome)


def _except(cases: Collection[object], outcome: str) -> Rule:
    return Rule(f"except {counted(len(cases), f'{outcome} case')}", lambda it: it.case not in cases)
