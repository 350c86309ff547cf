"""Tells a racing read that matters from one whose value the program throws away.

A kernel that works in place may load a whole block and store only its own part of it. So the
launch is undone and run again, and whatever one program reads and another writes has another value
in a twin frame. If no store or branch differs from its twin, the order did not matter.
"""

import numpy as np

from kerncheck.emulation.machine.checks import ARBITRARY_VALUE
from kerncheck.emulation.machine.execution import Event, Execution
from kerncheck.emulation.machine.located import RECORD
from kerncheck.emulation.machine.memory import Extent, contents
from kerncheck.emulation.machine.races import Table
from kerncheck.emulation.machine.shadows import HUGE_BYTES, Shadows
from kerncheck.emulation.machine.state import (
    LANES,
    MOST_EVENTS,
    TAG_SHIFT,
    Cause,
    Status,
    Tracking,
    TwinHeader,
)
from kerncheck.emulation.machine.steps import Steps
from kerncheck.emulation.machine.workspace import StoppedRow
from kerncheck.tracing.trace import Region

Contents = dict[Extent, np.ndarray]


class _Differs(Exception):
    pass


class Snapshot:
    """What it takes to undo a launch that works in place. It is made before the launch."""

    def __init__(self, shadows: Shadows) -> None:
        self._shadows = shadows
        self.initial: Contents = {}
        if any(uses.reads and uses.writes for uses in shadows.uses.values()):
            extents = self._extents()
            if all(stop - start <= HUGE_BYTES for start, stop in extents):
                self.initial = _copies(extents)

    def clears(self, races: list[Event], first: Execution, stop: int, most_resident: int) -> bool:
        """Whether all the races are reads whose values go unused. Memory is left as it was."""
        racy = {first.memory.extent(race.tag) for race in races}
        if not self._can_rerun(races, first) or any(self._has_atomics(it) for it in racy):
            return False
        final = _copies(self._extents())
        owners = first.space.epochs["program"][: first.space.state.epoch + 1].copy()
        try:
            for others in (self.initial, final, {}):
                _restore(self.initial)
                rerun = _Rerun(first, owners, {it: others.get(it) for it in racy})
                rerun.run(0, stop, first.seen, most_resident)
                rerun.require_no_difference()
        except _Differs:
            return False
        finally:
            _restore(final)
        return True

    def _extents(self) -> list[Extent]:
        """Of the regions whose contents at the end depend on those at the start."""
        uses = self._shadows.uses.items()
        return [extent for extent, it in uses if it.updates or (it.reads and it.writes)]

    def _can_rerun(self, races: list[Event], first: Execution) -> bool:
        verbs = {frozenset((it.probe.kind, it.other and it.other.kind)) for it in races}
        is_complete = first.space.state.event_count < MOST_EVENTS
        can_undo = list(self.initial) == self._extents()
        return is_complete and can_undo and verbs == {frozenset(("reads", "writes"))}

    def _has_atomics(self, extent: Extent) -> bool:
        return bool(self._shadows.of[extent].tables[Table.LAST_UPDATE].any())


def _copies(extents: list[Extent]) -> Contents:
    return {extent: contents(Region("", *extent)).copy() for extent in extents}


def _restore(copies: Contents) -> None:
    for extent, copy in copies.items():
        contents(Region("", *extent))[...] = copy


class _Rerun(Execution):
    def __init__(
        self, first: Execution, owners: np.ndarray, others: dict[Extent, np.ndarray | None]
    ) -> None:
        """`others` has what each racy region reads as. With `None`, that is an arbitrary value."""
        # It does what the first run did, which is paid for.
        super().__init__(first.program, first.memory, first.arguments, first.grid, Steps(2**40))
        self.shadows, self.tracking = first.shadows, Tracking.RERUN
        self._owners, self._others = owners, others

    def attend(self, status: Status, row: StoppedRow) -> None:
        if status != Status.RACING_READ:
            super().attend(status, row)
            return
        self.require_no_difference()
        records, count = row.number(), row.number()
        bases, index = row.values(np.uint64, count), row.values(np.int32, count)
        result, size = row.number(), row.number()
        kept = row.array(records, RECORD, count + 1)
        kept = kept[1 : kept["first"][0] + 1]
        numbers, lanes = np.nonzero(kept["active"][:, None] >> np.arange(LANES) & 1)
        active = kept["vector"][numbers] * LANES + lanes
        pointers = (bases + index.astype(np.uint64) * size)[active]
        for tag in np.unique(pointers >> TAG_SHIFT).tolist():
            here = pointers >> TAG_SHIFT == tag
            racing, values = self._racing(tag, pointers[here], size)
            if racing.any():
                self._start_twin(row.probe_number)
                loaded = row.array(result, f"u{size}", count * LANES, twin=Cause.RACE)
                loaded[active[here][racing]] = values
        row.skip()

    def require_no_difference(self) -> None:
        if any(event.other and event.other.kind == "reads" for event in self.events):
            raise _Differs

    def _racing(self, tag: int, pointers: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Which of these elements another program changes, and the other values for those."""
        extent, state = self.memory.extent(tag), self.space.state
        if extent not in self._others or self.shadows is None:
            return np.zeros(0, bool), pointers
        offsets = (pointers - (extent[0] + (tag << TAG_SHIFT))).view(np.int64)
        tables, cell_shift = self.shadows.of[extent]
        stamps = tables[Table.LAST_CHANGE, offsets >> cell_shift]
        racing = (stamps != 0) & (self._owners[stamps // state.probes] != state.program)
        places, others = offsets[racing, None] + np.arange(size), self._others[extent]
        # In every byte, so that it is an ordinary number in a float too.
        values = (
            np.full(places.shape, ARBITRARY_VALUE, np.uint8) if others is None else others[places]
        )
        return racing, values.view(f"u{size}").ravel()

    def _start_twin(self, probe: int) -> None:
        state, frames, size = self.space.state, self.space.frames, self.program.frame_bytes
        distance, bit = Cause.RACE * size, 1 << Cause.RACE
        if not state.twins & bit:
            frames[distance : distance + size] = frames[:size]
        header = TwinHeader.from_buffer(frames.data, distance)
        header.distance, header.source = distance, probe
        state.twins |= bit
