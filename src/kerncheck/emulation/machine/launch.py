"""Runs one launch with every check on, and words the races that it finds."""

from math import prod
from typing import Any

from kerncheck.emulation.machine.execution import Event, Execution
from kerncheck.emulation.machine.memory import Memory, name_of
from kerncheck.emulation.machine.races import Lack
from kerncheck.emulation.machine.reruns import are_harmless
from kerncheck.emulation.machine.state import MOST_REGIONS
from kerncheck.tracing.trace import Fault

_LACKS = {
    Lack.RELEASE: ", and the atomic between them does not release that to other programs",
    Lack.ACQUIRE: ", and the atomic between them does not acquire that from other programs",
}


def run(
    execution: Execution, first: int, stop: int, seen: Any, most_resident: int
) -> tuple[list[Fault], list[Event]]:
    """The races, and the other events. The arguments are those of `Execution.run`."""
    if execution.can_race and stop - first == prod(execution.grid):
        execution.track_races()
    execution.run(first, stop, seen, most_resident)
    return findings(execution, stop, most_resident)


def findings(
    execution: Execution, stop: int, most_resident: int
) -> tuple[list[Fault], list[Event]]:
    """Those of a launch that has run, without races whose order does not matter."""
    if not execution.space.state.event_count:
        return [], []
    races = [event for event in execution.events if event.is_race]
    faults, others = split(execution)
    return [] if races and are_harmless(races, execution, stop, most_resident) else faults, others


def split(execution: Execution) -> tuple[list[Fault], list[Event]]:
    """The same, as they stand."""
    events = execution.events
    races = [_describe_race(event, execution.memory) for event in events if event.is_race]
    return races, [event for event in events if not event.is_race]


def _describe_race(race: Event, memory: Memory) -> Fault:
    assert race.other
    (verb, site, _), (their_verb, their_site, _) = race.probe, race.other
    there = f"line {their_site.line}" if their_site.file == site.file else str(their_site)
    only_writes = verb == their_verb == "writes"
    name, lack = name_of(memory.regions[race.region]), Lack(race.tag // MOST_REGIONS)
    end = _LACKS.get(lack, ", with a different value" * only_writes)
    message = f"line {site.line} {verb} an element of {name} that another program "
    message += f"{their_verb} at {there}{end}"
    return Fault("race", message, str(site), only_writes, other_site=str(their_site))
