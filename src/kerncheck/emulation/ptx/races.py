"""Finds accesses of different threads to one element whose order would change the outcome.

This is the machine's model (see `machine.races`), with a thread in each stamp. Between blocks only
atomics order two accesses. Within a block a barrier does too, and within a warp any instruction
that its lanes run together. A cell of shared or local memory with no stamp from this block has not
been written, and an asynchronous copy's stamp is in the future until its thread has waited for it.
"""

from collections.abc import Iterator
from enum import IntEnum

from kerncheck import simd
from kerncheck.emulation.machine import checks, races
from kerncheck.emulation.machine.instruction import Row
from kerncheck.emulation.machine.located import address
from kerncheck.emulation.machine.state import MOST_REGIONS, Cause
from kerncheck.emulation.machine.uninitialised import OTHER_FLOAT, POISON
from kerncheck.emulation.ptx.clocks import Clocks
from kerncheck.emulation.ptx.frame import bits_of, block_of
from kerncheck.emulation.ptx.instructions import WARP
from kerncheck.emulation.ptx.located import Record, records, region_with
from kerncheck.simd import Pointer, Value, i64, routines, u8, u32, u64, where

WIDEST_CELL = 4

# The fields of a stamp, from its lowest bit.
_LANE, _WARP = 0x1F, 0x3E0
_MANY_LANES, _MANY_WARPS = 1 << 10, 1 << 11
"""Other threads, of its warp or of others, have made the same kind of access since a barrier."""
_UNCHANGED = 1 << 12
"""A write that left the cell as it was, so that reads do not race with it."""
_PROBE_SHIFT, _EPOCH_SHIFT, UNDER_WAY = 13, 32, 1 << 63
MOST_PROBES = 1 << _EPOCH_SHIFT - _PROBE_SHIFT

_RUN_CELLS = 16


class Table(IntEnum):
    WRITE = 0
    READ = 1
    UPDATE = 2


class Between(IntEnum):
    """What an event of a race has above the region's tag."""

    LANES = 1
    WARPS = 2
    BLOCKS = 3
    UNFENCED_BLOCKS = 4
    COPY = 5
    WARPS_THAT_SHARE = 6
    """Of a read and a write, where the warp that writes is also the first that reads."""


def track(access: str, row: Row) -> None:
    """Logs an access's conflicts, and stamps its cells.

    Args:
        access: "read" comes before a load, and "write" after a store. An atomic has "observe"
            before it, or "poll" if it may be waiting for a plain store, and "update" after it.
            A speculative load only has "define".
    """
    with simd.when(row.state.touched & races.SHADOWED == 0):
        routines.leave(row.length)
    size, is_float = row.number(), row.number()
    block_of(row).stamped = row.state.epoch
    repeats = _Repeats()
    for record in records(row):
        is_tracked = region_with(row, record.tag).shadow != 0
        with simd.when(is_tracked & ~repeats.is_third(record) if access == "read" else is_tracked):
            shadow = Shadow(row, record, size, is_float)
            for cells in shadow.pieces(merges_lanes=access == "read"):
                getattr(cells, access)()


class _Repeats:
    """Once two warps have read the same cells, a third adds nothing."""

    def __init__(self) -> None:
        self._addresses = simd.Variable(simd.constant(0, i64, WARP))
        self._count = simd.Variable(simd.constant(0, i64))

    def is_third(self, record: Record) -> Value:
        addresses = where(simd.mask_of(record.lanes), record.addresses, 0)
        is_same = ~(addresses != self._addresses.value).any()
        self._addresses.value, self._count.value = (
            addresses,
            where(is_same, self._count.value + 1, 1),
        )
        return self._count.value > 2


def _shared_reads(record: Record) -> tuple[Value, Value]:
    """Lanes that have the address of a lower lane, and those lower lanes. Some may be missed."""
    addresses, lanes, higher, lower = (
        record.addresses,
        record.lanes,
        record.lanes & 0,
        record.lanes & 0,
    )
    for distance in (1, 2, 4, 8, 16):
        moved = simd.shuffle(((lane - distance) % WARP for lane in range(WARP)), addresses)
        alike = bits_of(addresses == moved) & lanes & lanes << distance
        higher, lower = higher | alike, lower | alike >> distance
    return higher, lower


