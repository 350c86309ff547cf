"""Who takes the launches and faults of host code now.

No exception can cross C frames. So one that is raised while a call is served is kept, the host
code runs on to its end with its launches left out, and `raise_pending` then raises it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kerncheck.emulation.cuda.images import Image
from kerncheck.emulation.cuda.memory import Reachable, device_memory
from kerncheck.emulation.cuda.stacks import Stack, libc
from kerncheck.tracing.sites import Site
from kerncheck.tracing.trace import Fault, Region, Unjudged

if TYPE_CHECKING:
    from kerncheck.emulation.machine.coverage import Coverage
    from kerncheck.emulation.machine.steps import Steps
    from kerncheck.emulation.ptx.launch import Configuration, Outcome
    from kerncheck.emulation.ptx.module import Kernel


@dataclass(frozen=True)
class KernelLaunch:
    name: str
    """Demangled, as `scale<float>`."""
    kernel: "Kernel"
    configuration: "Configuration"
    parameters: bytes
    stack: Stack
    image: Image
    most_resident: int
    """Of its blocks, on the whole card."""

    def run(
        self, memory: Reachable, steps: "Steps", coverage: "Coverage", **options: Any
    ) -> "Outcome":
        """The options are those of `ptx.launch.run`."""
        from kerncheck.emulation.ptx.launch import run

        given = self.kernel, self.configuration, self.parameters
        outcome = run(*given, memory, steps, coverage, most_resident=self.most_resident, **options)
        if outcome.printed:  # In order with what the host prints.
            libc.printf(b"%s", outcome.printed.encode(errors="replace"))
            libc.fflush(None)
        return outcome._replace(faults=[*map(device_memory.worded, outcome.faults)])


class Receiver:
    """This one takes what happens outside any check, as when a library is loaded."""

    memory = Reachable(is_complete=False)
    pending: BaseException | None = None
    skipped = 0
    """How many launches have been left out since then."""
    last_error = 0

    def launch(self, launch: KernelLaunch) -> None:
        """Runs one that is valid."""
        raise Unjudged(f"`{launch.name}` is launched outside the call that is checked")

    def refuse(self, fault: Fault, site: Site, launch: KernelLaunch | None) -> None:
        """Takes the fault of a call on the host. If this returns, that call gives its error."""
        raise RuntimeError(f"CUDA error: {fault.message}")

    def on_tensor(self, tensor: Any) -> None:
        """When host code takes the address of one."""

    def on_copy(self, source: Region, target: Region, stack: Stack) -> None:
        """Before a copy, with the bytes that it spans on each side."""

    def on_release(self, region: Region, stack: Stack) -> None:
        """Before an allocation is freed."""

    def note(self, text: str) -> None:
        """Takes what the user should know, though it is no fault."""

    def stop(self, error: BaseException) -> None:
        self.pending = self.pending or error


_receivers = [Receiver()]


def current_receiver() -> Receiver:
    return _receivers[-1]


@contextmanager
def receiving(receiver: Receiver) -> Iterator[None]:
    """For every thread. What is pending at the end replaces any error that it has led to."""
    _receivers.append(receiver)
    try:
        yield
    finally:
        try:
            raise_pending()
        finally:
            _receivers.remove(receiver)


def raise_pending() -> None:
    """Call this whenever host code has returned."""
    receiver = current_receiver()
    error, receiver.pending, receiver.skipped = receiver.pending, None, 0
    if error:
        raise error
