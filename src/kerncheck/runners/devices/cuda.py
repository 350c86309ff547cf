"""Runs a kernel on a real GPU. Each arena, guards and all, has a copy in device memory."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

from kerncheck.cases.memory import Arena
from kerncheck.errors import UsageError
from kerncheck.runners.devices.device import CallContext, TorchCpu, usable_gpus
from kerncheck.runners.devices.torch_memory import PoisonedAllocations, tensor_of
from kerncheck.tracing.sites import error_site
from kerncheck.tracing.trace import Fault, Faulted, Poisoned, Stop


def choose_device(asked: str | None) -> str:
    """The device that was asked for, or else the first GPU, or else the CPU."""
    count = 0 if asked == "cpu" else usable_gpus()
    if asked is None or asked == "cpu":
        return "cuda" if count else "cpu"
    if (torch.device(asked).index or 0) >= count:
        hint = "" if count else "; leave it out, and kernels written for CUDA run on the CPU"
        raise UsageError(f"device is {asked!r}, but torch finds {count or 'no'} GPU(s){hint}")
    return asked


class Gpu(TorchCpu):
    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        self._mirrors: dict[Arena, torch.Tensor] = {}
        self._scratch = torch.empty(1, device=self.device)

    def tensor_of(self, arena: Arena) -> torch.Tensor:
        shared = [it for other, it in self._mirrors.items() if other.cells is arena.cells]
        mirror = shared[0] if shared else _bytes_of(arena).to(self.device, copy=True)
        self._mirrors[arena] = mirror
        return tensor_of(arena, mirror.untyped_storage()[arena.guard * arena.cells.itemsize :])

    @contextmanager
    def watching(self, context: CallContext) -> Iterator[None]:
        operands = [it.arena for it in context.operands.values()]
        for arena in operands:
            self._mirrors[arena].data.copy_(_bytes_of(arena))
        try:
            with without_cudnn_tf32(), super().watching(context):
                yield
        except (Exception, Stop) as error:
            self._finish(context, str(error_site(error)))
            raise
        self._finish(context, "")
        for arena in (*operands, *(arena for arena, _ in context.allocations.arenas)):
            if arena in self._mirrors:
                _bytes_of(arena).copy_(self._mirrors[arena])

    def enter_hooks(self, context: CallContext, stack: ExitStack) -> None:
        if self.device.index is not None:
            stack.enter_context(torch.cuda.device(self.device))
        if "triton" in sys.modules:
            from kerncheck.runners.triton.compiled import compiling

            stack.enter_context(compiling(context.trace, context.call.config))
        if not self.enter_wide_hooks(context, stack):
            allocations = context.allocations
            stack.enter_context(PoisonedAllocations(allocations, self.device, self.tensor_of))

    def skip_reason(self, error: BaseException) -> str | None:
        return "the GPU is out of memory" if isinstance(error, torch.OutOfMemoryError) else None

    def _finish(self, context: CallContext, site: str) -> None:
        """Wait for the GPU. An error here is sticky: the CUDA context can run nothing more."""
        try:
            torch.cuda.synchronize(self.device)
        except RuntimeError as error:
            context.trace.faults.append(Fault("crash", str(error).splitlines()[0], site))
            raise Poisoned from None
        # A launch that CUDA rejects, as it does an empty grid, only leaves an error behind. torch
        # looks for one after each launch of its own, which otherwise would be in the next case.
        try:
            self._scratch.fill_(1)
        except RuntimeError as error:
            message = f"leaves a launch error unchecked: {str(error).splitlines()[0]}"
            context.trace.faults.append(Fault("crash", message, site))
            raise Faulted from None


@contextmanager
def without_cudnn_tf32() -> Iterator[None]:
    """It is on by default, so an untouched `nn.Conv2d` would fall short of f32."""
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        # torch refuses this older flag once the user has chosen with `fp32_precision`.
        with suppress(RuntimeError):
            if cudnn.allow_tf32:
                cudnn.allow_tf32 = False
                stack.callback(setattr, cudnn, "allow_tf32", True)
        yield


def _bytes_of(arena: Arena) -> torch.Tensor:
    return torch.from_numpy(arena.cells.view("u1"))
