"""Calls a Python function, on NumPy arrays or torch tensors, in this process."""

import math
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from kerncheck._compat.hooks import MissingHook
from kerncheck.cases.call import Call, Operand
from kerncheck.cases.memory import Arena
from kerncheck.cases.memory_cap import peak_memory, reset_peak_memory
from kerncheck.emulation.cuda.toolchain import BuildError
from kerncheck.formats import format_of
from kerncheck.runners.binding import Kernel, bind, name_of, uses_torch
from kerncheck.runners.devices.device import CallContext, Device, TorchCpu
from kerncheck.runners.devices.guarded import GuardedTensor, arena_for, may_change, shared_arenas
from kerncheck.runners.python.conventions import WrongReturn, invoke
from kerncheck.runners.python.device_choice import DeviceChoice
from kerncheck.runners.python.draws import may_take_a_seed, seeded
from kerncheck.runners.python.kept_state import KeptState
from kerncheck.runners.python.outputs import contents, read_outputs, tensors_in
from kerncheck.runners.python.own_code import OwnCode
from kerncheck.runners.runner import Arrays, CallOptions
from kerncheck.runners.trace import Observation
from kerncheck.runners.wide.arrays import with_wide_operands
from kerncheck.tracing.blame import Raised, blame
from kerncheck.tracing.trace import (
    Declined,
    Fault,
    Faulted,
    InfiniteLoop,
    Poisoned,
    Skipped,
    Stop,
    TooCostly,
    Trace,
)

GPU_RUNS = 3
"""A race shows on a GPU only as a result that changes from run to run."""


