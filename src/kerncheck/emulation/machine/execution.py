"""Runs a grid of programs, and does in Python what the machine stops for.

Programs run one after another. One that waits for another is set aside until it can go on.
"""

import ctypes
import struct
from collections import deque
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kerncheck.emulation.machine.backups import Backup
from kerncheck.emulation.machine.control import PROGRAM_TICKS
from kerncheck.emulation.machine.instruction import EVENT_FIELD_BITS
from kerncheck.emulation.machine.memory import Faulty, Memory
from kerncheck.emulation.machine.program import Probe, Program
from kerncheck.emulation.machine.shadows import Shadows, enter_regions
from kerncheck.emulation.machine.state import LANES, MOST_REGIONS, Cause, Status, Tracking
from kerncheck.emulation.machine.steps import STEP, Steps
from kerncheck.emulation.machine.workspace import StoppedRow, workspace
from kerncheck.tracing.trace import Declined, Fault, InfiniteLoop, Unjudged

Grid = tuple[int, int, int]

_LAUNCH_TICKS, _SWITCH_TICKS = 15_000, 20_000
_SLICE_TICKS = 5_000_000
"""The machine returns this often, so that Python can take a signal."""
_SAMPLE = 8
"""The number of programs from which the cost of a large grid is estimated."""
_SMALL_GRID = 64
_OF_A_PROGRAM = "row", "program", "epoch", "twins", "refreshed"


class Event(NamedTuple):
    """Something that happened at a probe, and did not end the launch."""

    probe: Probe
    other: Probe | None
    """The access that it raced with, or the source of the undefined value that it used."""
    tag: int
    """That of the region, for a race or a store of poison. Otherwise 0."""

    @property
    def region(self) -> int:
        """The tag, without what a race has above it."""
        return self.tag % MOST_REGIONS

    @property
    def is_of_poison(self) -> bool:
        return self.other is not None and self.other.kind == Cause.UNINITIALISED.name

    @property
    def is_race(self) -> bool:
        return self.tag != 0 and not self.is_of_poison


class Aborted(Exception):
    """A fault has ended the launch."""

    def __init__(self, fault: Fault, program: int) -> None:
        self.fault, self.program = fault, program


class _Waiting(NamedTuple):
    frames: np.ndarray
    fields: dict[str, Any]
    acquired: list[int]


