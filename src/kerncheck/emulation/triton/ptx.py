"""Launches the PTX that Triton's compiler makes. Gluon has no TTIR, and so runs this way."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerncheck._compat import triton as compat
from kerncheck.emulation.machine.coverage import Coverage
from kerncheck.emulation.machine.execution import Grid
from kerncheck.emulation.machine.program import Uses
from kerncheck.emulation.machine.state import TAG_SHIFT
from kerncheck.emulation.machine.steps import Steps
from kerncheck.emulation.ptx import launch
from kerncheck.emulation.ptx.module import Kernel, Module
from kerncheck.emulation.targets import TARGETS, Target
from kerncheck.emulation.triton.arguments import Arguments, Tensors
from kerncheck.emulation.triton.back_end.outcome import Outcome
from kerncheck.emulation.triton.back_end.specialisation import Specialisation
from kerncheck.emulation.triton.bound import Bound
from kerncheck.emulation.triton.compile_errors import CompileError
from kerncheck.tracing.trace import Region, Unjudged

EXECUTED = TARGETS["sm_80"]
"""The executor has its instructions."""

MOST_PARAMETERS = 4096
_FLOAT_FORMATS = {"fp16": "e", "fp32": "f", "fp64": "d"}
_INLINE = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOCATION = re.compile(r"\.loc\s.*")
"""LLVM numbers the lines of Triton's own assembly as if they followed the user's."""


@dataclass(frozen=True)
class Compiled:
    text: str
    kernel: Kernel
    warps: int
    shared_bytes: int


_compiled: dict[tuple[Any, ...], Compiled] = {}


def compiled(bound: Bound, preferred: Target = EXECUTED) -> Compiled:
    """Raises what a launch raises if it does not compile or fit."""
    if (key := (bound.key, preferred.name)) not in _compiled:
        _compiled[key] = _compile(bound, preferred)
    code = _compiled[key]
    if excess := Outcome(code.shared_bytes, warps=code.warps).excess(bound.source.target):
        raise excess
    return code


def _compile(bound: Bound, preferred: Target) -> Compiled:
    target, subject = bound.source.target, f"{bound.site}: `{bound.name}`"
    if target.backend != "cuda":
        raise Unjudged(f"{subject} has no PTX for {target.name}, and so needs a GPU")
    specialisation = Specialisation.of(bound, only_allocates=False)
    try:
        code = _for_either(specialisation, preferred, target)
    except compat.CompilationError as error:
        raise CompileError.of(bound.source.kernel, error) from None
    except RuntimeError as error:
        raise Unjudged(f"{subject} fails in Triton's compiler: {error}") from None
    if code["global_scratch_size"]:
        raise Unjudged(f"{subject} takes scratch memory, which needs a GPU")
    text = _INLINE.sub(lambda it: _LOCATION.sub("", it[0]), code["ptx"])
    kernel = Module(text).kernel(code["name"])
    return Compiled(text, kernel, code["num_warps"], code["shared"])


def _for_either(
    specialisation: Specialisation, preferred: Target, target: Target
) -> dict[str, Any]:
    """Only its own target can reject a kernel. The executor names what it cannot run of that."""
    try:
        return specialisation.ptx(preferred)
    except (compat.CompilationError, RuntimeError):
        return specialisation.ptx(target)


class _Unknown:
    """The executor of PTX finds the uses of pointers for itself."""

    uses, indirect_uses = [Uses()] * MOST_PARAMETERS, Uses()


class PtxLaunch(Arguments):
    """It is also the launch's `Allocations`, in which each tensor has its argument's name."""

    def __init__(self, bound: Bound, code: Compiled, grid: Grid, tensors: Tensors) -> None:
        super().__init__(bound, _Unknown(), tensors)
        self.code, self.grid, self._target = code, grid, bound.source.target
        self.is_exposed, self.storage_of = tensors.is_exposed, tensors.storage_of

    def run(self, steps: Steps, coverage: Coverage, **options: Any) -> launch.Outcome:
        """The options are those of `ptx.launch.run`."""
        code, resident = self.code, self._target.resident_blocks
        block = code.warps * EXECUTED.warp_size, 1, 1
        given = code.kernel, launch.Configuration(self.grid, block, code.shared_bytes)
        options |= {"most_resident": resident, "repeats_lanes": True}
        return launch.run(*given, self._parameters(), self, steps, coverage, **options)

    def holding(self, address: int) -> Region | None:
        """Of views that overlap, the one that was passed with this very address."""
        regions = self.memory.regions
        given = (regions[it >> TAG_SHIFT] for it in self.words if self._address(it) == address)
        holders = (it for it in regions if it.start <= address < it.stop)
        return next(given, None) or next(holders, None) or self._tensors.holding(address)

    def _address(self, word: int) -> int | None:
        """If the word is a pointer."""
        tag, address = divmod(word, 1 << TAG_SHIFT)
        regions = self.memory.regions
        is_pointer = 0 < tag < len(regions) and regions[tag].start <= address <= regions[tag].stop
        return address if is_pointer else None

    def _parameters(self) -> bytes:
        """Triton adds pointers to scratch memory, which stay null."""
        packed = bytearray(self.code.kernel.parameter_bytes)
        for word, it in zip(self.words, self.code.kernel.parameters, strict=False):
            value = word if (address := self._address(word)) is None else address
            packed[it.offset : it.offset + it.size] = (value % 256**it.size).to_bytes(
                it.size, "little"
            )
        return bytes(packed)

    def _add(self, name: str, value: Any, type_name: Any) -> None:
        if type_name == "bf16":  # Triton's launcher truncates it.
            self.words.append(_bits("f", value) >> 16)
        elif isinstance(type_name, str) and type_name in _FLOAT_FORMATS:
            self.words.append(_bits(_FLOAT_FORMATS[type_name], value))
        else:
            super()._add(name, value, type_name)


def _bits(format: str, value: float) -> int:
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(value, format).tobytes(), "little")
