"""Runs one launch of a kernel, with every check on."""

import math
from typing import NamedTuple

from kerncheck.emulation.machine.continuing import Derailed, Watcher
from kerncheck.emulation.machine.coverage import Coverage
from kerncheck.emulation.machine.execution import Aborted, Event
from kerncheck.emulation.machine.memory import Allocations
from kerncheck.emulation.machine.shadows import Shadows
from kerncheck.emulation.machine.state import MOST_REGIONS, Tracking
from kerncheck.emulation.machine.steps import Steps
from kerncheck.emulation.ptx import faults
from kerncheck.emulation.ptx.execution import ContinuingGrid, GridExecution, Stuck
from kerncheck.emulation.ptx.frame import Argument
from kerncheck.emulation.ptx.layout import Configuration, Layout
from kerncheck.emulation.ptx.module import Kernel
from kerncheck.emulation.ptx.races import Between
from kerncheck.emulation.ptx.translate import translated
from kerncheck.tracing.sites import Site
from kerncheck.tracing.trace import Fault, Region

__all__ = ["Configuration", "Outcome", "run"]


class Outcome(NamedTuple):
    faults: list[Fault]
    is_aborted: bool
    """Whether the last fault ended the launch."""
    poisoned: list[tuple[Region, Site, Site]]
    """Each region that was given values that depend on poison, with the store and the load."""
    printed: str
    tf32: bool
    instructions: int
    """Of PTX, counted once for each thread."""
    shadows: Shadows | None
    exchanges: list[Fault]
    """The races in which one warp reads global memory that another of its block writes."""


def run(
    kernel: Kernel,
    configuration: Configuration,
    parameters: bytes,
    allocations: Allocations,
    steps: Steps,
    coverage: Coverage,
    *,
    most_resident: int = 1,
    repeats_lanes: bool = False,
    follows_poison: bool = False,
    watcher: Watcher | None = None,
    blocks: range | None = None,
) -> Outcome:
    """The configuration must be a valid one.

    Args:
        most_resident: How many blocks can wait for each other at once.
        repeats_lanes: For Triton's code, in which several threads may load an element for one to
            store, and which never has a warp wait for its own stores to global memory.
        follows_poison: See `machine.uninitialised`. Shared and local memory are always followed.
        watcher: With one, the launch goes on after a stray access.
        blocks: The numbers of those to run, if not all.
    """
    translation, count = translated(kernel, follows_poison), math.prod(configuration.grid)
    layout = Layout(kernel, translation, configuration, parameters, allocations)
    arguments = layout.program, layout.memory, layout.arguments, configuration.grid, steps
    execution = ContinuingGrid(watcher, *arguments) if watcher else GridExecution(*arguments)
    execution.lay_out(layout)
    execution.tracking = Tracking.ON
    seen, blocks = coverage[translation.program], range(count) if blocks is None else blocks
    last: list[Fault] = []
    try:
        execution.run(blocks.start, blocks.stop, seen, most_resident)
        is_aborted = False
    except (Aborted, Derailed, Stuck) as error:
        is_aborted, last = True, [error.fault] if isinstance(error, Aborted) else []
    events, probes = execution.events, translation.program.probes
    reads = {it: _read_between(it, layout) for it in events}
    if repeats_lanes:
        events = [it for it in events if reads[it] not in (Between.LANES, Between.WARPS_THAT_SHARE)]
    spread = [it for it in events if it.is_of_poison and it.tag]
    found = [
        *getattr(execution, "faults", {}).values(),
        *(faults.of_event(it, layout.memory, probes) for it in events if it not in spread),
        *execution.stalls,
        *last,
    ]
    return Outcome(
        list(dict.fromkeys(found)),
        is_aborted,
        [
            (layout.memory.regions[it.tag], it.probe.site, it.other.site)
            for it in spread
            if it.other
        ],
        execution.printed,
        any(seen[it] for it in translation.tf32_probes),
        execution.space.state.arguments[Argument.INSTRUCTIONS],
        layout.shadows,
        [faults.of_event(it, layout.memory, probes) for it in events if reads[it] == Between.WARPS],
    )


def _read_between(event: Event, layout: Layout) -> int:
    """The `Between` of a race that has a read of global memory, and otherwise 0."""
    has_read = event.other and "reads" in (event.probe.kind, event.other.kind)
    is_global = event.is_race and event.region > layout.block.last_own
    return event.tag // MOST_REGIONS if has_read and is_global else 0
