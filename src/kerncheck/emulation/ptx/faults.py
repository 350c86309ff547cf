"""Words what went wrong in a launch."""

from kerncheck.emulation.machine.execution import Event
from kerncheck.emulation.machine.memory import Faulty, Memory, name_of
from kerncheck.emulation.machine.program import Probe
from kerncheck.emulation.machine.state import MOST_REGIONS, Cause
from kerncheck.emulation.ptx import control
from kerncheck.emulation.ptx.races import Between
from kerncheck.tracing.sites import Site
from kerncheck.tracing.trace import Fault

_RACES = {
    Between.LANES: ("another lane of its warp", ", with no `__syncwarp` or barrier between"),
    **dict.fromkeys(
        (Between.WARPS, Between.WARPS_THAT_SHARE),
        ("another thread of its block", ", with no barrier between"),
    ),
    Between.BLOCKS: ("another block", ""),
    Between.UNFENCED_BLOCKS: ("another block", ", with no `__threadfence` before its atomic"),
}
_MEETINGS = {"bar": "`__syncwarp`", "shfl": "shuffle"}


def of_event(event: Event, memory: Memory, probes: list[Probe]) -> Fault:
    own, other = event.probe, event.other
    assert other
    if own.kind == control.EXIT:
        access = line_of(probes[event.tag].site, other.site)
        return _at_barrier(other, f"that some threads pass by, to go on to {access}")
    if own.kind == control.BARRIER:
        place = (
            "in another call of it"
            if own.site == other.site
            else f"at {line_of(own.site, other.site)}"
        )
        return _at_barrier(other, f"that not all threads reach: some wait {place}")
    return _race(event, memory) if event.is_race else _undefined(own, other)


def stuck_barrier(barrier: Probe) -> Fault:
    return _at_barrier(barrier, "that too few threads reach, so the block hangs")


def missed_meeting(meeting: Probe, other: Probe) -> Fault:
    name = _MEETINGS.get(meeting.text, f"`{meeting.text}`")
    there = line_of(other.site, meeting.site)
    text = f"has a {name} whose mask names lanes that do not reach it: they wait at {there}"
    return Faulty("crash", text, heading="divergent warp").at(meeting.site)


def undefined_address(access: Probe, source: Probe) -> Faulty:
    verb, origin = access.kind.split()[-1], _origin(source, access.site)
    return Faulty("uninitialised", f"{verb} out of bounds, at an address that depends on {origin}")


def _at_barrier(barrier: Probe, text: str) -> Fault:
    return Faulty("crash", f"has a barrier {text}", heading="divergent barrier").at(barrier.site)


def _race(event: Event, memory: Memory) -> Fault:
    assert event.other
    (verb, site, _), (their_verb, their_site, _) = event.probe, event.other
    between, tag = divmod(event.tag, MOST_REGIONS)
    start, there = (
        f"line {site.line} {verb} an element of {name_of(memory.regions[tag])}",
        line_of(their_site, site),
    )
    if between == Between.COPY:
        message = f"{start} before the wait for the `cp.async` that fills it at {there}"
        return Fault("race", message, str(site), other_site=str(their_site), heading="missing wait")
    who, lacking = _RACES[Between(between)]
    only_writes = verb == their_verb == "writes"
    end = ", with a different value" if only_writes else lacking
    message = f"{start} that {who} {their_verb} at {there}{end}"
    return Fault("race", message, str(site), only_writes, other_site=str(their_site))


def _undefined(use: Probe, source: Probe) -> Fault:
    is_store = use.kind in ("writes", "atomically updates")
    if source.kind == Cause.UNWRITTEN.name:  # A register, which has no line of its own.
        text = "stores what depends on" if is_store else "branches on"
        return Faulty("uninitialised", f"{text} {_origin(source, use.site)}").at(use.site)
    line = line_of(use.site, source.site)
    effect = f"what {line} stores" if is_store else f"which way {line} goes"
    if source.kind == Cause.ABSENT.name:
        text = f"shuffles from a lane that does not take part, and {effect} depends on that"
        return Faulty("uninitialised", text, heading="absent lane").at(source.site)
    memory = "memory" if source.kind == Cause.UNINITIALISED.name else "shared or local memory"
    text = f"reads {memory} that nothing has written, and {effect} depends on it"
    return Faulty("uninitialised", text).at(source.site)


def _origin(source: Probe, seen_from: Site) -> str:
    if source.kind == Cause.UNWRITTEN.name:
        return "a variable that has been given no value"
    what = "an absent lane" if source.kind == Cause.ABSENT.name else "unwritten memory"
    return f"{what}, read at {line_of(source.site, seen_from)}"


def line_of(site: Site, seen_from: Site) -> str:
    return f"line {site.line}" if site.file == seen_from.file else str(site)
