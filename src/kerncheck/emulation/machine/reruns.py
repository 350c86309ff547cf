"""Tells a racing read that matters from one whose value the program throws away.

A kernel that works in place may load a whole block and store only its own part of it. So the
launch is undone and run again, and whatever one program reads and another changes has another value
in a twin frame. If no store or branch differs from its twin, the order did not matter.
"""

import numpy as np

from kerncheck.emulation.machine.backups import Contents
from kerncheck.emulation.machine.checks import ARBITRARY_VALUE
from kerncheck.emulation.machine.execution import Event, Execution
from kerncheck.emulation.machine.located import RECORD
from kerncheck.emulation.machine.memory import contents
from kerncheck.emulation.machine.program import Probe
from kerncheck.emulation.machine.races import Contest, Table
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


class _Differs(Exception):
    pass


def are_harmless(races: list[Event], first: Execution, stop: int, most_resident: int) -> bool:
    """Whether all the races are reads whose values go unused. Memory is left as it was."""
    backup, state = first.backup, first.space.state
    are_of_reads = all(it.other and "reads" in (it.probe.kind, it.other.kind) for it in races)
    if not (are_of_reads and backup and backup.is_complete and state.event_count < MOST_EVENTS):
        return False
    if not {first.memory.extent(it.region) for it in races} <= backup.initial.keys():
        return False
    final, owners = backup.current(), first.space.epochs["program"][: state.epoch + 1].copy()
    try:
        for others in (backup.initial, final, None):
            backup.restore(backup.initial)
            rerun = _Rerun(first, races, owners, final, others)
            rerun.run(0, stop, first.seen, most_resident)
            rerun.require_no_difference()
    except _Differs:
        return False
    finally:
        backup.restore(final)
    return True


class _Rerun(Execution):
    def __init__(
        self,
        first: Execution,
        races: list[Event],
        owners: np.ndarray,
        final: Contents,
        others: Contents | None,
    ) -> None:
        """`others` has what each racy region reads as. With `None`, that is an arbitrary value."""
        # It does what the first run did, which is paid for.
        super().__init__(first.program, first.memory, first.arguments, first.grid, Steps(2**40))
        self.shadows, self.tracking = first.shadows, Tracking.RERUN
        self._owners, self._final, self._others = owners, final, others
        self._racy = {first.memory.extent(it.region) for it in races}
        self._raced = {probe for it in races for probe in (it.probe, it.other)}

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
            racing, values = self._racing(tag, pointers[here], size, row.probe)
            if racing.any():
                self._start_twin(row.probe_number)
                loaded = row.array(result, f"u{size}", count * LANES, twin=Cause.RACE)
                loaded[active[here][racing]] = values
        row.skip()

    def require_no_difference(self) -> None:
        if any(event.other and event.other.kind == "reads" for event in self.events):
            raise _Differs

    def _racing(
        self, tag: int, pointers: np.ndarray, size: int, probe: Probe
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which of these elements another program changes, and the other values for those."""
        extent, state = self.memory.extent(tag), self.space.state
        if extent not in self._racy or self.shadows is None:
            return np.zeros(0, bool), pointers
        offsets = (pointers - (extent[0] + (tag << TAG_SHIFT))).view(np.int64)
        places = offsets[:, None] + np.arange(size)
        tables, cell_shift = self.shadows.of[extent]
        cells = tables[:, offsets >> cell_shift]
        stamps, contest = cells[[Table.LAST_CHANGE, Table.LAST_UPDATE]], cells[Table.CONTEST]
        by_others = (stamps != 0) & (self._owners[stamps // state.probes] != state.program)
        is_shared = contest & Contest.SHARED != 0
        racing = (contest & Contest.RACED != 0) & (by_others.any(0) | is_shared)
        if state.polls and probe not in self._raced:  # It may have waited for the last change.
            racing &= (contents(Region("", *extent))[places] != self._final[extent][places]).any(1)
        places = places[racing]
        if self._others:
            values = self._others[extent][places]
        else:  # In every byte, so that it is an ordinary number in a float too.
            values = np.full(places.shape, ARBITRARY_VALUE, np.uint8)
        return racing, values.view(f"u{size}").ravel()

    def _start_twin(self, probe: int) -> None:
        state, frames, size = self.space.state, self.space.frames, self.program.frame_bytes
        distance, bit = Cause.RACE * size, 1 << Cause.RACE
        if not state.twins & bit:
            frames[distance : distance + size] = frames[:size]
        header = TwinHeader.from_buffer(frames.data, distance)
        header.distance, header.source = distance, probe
        state.twins |= bit