class PythonRunner:
    def __init__(self, kernel: Kernel, options: CallOptions) -> None:
        self.kernel, self.name, self.binding = (
            kernel,
            name_of(kernel),
            bind(kernel, options.signature),
        )
        self.signature, self._own_code = (
            options.signature,
            OwnCode(kernel, options.init is not None),
        )
        self._is_random = bool(options.signature.convention and options.signature.convention.draws)
        self._device_choice = DeviceChoice(self._own_code.reachable)
        reachable = self._own_code.reachable
        is_torchs = reachable.has_triton or reachable.has_cuda or uses_torch(kernel)
        self.arrays: Arrays = options.arrays or ("torch" if is_torchs else "numpy")
        self.device = "cpu"
        if self.arrays == "torch":
            from kerncheck.runners.devices.cuda import choose_device

            self.device = choose_device(options.device)
        self._arrays_are_a_guess = options.arrays is None
        self._device_is_a_guess = options.device is None
        self._has_run_on_gpu = self._is_poisoned = False
        self._wants_dtypes: bool | None = None if "dtype" in self.binding.names else False
        """Whether `dtype` goes as the library's own type, and not by name; `None` until known."""
        self._state: KeptState | None = None
        """As the first call with a result left it, which may have set things up once for all."""

    @property
    def keeps_state(self) -> bool:
        """Whether what a call does may depend on the calls before it, as far as Python shows."""
        reachable = self._own_code.reachable
        builds_with_torch = reachable.builds_extension and not reachable.has_cuda
        if reachable.has_compiled or builds_with_torch or self._device_choice.may_change:
            return True
        return self._state is not None and self._state.has_changed

    def remember_state(self) -> None:
        self._state = self._state or KeptState(self.kernel)

    def observe(self, calls: Sequence[Call], max_steps: int) -> Observation:
        observed = self._on_its_device(calls, max_steps)
        if self._wants_dtypes is not None or calls[-1].attrs.get("dtype") is None:
            return observed
        # A format goes by its name, unless the kernel works only with its library's own type.
        self._wants_dtypes = observed.output is None
        retried = self._on_its_device(calls, max_steps) if self._wants_dtypes else observed
        if retried.output is None:
            self._wants_dtypes = None
        return observed if retried.output is None else retried

    def _on_its_device(self, calls: Sequence[Call], max_steps: int) -> Observation:
        if self._is_poisoned:
            why = "the GPU's context was lost; `kerncheck run` would go on in a new process"
            return Observation(skip_reason=("untested", why))
        # A GPU has no sparse memory, so the cases that need it run on the CPU.
        run = self._on_cpu if self.device == "cpu" or calls[-1].is_sparse else self._on_gpu
        try:
            return self._wide(calls, max_steps) if calls[-1].width else run(calls, max_steps)
        except MemoryError as error:
            return Observation(skip_reason=("unjudged", str(error) or "out of memory"))

    def observe_in_fresh_process(self, calls: Sequence[Call], max_steps: int) -> Observation | None:
        return None

    def unwatched(self, call: Call, tensors: Mapping[str, Any]) -> Callable[[], object]:
        """The call on these tensors, with nothing around it, to be timed."""
        if self._wants_dtypes is None and call.attrs.get("dtype") is not None:
            self.observe([call], 0)
        device = Device() if self.arrays == "numpy" else TorchCpu()
        return self.binding.applied(self.kernel, self._arguments(call, tensors, device))

    def warm_up(self) -> None:
        """Load what kerncheck needs for a call, without calling the kernel."""
        if self.arrays == "torch" and "triton" in sys.modules:
            import kerncheck.runners.triton  # noqa: F401

    def _wide(self, calls: Sequence[Call], max_steps: int) -> Observation:
        """It leaves what is guessed of the kernel as it is. Only the executor can widen Triton."""
        if self.arrays == "numpy":
            observed = self._attempt(list(map(with_wide_operands, calls)), max_steps, Device())
            return replace(observed, widened="partly")
        if self.device == "cpu" or self._device_choice.leads_to_triton:
            return self._attempt(calls, max_steps, TorchCpu(self._device_choice.is_on_cuda))
        from kerncheck.runners.devices.cuda import Gpu

        return self._attempt(calls, max_steps, Gpu(self.device))

    def _on_gpu(self, calls: Sequence[Call], max_steps: int) -> Observation:
        from kerncheck.runners.devices.cuda import Gpu

        observed = self._attempt(calls, max_steps, Gpu(self.device))
        if self._device_is_a_guess and observed.raised and not self._has_run_on_gpu:
            # It may be a CPU kernel that merely takes tensors.
            on_cpu = self._on_cpu(calls, max_steps)
            is_cpu_code = not (on_cpu.trace.launches or self._device_choice.needs_cuda)
            if on_cpu.output is not None and is_cpu_code:
                self.device = "cpu"
                return on_cpu
        self._has_run_on_gpu |= observed.has_values
        for _ in range(GPU_RUNS - 1):
            if observed.output is None or observed.trace.faults:
                break
            again = self._attempt(calls, max_steps, Gpu(self.device))
            if again.output is None or again.trace.faults:
                return again
            if contents(again.output) != contents(observed.output):
                observed.other_outputs.append(again.output)
        return observed

    def _on_cpu(self, calls: Sequence[Call], max_steps: int) -> Observation:
        observation = self._with_arrays(calls, max_steps, self.arrays)
        if self._arrays_are_a_guess and _is_type_error(observation):
            # A module may hold NumPy kernels and import torch too, or the other way round.
            other: Arrays = "numpy" if self.arrays == "torch" else "torch"
            if other in sys.modules:
                retried = self._with_arrays(calls, max_steps, other)
                if retried.output is not None:
                    self.arrays = other
                if not _is_type_error(retried):
                    observation = retried
        self._arrays_are_a_guess &= observation.output is None
        return observation

    def _with_arrays(self, calls: Sequence[Call], max_steps: int, arrays: Arrays) -> Observation:
        if arrays == "numpy":
            return self._attempt(calls, max_steps, Device())
        return self._device_choice.observe(
            lambda as_cuda: self._attempt(calls, max_steps, TorchCpu(as_cuda)), _elements(calls[-1])
        )

    def _attempt(self, calls: Sequence[Call], max_steps: int, device: Device) -> Observation:
        had_triton = "triton" in sys.modules
        before = reset_peak_memory() if calls[-1].measures_memory else None
        with seeded(calls[-1]) if self._is_random else nullcontext():
            observation = self._in_turn(calls, max_steps, device)
        if observation.spoils_process:
            self._is_poisoned = True
            return observation
        if not had_triton and "triton" in sys.modules:  # It was imported inside the call.
            return self._attempt(calls, max_steps, device)
        observation.memory = 0 if before is None else peak_memory() - before
        return observation

    def _in_turn(self, calls: Sequence[Call], max_steps: int, device: Device) -> Observation:
        operands: dict[str, GuardedTensor] = {}
        kept: tuple[list[Any], object] | None = None
        earlier = None
        for call in calls:
            shared = shared_arenas(call)
            operands = {
                name: _guard(operand, device, operands.get(name), shared.get(name), call)
                for name, operand in call.operands.items()
            }
            context = CallContext(call, operands, max_steps, Trace())
            observation, result = self._call(context, device)
            if observation.spoils_process:
                return observation
            observation.earlier_output = earlier
            if kept and contents(kept[0]) != kept[1]:
                message = "overwrites the result that it returned from the call before"
                observation.trace.faults.append(Fault("wrong-value", message))
            if call is not calls[-1]:
                returned = observation.output and tensors_in(result, len(self.signature.outputs))
                own = [it for it in returned or () if not _is_operand(it, operands)]
                kept = own, contents(own)
                if self._is_random and not may_take_a_seed(self.kernel, call):
                    earlier = observation.output
        return observation

    def _arguments(self, call: Call, tensors: Mapping[str, Any], device: Device) -> dict[str, Any]:
        attrs = call.attrs
        if self._wants_dtypes and attrs.get("dtype") is not None:
            attrs = {**attrs, "dtype": device.dtype_of(format_of(attrs["dtype"]))}
        return self.signature.arguments(attrs, tensors)

    def _call(self, context: CallContext, device: Device) -> tuple[Observation, Any]:
        """Also gives the kernel's own result, of which the observation holds a copy."""
        trace, result = context.trace, None
        trace.manner = f"{device.name}, {'types' if self._wants_dtypes else 'names'} for dtypes"
        observation, forward_launches = Observation(trace=trace), [0]
        try:
            result = self._invoke(context, device, forward_launches)
        except (MissingHook, BuildError):
            raise
        except (Stop, MemoryError) as stop:
            _record_stop(stop, context, observation)
        except (Exception, SystemExit) as error:
            reason = device.skip_reason(error)
            observation.skip_reason = trace.unrun or (("unjudged", reason) if reason else None)
            # A backward pass may still refuse, until it has launched something itself.
            if not observation.skip_reason:
                raised, has_launched = blame(error), trace.completed > forward_launches[-1]
                observation.raised = raised.after_work() if has_launched else raised
        else:
            outs = [it.tensor for it in context.operands.values() if it.operand.role == "out"]
            trace.faults += [trace.launch_error] if trace.launch_error else []
            observation.skip_reason = trace.unrun
            if not (trace.unrun or context.call.is_shape_only):
                observation.output = read_outputs(result, outs, self.signature.outputs, trace)
            if (shadows := context.shadows) and observation.output:
                tensors = outs or tensors_in(result, len(self.signature.outputs)) or []
                observation.output = shadows.values_of(tensors)
                observation.widened = "wholly" if shadows.is_complete else "partly"
        if type(device) is Device:  # NumPy arrays go to code of their own.
            trace.idle = ""
        if not observation.skip_reason:
            self._check_memory(context, observation)
        return observation, result

    def _invoke(self, context: CallContext, device: Device, forward_launches: list[int]) -> Any:
        """When the forward pass returns, `forward_launches` gains the count of launches so far."""
        call, trace, convention = context.call, context.trace, self.signature.convention
        tensors = {name: it.tensor for name, it in context.operands.items()}
        arguments = self._arguments(call, tensors, device)

        def after_forward(result: object) -> None:
            forward_launches.append(trace.completed)

        with (
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
            device.watching(context),
            self._own_code.watching(trace, call),
        ):
            if not convention:
                return self.binding.call(self.kernel, arguments)
            return invoke(
                self.kernel, self.binding, convention, arguments, trace.notes, after_forward
            )

    def _check_memory(self, context: CallContext, observation: Observation) -> None:
        convention, faults = self.signature.convention, context.trace.faults
        changeable = may_change(context.call, convention.in_place if convention else ())
        for name, guarded in context.operands.items():
            faults += guarded.check(name, name in changeable, context.trace.sampled is not None)
        for arena, site in context.allocations.arenas:
            if where := arena.red_zone_write():
                faults.append(
                    Fault("out-of-bounds", f"writes {where} the tensor allocated at {site}")
                )
        # A backward pass refuses after its forward pass has written what it should.
        is_one_pass = not (context.call.is_shape_only or (convention and convention.gradients))
        if (raised := observation.raised) and is_one_pass:
            is_written = faults or self._has_written(context.operands)
            observation.raised = raised.after_work() if is_written else raised

    def _has_written(self, operands: Mapping[str, GuardedTensor]) -> bool:
        return any(it.is_written for it in operands.values())


