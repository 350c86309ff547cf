"""Sets the garbage collector and the allocator of kerncheck's own processes."""

import atexit
import ctypes
import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000  # Python's default is 700.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES, _LARGEST_KEPT_BLOCK = 128 << 20, 32 << 20

_usual_thresholds: list[tuple[int, ...]] = []


def defer_collection() -> None:
    """Makes imports a third faster. torch makes a million objects, and no garbage."""
    _usual_thresholds.append(gc.get_threshold())
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.unfreeze)  # Or Triton's bindings would print a list of leaks.


def resume_collection() -> None:
    """Call it before running cases, whose tensors can be caught in cycles of garbage."""
    while _usual_thresholds:
        gc.freeze()
        gc.set_threshold(*_usual_thresholds.pop())
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """Or glibc would give each case's memory back, and the next would fault it in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
