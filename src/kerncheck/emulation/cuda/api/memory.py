"""Allocates and frees."""

import ctypes

from kerncheck.emulation.cuda import host_accesses
from kerncheck.emulation.cuda.api.calls import Call, Error, Refused, give, serves
from kerncheck.emulation.cuda.memory import HOST, Allocation, Kind, device_memory
from kerncheck.emulation.targets import current_target
from kerncheck.tracing.trace import Unjudged

PITCH = 512

_KINDS: dict[str, Kind] = {
    "cudaMalloc": "device",
    "cudaMallocAsync": "device",
    "cudaMallocFromPoolAsync": "device",
    "cudaMallocManaged": "managed",
    "cudaMallocHost": "pinned",
    "cudaHostAlloc": "pinned",
}
_FREES: dict[str, tuple[Kind, ...]] = {
    "cudaFree": ("device", "managed"),
    "cudaFreeAsync": ("device", "managed"),
    "cudaFreeHost": ("pinned",),
    "cudaHostUnregister": ("registered",),
}
_MEMORY_TYPES = {"pinned": 1, "registered": 1, "managed": 3}


class _PointerAttributes(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int),
        ("device", ctypes.c_int),
        ("on_device", ctypes.c_size_t),
        ("on_host", ctypes.c_size_t),
    )


@serves(*_KINDS)
def _allocate(call: Call, result: int, size: int) -> None:
    give(result, 0)
    if size > current_target().memory - device_memory.used:
        raise Refused(Error.cudaErrorMemoryAllocation)
    try:
        if size:
            made = device_memory.allocate(size, _KINDS.get(call.name, "device"), call.stack)
            give(result, made.region.start)
            if made.kind == "device":
                host_accesses.watch(*made.region[1:], lambda: made.name)
    except OSError:
        raise Unjudged(
            f"{call.site}: this machine lacks {size:,} bytes for `{call.name}`"
        ) from None


@serves("cudaMallocPitch")
def _allocate_rows(call: Call, result: int, pitch_result: int, width: int, height: int) -> None:
    pitch = -(-width // PITCH) * PITCH
    give(pitch_result, pitch)
    _allocate(call, result, pitch * height)


@serves("cudaHostRegister")
def _register(call: Call, address: int, size: int) -> None:
    if device_memory.find(address):
        raise Refused(Error.cudaErrorInvalidValue)
    device_memory.add(Allocation(device_memory.region(address, size), "registered", call.stack))


@serves(*_FREES)
def _free(call: Call, address: int) -> None:
    if not address:
        return
    if not (found := device_memory.find(address)):
        raise call.faulty("is given memory that the runtime did not allocate", heading="bad free")
    if found.freed is not None:
        raise call.faulty(f"frees {found.name} {found.when_freed}", heading="double free")
    if address != found.region.start:
        text = f"is given an address {address - found.region.start:,} bytes into {found.name}"
        raise call.faulty(text, heading="bad free")
    if found.kind not in _FREES[call.name]:
        raise call.faulty(
            f"is given {found.name}, which is {found.kind} memory", heading="bad free"
        )
    _release(call, found)


@serves("cudaDeviceReset")
def _reset(call: Call) -> None:
    for allocation in device_memory.live:
        if allocation.kind != "variable":
            _release(call, allocation)


def _release(call: Call, allocation: Allocation) -> None:
    call.receiver.on_release(allocation.region, call.stack)
    device_memory.free(allocation, call.stack)


@serves("cudaHostGetDevicePointer")
def _device_pointer(call: Call, result: int, address: int) -> None:
    if not device_memory.find(address):
        raise Refused(Error.cudaErrorInvalidValue)
    give(result, address)


@serves("cudaPointerGetAttributes")
def _describe(call: Call, result: int, address: int) -> None:
    found, region = device_memory.find(address), call.receiver.memory.holding(address)
    kind = 0 if region in (None, HOST) else _MEMORY_TYPES.get(found.kind if found else "", 2)
    attributes = _PointerAttributes.from_address(result)
    attributes.type, attributes.device = kind, 0 if kind else -2
    attributes.on_device, attributes.on_host = address * (kind != 0), address * (kind != 2)


@serves("cudaMemGetInfo")
def _room(call: Call, free: int, total: int) -> None:
    give(free, current_target().memory - device_memory.used)
    give(total, current_target().memory)


@serves("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool", "cudaMemPoolCreate")
def _pool(call: Call, result: int) -> None:
    give(result, id(device_memory))


@serves(
    *("cudaMemPrefetchAsync", "cudaMemAdvise", "cudaStreamAttachMemAsync"),
    *("cudaMemPoolSetAttribute", "cudaMemPoolTrimTo", "cudaMemPoolDestroy"),
)
def _advise(call: Call) -> None:
    """All memory is in one place."""