class Execution:
    """One run of a launch."""

    shadows: Shadows | None = None
    backup: Backup | None = None
    tracking = Tracking.OFF

    def __init__(
        self, program: Program, memory: Memory, arguments: list[Any], grid: Grid, steps: Steps
    ) -> None:
        self.program, self.memory, self.arguments = program, memory, arguments
        self.grid, self.steps = grid, steps
        self.space = workspace()

    @property
    def can_race(self) -> bool:
        return self.grid != (1, 1, 1) or self.program.works_in_place

    def track_races(self, can_undo: bool = True) -> None:
        self.shadows, self.tracking = Shadows(self.memory), Tracking.ON
        self.backup = Backup(self.shadows) if can_undo else None
        self.space.state.exchanging = -1

    def run(self, first: int, stop: int, seen: Any, most_resident: int) -> None:
        """Run the programs with these numbers, of which so many can wait at once.

        Args:
            seen: A ctypes array with a word for each probe, in which coverage collects.
        """
        program, steps, state = self.program, self.steps, self.space.state
        steps.spent_ticks += _LAUNCH_TICKS
        steps.require((stop - first) * PROGRAM_TICKS, stop - first)
        self.space.fit(program)
        self.seen = seen  # The machine writes to it for as long as programs run.
        enter_regions(state, self.memory, 1, self.shadows)
        sample = stop if stop - first <= _SMALL_GRID else first + _SAMPLE
        _launch_fields(program.argument_format).pack_into(
            state,
            0,
            program.address,
            ctypes.addressof(seen),
            program.frame_bytes,
            0,
            self.tracking,
            self.backup.saved if self.backup else 0,
            len(self.memory.regions),
            *self.grid,
            first,
            sample,
            steps.spent_ticks,
            steps.spent_ticks + min(_SLICE_TICKS, steps.most * STEP),
            *self.arguments,
        )
        try:
            status = self._resume()
            if sample < stop and status == Status.DONE:
                steps.spent_ticks = state.spent
                steps.require((stop - sample) * state.cheapest, stop - first)
                status = self._start(sample, stop)
            if status:
                self._interleave(stop, most_resident)
        finally:
            steps.spent_ticks = state.spent

    def run_more(self, first: int, stop: int, most_resident: int) -> None:
        """Other programs of the same launch, after `run`."""
        state = self.space.state
        state.tracking = self.tracking
        try:
            if self._start(first, stop):
                self._interleave(stop, most_resident)
        finally:
            self.steps.spent_ticks = state.spent

    @property
    def events(self) -> list[Event]:
        state, probes, mask = self.space.state, self.program.probes, (1 << EVENT_FIELD_BITS) - 1
        events = []
        for word in state.events[: state.event_count]:
            other, tag = word >> EVENT_FIELD_BITS & mask, word >> 2 * EVENT_FIELD_BITS
            events.append(Event(probes[word & mask], probes[other - 1] if other else None, tag))
        return events

    def _start(self, first: int, stop: int) -> int:
        state = self.space.state
        state.row, state.program, state.stop = (
            self.program.address + self.program.start,
            first,
            stop,
        )
        return self._resume()

    def _resume(self) -> int:
        """Until the programs are done, which gives 0, or one of them waits."""
        space = self.space
        while (status := space.dispatch(space.address)) and status != Status.WAITING:
            row, known = StoppedRow(space, self.program), len(self.memory.regions)
            try:
                self.attend(Status(status), row)
            except Faulty as faulty:
                raise Aborted(faulty.at(row.probe.site), space.state.program) from None
            if known < len(self.memory.regions):
                if self.shadows:
                    self.shadows.add(self.memory, known)
                enter_regions(space.state, self.memory, known, self.shadows)
                space.state.region_count = len(self.memory.regions)
        return status

    def attend(self, status: Status, row: StoppedRow) -> None:
        """Afterwards the machine tries the row again, unless it has been skipped."""
        if status == Status.CALL:
            self._call(row)
        elif status == Status.STRAY:
            self._resolve(row)
        elif status == Status.LIMIT:
            self._extend(row)
        elif status == Status.UNSAVED and self.backup:
            self.backup.save(self.space.state.unsaved)
        elif row.probe.kind == "declined":
            raise Declined(row.probe.text, row.probe.site)
        elif row.probe.kind == "unjudged":
            raise Unjudged(f"{row.probe.site}: {row.probe.text}".removeprefix(": "))
        else:
            raise Faulty("crash", row.probe.text)

    def _extend(self, row: StoppedRow) -> None:
        state, steps = self.space.state, self.steps
        # A program that has begun gets a whole budget, to tell a hang from a big launch.
        if state.spent - state.began > steps.most * STEP:
            raise InfiniteLoop(
                f"{row.probe.site}: one program alone takes more than {steps.most} steps"
            )
        steps.spent_ticks = state.began
        steps.require(0, self.grid[0] * self.grid[1] * self.grid[2])
        state.limit = state.spent + min(_SLICE_TICKS, steps.most * STEP)
        if state.epoch > state.epoch_limit:
            self.space.grow_epochs()

    def _call(self, row: StoppedRow) -> None:
        out, call = row.number(), self.program.calls[row.number()]
        result, *operands = call.tiles
        slots, context = [row.number() for _ in operands], [self.memory] * call.takes_memory
        for twin in (0, *row.twins):
            arrays = (row.array(at, *tile, twin) for at, tile in zip(slots, operands, strict=True))
            # What only a twin would do is no fault.
            with np.errstate(all="ignore"), suppress(Faulty) if twin else nullcontext():
                values = call.function(*context, *arrays)
                row.array(out, *result, twin).reshape(-1, len(values))[...] = values
        row.skip()

    def _resolve(self, row: StoppedRow, may_leave_view: bool = False) -> None:
        resolve = self.memory.widened if may_leave_view else self.memory.resolve
        _, count = row.number(), row.number()
        (bases, places), index = row.operand(np.uint64, count), row.values(np.int32, count)
        active, _, size = row.values(bool, count), row.number(), row.number()
        places, offsets = places[active], index[active].astype(np.uint64) * size
        verb = row.probe.kind.split()[-1]
        pointers = resolve(bases[places] + offsets, size, verb, row.probe.site)
        bases[places] = pointers - offsets
        if (bases[places] + offsets != pointers).any():
            raise Unjudged(f"{row.probe.site}: {verb} several tensors from one address")

    def _interleave(self, stop: int, most_resident: int) -> None:
        upcoming, waiting = self.space.state.program + 1, deque([self._set_aside()])
        while waiting or upcoming < stop:
            if upcoming < stop and len(waiting) < most_resident:
                status, upcoming = self._start(upcoming, upcoming + 1), upcoming + 1
            else:
                status = self._take_up(waiting.popleft())
            if status == Status.WAITING:
                waiting.append(self._set_aside())

    def _set_aside(self) -> _Waiting:
        state = self.space.state
        StoppedRow(self.space, self.program).skip()
        state.spent += _SWITCH_TICKS
        frames = self.space.frames[: self.program.frame_bytes * (state.twins | 1).bit_length()]
        fields = {name: getattr(state, name) for name in _OF_A_PROGRAM}
        return _Waiting(frames.copy(), fields, state.acquired[:LANES])

    def _take_up(self, waiting: _Waiting) -> int:
        space, state, fields = self.space, self.space.state, dict(waiting.fields)
        space.frames[: len(waiting.frames)], state.acquired[:] = waiting.frames, waiting.acquired
        state.own_epoch = state.epoch = state.epoch + 1
        space.epochs[state.epoch] = fields["program"], fields.pop("epoch"), 1 << LANES - 1
        for name, value in fields.items():
            setattr(state, name, value)
        state.stop = state.program + 1
        return self._resume()


@cache
def _launch_fields(argument_format: str) -> struct.Struct:
    return struct.Struct(f"14q{argument_format}")
