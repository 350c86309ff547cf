"""Clusters a check's failures by cause.

For each symptom: take the simplest failure that is not yet explained, shrink it, and change one
thing at a time to learn its trigger. The trigger explains the failures of which it holds, provided
that undoing it makes them pass. Repeat with the rest.

Where no further case can be run, as for an offline bundle, nothing is shrunk, and a trigger is
kept only if it picks out the failures far better than chance would.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from kerncheck.cases.case import Case
from kerncheck.cases.layouts import LAYOUTS
from kerncheck.cases.plan import MODEST_WORK
from kerncheck.cases.values import ORDINARY
from kerncheck.diagnosis import candidates
from kerncheck.diagnosis.cause import Cause, absorbs
from kerncheck.diagnosis.conditions import (
    Above,
    Condition,
    Intermittent,
    NotMultiple,
    NotPowerOfTwo,
    Stateful,
)
from kerncheck.diagnosis.reproducer import LOST_WORKERS, SEEDS_FOR_RARE_VALUES, Reproducer
from kerncheck.diagnosis.shrink import just_below, shrink
from kerncheck.engine.case_runner import CaseRunner
from kerncheck.engine.check import Evidence
from kerncheck.engine.results import Result

MOST_ROUNDS = 8
"""For one symptom. Failures that are left after that are reported together, unexplained."""
MOST_UNDONE = 8
"""So many of the failures that a trigger covers are run again with the trigger undone."""
MOST_CONDITIONS = 3
MOST_SHRINKS = 4
LONGEST_HISTORY = 100
"""The most earlier calls that are repeated to bring a stateful failure back."""
RUN_ALONE = 12
"""So many failures are run in a fresh process each, to find those that need no earlier call."""
LEAST_TILE = 7
"""Below this size, the way in which one fault shows changes with every element."""
LEAST_CASES, LEAST_SHARE = 2, 0.75
"""Without reruns, a trigger needs so many failures and passes, and must be right about this share
of each. It need not be right about all, as a small case may pass by luck."""


def find_causes(
    results: Sequence[Result], evidence: Evidence, case_runner: CaseRunner, can_run: bool = True
) -> list[Cause]:
    causes: list[Cause] = []
    # One line of CUDA C++ launches with a grid, a block and shared memory, each with its limits.
    faults = ((result, *it) for result in results for it in result.faults.items())
    for symptom, limit in dict.fromkeys((s, f.limit * it.trace.has_ptx) for it, s, f in faults):
        reproducer = Reproducer(case_runner, evidence, symptom, can_run, limit=limit)
        for cause in _Clustering(results, reproducer).causes():
            same = next((known for known in causes if absorbs(known, cause)), None)
            (same.variants if same else causes).append(cause)
    return causes


class _Clustering:
    """Of the failures with one symptom."""

    def __init__(self, results: Sequence[Result], reproducer: Reproducer) -> None:
        # A pass on a card with fewer multiprocessors says nothing of those sizes on the whole.
        self.history = [it for it in results if it.faults or not it.case.multiprocessors]
        self.reproducer = reproducer
        self.space, self.supported = reproducer.space, reproducer.evidence.supported
        self.unexplained = [result for result in results if reproducer.shows(result)]
        self.found: list[Cause] = []

    def causes(self) -> list[Cause]:
        while self.unexplained and len(self.found) < MOST_ROUNDS:
            simplest = min(self.unexplained, key=self.complexity)
            cause = self.explain(simplest) if self.reproducer.can_run else self.infer()
            explained = {result.case for result in cause.failures}
            self.unexplained = [it for it in self.unexplained if it.case not in explained]
            self.found.append(cause)
            self.unexplained += self.failing_when_undone(cause)
        others = list(filter(None, map(self.hidden_cause, self.found)))
        if self.unexplained:
            simplest = min(self.unexplained, key=self.complexity)
            others.append(Cause(self.reproducer, simplest, [], self.unexplained))
        return [*self.found, *others]

    def failing_when_undone(self, cause: Cause) -> list[Result]:
        """Those of a sample of its failures that still fail once the trigger is undone."""
        reproducer = self.reproducer
        if not cause.trigger or not _is_cheap_to_test(cause) or reproducer.symptom in LOST_WORKERS:
            return []
        known = {result.case for result in self.history}
        undone = (cause.trigger[0].undo(it.case) for it in cause.failures if not it.case.before)
        new = (
            it for it in dict.fromkeys(undone) if it and it not in known and self.space.admits(it)
        )
        modest = sorted(
            (it for it in new if reproducer.work(it) <= MODEST_WORK), key=reproducer.work
        )
        sample = modest[:: -max(len(modest) // MOST_UNDONE, 1)][:MOST_UNDONE]
        return list(filter(partial(self.is_new, reproducer), map(reproducer.result_of, sample)))

    def hidden_cause(self, cause: Cause) -> Cause | None:
        """A fault of another kind among a cause's failures, which only larger cases have."""
        symptom = self.reproducer.symptom
        others = [it for it in cause.failures if it.faults[symptom].kind != cause.fault.kind]
        plain = [it for it in others if not _is_special(it.case)]
        if len(plain) < 2 or not _is_cheap_to_test(cause):
            return None
        first = min(plain, key=self.complexity)
        reproducer = replace(self.reproducer, seen={}, kind=first.faults[symptom].kind)
        inner = _Clustering(self.history, reproducer)
        inner.unexplained = others
        other = inner.find_trigger(first, reproducer)
        # It is a fault of its own if it begins at a size where the first is there already.
        below = (
            it.contrast for it in other.trigger if isinstance(it, Above) and it.edge > LEAST_TILE
        )
        if not (other.is_clear_cut and any(map(self.reproducer.shows, filter(None, below)))):
            return None
        cause.failures = [
            it for it in cause.failures if not (reproducer.shows(it) and other.covers(it))
        ]
        return other

    def complexity(self, result: Result) -> tuple[object, ...]:
        case, order = result.case, {layout: place for place, layout in enumerate(LAYOUTS)}
        layouts = sorted(order.get(layout, len(order)) for layout in case.layouts.values())
        return _is_special(case), len(layouts), case.is_empty, layouts, self.reproducer.work(case)

    def infer(self) -> Cause:
        """The best trigger that the results at hand support."""
        failed = sorted(self.unexplained, key=self.complexity)
        # An empty case passes whatever the kernel does.
        passed = [it for it in self.history if self.reproducer.lacks(it) and not it.case.is_empty]

        def is_significant(condition: Condition) -> bool:
            caught, blamed = sum(map(condition.holds, failed)), sum(map(condition.holds, passed))
            # Where nearly every case fails, any guess is mostly right. It must spare passes too.
            spares = len(passed) >= LEAST_CASES and blamed <= (1 - LEAST_SHARE) * len(passed)
            return spares and caught >= max(LEAST_CASES, LEAST_SHARE * (caught + blamed))

        guesses = filter(is_significant, dict.fromkeys(candidates.by_observation(failed, passed)))
        best = max(guesses, key=partial(_fit, failed, passed), default=None)
        failures = list(filter(best.holds, failed)) if best else failed
        return Cause(self.reproducer, failures[0], [best] if best else [], failures)

    def explain(self, failure: Result) -> Cause:
        usual = replace(self.reproducer, seen={})
        fresh = replace(self.reproducer, seen={}, fresh_process=True)
        if usual.is_costly(failure.case):  # It can be neither repeated nor varied as it is.
            failure = usual.shortened(failure)
        if usual.is_costly(failure.case):
            return replace(self.infer(), smallest=failure)
        if usual.symptom in LOST_WORKERS:  # So the next call gets a fresh process anyway.
            if usual.symptom == "crash" and usual.lacks(usual.run(failure.case)):
                return Cause(usual, failure, [Stateful("earlier calls or luck")], self.unexplained)
            return self.find_trigger(failure, usual)
        if failure.case.before is None and all(usual.reruns(failure.case)):
            cause = self.find_trigger(failure, usual)
            # Nearly every Triton kernel has a launch limit, which is not worth a new process.
            if failure.is_at_limit or not fresh.lacks(fresh.result_of(cause.smallest.case)):
                return cause
        if len(set(alone := fresh.reruns(failure.case))) > 1:
            return self.intermittent(failure, usual, alone)
        return self.stateful(failure, usual, fresh)

    def minimise(self, failure: Result, reproducer: Reproducer) -> Result:
        def reproduce(case: Case) -> Case | None:
            result = reproducer.result_of(case)
            return result.case if self.is_new(reproducer, result) else None

        reproducer.seen[failure.case] = failure
        # What stays within a limit does so at smaller sizes too.
        clears = reproducer.passing if reproducer.symptom == "launch-limit" else None
        smallest = shrink(failure.case, self.space, self.supported, reproduce, clears)
        for _ in range(MOST_SHRINKS - 1):
            lower = filter(None, map(reproducer.with_other_seeds, just_below(smallest)))
            if not (again := next(itertools.filterfalse(self.is_explained, lower), None)):
                break
            smallest = shrink(again.case, self.space, self.supported, reproduce)
        return reproducer.seen[smallest]

    def find_trigger(self, failure: Result, reproducer: Reproducer) -> Cause:
        smallest = self.minimise(failure, reproducer)
        is_rare = not _is_special(smallest.case) and reproducer.needs_rare_values(smallest.case)
        if is_rare:
            reproducer = replace(reproducer, seen={}, seeds=SEEDS_FOR_RARE_VALUES)
            smallest = self.minimise(self.with_edge_values(smallest, reproducer), reproducer)
        if special := candidates.non_default(smallest, self.supported, reproducer.passing):
            trigger, contrasts = [special], [special]
        else:
            op, passing = reproducer.op, reproducer.passing
            contrasts = candidates.by_experiment(op, smallest, self.supported, passing)
            if is_rare:
                kept = filter(self.is_more_than_luck, contrasts)
                contrasts = list(map(candidates.for_rare_values, kept))
            trigger = self.best_trigger(contrasts, smallest, reproducer)
        cause = Cause(reproducer, smallest, trigger, [], contrasts, needs_rare_values=is_rare)
        cause.failures = [it for it in self.unexplained if it is failure or cause.covers(it)]
        passes = sum(cause.covers(it) for it in self.history if reproducer.lacks(it))
        cause.is_vague = passes > len(cause.failures)
        return cause

    def is_more_than_luck(self, contrast: Condition) -> bool:
        """Where a failure needs rare values, one pass at a round size proves nothing by itself."""
        passed = [it for it in self.history if it.passed]
        if not (passed and isinstance(contrast, NotMultiple | NotPowerOfTwo)):
            return True
        return fmean(map(contrast.holds, self.unexplained)) > fmean(map(contrast.holds, passed))

    def with_edge_values(self, failure: Result, reproducer: Reproducer) -> Result:
        """The failure at the least size, if one of the operator's value patterns brings it out."""
        least = self.space.fit(failure.case.resized(failure.case.form.multiples))
        cases = (replace(least, values=values) for values in ("normal", *reproducer.op.patterns))
        results = map(reproducer.result_of, cases)
        return next(filter(partial(self.is_new, reproducer), results), failure)

    def is_explained(self, result: Result) -> bool:
        return any(cause.subject != "state" and cause.covers(result) for cause in self.found)

    def is_new(self, reproducer: Reproducer, result: Result) -> bool:
        return reproducer.shows(result) and not self.is_explained(result)

    def best_trigger(
        self, guesses: list[Condition], smallest: Result, reproducer: Reproducer
    ) -> list[Condition]:
        """The guess that best parts failures from passes, and any that make it sharper."""
        results = [
            result
            for result in (*self.history, *reproducer.seen.values())
            if not _is_special(result.case)
            and (smallest.case.is_empty or not result.case.is_empty)
            and not self.is_explained(result)
        ]
        failed = list(filter(reproducer.shows, results))
        passed = list(filter(reproducer.lacks, results))

        def is_precision(guess: Condition) -> bool:
            """If 95% of the slight errors are in some formats, that is the trigger."""
            elsewhere = sum(it.is_slight for it in failed if not guess.holds(it))
            return (
                guess.subject == "format" and smallest.is_slight and elsewhere <= len(failed) / 20
            )

        formats = list(filter(is_precision, guesses))
        trigger: list[Condition] = []
        while guesses and len(trigger) < MOST_CONDITIONS:
            best = max(
                guesses if trigger else formats or guesses, key=partial(_fit, failed, passed)
            )
            left = list(filter(best.holds, passed))
            # A further condition must rule out half of the passes, and more than a chance few.
            if trigger and len(passed) - len(left) < max(4, len(passed) / 2, len(failed) / 10):
                break
            trigger.append(best)
            failed, passed = list(filter(best.holds, failed)), left
            guesses = [it for it in guesses if it is not best and all(map(it.holds, failed))]
            guesses.sort(key=lambda it: it.topic != trigger[0].topic)  # These win a tie.
        return trigger

    def stateful(self, failure: Result, usual: Reproducer, fresh: Reproducer) -> Cause:
        """For a failure that depends on how the kernel was called before."""
        if fresh.shows(fresh.result_of(failure.case)):
            smallest = self.minimise(failure, fresh)
            if smallest.case.before:
                return self.after_another(smallest, fresh)
            if not fresh.passing(replace(smallest.case, before=smallest.case)):
                return self.find_trigger(failure, fresh)
            return Cause(fresh, smallest, [Stateful("first call")], self.unexplained)
        # Whether an address is reused is chance, except in the cases that arrange it.
        arranged = [it.case for it in self.unexplained if it.case.before][:1]
        for case in dict.fromkeys([self.unexplained[0].case, failure.case, *arranged]):
            paired = fresh.passing(replace(case, before=None)) and self.bisect_history(case, fresh)
            if paired and all(fresh.reruns(paired.case)):
                return self.after_another(self.minimise(paired, fresh), fresh)
        if not all(reruns := usual.reruns(failure.case)):
            return self.intermittent(failure, usual, reruns)
        return Cause(usual, failure, [Stateful("several calls")], self.unexplained)

    def bisect_history(self, case: Case, fresh: Reproducer) -> Result | None:
        """The case's failure again, after as few of the calls that came before it as will do."""

        def after(calls: Sequence[Case]) -> Result | None:
            chain = None
            for call in (*calls, case):
                chain = replace(call, before=chain)
            return fresh.failing(chain) if chain else None

        if case.before and (arranged := fresh.failing(case)):
            return arranged
        cases = [result.case for result in self.history if result.outcome != "untested"]
        earlier = cases[: cases.index(case)] if case in cases else cases
        suspects = [it for it in earlier if it.shapes == case.shapes][:3]
        # A workspace keeps what a larger call left in it.
        larger = [self.space.fit(case.resized({dim: n + 1})) for dim, n in case.sizes.items()]
        for suspect in (*suspects, *filter(self.space.admits, larger)):
            if found := after([suspect]):
                return found
        # A cache is keyed by some of a call's sizes and formats, and may have been filled long ago.
        last = set(list(case.sizes.items())[-1:])
        related = [it for it in earlier if it.format == case.format and it.sizes.items() >= last]
        calls = related[:LONGEST_HISTORY]
        calls = calls if calls and after(calls) else earlier[-LONGEST_HISTORY:]
        while len(calls) > 1:
            halves = calls[len(calls) // 2 :], calls[: len(calls) // 2]
            if not (half := next(filter(after, halves), None)):
                break
            calls = half
        return after(calls)

    def after_another(self, smallest: Result, fresh: Reproducer) -> Cause:
        alone = fresh.passing(replace(smallest.case, before=None))
        condition = Stateful("one earlier call", contrast=alone)
        # A failure that also happens alone has a cause of its own.
        step = math.ceil(len(self.unexplained) / RUN_ALONE)
        sample, single = [] if self.found else self.unexplained[::step], replace(fresh, seen={})
        others = [it for it in sample if not it.case.before and single.failing(it.case)]
        failures = [it for it in self.unexplained if it not in others]
        return Cause(fresh, smallest, [condition], failures, [condition])

    def intermittent(self, failure: Result, reproducer: Reproducer, reruns: list[bool]) -> Cause:
        condition = Intermittent(1 + sum(reruns), 1 + len(reruns))
        return Cause(reproducer, failure, [condition], self.unexplained)


def _fit(failed: Sequence[Result], passed: Sequence[Result], condition: Condition) -> float:
    """The Jaccard index of its cases and the failures, weighted toward missing no failure."""
    caught, blamed = sum(map(condition.holds, failed)), sum(map(condition.holds, passed))
    return caught / max(len(failed) + blamed, 1) * math.sqrt(caught / max(len(failed), 1))


def _is_cheap_to_test(cause: Cause) -> bool:
    return cause.reproducer.can_run and cause.is_clear_cut and not cause.reproducer.fresh_process


def _is_special(case: Case) -> bool:
    """Whether it has a layout, an earlier call, autotuning or a pattern of edge-case values."""
    return bool(case.layouts or case.before or case.config is None or case.values not in ORDINARY)
