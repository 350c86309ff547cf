"""The memory that host code has allocated. A device pointer is an address in this process."""

import ctypes
import linecache
import mmap
import re
from bisect import bisect_right, insort
from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from operator import attrgetter
from typing import Literal

from kerncheck.cases.memory_cap import NO_RESERVE
from kerncheck.emulation.cuda.stacks import Stack, libc, site_of
from kerncheck.emulation.machine import fresh
from kerncheck.emulation.machine.memory import Allocations
from kerncheck.tracing.trace import Fault, Region

MOST_MARGIN = 1 << 24
MOST_HIDDEN = 1 << 18
"""Of each allocation's first bytes. Each page takes time at each launch."""
MOST_FREED, MOST_FREED_BYTES = 1024, 1 << 30
"""Addresses are not used again while they are among so many, so that a late use shows."""

HOST = Region("@host", 0, 0)
"""Stands for all memory that a kernel cannot reach."""

Kind = Literal["device", "managed", "pinned", "registered", "variable"]

_ASYNC = 1  # Linux's flag for msync.
_FIRST = attrgetter("first")
_MENTION = re.compile(r"(\S+ \w+ (?:past the end|before the start) of )?`(@\w+)`")
_TARGET = re.compile(
    r"cuda(?:Malloc|Host)\w*\s*\(\s*(?:\([^()]*\)|\w+<[^()]*>)?[\s(]*&\(?([\w.>-]+)"
)


@dataclass(eq=False)
class Allocation:
    region: Region
    """Its name is a placeholder, for `DeviceMemory.worded`."""
    kind: Kind
    made: Stack = ()
    margin: int = 0
    """The bytes on each side that nothing else has. A pointer into them is this one's."""
    mapping: mmap.mmap | None = None
    freed: Stack | None = None

    @property
    def first(self) -> int:
        return self.region.start - self.margin

    @property
    def size(self) -> int:
        return self.region.stop - self.region.start

    @cached_property
    def name(self) -> str:
        """That of its pointer, if the line that made it shows one."""
        if self.kind == "variable":
            return f"`{self.region.name}`"
        site = site_of(self.made)
        if len(found := _TARGET.findall(linecache.getline(*site))) == 1:
            return f"`{found[0]}`"
        return f"the memory from {site}" if site.file else "an allocation"

    @property
    def when_freed(self) -> str:
        return f"after {str(site_of(self.freed or ())) or 'the host'} has freed it"


class DeviceMemory:
    def __init__(self) -> None:
        self._sorted: list[Allocation] = []
        self._freed: deque[Allocation] = deque()
        self._freed_bytes, self._numbers = 0, count(1)
        self.used = 0
        self.is_hidden = False
        """Whether host code crashes if it touches device memory, as it would with a card."""
        self._shown: set[Allocation] = set()

    @property
    def live(self) -> list[Allocation]:
        return [it for it in self._sorted if it.freed is None]

    def allocate(self, size: int, kind: Kind, made: Stack) -> Allocation:
        margin = -(-min(size, MOST_MARGIN) // mmap.PAGESIZE) * mmap.PAGESIZE
        mapping = mmap.mmap(-1, size + 2 * margin, mmap.MAP_PRIVATE | NO_RESERVE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(mapping)) + margin
        (fresh.fill if size <= fresh.MOST_FILLED else fresh.fill_lazily)(start, size)
        self.used += size
        allocation = self.add(Allocation(self.region(start, size), kind, made, margin, mapping))
        self._show(allocation)
        return allocation

    def region(self, start: int, size: int) -> Region:
        return Region(f"@{next(self._numbers)}", start, start + size)

    def add(self, allocation: Allocation) -> Allocation:
        insort(self._sorted, allocation, key=_FIRST)
        return allocation

    def free(self, allocation: Allocation, stack: Stack) -> None:
        allocation.freed = stack
        if allocation.mapping is None:
            return self._sorted.remove(allocation)
        allocation.mapping.madvise(mmap.MADV_DONTNEED)
        self.used -= allocation.size
        self._freed.append(allocation)
        self._freed_bytes += allocation.size
        while len(self._freed) > MOST_FREED or self._freed_bytes > MOST_FREED_BYTES:
            self._sorted.remove(oldest := self._freed.popleft())
            self._freed_bytes -= oldest.size
        return None

    def find(self, address: int) -> Allocation | None:
        at = bisect_right(self._sorted, address, key=_FIRST)
        if not at or address >= (found := self._sorted[at - 1]).region.stop + found.margin:
            return None
        self._show(found)
        return found

    def hide(self) -> None:
        """Before host code goes on. Whatever `find` gives can be touched until then."""
        while self._shown:
            _protect(self._shown.pop(), 0)

    def _show(self, allocation: Allocation) -> None:
        if self.is_hidden and allocation.kind == "device" and allocation not in self._shown:
            self._shown.add(allocation)
            _protect(allocation, mmap.PROT_READ | mmap.PROT_WRITE)

    def worded(self, fault: Fault) -> Fault:
        """With what the user calls each allocation, which is too slow to look up sooner."""
        heading = fault.heading

        def word(found: re.Match[str]) -> str:
            nonlocal heading
            if found[2] == HOST.name:
                heading = "host pointer"
                return "host memory, which the GPU cannot reach"
            allocation = next((it for it in self._sorted if it.region.name == found[2]), None)
            if allocation and allocation.freed is not None:
                heading = "use after free"
                return f"{allocation.name} {allocation.when_freed}"
            return (found[1] or "") + (allocation.name if allocation else "an allocation")

        message = _MENTION.sub(word, fault.message)
        return replace(fault, message=message, heading=heading)


device_memory = DeviceMemory()


@dataclass(frozen=True)
class Reachable:
    """All that a kernel or a copy may reach. What it must not has an empty region."""

    tensors: Allocations | None = None
    """Device memory that the runtime did not allocate."""
    is_complete: bool = True
    """Whether there is no other, so that any other address is the host's."""

    def holding(self, address: int) -> Region | None:
        if found := device_memory.find(address):
            region = found.region
            return region if found.freed is None else region._replace(stop=region.start)
        if self.tensors and (tensor := self.tensors.holding(address)):
            return tensor
        is_hosts = self.is_complete and address >= 1 << 32 and is_mapped(address, 1)
        return HOST if is_hosts else None  # A lower number is more likely a size.

    def is_exposed(self, region: Region) -> bool:
        is_ours = device_memory.find(region.start)
        return bool(self.tensors and not is_ours and self.tensors.is_exposed(region))

    def storage_of(self, region: Region) -> Region:
        is_ours = region is HOST or device_memory.find(region.start)
        return self.tensors.storage_of(region) if self.tensors and not is_ours else region


def _protect(allocation: Allocation, access: int) -> None:
    size = min(allocation.size, MOST_HIDDEN)
    libc.mprotect(ctypes.c_void_p(allocation.region.start), ctypes.c_size_t(size), access)


def is_mapped(address: int, size: int) -> bool:
    lead = address % mmap.PAGESIZE
    return not libc.msync(ctypes.c_void_p(address - lead), ctypes.c_size_t(lead + size), _ASYNC)
