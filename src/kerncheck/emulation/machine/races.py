"""Finds accesses of different programs to one element whose order would change the outcome.

A program's run is cut into epochs at its atomics, and the epochs of a launch are numbered as they
happen. Each cell of a region's shadow holds the stamps (an epoch and a probe) of the accesses that
touched it. Another program's access conflicts with the present one unless atomics order the two.

The atomics on one region use a few locks, and one on a single element uses only one of those. An
epoch records the locks that its program has released since, and a program has a clock for each
lock: the last epoch that it knows is released.

Any atomic orders reads and atomics, as it does on a card. A plain store needs more: a fence must
publish it before the release, and a program that might have the old value in its cache must
refresh that before it reads.

A program is one thread here. So if it loads in one lane what it has stored in another, with no
barrier between, that is only noted: whether they are of different threads is the compiler's choice.
"""

from enum import IntEnum, IntFlag
from typing import NamedTuple

import numpy as np

from kerncheck import simd
from kerncheck.emulation.machine import tiles
from kerncheck.emulation.machine.assembler import Assembler, Tile
from kerncheck.emulation.machine.instruction import Row, nothing
from kerncheck.emulation.machine.located import Located, region_of, tag_of
from kerncheck.emulation.machine.program import Verb
from kerncheck.emulation.machine.state import LANES, MOST_REGIONS, Fields, Status, Tracking
from kerncheck.simd import Pointer, Value, i64, routines, u32, u64

LOCKS = LANES - 1
"""The last clock is for flags that plain stores set. It orders every epoch up to the store's."""
SHADOWED = 1 << LANES
"""In a region's flag."""
_FENCED = 1 << LANES
"""Among the locks that an epoch has released. Above it are those released after a fence."""
_FLAG, _PUBLISHED_SHIFT = 1 << LOCKS, LANES + 1
_BARRIERS_SHIFT = 20
EPOCH = np.dtype([("program", "i8"), ("previous", "u4"), ("released", "u4")])


class Table(IntEnum):
    """Of a shadow. A region that is only written has only the first."""

    LAST_WRITE = 0
    LAST_CHANGE = 1
    """As the last write, but 0 while every write has left the element as it found it."""
    LAST_UPDATE = 2
    FIRST_READ = 3
    CONTEST = 4
    LAST_LANE = 5
    """Of the last write, with the number of barriers before it in its top bits."""


class Contest(IntFlag):
    """What a rerun needs to know of a cell."""

    RACED = 1
    SHARED = 2
    """The atomics of several programs have changed it."""


class Lack(IntEnum):
    """What an event of a race has above the region's tag."""

    ORDER = 0
    RELEASE = 1
    ACQUIRE = 2


class Order(NamedTuple):
    """What an atomic or a fence does for its program's plain accesses."""

    publishes: bool = False
    refreshes: bool = False


def synchronise(asm: Assembler, found: Tile, order: Order, where: tuple[Tile | int, ...]) -> Tile:
    """After an atomic. It acquires only if the program uses the result, so it passes that on."""
    asm.polls += 1
    asm.emit(_release, nothing, (found.itemsize, *order), None, *where, ticks=10)
    out, count = asm.allocate(found.dtype, found.layout), tiles.vectors(found.layout)
    asm.emit(_acquire, _pass_on, (found.itemsize,), out, found, count, has_effect=False)
    return out


def add_fence(asm: Assembler, order: Order) -> None:
    asm.emit(_fence, nothing, (*order,), None)


def add_barrier(asm: Assembler) -> None:
    asm.emit(_barrier, nothing, (), None)


def _barrier(row: Row) -> None:
    row.state.barriers += 1


def begin_launch(state: Fields) -> None:
    state.epoch = 0
    for lock in simd.loop(0, LOCKS):
        state.released.store(simd.constant(0, u32, LANES), lock * LANES)


def begin_program(state: Fields) -> None:
    next_epoch(state, simd.constant(0, i64))
    state.own_epoch, state.refreshed = state.epoch, 0
    state.acquired.store(simd.constant(0, u32, LANES))


def _field(state: Fields, epoch: Value, name: str) -> Pointer:
    assert EPOCH.fields
    return Pointer.at(state.epochs) + (epoch * EPOCH.itemsize + EPOCH.fields[name][1])


def next_epoch(state: Fields, previous: Value) -> None:
    state.epoch += 1
    _field(state, state.epoch, "program").store(state.program)
    _field(state, state.epoch, "previous").store(previous.to(u32))
    _field(state, state.epoch, "released").store(simd.constant(_FLAG, u32))


def _release(size: int, publishes: bool, refreshes: bool, row: Row) -> None:
    state, located = row.state, Located(row, size)
    with simd.when(located.recorded == 1):
        for record in located:
            pointer = located.pointer(record.vector, record.active.trailing_zeros())
            region = region_of(state, pointer)
            locks = region.flag & SHADOWED - 1
            with simd.when((record.active.ones() == 1) & (locks != 0)):
                word = (pointer - region.origin) // u32.itemsize
                state.touched = (locks & -locks) << word % locks.ones()
    release(state, publishes)
    if refreshes:
        state.refreshed = state.epoch


