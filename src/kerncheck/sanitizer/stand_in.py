"""What a whole program needs of CUDA, beyond what one call of a kernel does."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial, wraps
from inspect import isfunction, ismethod
from typing import Any

import torch

from kerncheck._compat.torch import dynamo_config
from kerncheck.emulation.fake_cuda.activation import fake_cuda
from kerncheck.emulation.fake_cuda.streams import Event
from kerncheck.emulation.targets import TIMINGS
from kerncheck.sanitizer.tensors import ProgramTensors
from kerncheck.tracing.patches import Patches

Note = Callable[[str], None]

EAGER = "`torch.compile` ran its functions as they are, so Inductor's own kernels were not checked"


def for_torch(patches: Patches, note: Note) -> ProgramTensors:
    tensors, start, compile_ = ProgramTensors(), threading.Thread.start, torch.compile
    patches.enter_context(fake_cuda(tensors=tensors))
    tensors.overrides.install(patches, tensors)

    def start_thread(thread: threading.Thread) -> None:
        """torch keeps its modes by thread."""
        thread.run = tensors.resumed()(thread.run)  # type: ignore[method-assign]
        start(thread)

    def elapsed_time(event: Event, end_event: Event) -> float:
        if event.seconds is None or end_event.seconds is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        note(TIMINGS)
        return 1000 * (end_event.seconds - event.seconds)

    def noted_compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return partial(noted_compile, **options)
        compiled: Any = compile_(model, **options)
        if not (isfunction(model) or ismethod(model)):  # A wrapper would hide its attributes.
            note(EAGER)
            return compiled

        @wraps(compiled)
        def noted(*args: Any, **kwargs: Any) -> Any:
            note(EAGER)
            return compiled(*args, **kwargs)

        return noted

    def restore(storage: Any, location: str) -> Any:
        return real_restore(storage, "cpu" if location.startswith("cuda") else location)

    real_restore: Callable[..., Any] = torch.serialization.default_restore_location
    patches.set(torch.serialization, "default_restore_location", restore)
    patches.set(threading.Thread, "start", start_thread)
    patches.set(Event, "elapsed_time", elapsed_time)
    patches.set_for_users(torch, {"compile": noted_compile})
    patches.set_variable("TORCHDYNAMO_DISABLE", "1")  # It would compile for the CPU.
    if dynamo_config.is_imported:  # Some functions may have been wrapped already.
        patches.enter_context(torch.compiler.set_stance("force_eager"))
    # Helion would time thousands of configs.
    patches.set_variable("HELION_AUTOTUNE_EFFORT", os.environ.get("HELION_AUTOTUNE_EFFORT", "none"))
    return tensors


def for_triton(patches: Patches, note: Note) -> None:
    import triton.testing

    def do_bench(
        fn: Callable[[], object],
        warmup: float = 0,
        rep: float = 0,
        grad_to_none: Sequence[torch.Tensor] | None = None,
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
    ) -> float | list[float]:
        """One call is enough to check its launches."""
        note(TIMINGS)
        for tensor in grad_to_none or ():
            tensor.grad = None
        began = time.perf_counter()
        fn()
        elapsed = 1000 * (time.perf_counter() - began)
        count = len(quantiles or [0])
        return [elapsed] * count if count > 1 or return_mode == "all" else elapsed

    def do_bench_cudagraph(fn: Callable[[], object], *args: Any, **kwargs: Any) -> Any:
        return do_bench(fn, 0, *args, **kwargs)

    patches.set(triton.testing, "do_bench", do_bench)
    patches.set(triton.testing, "do_bench_cudagraph", do_bench_cudagraph)
