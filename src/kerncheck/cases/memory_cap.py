"""Measures and caps what this process allocates. Sparse memory does not count."""

import ctypes
import mmap
import resource
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)

_STATUS = Path("/proc/self/statm")
_is_capped = False


@contextmanager
def memory_capped(more: int) -> Iterator[None]:
    """Allocations fail once they add up to `more` bytes. Only Linux enforces it."""
    global _is_capped
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft != resource.RLIM_INFINITY or not _STATUS.exists():  # The user's own cap stays.
        yield
        return
    used = int(_STATUS.read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + more, hard))
    _is_capped = True
    try:
        yield
    finally:
        _is_capped = False
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def reset_peak_memory() -> int:
    """Resets the peak to the bytes that are resident now, and returns those."""
    with suppress(AttributeError):  # Or a call could use freed memory unseen.
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    return peak_memory()


def peak_memory() -> int:
    """The most bytes that have been resident, or 0 on any system but Linux."""
    with suppress(OSError):
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) << 10
    return 0


def shift_cap(size: int) -> None:
    """Raises the cap for a sparse mapping, or with a negative `size`, lowers it afterwards."""
    if _is_capped:
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (soft + size, hard))


def sparse(size: int) -> mmap.mmap:
    """Zeros that take no memory, and count against no limit, until they are written."""
    shift_cap(size)
    try:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE)
    except OSError as error:
        shift_cap(-size)
        raise MemoryError(f"cannot map {size >> 30} GiB of address space") from error
    weakref.finalize(memory, shift_cap, -size)
    return memory