def _fence(publishes: bool, refreshes: bool, row: Row) -> None:
    if publishes:
        fence(row.state)
    if refreshes:
        row.state.refreshed = row.state.epoch


def release(state: Fields, is_fenced: bool = False) -> None:
    """The locks of the regions that the last access touched."""
    locks = state.touched & SHADOWED - 1
    for lock in simd.set_bits(locks):
        clocks = state.released + lock * LANES * u32.itemsize
        clocks.store(simd.maximum(clocks.load(u32, 0, LANES), state.acquired.load(u32, 0, LANES)))
        clocks.store(state.epoch.to(u32), lock)
    _end_epoch(state, locks.to(u32), is_fenced)


def fence(state: Fields) -> None:
    _end_epoch(state, simd.constant(0, u32), is_fenced=True)


def _end_epoch(state: Fields, locks: Value, is_fenced: bool) -> None:
    """Records the locks in each of the program's epochs so far."""
    epoch = simd.Variable(state.epoch)

    def released() -> Pointer:
        return _field(state, epoch.value, "released")

    def with_locks() -> Value:
        bits = released().load(u32) | locks | _FENCED * is_fenced
        return simd.where(bits & _FENCED != 0, bits | locks << _PUBLISHED_SHIFT, bits)

    with simd.repeat(lambda: (epoch.value != 0) & (with_locks() != released().load(u32))):
        released().store(with_locks())
        epoch.value = _field(state, epoch.value, "previous").load(u32).to(i64)
    next_epoch(state, state.epoch)


def _acquire(size: int, row: Row) -> None:
    acquire(row.state)
    _pass_on(size, row)


def acquire(state: Fields) -> None:
    for lock in simd.set_bits(state.touched & SHADOWED - 1):
        clocks = state.released.load(u32, lock * LANES, LANES)
        state.acquired.store(simd.maximum(clocks, state.acquired.load(u32, 0, LANES)))


def acquire_flag(state: Fields, epoch: Value) -> None:
    """A poll has read what a plain store of this epoch wrote."""
    state.acquired.store(simd.maximum(state.acquired.load(u32, LOCKS), epoch.to(u32)), LOCKS)


def _pass_on(size: int, row: Row) -> None:
    out, found = row.slot(), row.slot()
    for start in simd.loop(0, row.number() * LANES, LANES):
        out.store(found.load(tiles.word_type(size), start, LANES), start)


def track(verb: Verb, size: int, polls: bool, row: Row) -> None:
    """After an access: logs its conflicts, and stamps its cells."""
    state, located = row.state, Located(row, size)
    is_shadowed = state.touched & SHADOWED != 0
    if verb == "reads":
        with simd.when(is_shadowed & (state.tracking == Tracking.RERUN)):
            row.stop(Status.RACING_READ)
    with simd.when(~is_shadowed | (state.tracking != Tracking.ON)):
        routines.leave(row.length)
    stamp = (state.epoch * state.probes + row.probe).to(u32)
    own = (state.own_epoch * state.probes).to(u32)
    for record in located:
        cell_shift = region_of(state, record.first).cell_shift
        for lane, pointer, lanes in record.pieces(unless=cell_shift != size.bit_length() - 1):
            region = region_of(state, pointer)
            with simd.when(region.shadow != 0):
                cells = _Cells(row, region, pointer, lanes, stamp, own)
                first = ((state.barriers << _BARRIERS_SHIFT) + record.vector * LANES + lane).to(u32)
                numbers = simd.iota(lanes, u32) + first if lanes > 1 else first
                if verb == "reads":
                    cells.read(numbers)
                elif verb == "writes":
                    cells.write(numbers, record.changed(lane, lanes))
                else:
                    cells.update(record.changed(lane, lanes), polls)
    if verb == "writes":
        with simd.when(state.polls != 0):  # It may set a flag, which orders only what came before.
            next_epoch(state, state.epoch)


