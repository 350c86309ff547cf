"""Runs Triton's launches on the wide copies."""

from collections.abc import Callable
from typing import Any

import torch

from kerncheck.emulation.machine.execution import Event, Execution, Grid
from kerncheck.emulation.machine.program import Program
from kerncheck.emulation.triton.arguments import Arguments, Tensors
from kerncheck.emulation.triton.bound import Bound
from kerncheck.emulation.triton.launch import Launcher
from kerncheck.emulation.triton.specialisations import translated
from kerncheck.emulation.triton.translate import Translation, Variant
from kerncheck.emulation.triton.wide import ROUNDED
from kerncheck.runners.wide.shadows import Shadows, unwatched, whole
from kerncheck.tracing.trace import Fault, Trace, Unjudged


class WideLauncher(Launcher):
    def __init__(self, shadows: Shadows, trace: Trace, max_steps: int, tensors: Tensors) -> None:
        super().__init__(trace, max_steps, tensors)
        self._shadows = shadows
        self._passed: list[tuple[torch.Tensor, torch.Tensor]] = []
        """The storages that the present launch is given, each with its wide copy."""

    def _translated(self, bound: Bound, watches_wraps: bool = False) -> Translation:
        return translated(bound, Variant(width=self._shadows.width))

    def _arguments(self, bound: Bound, program: Program) -> Arguments:
        return _WideArguments(bound, program, self._tensors, self._wide)

    def _execute(self, bound: Bound, program: Program, grid: Grid) -> None:
        with unwatched():
            super()._execute(bound, program, grid)
            for real, wide in self._passed:
                real.copy_(wide)
        self._passed.clear()

    def _launch_ptx(self, bound: Bound, sizes: tuple[int, ...]) -> None:
        raise Unjudged(f"`{bound.name}` runs as PTX, which cannot be widened")

    def _record(self, races: list[Fault], events: list[Event]) -> None:
        self._shadows.is_complete &= not any(it.probe.kind == ROUNDED for it in events)

    def _races_of_threads(self, bound: Bound, finished: Execution) -> list[Fault]:
        return []

    def _find_wrap(self, bound: Bound, failed: Execution, number: int) -> None:
        return None

    def _wide(self, tensor: torch.Tensor) -> torch.Tensor:
        wide = self._shadows.read(tensor)
        if wide is not tensor:  # A launch may reach past the view that it is given.
            self._passed.append((real := whole(tensor), self._shadows.read(real)))
        return wide


class _WideArguments(Arguments):
    def __init__(
        self,
        bound: Bound,
        program: Program,
        tensors: Tensors,
        wide: Callable[[torch.Tensor], torch.Tensor],
    ) -> None:
        self._wide = wide
        super().__init__(bound, program, tensors)

    def _add_tensor(self, name: str, tensor: torch.Tensor) -> None:
        super()._add_tensor(name, self._wide(tensor))

    def _add_pointer(self, name: str, value: Any) -> None:
        """A wrapper will do if it is a place in a tensor of its own format."""
        if isinstance(value, torch.Tensor):
            return self._add_tensor(name, value)
        for member in getattr(value, "__dict__", {}).values():
            if isinstance(member, torch.Tensor) and member.dtype == value.dtype:
                flat = whole(member)
                offset, rest = divmod(value.data_ptr() - flat.data_ptr(), flat.itemsize)
                if not rest and 0 <= offset <= len(flat):
                    return self._add_tensor(name, flat[offset:])
        raise Unjudged(f"`{name}` is no plain tensor, so it cannot be widened")
