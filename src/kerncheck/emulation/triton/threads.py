"""Finds races between the threads of one program, as when `tl.debug_barrier` is missing.

Only the compiler knows which thread has which lane, and where it puts barriers of its own. So a
program that has loaded another lane's store runs once more, as the PTX for its target.
"""

from contextlib import suppress
from dataclasses import replace

from kerncheck.emulation.machine.coverage import Coverage
from kerncheck.emulation.machine.execution import Execution
from kerncheck.emulation.machine.memory import contents
from kerncheck.emulation.machine.shadows import HUGE_BYTES
from kerncheck.emulation.machine.steps import Steps
from kerncheck.emulation.triton.arguments import Tensors
from kerncheck.emulation.triton.bound import Bound
from kerncheck.emulation.triton.ptx import PtxLaunch, compiled
from kerncheck.tracing.trace import Fault, Stop

MOST_STEPS = 100_000
MOST_FRAME_BYTES = 1 << 20
"""The compiler unrolls each tile, and takes minutes over huge ones."""


def races_of_threads(bound: Bound, finished: Execution, tensors: Tensors) -> list[Fault]:
    """Memory is left as it was. There are none if that program cannot be run alone."""
    memory, backup, state = finished.memory, finished.backup, finished.space.state
    written = [it for it, uses in zip(memory.regions, memory.uses, strict=True) if uses.writes]
    is_huge = any(it.stop - it.start > HUGE_BYTES for it in written)
    is_huge |= finished.program.frame_bytes > MOST_FRAME_BYTES
    if not backup or state.polls or is_huge or finished.program.indirect_uses.writes:
        return []
    blocks = range(state.exchanging, state.exchanging + 1)
    try:
        code = compiled(bound, bound.source.target)
    except Exception:  # What the compiler makes of the kernel is for the back end to report.
        return []
    final, races = [contents(it).copy() for it in written], []
    try:
        backup.restore(backup.initial)
        with suppress(Stop):
            launch = PtxLaunch(bound, code, finished.grid, tensors)
            races = launch.run(Steps(MOST_STEPS), Coverage(), blocks=blocks).exchanges
    finally:
        for region, values in zip(written, final, strict=True):
            contents(region)[:] = values
    return [replace(it, message=_worded(it.message)) for it in races]


def _worded(message: str) -> str:
    return message.replace("its block", "its program").replace(
        "no barrier", "no `tl.debug_barrier`"
    )
