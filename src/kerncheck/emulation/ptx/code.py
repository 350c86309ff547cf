"""Collects the rows of a kernel, and what they need of the frame and of each launch."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kerncheck.emulation.machine.assembler import INSTRUCTION_TICKS
from kerncheck.emulation.machine.instruction import Handler, nothing
from kerncheck.emulation.machine.program import Probe
from kerncheck.emulation.ptx.frame import Argument
from kerncheck.emulation.ptx.instructions import (
    PREDICATE,
    Address,
    Instruction,
    Label,
    Negated,
    Register,
    Unsupported,
    Variable,
)
from kerncheck.tracing.sites import Site

_SCHEDULING_TICKS = 20


class Uniform(NamedTuple):
    """A value that all threads share for a whole launch: one of its arguments, plus a constant."""

    size: int
    constant: int
    argument: int = Argument.ZERO


class Output(NamedTuple):
    register: Register
    is_guarded: bool = False


class ParameterBytes(NamedTuple):
    offset: int
    size: int
    is_signed: bool = False


@dataclass(eq=False, slots=True)
class Step:
    """A row. Its words are numbers, jumps, labels (by number), uniforms, inputs and outputs."""

    run: Handler
    twin: Handler
    constants: tuple[Any, ...]
    words: list[Any]
    probe: int
    targets: list[Label] | None = None
    """If it ends a basic block, where its threads go next."""


@dataclass
class Code:
    items: list[Step | Label] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=lambda: [Probe("jump", Site())])
    arguments: dict[Any, int] = field(default_factory=lambda: {it: it.value for it in Argument})
    """The position of each value that a launch must give, by what it stands for."""
    site: Site = field(default_factory=Site)
    instructions: int = 0
    """Since the basic block began."""
    ticks: int = 0
    """What those cost for each warp."""
    barriers: int = 0
    """A bit for each `__syncthreads` from which this place is reached without going back."""
    has_locks: bool = False
    """See `Ordering`."""
    scheduler: Label = field(default_factory=Label)
    _probe_numbers: dict[Probe, int] = field(default_factory=dict)
    _paid: int = 0

    def emit(
        self,
        run: Handler,
        constants: tuple[Any, ...],
        *words: Any,
        twin: Handler = nothing,
        probe: int = 0,
    ) -> None:
        self.items.append(Step(run, twin, constants, list(words), probe))

    def probe(self, kind: str, text: str = "", is_own: bool = False) -> int:
        """A line's instructions of one kind share a probe, unless each is to have its own."""
        probe = Probe(kind, self.site, text)
        if is_own or probe not in self._probe_numbers:
            self._probe_numbers[probe] = len(self.probes)
            self.probes.append(probe)
        return self._probe_numbers[probe]

    def cost(self) -> tuple[int, int, int]:
        """Of the basic block that ends here: ticks, ticks for each warp, and instructions."""
        cost = (
            (len(self.items) - self._paid) * INSTRUCTION_TICKS + _SCHEDULING_TICKS,
            self.ticks,
            self.instructions,
        )
        self._paid, self.ticks, self.instructions = len(self.items), 0, 0
        return cost

    def argument(self, meaning: Any) -> int:
        return self.arguments.setdefault(meaning, len(self.arguments))

    def source(self, operand: Any, size: int) -> Register | Uniform:
        """`size` is for an operand that has none of its own."""
        match operand:
            case Register() | Uniform():
                return operand
            case int() | np.floating():
                return Uniform(*constant(operand, size))
            case Variable():
                return Uniform(size, 0, self.argument(operand))
            case Address(Variable() as variable, offset):
                return Uniform(size, offset, self.argument(variable))
        raise Unsupported(f"the operand `{operand}`" if isinstance(operand, str) else "")

    def output(self, operand: Any, instruction: Instruction) -> Output:
        register = Register(instruction.size) if operand == "_" else operand
        if not isinstance(register, Register):
            raise Unsupported
        return Output(register, instruction.guard is not None)

    def guard(self, guard: Register | Negated | None) -> tuple[Any, int]:
        """The words of a `Guard`."""
        if isinstance(guard, Negated):
            return self.source(guard.register, PREDICATE), -1
        return self.source(1 if guard is None else guard, PREDICATE), 0


def constant(number: int | np.floating[Any], size: int) -> tuple[int, int]:
    """Its size and its bits. A float keeps its own size in an instruction of a narrower type."""
    if isinstance(number, int):
        return size, -bool(number) if size == PREDICATE else number
    size = size if size in (4, 8) else number.itemsize
    return size, int(number.astype(f"f{size}").view(f"u{size}"))
