"""Runs one launch to its end, whatever its faults, and keeps what there is to say of it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from kerncheck.emulation.machine import launch
from kerncheck.emulation.machine.backups import Backup, Contents
from kerncheck.emulation.machine.continuing import Continuing, Derailed
from kerncheck.emulation.machine.coverage import Coverage
from kerncheck.emulation.machine.execution import Aborted, Event, Grid
from kerncheck.emulation.machine.memory import Memory, contents
from kerncheck.emulation.machine.program import Probe, Program, Uses
from kerncheck.emulation.machine.shadows import Shadows
from kerncheck.emulation.machine.state import Cause
from kerncheck.emulation.triton.bound import Bound
from kerncheck.emulation.triton.launch import Launcher
from kerncheck.emulation.triton.specialisations import translated
from kerncheck.emulation.triton.translate import Translation, Variant
from kerncheck.sanitizer import marks
from kerncheck.sanitizer.spans import View
from kerncheck.sanitizer.views import Views
from kerncheck.sanitizer.watching import UNLIMITED_STEPS, Watching
from kerncheck.tracing.trace import Fault, Trace

if TYPE_CHECKING:
    from kerncheck.emulation.triton.ptx import PtxLaunch

_PLAIN, _WATCHING_WRAPS = (Variant(it, follows_poison=True) for it in (False, True))


@dataclass(slots=True)
class Ran:
    program: Program
    memory: Memory
    views: list[tuple[View, Uses]]
    initial: Contents
    """What the tensors held that it changed in place."""
    faults: list[Fault] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    is_whole: bool = False
    """Whether every access of every program happened."""


class SanitizingLauncher(Launcher):
    def __init__(self, trace: Trace, views: Views) -> None:
        super().__init__(trace, UNLIMITED_STEPS, views)
        self._views = views
        self.ran: Ran | None = None

    def _translated(self, bound: Bound, watches_wraps: bool = False) -> Translation:
        return translated(bound, _WATCHING_WRAPS if watches_wraps else _PLAIN)

    def _execute_ptx(self, bound: Bound, launch: "PtxLaunch") -> None:
        """Each tensor is taken to be read, and to be written if it changes."""
        memory, views = launch.memory, self._views.given
        before = {it.region: contents(it.region).copy() for it in views}
        watching = Watching(bound.name, "program")
        outcome = launch.run(self._steps, seen := Coverage(), follows_poison=True, watcher=watching)
        (program,) = seen
        for view in views:
            marks.unmark_written(view.storage, outcome.shadows)
        events = [
            Event(
                Probe("writes", store),
                Probe(Cause.UNINITIALISED.name, load),
                memory.regions.index(region) if region in before else 0,
            )
            for region, store, load in outcome.poisoned
        ]
        written = {it for it, old in before.items() if not np.array_equal(contents(it), old)}
        written.update(region for region, *_ in outcome.poisoned)
        uses = [(it, Uses(reads=True, writes=it.region in written)) for it in views]
        initial = {region[1:]: old for region, old in before.items() if region in written}
        self.ran = Ran(program, memory, uses, initial, outcome.faults, events, not outcome.faults)

    def _execute(self, bound: Bound, program: Program, grid: Grid) -> None:
        watching = Watching(bound.name, "program")
        arguments, count = self._arguments(bound, program), grid[0] * grid[1] * grid[2]
        memory, seen = arguments.memory, self._coverage
        self._views.describe(memory)
        marked = self._views.mark(memory)
        if memory.is_huge:
            program = self._translated(bound, watches_wraps=True).program
        execution = Continuing(watching, program, memory, arguments.words, grid, self._steps)
        if execution.can_race:
            execution.track_races()
        initial = (execution.backup or Backup(Shadows(memory))).initial
        uses = dict(zip(memory.regions, memory.uses, strict=True))
        views = [(it, uses[it.region]) for it in self._views.given]
        ran = self.ran = Ran(program, memory, views, initial)
        resident = bound.source.target.resident_blocks
        try:
            execution.run(0, count, seen[program], resident)
            ran.faults, ran.events = (
                launch.split(execution)  # A rerun would stop at the stray access.
                if execution.faults
                else launch.findings(execution, count, resident)
            )
            ran.is_whole = not execution.faults
            if ran.is_whole and not ran.faults:
                ran.faults = self._races_of_threads(bound, execution)
        except (Aborted, Derailed, KeyboardInterrupt) as stop:
            ran.faults, ran.events = launch.split(execution)
            if isinstance(stop, KeyboardInterrupt):
                raise
            ran.faults += [stop.fault] if isinstance(stop, Aborted) else []
        finally:
            if marked and any(it.is_of_poison for it in ran.events):
                marks.kept.update(marked)
            if execution.faults:
                ran.faults[:0] = execution.faults.values()
                del seen[program]  # It says which accesses drop their stray lanes.
