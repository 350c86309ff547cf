"""Checks a launch's grid, runs its programs, and reports their faults."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from kerncheck._compat.torch import no_function_modes
from kerncheck._compat.triton import allocator
from kerncheck.emulation.machine import launch
from kerncheck.emulation.machine.coverage import Coverage
from kerncheck.emulation.machine.execution import Aborted, Event, Execution, Grid
from kerncheck.emulation.machine.program import Program
from kerncheck.emulation.machine.steps import STEP, Steps
from kerncheck.emulation.targets import GRID_LIMITS
from kerncheck.emulation.triton.arguments import Arguments, Tensors
from kerncheck.emulation.triton.bound import Bound, settings
from kerncheck.emulation.triton.compile_errors import BlockTooLarge, executor_failure
from kerncheck.emulation.triton.events import record_event
from kerncheck.emulation.triton.rules import descriptors
from kerncheck.emulation.triton.specialisations import translated
from kerncheck.emulation.triton.translate import Translation, Variant
from kerncheck.tracing.trace import Fault, Faulted, Launch, Stop, Trace

if TYPE_CHECKING:  # Most kernels never need the executor of PTX.
    from kerncheck.emulation.ptx.launch import Outcome
    from kerncheck.emulation.triton.ptx import PtxLaunch

_without_modes = no_function_modes.value


class Launcher:
    """Runs the launches of one call. Subclasses run fewer programs, or watch them more closely."""

    def __init__(self, trace: Trace, max_steps: int, tensors: Tensors) -> None:
        self._trace, self._tensors = trace, tensors
        self._steps, self._coverage = Steps(max_steps, trace.steps * STEP), Coverage()

    def run(self, bound: Bound, grid: Any, warmup: bool) -> Bound:
        sizes = () if warmup else record_launch(self._trace, bound, grid)
        if self._takes_ptx(bound):
            self._launch_ptx(bound, sizes)
            return bound
        try:
            program, scratch_bytes = self._translated(bound)
        except BlockTooLarge as error:
            message, limit = f"line {error.site.line}: {error.reason}", "blocks <= 2^20 elements"
            _fail(self._trace, Fault("launch-limit", message, str(error.site), limit=limit))
        if warmup or min(sizes) <= 0:
            return bound
        x, y, z = (*sizes, 1, 1)[:3]
        if scratch_bytes:  # This raises if there is no allocator.
            blocks = self._scratch_blocks(x * y * z * (bound.options.get("num_ctas") or 1))
            allocator.value.get()(blocks * scratch_bytes, descriptors.BYTES, 0)
        with self._executing(bound):
            self._execute(bound, program, (x, y, z))
        return bound

    def close(self) -> None:
        self._coverage.add_to(self._trace.coverage)

    @contextmanager
    def _executing(self, bound: Bound) -> Iterator[None]:
        try:
            with _without_modes():
                yield
        except Exception as error:
            raise executor_failure(bound, error) from error
        finally:
            self._trace.steps = self._steps.spent

    def _takes_ptx(self, bound: Bound) -> bool:
        return bool(bound.source.is_gluon)

    def _launch_ptx(self, bound: Bound, sizes: tuple[int, ...]) -> None:
        from kerncheck.emulation.triton.ptx import PtxLaunch, compiled

        code, self._trace.has_ptx = compiled(bound), True
        if not sizes or min(sizes) <= 0:
            return
        x, y, z = (*sizes, 1, 1)[:3]
        with self._executing(bound):
            self._execute_ptx(bound, PtxLaunch(bound, code, (x, y, z), self._tensors))

    def _execute_ptx(self, bound: Bound, launch: "PtxLaunch") -> None:
        self._record_ptx(launch.run(self._steps, self._coverage))

    def _record_ptx(self, outcome: "Outcome") -> None:
        self._trace.tf32 |= outcome.tf32
        self._record(outcome.faults, [])
        if outcome.is_aborted:
            raise Faulted(outcome.faults[-1].message)

    def _translated(self, bound: Bound, watches_wraps: bool = False) -> Translation:
        return translated(bound, Variant(watches_wraps))

    def _arguments(self, bound: Bound, program: Program) -> Arguments:
        return Arguments(bound, program, self._tensors)

    def _scratch_blocks(self, blocks: int) -> int:
        return blocks

    def _run_programs(
        self, execution: Execution, count: int, resident: int
    ) -> tuple[list[Fault], list[Event]]:
        return launch.run(execution, 0, count, self._coverage[execution.program], resident)

    def _execute(self, bound: Bound, program: Program, grid: Grid) -> None:
        arguments, count = self._arguments(bound, program), grid[0] * grid[1] * grid[2]
        if watches_wraps := arguments.memory.is_huge:
            program = self._translated(bound, watches_wraps).program
        execution = Execution(program, arguments.memory, arguments.words, grid, self._steps)
        resident = bound.source.target.resident_blocks
        try:
            races, events = self._run_programs(execution, count, resident)
        except Aborted as aborted:
            races, events = launch.split(execution)
            self._record(races, events)
            is_stray = aborted.fault.kind == "out-of-bounds" and not watches_wraps
            wrap = self._find_wrap(bound, execution, aborted.program) if is_stray else None
            _fail(self._trace, wrap or aborted.fault)
        races = races or self._races_of_threads(bound, execution)
        if races or events:
            self._record(races, events)

    def _races_of_threads(self, bound: Bound, finished: Execution) -> list[Fault]:
        if not finished.backup or finished.space.state.exchanging < 0:
            return []
        from kerncheck.emulation.triton.threads import races_of_threads

        return races_of_threads(bound, finished, self._tensors)

    def _find_wrap(self, bound: Bound, failed: Execution, number: int) -> Fault | None:
        """The call has failed anyway, so that program runs again to see if an offset wrapped."""
        steps = Steps(self._steps.most)
        try:
            with suppress(Stop):
                program = self._translated(bound, watches_wraps=True).program
                again = Execution(program, failed.memory, failed.arguments, failed.grid, steps)
                again.run(number, number + 1, Coverage()[program], 1)
        except Aborted as aborted:
            return aborted.fault if aborted.fault.kind == "launch-limit" else None
        return None

    def _record(self, races: list[Fault], events: list[Event]) -> None:
        self._trace.faults += [it for it in dict.fromkeys(races) if it not in self._trace.faults]
        for event in events:
            record_event(self._trace, event)


def record_launch(trace: Trace, bound: Bound, grid: Any) -> tuple[int, ...]:
    """Adds the launch to the trace and gives its grid. Fails if CUDA would reject that grid."""
    sizes = tuple(map(operator.index, grid(bound.arguments) if callable(grid) else grid))
    trace.launches.append(Launch(bound.name, sizes, settings(bound.constants)))
    if max(sizes) > GRID_LIMITS[-1] and min(sizes) > 0:
        for axis, (size, limit) in enumerate(zip(sizes, GRID_LIMITS, strict=False)):
            if size > limit:
                message = f"`{bound.name}` has {size} programs on grid axis {axis}, past {limit}"
                words = f"grid axis {axis} <= {limit:,}"
                _fail(trace, Fault("launch-limit", message, str(bound.site), limit=words))
    return sizes


def _fail(trace: Trace, fault: Fault) -> NoReturn:
    trace.faults.append(fault)
    raise Faulted(fault.message) from None
