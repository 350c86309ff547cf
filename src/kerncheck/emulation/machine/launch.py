"""Runs one launch with every check on, and words the races that it finds."""

from typing import Any

from kerncheck.emulation.machine.execution import Event, Execution
from kerncheck.emulation.machine.memory import Memory, name_of
from kerncheck.emulation.machine.reruns import Snapshot
from kerncheck.tracing.trace import Fault


def run(
    execution: Execution, first: int, stop: int, seen: Any, most_resident: int
) -> tuple[list[Fault], list[Event]]:
    """The races, and the other events. The arguments are those of `Execution.run`."""
    snapshot = Snapshot(execution.track_races()) if stop - first > 1 else None
    execution.run(first, stop, seen, most_resident)
    return findings(execution, snapshot, stop, most_resident)


def findings(
    execution: Execution, snapshot: Snapshot | None, stop: int, most_resident: int
) -> tuple[list[Fault], list[Event]]:
    """Those of a launch that has run, without races whose order does not matter."""
    if not execution.space.state.event_count:
        return [], []
    races = [event for event in execution.events if event.is_race]
    faults, others = split(execution)
    are_harmless = races and snapshot and snapshot.clears(races, execution, stop, most_resident)
    return [] if are_harmless else faults, others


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
    message = (
        f"line {site.line} {verb} an element of {name_of(memory.regions[race.tag])} that another "
        f"program {their_verb} at {there}{', with a different value' if only_writes else ''}"
    )
    return Fault("race", message, str(site), only_writes, other_site=str(their_site))
