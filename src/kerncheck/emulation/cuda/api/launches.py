"""Takes a launch in each of its forms, and refuses one that a card would."""

import ctypes
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from math import prod
from threading import get_ident
from typing import NamedTuple

from kerncheck.emulation.cuda.api.calls import Call, Dim3, Error, Refused, give, serves
from kerncheck.emulation.cuda.api.device import DEFAULT_SHARED
from kerncheck.emulation.cuda.api.kernels import Function, function_at
from kerncheck.emulation.cuda.api.streams import enqueue
from kerncheck.emulation.cuda.receivers import KernelLaunch, current_receiver
from kerncheck.emulation.cuda.stacks import Stack, site_of, sites_of
from kerncheck.emulation.targets import BLOCK_LIMITS, GRID_LIMITS, current_target
from kerncheck.tracing.sites import Site
from kerncheck.tracing.trace import Fault, Skipped, Unjudged

_COOPERATIVE, _CLUSTER = 2, 4  # In `cudaLaunchAttributeID`.
_Sizes = ctypes.c_uint * 3


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("_", ctypes.c_int), ("value", ctypes.c_int * 16))


class _Extended(ctypes.Structure):
    _fields_ = (
        *(("grid", _Sizes), ("block", _Sizes)),
        *(("shared", ctypes.c_size_t), ("stream", ctypes.c_size_t)),
        *(("attributes", ctypes.POINTER(_Attribute)), ("count", ctypes.c_uint)),
    )


class _Excess(NamedTuple):
    text: str
    limit: str
    error: Error = Error.cudaErrorInvalidConfiguration
    is_of_resources: bool = False


_pushed: dict[int, list[tuple[Dim3, Dim3, int, int, Stack]]] = defaultdict(list)
_stacks: dict[int, Stack] = {}
"""What `<<<...>>>` has said and where, by thread. Python forgets a C thread's own locals."""


@serves("__cudaPushCallConfiguration")
def _push(call: Call, grid: Dim3, block: Dim3, shared: int, stream: int) -> None:
    _pushed[get_ident()].append((grid, block, shared, stream, call.stack))


@serves("__cudaPopCallConfiguration")
def _pop(call: Call, grid: int, block: int, shared: int, stream: int) -> None:
    if not _pushed[get_ident()]:
        kernel, site = [*islice(sites_of(call.stack), 2), Site(), Site()][:2]
        text = f"line {site.line} calls the kernel at {kernel} as a function, without `<<<...>>>`"
        fault = Fault("crash", f"{text}, so it does not run", str(site), heading="invalid call")
        raise Refused(Error.cudaErrorMissingConfiguration, fault, site)
    pushed = _pushed[get_ident()].pop()
    _Sizes.from_address(grid)[:] = [*pushed[0]]
    _Sizes.from_address(block)[:] = [*pushed[1]]
    give(shared, pushed[2])
    give(stream, pushed[3])
    _stacks[get_ident()] = pushed[4]


@serves("__cudaLaunchKernel", "cudaLaunchKernel", "cudaLaunchCooperativeKernel")
def _launch(
    call: Call, address: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: int
) -> None:
    call = call._replace(stack=_stacks.pop(get_ident(), call.stack))
    _submit(call, address, arguments, stream, grid, block, shared, "Cooperative" in call.name)


@serves("cudaLaunchKernelExC")
def _launch_extended(call: Call, configuration: int, address: int, arguments: int) -> None:
    it = _Extended.from_address(configuration)
    values = {attribute.id: attribute.value for attribute in it.attributes[: it.count]}
    if _CLUSTER in values and prod(values[_CLUSTER][:3]) > 1:
        raise Unjudged(f"{call.site}: a launch of clusters of blocks cannot be run without a GPU")
    is_cooperative = _COOPERATIVE in values and bool(values[_COOPERATIVE][0])
    grid, block = tuple(it.grid), tuple(it.block)
    _submit(call, address, arguments, it.stream, grid, block, it.shared, is_cooperative)


def _submit(
    call: Call,
    address: int,
    arguments: int,
    stream: int,
    grid: Dim3,
    block: Dim3,
    shared: int,
    is_cooperative: bool,
) -> None:
    from kerncheck.emulation.ptx.launch import Configuration

    if call.receiver.pending:
        call.receiver.skipped += 1
        return
    if (gpu := current_target()).backend != "cuda":
        raise Skipped(f"CUDA C++ does not run on {gpu.name}")
    function = function_at(call, address)
    if function.needs_newer_card:
        text = f"`{function.name}` is empty when it is compiled for sm_80, as it is here"
        raise Unjudged(f"{function.kernel.site}: {text}")
    configuration = Configuration(grid, block, shared, is_cooperative)
    parameters = _packed(function, arguments)
    launch = function.launch(configuration, parameters, call.stack)
    if excess := next(_excesses(function, launch), None):
        site = site_of(call.stack) if site_of(call.stack).file else function.kernel.site
        fault = Fault(
            "launch-limit",
            f"`{function.name}` is launched with {excess.text}",
            str(site),
            limit=excess.limit,
            is_of_resources=excess.is_of_resources,
        )
        raise Refused(excess.error, fault, site, launch)
    enqueue(stream, lambda: current_receiver().launch(launch))


def _packed(function: Function, arguments: int) -> bytes:
    kernel = function.kernel
    packed = bytearray(kernel.parameter_bytes)
    for number, it in enumerate(kernel.parameters):
        address = ctypes.c_size_t.from_address(arguments + 8 * number).value
        packed[it.offset : it.offset + it.size] = ctypes.string_at(address, it.size)
    return bytes(packed)


def _excesses(function: Function, launch: KernelLaunch) -> Iterator[_Excess]:
    grid, block, shared, is_cooperative = launch.configuration
    gpu, threads, static = current_target(), prod(block), function.kernel.shared_bytes
    if not (threads and prod(grid)):
        what = "grid" if threads else "block"
        yield _Excess(f"an empty {what}, {list(grid if threads else block)}", "no empty launch")
    if threads > (most := min(function.most_threads, gpu.threads_per_block)):
        whose = "its `__launch_bounds__` of " * (most < gpu.threads_per_block)
        text = f"{threads:,} threads in a block, past {whose}{most:,}"
        yield _Excess(text, f"threads per block <= {most:,}")
    for what, sizes, limits in (("grid", grid, GRID_LIMITS), ("block", block, BLOCK_LIMITS)):
        for axis, (size, most) in enumerate(zip(sizes, limits, strict=True)):
            if size > most:
                text = f"{size:,} on {what} axis {axis}, past {most:,}"
                yield _Excess(text, f"{what} axis {axis} <= {most:,}")
    if static > DEFAULT_SHARED:
        text = f"{static:,} bytes of static shared memory, past {DEFAULT_SHARED:,}"
        yield _Excess(text, "static shared memory <= 48 KiB", Error.cudaErrorInvalidValue, True)
    if shared > (most := function.dynamic_shared):
        text = f"{shared:,} bytes of dynamic shared memory, past "
        if static + shared > gpu.shared_memory:
            text += f"the {gpu.shared_memory - static:,} that {gpu.name} has for it"
        else:
            text += f"{most:,}; `cudaFuncSetAttribute` can allow more"
        yield _Excess(
            text, f"shared memory <= {static + most:,} bytes", Error.cudaErrorInvalidValue
        )
    if is_cooperative and prod(grid) > (most := launch.most_resident):
        text = f"{prod(grid):,} cooperating blocks, of which {gpu.name} holds {most:,} at once"
        yield _Excess(text, f"blocks <= {most:,}", Error.cudaErrorCooperativeLaunchTooLarge)
