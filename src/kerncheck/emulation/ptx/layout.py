"""Gives one launch its frame, its regions and the values of the machine's arguments."""

import ctypes
import math
import threading
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kerncheck.emulation.machine.memory import Allocations, Extent, Memory
from kerncheck.emulation.machine.program import Uses
from kerncheck.emulation.machine.races import LOCKS, SHADOWED
from kerncheck.emulation.machine.shadows import Shadows
from kerncheck.emulation.machine.workspace import workspace
from kerncheck.emulation.ptx.code import ParameterBytes
from kerncheck.emulation.ptx.copies import Copy
from kerncheck.emulation.ptx.encoding import Translation
from kerncheck.emulation.ptx.frame import LABELS, LANES_BYTES, Block
from kerncheck.emulation.ptx.instructions import WARP, Variable, Window
from kerncheck.emulation.ptx.located import Located
from kerncheck.emulation.ptx.module import Kernel, aligned, source_name
from kerncheck.emulation.ptx.origins import LOADED, Part, Reach
from kerncheck.emulation.ptx.races import WIDEST_CELL, Table
from kerncheck.emulation.targets import current_target
from kerncheck.simd import LINE
from kerncheck.tracing.trace import Region

_STAMP = np.dtype(np.uint64)
_NO_USES = Uses(narrowest=WIDEST_CELL)
_GAPS = {"shared": 1024, "local": 16}
"""Before each variable, which is also aligned so. Swizzled tiles count on that."""
_GRID_STATE_BYTES = 16

_thread = threading.local()


class Configuration(NamedTuple):
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int = 0
    is_cooperative: bool = False


class ThreadShadows(Shadows):
    """With a thread in each stamp. Those of shared and local memory are in the frame."""

    stamp, table_count, lock_count = _STAMP, len(Table), 1

    def __init__(self, memory: Memory, own: dict[int, tuple[int, ...]]) -> None:
        super().__init__(memory)
        self._own = own

    def fields(self, extent: Extent, start: int) -> tuple[int, ...]:
        return self._own.get(start) or super().fields(extent, start)


class _Area:
    """A block's shared memory, or its threads' local memory."""

    def __init__(
        self, space: str, translation: Translation, dynamic_bytes: int, copies: int
    ) -> None:
        named = (it.variable if isinstance(it, Part) else it for it in translation.arguments)
        variables = [it for it in named if isinstance(it, Variable) and it.space == space]
        self.extents: dict[Variable | Part, Extent] = {}
        gap, self.pitch = _GAPS[space], 0
        for it in sorted(variables, key=lambda it: not it.size):
            start = aligned(self.pitch, gap) + gap
            self.extents[it] = start, start + (it.size or dynamic_bytes)
            self.pitch = start + it.size if it.size else self.pitch  # Dynamic arrays are all one.
        self.pitch = aligned(max((it[1] for it in self.extents.values()), default=0), gap)
        for part in translation.parts:
            if part.variable in self.extents:
                start, stop = self.extents[part.variable]
                later = (it.offset for it in translation.parts if it.variable is part.variable)
                end = min((it for it in later if it > part.offset), default=stop - start)
                self.extents[part] = start + part.offset, start + end
        self.size = aligned(self.pitch * copies, LINE)
        self.table_count = len(Table) if space == "shared" else 1
        reaching = (
            uses for reach, uses in translation.uses.items() if self._is_within(reach, space)
        )
        self.uses = reduce(Uses.__or__, reaching, _NO_USES)
        self.table_bytes = self.size // self.uses.narrowest * _STAMP.itemsize
        self.start = self.shadow = 0

    def _is_within(self, reach: Reach, space: str) -> bool:
        may_be = LOADED in reach.origins or not reach.origins or reach.origins & self.extents.keys()
        return reach.space == space or (not reach.space and bool(may_be))

    def fields(self, offset: int, lock: int) -> tuple[int, ...]:
        """As `Shadows.fields`."""
        shift = self.uses.narrowest.bit_length() - 1
        flag = SHADOWED | self.uses.updates << lock
        return (
            flag,
            self.shadow + (offset >> shift) * _STAMP.itemsize,
            shift,
            self.table_bytes * (self.table_count > 1),
        )


