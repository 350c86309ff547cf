"""What a runner learns from one call of a kernel."""

from dataclasses import dataclass, field
from typing import Literal

from kerncheck.formats import Array
from kerncheck.tracing.blame import Raised
from kerncheck.tracing.trace import SkipReason, Trace

__all__ = ["Observation", "Trace"]


@dataclass
class Observation:
    """A call's outputs, exception and trace, before they are compared with the reference."""

    output: tuple[Array, ...] | None = None
    other_outputs: list[tuple[Array, ...]] = field(default_factory=list)
    """What further runs of the same call gave instead."""
    earlier_output: tuple[Array, ...] | None = None
    """What a random kernel gave in the call before, if this call should draw other numbers."""
    cuda_output: tuple[Array, ...] | None = None
    """What it gave for CUDA tensors, where it has another path for those."""
    trace: Trace = field(default_factory=Trace)
    raised: Raised | None = None
    skip_reason: SkipReason | None = None
    """Why there is no output, if that is no fault of the kernel's."""
    widened: Literal["", "partly", "wholly"] = ""
    """Of a wide rerun: whether no rounding to 16 bits can have reached the output."""
    memory: int = 0
    """The bytes that the call took at its peak, if it was asked to measure them."""
    spoils_process: bool = False
    """Whether the worker must be replaced, as after a GPU's context is lost."""

    @property
    def has_values(self) -> bool:
        return any(it.size for it in self.output or ())
