"""Intercepts every Triton launch for the length of one call."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from triton.runtime import Autotuner, KernelInterface

from kerncheck._compat.torch import no_function_modes
from kerncheck._compat.triton import KERNEL_TYPES, active_driver
from kerncheck.emulation.fake_cuda.graphs import capturing
from kerncheck.emulation.targets import Target, current_target, target_named
from kerncheck.emulation.triton.arguments import Tensors
from kerncheck.emulation.triton.bound import Bound, bind
from kerncheck.emulation.triton.driver import Driver
from kerncheck.emulation.triton.launch import Launcher
from kerncheck.emulation.triton.probing import LastProgram
from kerncheck.runners.triton.as_compiled import AsCompiled
from kerncheck.runners.triton.host_tensors import require_reachable
from kerncheck.runners.triton.launch_caches import with_empty_caches
from kerncheck.runners.triton.misfits import DOES_NOT_FIT, Misfits
from kerncheck.runners.triton.tuning import Configs, Tuning
from kerncheck.tracing.blame import blame
from kerncheck.tracing.patches import Patches
from kerncheck.tracing.sites import current_site, is_library_module
from kerncheck.tracing.trace import Fault, Region, TooCostly, Trace, Unjudged

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_without_modes = no_function_modes.value


@contextmanager
def interpreting(
    trace: Trace,
    *,
    config: int | None,
    max_steps: int,
    region_of: Callable[[int], Region | None],
    launcher: Callable[[Trace, int, Tensors], Launcher] = Launcher,
    target: str | None = None,
    compiles: bool = False,
) -> Iterator[None]:
    """Run the Triton launches of this block on CPU tensors, and record them in `trace`.

    Args:
        config: The index of the config that each autotuner must use, modulo the number that it
            has. With `None`, autotuners go through their trials, as on a first call.
        max_steps: The work after which `TooCostly` is raised.
        region_of: The extent of the operand that holds an address. Where it gives `None`, a
            tensor extends over its storage.
        launcher: Makes what runs the programs, all of them or some.
        target: The name of the GPU to emulate, if not the current one.
        compiles: Have Triton's back end say whether each launch would compile and fit.
    """
    card = target_named(target) if target else current_target()
    gpu = target_named(card.name)  # Code is the same for any number of multiprocessors.
    tensors = Tensors(region_of)
    programs, configs = launcher(trace, max_steps, tensors), Configs()
    only_limits = isinstance(programs, LastProgram)
    run = AsCompiled(trace, programs.run, configs, only_limits).run if compiles else programs.run

    def launch(kernel: Any, args: Args, kwargs: Kwargs, grid: Any, warmup: bool) -> Any:
        return launch_emulated(run, tensors, gpu, kernel, args, kwargs, grid, warmup)

    with routed(launch, KERNEL_TYPES, Tuning(trace, config, gpu.name, configs)) as patches:
        patches.callback(programs.close)
        stand_in(patches, card, tensors)
        yield


def stand_in(patches: Patches, card: Target, tensors: Tensors) -> None:
    patches.set(*active_driver.location, Driver(card))
    patches.set(torch.Tensor, "data_ptr", tensors.watching_data_ptr())


def launch_emulated(
    run: Callable[[Bound, Any, bool], Any],
    tensors: Tensors,
    gpu: Target,
    kernel: Any,
    args: Args,
    kwargs: Kwargs,
    grid: Any,
    warmup: bool,
) -> Any:
    """Does what Triton does before a launch. Then `run` makes it, now or when a graph replays."""
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    tensors.is_watching = False  # Triton's binder takes addresses, and gives them to no one.
    try:
        with _without_modes():
            bound = bind(kernel, args, kwargs, gpu)
    finally:
        tensors.is_watching = True
    if warmup:
        return run(bound, grid, True)
    require_reachable(bound.arguments)
    if not capturing:
        return run(bound, grid, False)
    sizes = grid(bound.arguments) if callable(grid) else grid
    capturing[-1].steps.append(partial(run, bound, sizes, False))
    return run(bound, grid, True)  # It is compiled now, and may not fit.


@contextmanager
def routed(
    launch: Callable[[Any, Args, Kwargs, Any, bool], Any],
    kernel_types: Collection[type],
    tuning: Tuning,
) -> Iterator[Patches]:
    """Send launches to `launch`, past every cache, and with the config that is forced."""
    trace, patches = tuning.trace, tuning.patches
    misfits = Misfits(trace, tuning.gpu)

    def recorded(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        """The trace keeps how a launch ended, so that no `except` in a launcher can hide it."""
        before = len(trace.launches)
        misfits.begin(kernel.__name__, warmup)
        try:
            result = launch(kernel, args, kwargs, grid, warmup)
        except DOES_NOT_FIT as error:  # An autotuner, or the launcher, may try smaller tiles.
            misfits.add(error, current_site())
            raise
        except TooCostly as stop:
            trace.unrun = "untested", stop.reason
            raise
        except Unjudged as stop:
            trace.unrun = "unjudged", str(stop)
            raise
        except Exception as error:
            raised, site = blame(error), str(current_site())
            message = f"swallows the error of its launch at {site}: {raised.message or raised.type}"
            trace.launch_error = Fault("crash", message, site)
            raise
        trace.completed += len(trace.launches) > before and min(trace.launches[-1].grid) > 0
        return result

    with patches, misfits.reported():
        intercept(patches, kernel_types, recorded, tuning.run)
        yield patches
    tuning.require_forced_config()


def intercept(
    patches: Patches,
    kernel_types: Collection[type],
    run: Callable[..., Any],
    run_tuned: Callable[..., Any],
) -> None:
    """Replaces `run` of the kernels and of the autotuners, even of classes that are yet to be."""

    def route(kind: Any) -> None:
        if kind in kernel_types:
            patches.set_method(kind, "run", run)
        elif "run" in vars(kind) and issubclass(kind, Autotuner):
            # A subclass has its own `run` in order to consult its own cache, so that goes too.
            patches.set_method(kind, "run", run_tuned)
        elif "run" in vars(kind) and not is_library_module(kind.__module__):
            patches.set(kind, "run", with_empty_caches(kind.run, patches))
        for subclass in kind.__subclasses__():
            route(subclass)

    route(KernelInterface)
    patches.set(KernelInterface, "__init_subclass__", classmethod(route))