class Shadow:
    """That of a record's region, as its warp sees it."""

    def __init__(self, row: Row, record: Record, size: Value, is_float: Value) -> None:
        block, region = block_of(row), region_with(row, record.tag)
        self.row, self.record, self.is_float = row, record, is_float
        self.shift: Value = region.cell_shift
        self.table_bytes: Value = region.table_bytes
        self.has_updates: Value = (region.flag & races.SHADOWED - 1 != 0) & (self.table_bytes != 0)
        self.cells_per_lane = simd.maximum(size >> self.shift, 1)
        self._is_run = (record.first != 0) & (size >> self.shift != 0)
        self._origin: Value = region.shadow - (address(region.origin) >> self.shift) * u64.itemsize
        own = where(record.is_own, block.began, row.state.own_epoch)
        self.own, self.recent = earliest(own), earliest(simd.maximum(own, block.barrier))
        self.synced = earliest(block.synced.load(u32, record.warp))
        self.foreign = where(record.is_own, 1, self.own)
        """The stamps below this one, other than 0, are those of other blocks."""
        self.stamp = earliest(row.state.epoch) | (
            row.probe << _PROBE_SHIFT | record.warp * WARP
        ).view(u64)
        self.changed: Value = record.fields.changed.view(u64)

    def place(self, start: Value) -> Pointer:
        return Pointer.at(self._origin + (start >> self.shift) * u64.itemsize)

    def pieces(self, merges_lanes: bool) -> Iterator["_Cells"]:
        """Loop over the cells, as many at once as are side by side. The body is traced thrice."""
        count = self.cells_per_lane
        with simd.when(self._is_run):
            for at in simd.loop(0, count * WARP, _RUN_CELLS, cold=True):
                lanes = simd.iota(_RUN_CELLS, u64) + at.view(u64) >> count.trailing_zeros().view(
                    u64
                )
                yield _Cells(self, self.record.first + (at << self.shift), lanes)
        with simd.when(~self._is_run):
            record, none = self.record, simd.constant(0, u32)
            left_out, shared = _shared_reads(record) if merges_lanes else (none, none)
            for width, applies in (1, count < 4), (4, count >= 4):
                for lane in simd.set_bits(where(applies, record.lanes & ~left_out, 0)):
                    lanes = lane.view(u64) | (shared.to(u64) >> lane.view(u64) & 1) * _MANY_LANES
                    for at in simd.loop(0, count, width, cold=True):
                        start = record.address(lane) + (at << self.shift)
                        yield _Cells(self, start, lanes.spread(width))


def earliest(epoch: Value) -> Value:
    """The least stamp of an epoch."""
    return epoch.to(u64) << _EPOCH_SHIFT


