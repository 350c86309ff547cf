"""Runs a sample of the programs of a launch that is too large to run whole.

The sample goes first, and shows what the others would cost. If that is too much, they only mark
the elements that they would write. So an element that no program writes stays as it was.
"""

import itertools
import random
from collections.abc import Iterator

from kerncheck.emulation.machine import launch
from kerncheck.emulation.machine.coverage import Coverage
from kerncheck.emulation.machine.execution import Event, Execution, Grid
from kerncheck.emulation.machine.marking import loads, marking
from kerncheck.emulation.machine.memory import Memory
from kerncheck.emulation.machine.shadows import HUGE_BYTES
from kerncheck.emulation.machine.state import Tracking
from kerncheck.emulation.machine.steps import STEP
from kerncheck.emulation.triton.arguments import Tensors
from kerncheck.emulation.triton.bound import Bound
from kerncheck.emulation.triton.incomplete import Incomplete
from kerncheck.emulation.triton.launch import Launcher
from kerncheck.tracing.sampled import Sampled
from kerncheck.tracing.trace import Fault, Region, Trace

MOST_PROGRAMS = 64
SAMPLE_SHARE, WHOLE_SHARE = 1 / 8, 1 / 2
"""Of a call's steps: what a sample may take, and what a launch may bring the call to."""
UNWATCHED = "at the largest sizes, races are looked for among a sample of the programs at most"


class SamplingLauncher(Launcher):
    def __init__(self, trace: Trace, max_steps: int, tensors: Tensors) -> None:
        super().__init__(trace, max_steps, tensors)
        self._incomplete = Incomplete(trace)

    def close(self) -> None:
        self._incomplete.close()
        super().close()

    def _run_programs(
        self, execution: Execution, count: int, resident: int
    ) -> tuple[list[Fault], list[Event]]:
        self._require_complete_inputs(execution)
        is_huge = any(it.stop - it.start > HUGE_BYTES for it in _written(execution.memory))
        if is_huge and UNWATCHED not in self._trace.notes:  # Shadows would take gigabytes.
            self._trace.notes.append(UNWATCHED)
        if _are_independent(execution):
            return self._sample_first(execution, count, resident, is_huge)
        if not is_huge:
            return super()._run_programs(execution, count, resident)
        execution.run(0, count, self._coverage[execution.program], resident)
        return launch.split(execution)

    def _launch_ptx(self, bound: Bound, sizes: tuple[int, ...]) -> None:
        """It runs whole, and may read any tensor."""
        if self._incomplete.regions:
            self._incomplete.refuse("a later launch")
        super()._launch_ptx(bound, sizes)

    def _require_complete_inputs(self, execution: Execution) -> None:
        incomplete, memory = self._incomplete, execution.memory
        # A kernel may reach memory by its address, without having it as an argument.
        reached = filter(self._tensors.is_exposed, incomplete.regions)
        if any(map(incomplete.overlaps, (*_read(memory), *reached))):
            incomplete.refuse("a later launch")

    def _sample_first(
        self, execution: Execution, count: int, resident: int, is_huge: bool
    ) -> tuple[list[Fault], list[Event]]:
        execution.track_races(can_undo=not is_huge)
        steps, before = self._steps, self._steps.spent_ticks
        sample = self._run_sample(execution, resident)
        others = list(_gaps(sample, count))
        cost = (steps.spent_ticks - before) * count // len(sample)
        is_whole = not others or before + cost <= steps.most * STEP * WHOLE_SHARE
        execution.tracking = Tracking.OFF if is_huge else Tracking.ON
        for first, stop in others if is_whole else ():
            execution.run_more(first, stop, resident)
        if is_whole and not is_huge:
            return launch.findings(execution, count, resident)
        races, events = launch.split(execution)
        if not is_whole:
            self._mark(execution, others)
            sampled = self._trace.sampled or Sampled()
            self._trace.sampled = Sampled(sampled.programs + len(sample), sampled.of + count)
        # Only a rerun could tell whether a program uses what it reads of another's.
        return [it for it in races if it.only_writes], events

    def _run_sample(self, execution: Execution, resident: int) -> list[int]:
        steps, corners = self._steps, _corners(execution.grid)
        most, count = steps.spent_ticks + steps.most * STEP * SAMPLE_SHARE, corners[-1] + 1
        drawn = random.Random(count).sample(range(count), min(count, MOST_PROGRAMS))
        sample = [0]
        execution.run(0, 1, self._coverage[execution.program], resident)
        for number in (*corners[1:], *(it for it in drawn if it not in corners)):
            if len(sample) >= MOST_PROGRAMS or (steps.spent_ticks > most and number not in corners):
                break
            execution.run_more(number, number + 1, resident)
            sample.append(number)
        return sample

    def _mark(self, real: Execution, ranges: list[tuple[int, int]]) -> None:
        program = marking(real.program)
        execution = Execution(program, real.memory, real.arguments, real.grid, self._steps)
        execution.run(*ranges[0], Coverage()[program], 1)
        for first, stop in ranges[1:]:
            execution.run_more(first, stop, 1)
        self._incomplete.add(_written(real.memory), self._tensors.passed)


def _are_independent(execution: Execution) -> bool:
    """Whether the programs may run in any order, and where each writes is known without the rest.

    With atomics, a program's result is partial, or it waits for another.
    """
    memory = execution.memory
    if any(uses.updates for uses in memory.uses):
        return False
    pairs = itertools.product(_read(memory), _written(memory))
    is_in_place = any(a.start < b.stop and b.start < a.stop for a, b in pairs)
    indirect = execution.program.indirect_uses
    return not ((is_in_place or indirect.writes) and loads(marking(execution.program)))


def _read(memory: Memory) -> list[Region]:
    pairs = zip(memory.regions, memory.uses, strict=True)
    return [region for region, uses in pairs if uses.reads or uses.updates]


def _written(memory: Memory) -> list[Region]:
    pairs = zip(memory.regions, memory.uses, strict=True)
    return [region for region, uses in pairs if uses.writes or uses.updates]


def _corners(grid: Grid) -> list[int]:
    """The numbers of the programs that are first or last along every axis, in order."""
    ends = itertools.product(*((0, size - 1) for size in grid))
    return sorted({x + grid[0] * (y + grid[1] * z) for x, y, z in ends})


def _gaps(sample: list[int], count: int) -> Iterator[tuple[int, int]]:
    for before, after in itertools.pairwise([*sorted(sample), count]):
        if before + 1 < after:
            yield before + 1, after
