"""The memory that a launch reaches. A launch that finds it as an earlier one did need not run.

Most CUDA programs time their kernels in a loop. The executor is deterministic, so such a launch
would give the same values and the same faults.
"""

import ctypes
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kerncheck.emulation.cuda.memory import Reachable
from kerncheck.emulation.cuda.receivers import KernelLaunch
from kerncheck.emulation.cuda.stacks import libc
from kerncheck.emulation.machine.memory import contents
from kerncheck.emulation.ptx.launch import Outcome
from kerncheck.tracing.trace import Region

MOST_REMEMBERED, MOST_REMEMBERED_BYTES = 4096, 1 << 29

Contents = dict[Region, np.ndarray]


@dataclass(frozen=True)
class Reached(Reachable):
    """Notes each region as the executor asks for it, which is before it changes."""

    most_copied: int = 0
    """Of one region's bytes."""
    regions: dict[Region, None] = field(default_factory=dict)
    before: Contents = field(default_factory=dict)

    def holding(self, address: int) -> Region | None:
        if region := super().holding(address):
            self.note(region)
        return region

    def note(self, region: Region) -> None:
        if region not in self.regions:
            self.regions[region] = None
            if region.stop - region.start <= self.most_copied:
                self.before[region] = contents(region).copy()

    def has_changed(self, region: Region) -> bool:
        """Not if it has no copy."""
        return region in self.before and not _holds(region, self.before[region])


class _Run(NamedTuple):
    before: Contents
    changed: Contents
    outcome: Outcome

    @property
    def size(self) -> int:
        return sum(map(len, (*self.before.values(), *self.changed.values())))


class Repeats:
    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._runs: dict[Hashable, _Run] = {}

    def repeat(self, launch: KernelLaunch, reached: Reached) -> Outcome | None:
        """Does what the same launch did before, if all that it reached is as it was then."""
        if not (run := self._runs.get(_key(launch))):
            return None
        variables = launch.image.module.variables.values()
        for region, before in run.before.items():
            is_there = region in variables or reached.holding(region.start) == region
            if not (is_there and _holds(region, before)):
                return None
        for region, after in run.changed.items():
            contents(region)[:] = after
        return run.outcome

    def is_worth_keeping(self, launch: KernelLaunch) -> bool:
        """Ever more seldom, since the steps of a solver look alike and never repeat."""
        count = self._counts[_key(launch)] + 1
        return count > 1 and count.bit_count() == 1

    def add(self, launch: KernelLaunch, reached: Reached, outcome: Outcome) -> None:
        is_whole = len(reached.before) == len(reached.regions) and not outcome.printed
        if self.is_worth_keeping(launch) and is_whole:
            changed = {it: contents(it).copy() for it in reached.before if reached.has_changed(it)}
            self._runs[_key(launch)] = _Run(reached.before, changed, outcome._replace(shadows=None))
            size = sum(it.size for it in self._runs.values())
            while size > MOST_REMEMBERED_BYTES:
                size -= self._runs.pop(next(iter(self._runs))).size
        self._counts[_key(launch)] += 1
        if len(self._counts) > MOST_REMEMBERED:
            self._counts.clear()
            self._runs.clear()


def _key(launch: KernelLaunch) -> Hashable:
    return launch.image, launch.kernel.name, launch.configuration, launch.parameters


def _holds(region: Region, values: np.ndarray) -> bool:
    places = map(ctypes.c_void_p, (region.start, values.ctypes.data))
    return not libc.memcmp(*places, ctypes.c_size_t(len(values)))