class _Cells:
    def __init__(self, shadow: Shadow, start: Value, lanes: Value) -> None:
        self._shadow, self._start, self._width = shadow, start, lanes.lanes
        self._place, self._stamp = shadow.place(start), lanes | shadow.stamp
        self._changed = shadow.changed >> (lanes & _LANE) & 1 != 0

    def read(self) -> None:
        written = self._defined()
        self._check(Table.WRITE, written & _UNCHANGED == 0)
        with simd.when(self._shadow.has_updates, likely=False):
            self._check(Table.UPDATE)
        with simd.when(self._shadow.table_bytes != 0):
            self._join(Table.READ)

    def define(self) -> None:
        self._defined()

    def write(self) -> None:
        shadow, old = self._shadow, self._get(Table.WRITE)
        changed = self._changed | self._is_unwritten(old)
        self._check(Table.WRITE, changed)
        is_again = (old >= shadow.recent) & ((old ^ self._stamp) & (_LANE | _WARP) == 0)
        unchanged = where(is_again, old, self._stamp | _UNCHANGED)
        self._place.store(where(changed, self._stamp, unchanged))
        for table, exists in (
            (Table.READ, shadow.table_bytes != 0),
            (Table.UPDATE, shadow.has_updates),
        ):
            with simd.when(exists):
                self._check(table, changed if table == Table.READ else None)
                self._at(table).store(where(changed, 0, self._get(table)))

    def observe(self) -> None:
        self._mark_defined()
        self._check(Table.WRITE)

    def poll(self) -> None:
        self._mark_defined()
        written = self._get(Table.WRITE).fold(simd.maximum) & ~UNDER_WAY
        with simd.when(~self._shadow.record.is_own | (written >= self._shadow.own)):
            races.acquire_flag(self._shadow.row.state, written >> _EPOCH_SHIFT)

    def update(self) -> None:
        with simd.when(self._shadow.has_updates & self._changed.any()):
            self._check(Table.READ, self._changed)
            self._join(Table.UPDATE, self._changed)

    def _at(self, table: Table) -> Pointer:
        return self._place + self._shadow.table_bytes * table

    def _get(self, table: Table) -> Value:
        return self._at(table).load(u64, 0, self._width)

    def _is_unwritten(self, stamps: Value) -> Value:
        return stamps < where(self._shadow.record.is_own, self._shadow.own, 0)

    def _defined(self) -> Value:
        """The last writes' stamps. A cell with none gets poison, and in a twin another value."""
        written, row = self._get(Table.WRITE), self._shadow.row
        unwritten = self._is_unwritten(written).bitmask()
        with simd.when(unwritten != 0, likely=False):
            checks.start_twin(row, simd.constant(Cause.UNWRITTEN, i64))
            for cell in simd.set_bits(unwritten):
                self._poison((self._start >> self._shadow.shift) + cell)
        return written

    def _poison(self, cell: Value) -> None:
        state, shift = self._shadow.row.state, self._shadow.shift
        # Some are negative, so that a minimum differs as well as a maximum.
        other = self._shadow.is_float * where(
            cell & 3 == 3, simd.constant(OTHER_FLOAT | 0x8000, i64), OTHER_FLOAT
        )
        for frame in simd.set_bits(state.twins | 1):
            pair = where(frame == Cause.UNWRITTEN, other, POISON)
            for byte in simd.loop(cell << shift, cell + 1 << shift, cold=True):
                Pointer.at(byte + frame * state.frame_bytes).store((pair >> (byte & 1) * 8).to(u8))

    def _mark_defined(self) -> None:
        """So that what an atomic leaves is not poisoned again."""
        written = self._defined()
        with simd.when(self._is_unwritten(written).any()):
            self._place.store(where(self._is_unwritten(written), self._shadow.own, written))

    def _is_concurrent(self, stamps: Value) -> Value:
        """Whether no barrier of the block or of the warp has come since."""
        is_of_warp = (stamps ^ self._stamp) & (_WARP | _MANY_WARPS) == 0
        return (stamps >= self._shadow.recent) & ~(is_of_warp & (stamps < self._shadow.synced))

    def _is_foreign(self, stamps: Value) -> Value:
        return stamps - 1 < self._shadow.foreign - 1

    def _join(self, table: Table, mask: Value | None = None) -> None:
        """Adds this access to those of its kind. The first that may still conflict is kept."""
        old = self._get(table)
        differing = old ^ self._stamp
        many = (differing & _WARP != 0).to(u64) * _MANY_WARPS | (
            differing & (_LANE | _MANY_LANES) != 0
        ).to(u64) * _MANY_LANES
        new = where(
            self._is_concurrent(old), old | many, where(self._is_foreign(old), old, self._stamp)
        )
        self._at(table).store(new if mask is None else where(mask, new, old))

    def _check(self, table: Table, mask: Value | None = None) -> None:
        stamps = self._get(table)
        differing = stamps ^ self._stamp & ~_MANY_LANES | self._stamp & _MANY_LANES
        is_others = differing & (_LANE | _WARP | _MANY_LANES | _MANY_WARPS | UNDER_WAY) != 0
        suspects = self._is_concurrent(stamps) & is_others | self._is_foreign(stamps)
        bits = (suspects if mask is None else suspects & mask).bitmask()
        with simd.when(bits != 0, likely=False):
            for cell in simd.set_bits(bits):
                own = self._stamp[cell] if self._width > 1 else self._stamp
                self._judge(cell, own, table)

    def _judge(self, cell: Value, own: Value, table: Table) -> None:
        shadow, state = self._shadow, self._shadow.row.state
        stamp, reader = (self._at(it).load(u64, cell) for it in (table, Table.READ))
        epoch = ((stamp & ~UNDER_WAY) >> _EPOCH_SHIFT).view(i64)
        is_acquired, is_foreign = races.is_acquired(state, epoch), stamp < shadow.foreign
        is_published = races.is_published(state, epoch) if table == Table.WRITE else is_acquired
        across_blocks = races.is_own(state, epoch) | is_published
        in_block = is_acquired & (state.polls != 0) | self._have_met(stamp, own, epoch)
        is_ordered = where(is_foreign, across_blocks, in_block)
        is_of_warp = (stamp ^ shadow.stamp) & (_WARP | _MANY_WARPS) == 0
        writer = stamp if table == Table.WRITE else own
        do_share = (reader >= shadow.recent) & ((reader ^ writer) & _WARP == 0) & ~is_of_warp
        in_one_block = where(do_share, Between.WARPS_THAT_SHARE, Between.WARPS - is_of_warp.to(i64))
        between = where(is_foreign, is_acquired.to(i64) + Between.BLOCKS, in_one_block)
        is_under_way = stamp & UNDER_WAY != 0
        with simd.when(~is_ordered | is_under_way):
            tag = where(is_under_way, Between.COPY, between) * MOST_REGIONS + shadow.record.tag
            shadow.row.log((stamp >> _PROBE_SHIFT & MOST_PROBES - 1).view(i64), tag)

    def _have_met(self, stamp: Value, own: Value, epoch: Value) -> Value:
        """At a barrier for some warps, or at an instruction of some lanes."""
        row, warp = self._shadow.row, self._shadow.record.warp
        as_warps = Clocks(row).are_ordered((stamp & _WARP) // WARP, warp.view(u64), epoch)
        as_lanes = Clocks(row, warp).are_ordered(stamp & _LANE, own & _LANE, epoch)
        is_of_warp = (stamp ^ own) & (_WARP | _MANY_WARPS) == 0
        return as_warps | is_of_warp & as_lanes
