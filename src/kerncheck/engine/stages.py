"""The stages that gather a check's evidence: discover, plan and run. Diagnosis is the fourth."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from kerncheck.cases import plan as planner
from kerncheck.cases.call import sampled_if_large, work
from kerncheck.cases.case import Case
from kerncheck.engine import discovery
from kerncheck.engine.affordable import affordable, bounding
from kerncheck.engine.budget import TOO_LARGE, TRAVEL_SHARE, Budget, Planned, require_memory
from kerncheck.engine.case_run import Symptom
from kerncheck.engine.case_runner import CaseRunner, untested
from kerncheck.engine.check import Check, Evidence
from kerncheck.engine.configs import run_missing
from kerncheck.engine.coverage.steering import steer
from kerncheck.engine.endless import look_for_endless_loop
from kerncheck.engine.jobs import Jobs
from kerncheck.engine.launch_limits import probe_limits
from kerncheck.engine.refusals import Refusals
from kerncheck.engine.results import Result
from kerncheck.engine.rounding import look_closely, settle_rearrangements
from kerncheck.engine.ties import tied_dims, with_tie
from kerncheck.ops.base.assessment import STAGED
from kerncheck.runners.runner import BatchRunner, Runner
from kerncheck.tracing.trace import TooCostly

MOST_LOSSES: dict[Symptom, int] = {"timeout": 12, "crash": 100}
"""How often a worker may be lost in each way before the remaining cases are left untested."""
ALWAYS_DISCOVERED = 1 << 16
"""Discovery runs a case of so little work at any effort: it may be all that the kernel takes."""
FAILED = "not run after the first failure"

Listener = Callable[[Result, int], None]
"""Hears of each result as it comes, with the number of cases planned, once that is known."""


class Stages:
    """Call `discover`, `plan` and `run` in turn. `evidence` holds what is known so far."""

    def __init__(self, check: Check, runner: Runner, listener: Listener | None = None) -> None:
        self.check, self._listener = check, listener
        op, binding = check.space.op, runner.binding
        space = check.space.for_kernel(binding.names, binding.without_default, runner.arrays)
        space = space.without_lists_of_axes() if isinstance(runner, BatchRunner) else space
        space = replace(space, example=space.example and sampled_if_large(op, space.example))
        asked = [discovery.small_case(space, space.forms[0]), *filter(None, [space.example])]
        for case in asked:
            require_memory(op, case)
        effort = space.effort * (TRAVEL_SHARE if isinstance(runner, BatchRunner) else 1)
        budget = Budget.of(op, effort, asked)
        self.case_runner = CaseRunner(op, runner, check.precision, budget)
        # A reference's name on a finding would seem to blame the reference.
        title = runner.name if check.subject.reference else op.name
        self.evidence = Evidence(space, check.precision, runner.name, title, notes=list(op.notes))
        self.evidence.unvaried = [name for name in op.unvaried if name in binding.names]
        self.jobs = Jobs(self.case_runner)
        self._losses: list[Result] = []
        self._replaced: dict[Case, str] = {}
        """The cases that run only in a cheaper version, each with the reason."""

    def start_jobs(self) -> Jobs:
        """Call it before `discover`, which each job repeats meanwhile with its own worker."""

        def prepare(runner: Runner) -> CaseRunner:
            stages = Stages(self.check, runner)
            stages.discover()
            return stages.case_runner

        if not self.case_runner.budget.is_sampled:  # Each would repeat discovery's huge cases.
            self.jobs.start(self.check.options.jobs, prepare)
        return self.jobs

    def discover(self) -> None:
        """Finds the formats, ranks, sizes and tiles that the kernel takes."""
        evidence, case_runner, spent = self.evidence, self.case_runner, 0

        @cache
        def run(case: Case) -> Result:
            nonlocal spent
            if evidence.stopped:
                return untested(case, evidence.stopped)
            budget, cost = case_runner.budget, work(case_runner.op, case)
            objection = budget.objection(case, spent) if cost > ALWAYS_DISCOVERED else ""
            self._run(
                [Planned(case, budget.steps(True), objection, case == evidence.space.example)]
            )
            result = evidence.results[-1]
            if result.outcome not in ("untested", "declined"):
                spent += cost
            return result

        evidence.supported = discovery.discover(evidence.space, case_runner.runner, run)
        while evidence.supported.bases and not evidence.stopped:
            if not (dims := tied_dims(evidence.space, evidence.supported.bases[0], run)):
                break
            evidence.space = with_tie(evidence.space, dims)
            evidence.results[:] = [it for it in evidence.results if it.outcome == "failed"]
            evidence.supported = discovery.discover(evidence.space, case_runner.runner, run)
        if not evidence.stopped and any(it.passed for it in evidence.results):
            longest = discovery.memory_limits(evidence.space, evidence.supported, case_runner)
            case_runner.budget = replace(case_runner.budget, longest=longest)
        case_runner.budget = replace(case_runner.budget, space=evidence.space)
        if any(STAGED in it.notes for it in evidence.results):
            case_runner.precision = replace(case_runner.precision, expects_stages=True)

    def plan(self) -> list[Planned]:
        """Chooses the other cases, each with its budget."""
        evidence = self.evidence
        space, supported = evidence.space, evidence.supported
        cases, favoured = planner.plan(space, supported), planner.at_tiles(space, supported)
        budget = self.case_runner.budget
        plan, replaced = affordable(cases, favoured, space, budget)
        self._replaced = {case: budget.objection(case) or TOO_LARGE for case in replaced}
        evidence.plan = [*(it.case for it in evidence.results), *(it.case for it in plan)]
        return plan

    def run(self, plan: Sequence[Planned]) -> None:
        """Runs the plan, then what its results call for: coverage, configs, refusals, limits."""
        evidence, case_runner = self.evidence, self.case_runner
        space, results = evidence.space, evidence.results
        self.jobs.share(plan)
        self._run(plan)
        self.jobs.close()
        if evidence.stopped:
            self.stop(evidence.stopped)
            return
        judged = [it.case for it in results if it.accepted]
        ran = zip(plan, results[len(results) - len(plan) :], strict=True)
        self._replaced |= {it.case: TooCostly.reason for it, own in ran if own.case != it.case}
        results += itertools.starmap(untested, bounding(self._replaced, judged, space).items())
        launches = any(result.launches for result in results)
        # A reference would have to run on the huge tensors to give the shape of `out`.
        shape_only = launches and not (space.op.is_opaque and evidence.supported.out)
        if launches and not self._losses:
            steer(evidence, case_runner, self._record, shape_only)
        else:
            results += run_missing(results, case_runner)
        if evidence.stopped:
            self.stop(evidence.stopped)
            return
        evidence.refusals = Refusals(results)
        evidence.refusals.investigate(results, case_runner, space)
        results[:] = map(evidence.refusals.settle, results)
        settle_rearrangements(evidence, case_runner)
        look_for_endless_loop(evidence, case_runner, self._record)
        look_closely(evidence, case_runner)
        if self.check.options.fail_fast and any(map(self._is_sure_failure, results)):
            self.stop(FAILED)
            return
        if launches or self.check.options.strict:
            results += probe_limits(case_runner, evidence, shape_only)

    def stop(self, reason: str) -> None:
        """Leaves the rest of the plan untested."""
        evidence = self.evidence
        results = map(Refusals(evidence.results).settle, evidence.results)
        kept = [it for it in results if self.check.options.strict or not it.is_at_limit]
        unrun = [untested(case, reason) for case in evidence.plan[len(evidence.results) :]]
        evidence.results, evidence.stopped = [*kept, *unrun], reason

    def _is_sure_failure(self, result: Result) -> bool:
        """An exception may yet prove to be a refusal, and a launch limit only a bound."""
        if result.outcome != "failed" or (result.is_at_limit and not self.check.options.strict):
            return False
        if not result.raised:
            return True
        results = self.evidence.results
        return any(it.accepted for it in results) and bool(Refusals(results).settle(result).faults)

    def _record(self, result: Result) -> None:
        self.evidence.results.append(result)
        if self._listener:
            self._listener(result, len(self.evidence.plan))
        if self.check.options.fail_fast and self._is_sure_failure(result):
            self.evidence.stopped = FAILED

    def _run(self, plan: Sequence[Planned]) -> None:
        waiting = list(plan)
        while waiting and not self.evidence.stopped:
            shared = self.jobs.result_of(waiting[0])
            results = [shared] if shared else self.case_runner.run_many(waiting)
            del waiting[: len(results)]
            for result in results:
                self._record(result)
                if self.evidence.stopped:
                    return
                if result.faults.keys() & MOST_LOSSES:
                    self.jobs.close()  # They would not know which cases are spared.
                    self._losses.append(result)
                    waiting = list(_spared(waiting, self._losses))


def _spared(plan: Sequence[Planned], losses: Sequence[Result]) -> Iterator[Planned]:
    """The verdict is settled and a new worker is slow, so cases that would lose more are left."""
    last = losses[-1]
    kind = next(it for it in MOST_LOSSES if it in last.faults)
    count = sum(kind in it.faults for it in losses)
    for planned in plan:
        if count >= MOST_LOSSES[kind]:
            objection = f"not tried after {count} cases ended in a {kind}"
        else:
            is_larger = _exceeds(planned.case, last.case)
            objection = f"larger than a case that ended in a {kind}" if is_larger else ""
        yield replace(planned, objection=planned.objection or objection)


def _exceeds(case: Case, other: Case) -> bool:
    def manner(of: Case) -> object:
        return of.form, of.format, of.layouts, of.values, of.config, of.is_empty

    is_larger = all(case.sizes.get(dim, 0) >= size for dim, size in other.sizes.items())
    return is_larger and manner(case) == manner(other)
