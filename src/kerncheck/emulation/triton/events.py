"""Words what the machine logged of a launch, other than races."""

from kerncheck.emulation.machine.execution import Event
from kerncheck.emulation.machine.state import Cause
from kerncheck.emulation.triton.rules.hints import ASSUMPTION
from kerncheck.emulation.triton.rules.products import TF32
from kerncheck.tracing.trace import Fault, Trace


def record_event(trace: Trace, event: Event) -> None:
    (kind, site, _), source = event.probe, event.other
    if kind == TF32:
        trace.tf32 = True
    elif kind == ASSUMPTION:
        note = "`tl.assume` is given a false condition, which the compiler may rely on"
        _note(trace, f"{site}: {note}")
    elif source and source.kind == Cause.MASKED.name:
        trace.caveats.add("if masked-off lanes read as 0")
        _note(
            trace,
            f"{site}: {_effect(kind, 'it')} depends on masked-off lanes of a load without `other`, "
            "which read as zero here but are undefined on a GPU",
        )
    elif source:
        what = "leaves a value undefined (a loop's variable has none after the loop)"
        heading = "undefined value"
        if source.kind == Cause.FALSE_HINT.name:
            what, heading = f"makes a false claim with `tl.{source.text}`", "false hint"
        use = _effect(kind, f"line {site.line}" if site.file == source.site.file else str(site))
        message = f"line {source.site.line} {what}, and {use} depends on that"
        fault = Fault("wrong-value", message, str(source.site), heading=heading)
        if fault not in trace.faults:
            trace.faults.append(fault)


def _effect(kind: str, subject: str) -> str:
    is_store = kind in ("writes", "atomically updates")
    return f"what {subject} stores" if is_store else f"which way {subject} goes"


def _note(trace: Trace, note: str) -> None:
    if note not in trace.notes:
        trace.notes.append(note)
