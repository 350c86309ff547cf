"""Judges a random kernel against a reference that is given the kernel's own draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kerncheck.errors import OutsideDomain
from kerncheck.formats import Array, format_of, widen
from kerncheck.frozen import Frozen
from kerncheck.numerics.accuracy import AccuracyResult, Arguments, Candidate, Definition
from kerncheck.numerics.draws import Distribution, are_the_same
from kerncheck.numerics.traced import Traced
from kerncheck.numerics.traced.recorder import record

LEAST_ULPS = 16
"""Of the largest result in its row, by which a mask must move an element to be read from it."""


@dataclass(frozen=True)
class WithDraws(Traced):
    draws: Frozen[Distribution] = field(default_factory=Frozen)
    positions: Frozen[int] = field(default_factory=Frozen)
    """Among the outputs, of the draws that are returned. A mask that is not shows in the first."""

    def assess_each(self, gots: Sequence[Array], candidate: Candidate) -> list[AccuracyResult]:
        args, unread = self._with_own_draws(gots, candidate)
        found = super().assess_each(gots, replace(candidate, args=args))
        for name, is_unread in unread.items():
            if not found[0].failed and any(it.failed for it in found):
                if is_unread.any():
                    raise OutsideDomain(f"the result does not show all of `{name}`")
                return self._with_other_mask(found, name, replace(candidate, args=args))
        if any(it.failed for it in found):
            return found
        for name, distribution in self.draws.items():
            is_known = ~unread.get(name, np.zeros(args[name].shape, bool))
            if objection := distribution.objection(args[name], args, is_known):
                own = found[at := self.positions.get(name, 0)]
                own = replace(own, wrong=np.ones(own.got.shape, bool), has_budget=False)
                found[at] = replace(own, remark=f"`{name}` {objection}", is_of_draws=True)
        return found

    def assess_logic(self, wides: Sequence[Array], candidate: Candidate) -> list[AccuracyResult]:
        args, _ = self._with_own_draws(wides, candidate)
        return super().assess_logic(wides, replace(candidate, args=args))

    def repeated(self, *calls: tuple[Sequence[Array], Candidate]) -> str:
        (first, unread), (second, unread_too) = (self._with_own_draws(*it) for it in calls)
        for name in (it for it in self.draws if first[it].shape == second[it].shape):
            is_known = ~(unread[name] | unread_too[name]) if name in unread else ...
            if are_the_same(widen(first[name])[is_known], widen(second[name])[is_known]):
                return name
        return ""

    def _with_own_draws(
        self, gots: Sequence[Array], candidate: Candidate
    ) -> tuple[Arguments, Mapping[str, Array]]:
        """The arguments, and for a mask that is not returned, where the result does not show it."""
        args, unread = dict(candidate.args), {}
        for name, at in self.positions.items():
            args[name] = gots[at].astype(args[name].dtype)
        for name in self.draws.keys() - self.positions.keys():
            args[name], unread[name] = _read_mask(gots, 0, name, candidate.definition, args)
        return args, unread

    def _with_other_mask(
        self, found: list[AccuracyResult], name: str, candidate: Candidate
    ) -> list[AccuracyResult]:
        """Remarks on each wrong output that is right for another mask than the first has."""
        gots, args = [it.got for it in found], candidate.args
        for at, it in enumerate(found):
            if it.wrong is not None and it.got.shape == args[name].shape:
                mask, _ = _read_mask(gots, at, name, candidate.definition, args)
                other = replace(candidate, args={**args, name: mask})
                if not super().assess_each(gots, other)[at].failed:
                    found[at] = replace(it, remark=f"it has another `{name}` than the result has")
        return found


def with_mask(
    definition: Definition, args: Arguments, name: str, mask: Array | bool
) -> list[Array]:
    """The exact results."""
    given = {**args, name: np.broadcast_to(mask, args[name].shape).astype(args[name].dtype)}
    return list(map(widen, record(definition, given).exact_results()))


def _read_mask(
    gots: Sequence[Array], at: int, name: str, definition: Definition, args: Arguments
) -> tuple[Array, Array]:
    """The mask that brings each element of an output nearest, and where either value would do."""
    kept, dropped = (with_mask(definition, args, name, it)[at] for it in (True, False))
    got, fmt = widen(gots[at]), format_of(gots[at])
    sizes = np.nan_to_num(np.maximum(abs(kept), abs(dropped)), posinf=0)
    least = LEAST_ULPS * fmt.ulp(sizes.max(-1 if sizes.ndim else None, keepdims=True, initial=0))
    # Where dropping gives an exact zero, rounding cannot make one look like the other.
    least = np.where(dropped == 0, np.minimum(least, LEAST_ULPS * fmt.ulp(kept)), least)
    mask = (abs(got - kept) <= abs(got - dropped)) | (~np.isfinite(got) & np.isfinite(dropped))
    return np.asarray(mask, args[name].dtype), np.asarray(~(abs(kept - dropped) > least))
