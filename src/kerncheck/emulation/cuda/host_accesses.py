"""Finds an extension's host code touching device memory, which would crash with a card.

A tensor shares its pages with other objects, so they cannot be protected as a program's
allocations are. Instead the host code is instrumented, and `host_accesses.c` holds each access
against a table of the device memory whose addresses the present call has taken.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from kerncheck.emulation.cuda.receivers import current_receiver
from kerncheck.emulation.cuda.stacks import libc, site_of
from kerncheck.tracing.sites import Site
from kerncheck.tracing.trace import Fault

SOURCE = Path(__file__).with_suffix(".c")
COMPILER_FLAGS = ["-fsanitize=kernel-address"]
LINKER_FLAGS = [f"-Wl,--wrap={it}" for it in ("memcpy", "memmove", "memset")]

_MOST_RANGES = 64
_Word = ctypes.c_size_t


class _Table(ctypes.Structure):
    _fields_ = (
        *(("address", _Word), ("is_write", _Word), ("stack", _Word * 16)),
        *(("count", _Word), ("ranges", _Word * 2 * _MOST_RANGES)),
    )


_calls: list[dict[tuple[int, int], Callable[[], str]]] = []
"""For each that is running, what names each range. That keeps its memory from being used again."""


@cache
def _table() -> _Table:
    """It outlives Python, as a library's destructors do."""
    calloc = ctypes.CFUNCTYPE(_Word, _Word, _Word)(("calloc", libc))
    return _Table.from_address(calloc(1, ctypes.sizeof(_Table)))


def attach(library: ctypes.CDLL) -> None:
    if hasattr(library, "kerncheck_watched"):
        _Word.in_dll(library, "kerncheck_watched").value = ctypes.addressof(_table())


def watch(start: int, stop: int, name: Callable[[], str]) -> None:
    """Until the present call ends."""
    table = _table()
    if _calls and (start, stop) not in _calls[0] and len(_calls[0]) < _MOST_RANGES:
        _calls[0][start, stop] = name
        table.ranges[table.count][:] = start, stop
        table.count += not table.address


@contextmanager
def watching() -> Iterator[None]:
    """Around a call of host code. Its fault replaces any error that it goes on to."""
    _calls.append({})
    try:
        yield
    finally:
        names, table = _calls.pop(), _table()
        if not _calls:
            address, table.address, table.count = table.address, 0, 0
            if name := next((names[it] for it in names if it[0] <= address < it[1]), None):
                refuse(site_of(tuple(table.stack)), "writes" if table.is_write else "reads", name())


def refuse(site: Site, verb: str, name: str) -> None:
    subject = f"line {site.line}" if site.file else "the program"
    text = f"{subject} {verb} {name} on the host, but that is device memory"
    fault = Fault("out-of-bounds", text, str(site), heading="device pointer")
    current_receiver().refuse(fault, site, None)
