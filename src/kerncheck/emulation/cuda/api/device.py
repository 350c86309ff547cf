"""What the one card says of itself, and the last error."""

import ctypes
import re
from functools import cache

from kerncheck.emulation.cuda.api.calls import (
    Call,
    Error,
    Int,
    Refused,
    address_of,
    give,
    give_int,
    serves,
    text_at,
)
from kerncheck.emulation.cuda.toolchain import CAPABILITY
from kerncheck.emulation.targets import (
    BLOCK_LIMITS,
    BLOCKS_PER_MULTIPROCESSOR,
    GRID_LIMITS,
    KIB,
    MIB,
    Target,
    current_target,
)
from kerncheck.tracing.trace import Unjudged

DEFAULT_SHARED, RESERVED_SHARED = 48 * KIB, KIB
"""What a block may have unless it asks for more, and what the driver takes for each."""
VERSION = 13_000

_MESSAGES = {0: "no error", 1: "invalid argument", 2: "out of memory"}
_limits = {0: KIB, 1: MIB, 2: 8 * MIB}  # The stack, printf's buffer and the heap.


@cache
def _figures(gpu: Target) -> list[tuple[int | None, str, int]]:
    """Each with its number in `cudaDeviceAttr`, and its field in `cudaDeviceProp`."""
    return [
        (1, "maxThreadsPerBlock", gpu.threads_per_block),
        *((2 + at, f"maxThreadsDim[{at}]", it) for at, it in enumerate(BLOCK_LIMITS)),
        *((5 + at, f"maxGridSize[{at}]", it) for at, it in enumerate(GRID_LIMITS)),
        (8, "sharedMemPerBlock", DEFAULT_SHARED),
        (9, "totalConstMem", 64 * KIB),
        (10, "warpSize", 32),
        (11, "memPitch", 2**31 - 1),
        (12, "regsPerBlock", gpu.registers_per_multiprocessor),
        (13, "clockRate", gpu.clock_mhz * 1000),
        (14, "textureAlignment", 512),
        (15, "deviceOverlap", 1),
        (16, "multiProcessorCount", gpu.multiprocessors),
        (17, "kernelExecTimeoutEnabled", 0),
        (18, "integrated", 0),
        (19, "canMapHostMemory", 1),
        (20, "computeMode", 0),
        (31, "concurrentKernels", 1),
        (32, "ECCEnabled", 0),
        (36, "memoryClockRate", gpu.memory_clock_mhz * 1000),
        (37, "memoryBusWidth", gpu.memory_bus_bits),
        (38, "l2CacheSize", gpu.l2_cache),
        (39, "maxThreadsPerMultiProcessor", gpu.threads_per_multiprocessor),
        (40, "asyncEngineCount", 2),
        (41, "unifiedAddressing", 1),
        # Not the target's, or the host might choose a kernel that was compiled to nothing.
        (75, "major", CAPABILITY[0]),
        (76, "minor", CAPABILITY[1]),
        (78, "streamPrioritiesSupported", 1),
        (81, "sharedMemPerMultiprocessor", gpu.shared_memory + RESERVED_SHARED),
        (82, "regsPerMultiprocessor", gpu.registers_per_multiprocessor),
        (83, "managedMemory", 1),
        (88, "pageableMemoryAccess", 0),
        (89, "concurrentManagedAccess", 1),
        (95, "cooperativeLaunch", 1),
        (97, "sharedMemPerBlockOptin", gpu.shared_memory),
        (99, "hostRegisterSupported", 1),
        (106, "maxBlocksPerMultiProcessor", BLOCKS_PER_MULTIPROCESSOR),
        (108, "persistingL2CacheMaxSize", gpu.l2_cache // 2),
        (109, "accessPolicyMaxWindowSize", 128 * MIB),
        (111, "reservedSharedMemPerBlock", RESERVED_SHARED),
        (115, "memoryPoolsSupported", 1),
        (120, "clusterLaunch", 0),
        (None, "totalGlobalMem", gpu.memory),
    ]


@serves("deviceProperty")
def _property(call: Call, field: int) -> int:
    wanted = text_at(field)
    return next(value for _, name, value in _figures(current_target()) if name == wanted)


@serves("deviceName")
def _name(call: Call, result: int, device: Int) -> None:
    _choose(call, device)
    name = current_target().card.encode()
    ctypes.memmove(result, name, len(name))


@serves("cudaDeviceGetAttribute")
def _attribute(call: Call, result: int, attribute: Int, device: Int) -> None:
    _choose(call, device)
    for number, _, value in _figures(current_target()):
        if number == attribute:
            return give_int(result, value)
    raise Unjudged(f"{call.site}: `{call.name}` asks for attribute {attribute}, which is not known")


@serves("cudaSetDevice", "cudaInitDevice")
def _choose(call: Call, device: Int) -> None:
    if device:
        raise Refused(Error.cudaErrorInvalidDevice)


@serves("cudaGetDeviceCount")
def _count(call: Call, result: int) -> None:
    give_int(result, 1)


@serves("cudaGetDevice", "cudaChooseDevice", "cudaGetDeviceFlags", "cudaDeviceCanAccessPeer")
def _zero(call: Call, result: int) -> None:
    give_int(result, 0)


@serves("cudaDriverGetVersion", "cudaRuntimeGetVersion")
def _version(call: Call, result: int) -> None:
    give_int(result, VERSION)


@serves("cudaDeviceSetLimit")
def _set_limit(call: Call, limit: Int, value: int) -> None:
    _limits[limit] = value


@serves("cudaDeviceGetLimit")
def _limit(call: Call, result: int, limit: Int) -> None:
    give(result, _limits.get(limit, 0))


@serves("cudaGetLastError")
def _take_error(call: Call) -> int:
    error, call.receiver.last_error = call.receiver.last_error, 0
    return error


@serves("cudaPeekAtLastError")
def _peek_at_error(call: Call) -> int:
    return call.receiver.last_error


@serves("cudaGetErrorName")
def _error_name(call: Call, error: Int) -> int:
    return address_of(_named(error))


@serves("cudaGetErrorString")
def _error_text(call: Call, error: Int) -> int:
    words = re.findall("[A-Z][a-z]*", _named(error).removeprefix("cudaError"))
    return address_of(_MESSAGES.get(error) or " ".join(words).lower())


def _named(error: int) -> str:
    return next((it.name for it in Error if it == error), "cudaErrorUnknown")


@serves(
    *("cudaSetDeviceFlags", "cudaDeviceSetCacheConfig", "cudaDeviceSetSharedMemConfig"),
    *("cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig", "cudaCtxResetPersistingL2Cache"),
    *("cudaProfilerStart", "cudaProfilerStop"),
    # Many programs set up a library that only some of their paths use.
    *("cublasDestroy", "cublasLtDestroy", "cublasSetMathMode", "cublasSetStream", "cudnnDestroy"),
)
def _tune(call: Call) -> None:
    """These change no result."""


@serves("cublasCreate", "cublasLtCreate", "cudnnCreate")
def _open_library(call: Call, result: int) -> None:
    give(result, address_of(call.name))