class _Cells:
    def __init__(
        self, row: Row, region: Fields, pointer: Value, lanes: int, stamp: Value, own: Value
    ) -> None:
        self._row, self._pointer, self._lanes, self._own = row, pointer, lanes, own
        self._stamp = stamp.spread(lanes)
        self._table_bytes: Value = region.table_bytes
        cell = pointer - region.origin >> region.cell_shift
        self._first: Pointer = Pointer.at(region.shadow) + cell * u32.itemsize

    def read(self, numbers: Value) -> None:
        with simd.when(self._table_bytes != 0):
            self._check({Table.LAST_CHANGE: None, Table.LAST_UPDATE: None})
            self._set(Table.FIRST_READ, self._get(Table.FIRST_READ) == 0)
            is_own = self._get(Table.LAST_CHANGE) >= self._own
            with simd.when(is_own.bitmask() != 0, likely=False):
                differing = self._get(Table.LAST_LANE) ^ numbers
                is_of_another = (differing != 0) & (differing >> _BARRIERS_SHIFT == 0)
                with simd.when((is_own & is_of_another).bitmask() != 0):
                    self._row.state.exchanging = self._row.state.program

    def write(self, numbers: Value, changed: Value) -> None:
        self._check({Table.LAST_WRITE: changed})
        self._at(Table.LAST_WRITE).store(self._stamp)
        with simd.when(self._table_bytes != 0):
            self._check({Table.LAST_UPDATE: None, Table.FIRST_READ: changed})
            self._set(Table.LAST_CHANGE, changed | (self._get(Table.LAST_CHANGE) != 0))
            self._at(Table.LAST_LANE).store(numbers)

    def update(self, changed: Value, polls: bool) -> None:
        state = self._row.state
        if polls:
            stamp = self._get(Table.LAST_WRITE).fold(simd.maximum)
            acquire_flag(state, stamp // state.probes.to(u32))
        with simd.when(self._table_bytes != 0):
            self._check({Table.LAST_WRITE: None, Table.FIRST_READ: changed})
            is_shared = changed & self._is_earlier(Table.LAST_UPDATE)
            with simd.when(is_shared.bitmask() != 0):
                contest = self._get(Table.CONTEST) | is_shared.to(u32) * int(Contest.SHARED)
                self._at(Table.CONTEST).store(contest)
            self._set(Table.LAST_UPDATE, changed)

    def _at(self, table: Table | Value) -> Pointer:
        return self._first + self._table_bytes * table

    def _get(self, table: Table) -> Value:
        return self._at(table).load(u32, 0, self._lanes)

    def _set(self, table: Table, where: Value) -> None:
        self._at(table).store(simd.where(where, self._stamp, self._get(table)))

    def _is_earlier(self, table: Table) -> Value:
        return self._get(table) - 1 < self._own - 1  # And not 0.

    def _check(self, tables: dict[Table, Value | None]) -> None:
        """Against the stamps in each table, in the lanes of its mask if it has one."""
        state, suspects = self._row.state, simd.constant(0, u64)
        for table, mask in tables.items():
            is_earlier = self._is_earlier(table)
            suspects |= (
                is_earlier if mask is None else is_earlier & mask
            ).bitmask() << table * LANES
        for bit in simd.set_bits(suspects):
            table_number, lane = bit // LANES, bit % LANES
            stamp = self._at(table_number).load(u32, lane).to(i64)
            is_ordered, lack = self._judge(table_number, lane, stamp // state.probes)
            with simd.when(~is_ordered):
                self._row.log(stamp % state.probes, lack * MOST_REGIONS + tag_of(self._pointer))
                with simd.when(self._table_bytes != 0):
                    contest = self._at(Table.CONTEST)
                    contest.store(contest.load(u32, lane) | int(Contest.RACED), lane)

    def _judge(self, table: Value, lane: Value, epoch: Value) -> tuple[Value, Value]:
        """Whether the access of that epoch is ordered before this one, and else the `Lack`."""
        state = self._row.state
        # Stream-K kernels set their flags with plain stores, and have no fence.
        has_flag = _known(state, epoch) & _FLAG != 0
        is_visible = has_flag | is_published(state, epoch) | (table > Table.LAST_CHANGE)
        first_read = self._at(Table.FIRST_READ).load(u32, lane).to(i64) // state.probes
        may_be_cached = (table == Table.LAST_CHANGE) & (first_read != 0) & (first_read <= epoch)
        is_stale = may_be_cached & (state.refreshed <= epoch)
        is_after = is_acquired(state, epoch)
        lack = simd.where(is_after, Lack.RELEASE + is_visible.to(i64), Lack.ORDER)
        return is_own(state, epoch) | is_after & is_visible & ~is_stale, lack


def _known(state: Fields, epoch: Value) -> Value:
    """The locks whose clocks have come as far as that epoch."""
    known: Value = (state.acquired.load(u32, 0, LANES) >= epoch.to(u32)).bitmask()
    return known.to(u32)


def is_acquired(state: Fields, epoch: Value) -> Value:
    """Whether atomics order that epoch before the present one."""
    return _known(state, epoch) & _field(state, epoch, "released").load(u32) != 0


def is_published(state: Fields, epoch: Value) -> Value:
    """Whether they do so after a fence, without which relaxed atomics publish no stores."""
    released = _field(state, epoch, "released").load(u32)
    locks = released >> _PUBLISHED_SHIFT | (released & _FENCED != 0).to(u32) * _FLAG
    return _known(state, epoch) & locks != 0


def is_own(state: Fields, epoch: Value) -> Value:
    program: Value = state.program
    return _field(state, epoch, "program").load(i64) == program
