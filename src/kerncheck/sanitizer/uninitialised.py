"""Says where the poison that a launch leaves in its tensors has come from."""

import re
from functools import partial

from kerncheck.emulation.machine.execution import Event
from kerncheck.emulation.machine.memory import name_of
from kerncheck.sanitizer.findings import Suspect
from kerncheck.sanitizer.launcher import Ran
from kerncheck.sanitizer.marks import cleanse, holds_poison
from kerncheck.sanitizer.poison import PoisonedTensors
from kerncheck.sanitizer.triton_scene import TritonScene
from kerncheck.tracing.statements import source_of
from kerncheck.tracing.trace import Fault


def follow(scene: TritonScene, ran: Ran, tensors: PoisonedTensors) -> None:
    """After a launch."""
    events = [it for it in ran.events if it.is_of_poison] if ran.events else ()
    stores = {ran.memory.regions[it.tag]: it for it in events} if events else {}
    is_told = not ran.is_whole or ran.memory.regions[0] in stores  # That of an event with no tag.
    if tensors.origins:
        for view, uses in ran.views:
            if uses.reads or uses.updates:
                tensors.follow_read(view.storage)
    for view, uses in ran.views:
        if not (uses.writes or uses.updates):
            continue
        event, storage = stores.get(view.region), view.storage
        if not is_told:
            stored = scene.suspect(fault_of(event, ran)) if event else None
            tensors.follow_write(view, stored, partial(_blame, scene, ran, view.region.name))
        elif event or storage in tensors.allocated or storage in tensors.origins:
            cleanse(view.tensor)  # What that fault has left undone is no second one.


def fault_of(event: Event, ran: Ran) -> Fault:
    assert event.other
    (verb, use, _), read = event.probe, event.other.site
    sources = (it for it, uses in ran.views if uses.reads or uses.updates)
    names = [name_of(it.region) for it in sources if holds_poison(it.tensor)]
    text = f"line {read.line} reads elements{f' of {names[0]}' if len(names) == 1 else ''}"
    line = f"line {use.line}" if use.file == read.file else str(use)
    if event.tag:
        effect = f"what {line} stores in {name_of(ran.memory.regions[event.tag])}"
    else:
        effect = f"where {line} stores" if "write" in verb or "update" in verb else f"{line}'s path"
    text += f" that nothing has initialised, and {effect} depends on them"
    return Fault("uninitialised", text, str(read))


def _blame(scene: TritonScene, ran: Ran, name: str, unwritten: Fault) -> Suspect:
    """The only store, or the only one that names the argument; or else the kernel's heading."""
    stores = {it.site for it in ran.program.probes if it.kind == "writes"}
    named = {it for it in stores if re.search(rf"\b{re.escape(name)}\b", source_of(it))}
    site = next((it.pop() for it in (stores, named) if len(it) == 1), scene.bound.site)
    return scene.suspect(unwritten, site, name)