def _record_stop(stop: BaseException, context: CallContext, observation: Observation) -> None:
    match stop:
        case Faulted():
            observation.spoils_process = isinstance(stop, Poisoned)
        case WrongReturn():
            context.trace.faults.append(Fault("wrong-value", str(stop)))
        case Declined():
            observation.raised = Raised("AssertionError", stop.reason, stop.site, deliberate=True)
        case Skipped():
            observation.skip_reason = "skipped", str(stop)
        case InfiniteLoop() if context.max_steps >= stop.steps_to_be_sure(_elements(context.call)):
            context.trace.faults.append(Fault("timeout", str(stop)))
        case TooCostly():
            observation.skip_reason = "untested", stop.reason
        case _:
            observation.skip_reason = "unjudged", str(stop) or "out of memory"


def _guard(
    operand: Operand, device: Device, last: GuardedTensor | None, shared: Arena | None, call: Call
) -> GuardedTensor:
    """Reuses the last call's very tensor where it can, to show up caches keyed on that."""
    if last and last.fits(operand):
        guarded = GuardedTensor(operand, last.arena, last.tensor)
        device.mark_modified(guarded.tensor)
    else:
        arena = shared or arena_for(operand, call.is_shape_only)
        guarded = GuardedTensor(operand, arena, device.tensor_of(arena))
    if operand.values is not None:
        guarded.arena.write(operand.values)
    return guarded


def _is_type_error(observed: Observation) -> bool:
    return observed.raised is not None and observed.raised.type in ("AttributeError", "TypeError")


def _is_operand(tensor: Any, operands: Mapping[str, GuardedTensor]) -> bool:
    return any(guarded.shares_memory(tensor) for guarded in operands.values())


def _elements(call: Call) -> int:
    return sum(math.prod(it.shape) for it in call.operands.values())
