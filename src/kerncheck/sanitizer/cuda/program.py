"""The launches of a whole program, all of whose device memory is the runtime's.

A value that depends on uninitialised memory is no fault by itself, since padding often does. It is
one when the host gets it. A copy of memory that nothing has written is none: it is seldom read.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerncheck.cases.wording import counted
from kerncheck.emulation.cuda.builds import Source
from kerncheck.emulation.cuda.memory import Allocation, Reachable, device_memory
from kerncheck.emulation.cuda.receivers import KernelLaunch
from kerncheck.emulation.cuda.stacks import Stack, site_of
from kerncheck.emulation.machine.fresh import MOST_FILLED
from kerncheck.emulation.machine.memory import contents
from kerncheck.emulation.machine.uninitialised import POISON, word_of
from kerncheck.sanitizer.cuda.bundle import Capture
from kerncheck.sanitizer.cuda.launches import CudaLaunches
from kerncheck.sanitizer.cuda.reached import Reached
from kerncheck.sanitizer.cuda.scene import CudaScene
from kerncheck.sanitizer.findings import Suspect, with_source
from kerncheck.sanitizer.log import Log
from kerncheck.tracing.trace import Region

_ON_DEVICE = ("device", "variable")


class _Origin(NamedTuple):
    """Why an allocation holds poison."""

    suspect: Suspect
    width: int
    """Of its elements, as far as the poison shows. Two bytes of a float may match by chance."""

    def is_in(self, region: Region) -> bool:
        return bool(_poisoned(region, self.width).any())


class ProgramLaunches(CudaLaunches):
    memory = Reachable()

    def __init__(self, log: Log, sources: Sequence[Source]) -> None:
        super().__init__(log)
        self._sources = sources
        self._origins: dict[Allocation, _Origin] = {}
        self._unwritten: dict[Stack, tuple[Allocation, int]] = {}
        """By copy to the host, its source and how many of the bytes nothing had written."""

    def on_copy(self, source: Region, target: Region, stack: Stack) -> None:
        if not (found := device_memory.find(source.start)) or found.kind not in _ON_DEVICE:
            return
        origin, other = self._origins.get(found), device_memory.find(target.start)
        origin = origin if origin and origin.is_in(source) else None
        if other and other.kind in _ON_DEVICE:
            self._origins.update({other: origin} if origin else {})
        elif origin:
            origin.suspect.confirm(site_of(stack))
        elif count := np.count_nonzero(_poisoned(source, 4)):
            self._unwritten[stack] = found, 4 * int(count)

    def on_release(self, region: Region, stack: Stack) -> None:
        if found := device_memory.find(region.start):
            self._settle(found)

    def settle(self, has_failed: bool) -> None:
        """As the program ends."""
        for allocation in [*self._origins]:
            self._settle(allocation)
        for stack, (source, size) in self._unwritten.items() if has_failed else ():
            text = f"{counted(size, 'byte')} of {source.name} that nothing has written"
            self.note(f"{site_of(stack)} copies {text}")
        self._log.save()

    def confirm_all(self) -> None:
        for origin in self._origins.values():
            origin.suspect.confirm()

    def _settle(self, allocation: Allocation) -> None:
        """The host reads managed and pinned memory with no copy."""
        origin = self._origins.pop(allocation, None)
        if origin and allocation.kind not in _ON_DEVICE and origin.is_in(allocation.region):
            origin.suspect.confirm()

    def _capture(self, launch: KernelLaunch, reached: Reached) -> Capture | None:
        if any(it.start == it.stop for it in reached.regions):  # Freed, or the host's.
            return None
        return Capture(launch, reached, self._sources, self._log.settings.target)

    def _follow(self, scene: CudaScene, reached: Reached, stored: dict[Region, Suspect]) -> None:
        if not stored:
            return
        others = (device_memory.find(it.start) for it in reached.regions)
        earlier = [
            origin.suspect
            for it in others
            if it and (origin := self._origins.get(it)) and origin.is_in(it.region)
        ]
        for region, suspect in stored.items():
            if found := device_memory.find(region.start):
                width = 4 if _poisoned(region, 4).any() else 2
                self._origins[found] = _Origin(earlier[0] if earlier else suspect, width)
                suspect.finding.allocation = _source_of_poison(reached, stored)

    def _cleanse(self, reached: Reached) -> None:
        for region in reached.regions:
            if region.stop - region.start <= MOST_FILLED:  # Or it would take memory.
                _words(region, 4)[_poisoned(region, 4)] = 0


def _source_of_poison(reached: Reached, stored: dict[Region, Suspect]) -> str:
    """The line that allocated it, if only one could have."""
    others = [it for it in reached.regions if it not in stored and _poisoned(it, 4).any()]
    candidates = others or [*stored]
    found = device_memory.find(candidates[0].start) if len(candidates) == 1 else None
    return with_source(site_of(found.made)) if found else ""


def _words(region: Region, width: int) -> np.ndarray:
    start = region.start + -region.start % width
    whole = Region("", start, max(start, region.stop - region.stop % width))
    return contents(whole).view(f"u{width}")


def _poisoned(region: Region, width: int) -> np.ndarray:
    return np.asarray(_words(region, width) == word_of(POISON, width))
