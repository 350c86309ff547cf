"""Fills fresh memory with poison."""

import ctypes
import mmap
import tempfile

from kerncheck.cases.memory_cap import NO_RESERVE
from kerncheck.emulation.machine.uninitialised import POISON

MOST_FILLED = 1 << 28
"""In bytes. Of a larger allocation, most may never be touched."""

_PAIR = POISON.to_bytes(2, "little")
_BLOCK, _FILE_BYTES = _PAIR * (1 << 15), 1 << 24
_FIXED = 0x10
_map = ctypes.CFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * 6)(("mmap", ctypes.CDLL(None)))


def fill(start: int, size: int) -> None:
    for at in range(0, size, len(_BLOCK)):
        ctypes.memmove(start + at, _BLOCK, min(size - at, len(_BLOCK)))


def fill_lazily(start: int, size: int) -> None:
    """Of pages in a mapping of one's own. They all show one small file, until they are written."""
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | NO_RESERVE | _FIXED
    with tempfile.TemporaryFile() as file:
        file.write(_PAIR * (_FILE_BYTES // 2))
        file.flush()
        for at in range(start, start + size, _FILE_BYTES):
            if _map(at, min(start + size - at, _FILE_BYTES), access, flags, file.fileno(), 0) != at:
                raise OSError(f"cannot map {size:,} bytes")