class Layout:
    def __init__(
        self,
        kernel: Kernel,
        translation: Translation,
        configuration: Configuration,
        parameters: bytes,
        allocations: Allocations,
    ) -> None:
        self.kernel, self.translation, self._configuration = kernel, translation, configuration
        self._allocations = allocations
        warps = -(-math.prod(configuration.block) // WARP)
        self._local = _Area("local", translation, 0, warps * WARP)
        self._shared = _Area("shared", translation, configuration.shared_bytes, 1)
        self._parameters = parameters
        self._own_bytes = np.zeros(aligned(len(parameters), 16) + _GRID_STATE_BYTES, np.uint8)
        """The parameters, for a kernel that takes their address, and a cooperative grid's state."""
        self._own_bytes[: len(parameters)] = np.frombuffer(parameters, np.uint8)
        self.block = self._frame(warps)
        self._regions = self._origin_regions(allocations)
        self.candidates = {reach: self._candidates(reach) for reach in translation.uses}
        """The regions that each access may go to. With none, it may go to any."""
        self.memory, self.tags = self._memory(allocations)
        self.arguments = [self._value(it) % 2**64 for it in translation.arguments]
        areas = self._local, self._shared
        own = {
            area.start + start: area.fields(start, LOCKS - 1 - number % (LOCKS // 2))
            for area in areas
            for number, (start, _) in enumerate(area.extents.values())
        }
        self.shadows = ThreadShadows(self.memory, own)

    def region_at(self, address: int) -> Region | None:
        known = *reversed(self.memory.regions), *self.kernel.module.variables.values()
        own = (it for it in known if it.start <= address < it.stop)
        return next(own, None) or self._allocations.holding(address)

    def read(self, thread: int, address: int, size: int) -> bytes:
        """As many of those bytes as are in one region."""
        if not (region := self.region_at(address)) or address < region.start:
            return b""
        is_local = region in self.memory.regions[1 : self.block.last_local + 1]
        start = address + thread * self._local.pitch * is_local
        return ctypes.string_at(start, max(min(size, region.stop - address), 0))

    def _frame(self, warps: int) -> Block:
        translation, space, areas = self.translation, workspace(), (self._local, self._shared)
        end = translation.program.frame_bytes + warps * translation.warp_bytes
        for area in areas:
            area.start, end = end, end + area.size
        shadows = end
        for area in areas:
            area.shadow, end = end, end + area.table_count * area.table_bytes
        most_copies = self._shared.size // 4 * translation.has_copies
        self.program = translation.program.with_frame_bytes(
            aligned(end + most_copies * ctypes.sizeof(Copy), LINE)
        )
        space.fit(self.program)
        space.frames[: LABELS + translation.label_count * (1 + LANES_BYTES)] = 0
        space.frames[shadows:end] = 0
        for area in areas:
            area.start += space.state.frame
            area.shadow += space.state.frame
        if not hasattr(_thread, "located"):
            _thread.located = Located()
        self.located: Located = _thread.located
        if self.located.has_clocks:
            ctypes.memset(self.located.clocks, 0, ctypes.sizeof(self.located.clocks))
            self.located.has_clocks = False
        block = Block.from_buffer(space.frames.data)
        block.threads_x, block.threads_y, block.threads_z = self._configuration.block
        block.local_pitch, block.label_count = self._local.pitch, translation.label_count
        block.located = ctypes.addressof(self.located)
        block.copies, block.most_copies = space.state.frame + end, most_copies
        return block

    def _origin_regions(self, allocations: Allocations) -> dict[Any, Region]:
        """Local memory comes first, and then shared. Of two that overlap, the larger is later."""
        regions: dict[Any, Region] = {}
        for area in self._local, self._shared:
            for origin, (start, stop) in reversed(area.extents.items()):
                name = (
                    source_name(origin)
                    if area is self._shared and isinstance(origin, Variable)
                    else "local memory"
                )
                regions[origin] = Region(name, area.start + start, area.start + stop)
        own = self._own_bytes.ctypes.data
        for it in self.translation.arguments:
            if isinstance(it, ParameterBytes) and it.size == 8:
                if (address := self._value(it)) and (found := allocations.holding(address)):
                    regions[it] = found
            elif isinstance(it, Variable) and it.space == "param":
                start = own + self.kernel.offsets[it]
                regions[it] = Region("parameters", start, start + it.size)
            elif isinstance(it, Variable) and it not in regions:
                regions[it] = self.kernel.module.variables[it.name]
        if self._configuration.is_cooperative:
            regions["grid"] = Region(
                "grid", own + len(self._own_bytes) - _GRID_STATE_BYTES, own + len(self._own_bytes)
            )
        return regions

    def _space_of(self, origin: Any) -> str:
        origin = origin.variable if isinstance(origin, Part) else origin
        return origin.space if isinstance(origin, Variable) else "global"

    def _candidates(self, reach: Reach) -> list[Region]:
        if LOADED in reach.origins and reach.space != "const":
            return []
        own = reach.space if reach.space in _GAPS else "global" if reach.space else ""
        spaces = {own} if own in _GAPS else {"global", "const", "param"} if own else None
        origins = (it for it in reach.origins if it in self._regions)
        return sorted(
            {self._regions[it] for it in origins if not spaces or self._space_of(it) in spaces}
        )

    def _memory(self, allocations: Allocations) -> tuple[Memory, dict[Region, int]]:
        anywhere, uses = _NO_USES, dict.fromkeys(self._regions.values(), _NO_USES)
        for reach, own in self.translation.uses.items():
            for region in self.candidates[reach]:
                uses[region] |= own
            if not (self.candidates[reach] or reach.space in _GAPS):
                anywhere |= own
        memory, tags = Memory(allocations, anywhere), {it: at for at, it in enumerate(uses, 1)}
        spaces = {region: self._space_of(origin) for origin, region in self._regions.items()}
        for region, own in uses.items():
            memory.add(region, own | anywhere)
            self.block.last_local += spaces[region] == "local"
            self.block.last_own += spaces[region] in _GAPS
        memory.join_overlaps()
        return memory, tags

    def _value(self, meaning: Any) -> int:
        if isinstance(meaning, ParameterBytes):
            offset, size, is_signed = meaning
            return int.from_bytes(
                self._parameters[offset : offset + size], "little", signed=is_signed
            )
        if isinstance(meaning, Reach):
            candidates = self.candidates[meaning]
            return self.tags[candidates[0]] if len(candidates) == 1 else 0
        if isinstance(meaning, Variable):
            return self._regions[meaning].start - self._shared.start * (meaning.space == "shared")
        grid_state = self._regions["grid"].start if "grid" in self._regions else 0
        values: dict[Any, int] = {
            Window.SHARED: self._shared.start,
            Window.SHARED_BYTES: self._shared.size,
            Window.LOCAL: self._local.start,
            Window.LOCAL_BYTES: self._local.pitch,
            "%dynamic_smem_size": self._configuration.shared_bytes,
            "%total_smem_size": self._configuration.shared_bytes + self.kernel.shared_bytes,
            "%nsmid": current_target().multiprocessors,
            "%envreg1": grid_state >> 32,
            "%envreg2": grid_state % 2**32,
        }
        return values.get(meaning, 0)
