"""Loads, stores and atomics. Each is located first, so a stray one never touches memory."""

from kerncheck import simd
from kerncheck.emulation.machine import arithmetic, backups, checks, races, tiles, uninitialised
from kerncheck.emulation.machine.assembler import (
    DTYPES,
    LANE_BITS,
    SCALAR,
    Assembler,
    Layout,
    Slot,
    Tile,
)
from kerncheck.emulation.machine.coverage import MASKED
from kerncheck.emulation.machine.instruction import Row, nothing
from kerncheck.emulation.machine.located import ALL_LANES, RECORD, Located, address, region_of
from kerncheck.emulation.machine.program import Uses, Verb
from kerncheck.emulation.machine.state import DROPS_STRAYS, LANES, Cause, Fields, Status
from kerncheck.simd import Value, i64, u8, u64

_WHOLE_TICKS, _SCATTERED_TICKS, _ATOMIC_LANE_TICKS = 6, 20, 2
"""For each vector that has active lanes, beyond a tick for any vector."""


def load(asm: Assembler, pointers: Tile, mask: Tile | None, other: Tile | None, dtype: str) -> Tile:
    """Without `other`, the lanes that are masked off are undefined."""
    other = other or _masked_off(asm, mask, dtype)
    layout = tiles.common_layout(filter(None, (pointers, mask, other)))
    access = _Access(asm, "reads", pointers, mask, dtype, layout)
    out, fill = asm.allocate(dtype, layout), tiles.operand(asm, other, layout)
    asm.emit(load_lanes, _twin_load, (access.size,), out, *access.words, *fill)
    access.track(out)
    uninitialised.follow_load(asm, out, access.words)
    return _with_repeats(asm, out)


def poll(
    asm: Assembler,
    pointers: Tile,
    mask: Tile | None,
    other: Tile | None,
    dtype: str,
    bits: int,
    order: races.Order,
) -> Tile:
    """An atomic or volatile load."""
    found = update(asm, "keep", pointers, mask, dtype, bits, order)
    if mask is None:
        return found
    return arithmetic.select(asm, mask, found, other or _masked_off(asm, mask, dtype))


def _masked_off(asm: Assembler, mask: Tile | None, dtype: str) -> Tile:
    if mask is None:
        return tiles.from_bits(asm, 0, dtype)
    return checks.undefined_unless(asm, mask, dtype, Cause.MASKED)


def store(asm: Assembler, pointers: Tile, value: Tile, mask: Tile | None) -> None:
    layout = tiles.common_layout(filter(None, (pointers, value, mask)))
    access = _Access(asm, "writes", pointers, mask, value.dtype, layout)
    words = *access.words, *tiles.operand(asm, value, layout)
    uninitialised.unmark(asm, access.size, access.words)
    asm.emit(store_lanes, _twin_store, (access.size,), None, *words, probe=access.probe)
    access.track()


def update(
    asm: Assembler,
    name: str,
    pointers: Tile,
    mask: Tile | None,
    dtype: str,
    bits: int,
    order: races.Order,
    *values: Tile,
) -> Tile:
    """An atomic, a lane at a time in each of the `2**bits` lanes. Gives what each lane found.

    Args:
        name: An operation on the old value and `values`: one of `arithmetic.OPERATIONS`,
            "exchange", "compare_and_swap", or "keep".
    """
    layout = tiles.layout_of(range(bits))
    access = _Access(asm, "atomically updates", pointers, mask, dtype, layout, name == "keep")
    out = asm.allocate(dtype, layout)
    words = [word for value in values for word in tiles.operand(asm, value, layout)]
    constants = name, dtype, len(values)
    if name != "keep":
        uninitialised.unmark(asm, access.size, access.words)
    asm.emit(_update, _twin_update, constants, out, *access.words, *words, probe=access.probe)
    access.track(polls=name in ("keep", "compare_and_swap"))
    uninitialised.follow(asm, out, () if name in ("keep", "exchange") else access.words)
    return _with_repeats(asm, races.synchronise(asm, out, order, access.words))


class _Access:
    def __init__(
        self,
        asm: Assembler,
        verb: Verb,
        pointers: Tile,
        mask: Tile | None,
        dtype: str,
        layout: Layout,
        only_reads: bool = False,
    ) -> None:
        self._asm, self._verb, self.size = asm, verb, DTYPES[dtype].itemsize
        self.probe = asm.probe("reads" if only_reads else verb, MASKED if mask else "")
        count = tiles.vectors(layout)
        asm.accesses.append(
            (
                pointers,
                Uses(verb == "reads", verb == "writes", verb not in ("reads", "writes"), self.size),
            )
        )
        records = Tile(Slot(RECORD.itemsize * 2 * count), "i8", layout, asm.scope)
        base, index, step = asm.offsets.get(pointers, (pointers, None, 0))
        if not index or step != self.size:
            base, index = pointers, tiles.constant(asm, 0, "i32")
        bases = tiles.operand(asm, base, layout)
        where = count, *bases, *tiles.operand(asm, index, layout)
        has_one_base = bases[0].layout[:LANE_BITS] == SCALAR
        self.words = records, *where
        distinct_lanes = (1 << (LANES >> layout.count(None))) - 1
        active = tiles.operand(asm, mask or tiles.constant(asm, 1, "i1"), layout)
        asm.emit(
            locate,
            twin_locate_read if verb == "reads" else _twin_locate_write,
            (self.size, has_one_base),
            records,
            *where,
            *active,
            distinct_lanes,
            self.size,
            ticks=count,
            probe=self.probe,
        )

    def track(self, result: Tile | int = 0, polls: bool = False) -> None:
        constants = self._verb, self.size, polls
        words = *self.words, result, self.size  # Only a rerun reads the last two.
        self._asm.emit(races.track, nothing, constants, None, *words, probe=self.probe)


def _with_repeats(asm: Assembler, tile: Tile) -> Tile:
    """An access to fewer lanes than a vector's fills only the first."""
    spare = tuple(-1 - position if bit is None else bit for position, bit in enumerate(tile.layout))
    return tiles.arrange(asm, tile._replace(layout=spare), tile.layout)


def locate(size: int, has_one_base: bool, row: Row) -> None:
    state, located = row.state, Located(row, size)
    mask, distinct = row.operand(u8), row.number().view(u64)
    touched, origin, starts = (simd.Variable(simd.constant(0, i64)) for _ in range(3))
    scattered, partial = (simd.Variable(simd.constant(0, i64)) for _ in range(2))

    def is_outside(pointers: Value, first: Value) -> Value:
        """Of the region of `first`, in which the next vectors are then expected to start."""
        region = region_of(state, first)
        touched.value |= region.flag
        room = simd.maximum(region.size - LANES * size + 1, 0)
        origin.value, starts.value = region.origin, simd.where(region.members == 0, room, 0)
        offsets: Value = pointers - origin.value
        last: Value = region.size - size
        is_misaligned: Value = pointers & size - 1 != 0
        return (offsets < 0) | (offsets > last) | is_misaligned

    def may_be_in_gaps(first: Value, is_whole: Value) -> Value:
        region = region_of(state, first)
        is_doubtful = simd.Variable(region.members != 0)
        is_alike = is_whole & (region.member_shift == size.bit_length() - 1)
        offset = (first - region.origin).view(u64)
        with simd.when(is_doubtful.value & is_alike & (offset < region.size.view(u64))):
            is_doubtful.value = (_members(region, first, LANES) == 0).any()
        return is_doubtful.value

    def strays_of(vector: Value, active: Value, is_whole: Value) -> Value:
        first, strays = located.pointer(vector, active.trailing_zeros()), simd.Variable(active & 0)
        doubtful = is_outside(located.pointers(vector), first).bitmask() & active
        for lane in simd.set_bits(simd.where(may_be_in_gaps(first, is_whole), active, doubtful)):
            pointer = located.pointer(vector, lane)  # It may be another region's.
            is_stray, region = (
                simd.Variable(is_outside(pointer, pointer)),
                region_of(state, pointer),
            )
            with simd.when(~is_stray.value & (region.members != 0)):
                is_stray.value = _members(region, pointer, 1) == 0
            with simd.when(is_stray.value):
                with simd.when(row.seen & DROPS_STRAYS == 0):
                    row.stop(Status.STRAY)
                strays.value |= simd.constant(1, u64) << lane.view(u64)
        return strays.value

    with located.recording() as add:
        for vector in simd.loop(0, located.count):
            active = (mask[vector] != 0).bitmask() & distinct
            with simd.when(active != 0):
                first, kept = located.pointer(vector, 0), simd.Variable(active)
                is_whole = (active == ALL_LANES) & (first & size - 1 == 0)
                is_whole &= located.is_contiguous(vector, has_one_base)
                is_inside = (first - origin.value).view(u64) < starts.value.view(u64)
                with simd.when(~(is_whole & is_inside), likely=False):
                    scattered.value += (~is_whole).to(i64)
                    partial.value += (active != distinct).to(i64)
                    kept.value = active & ~strays_of(vector, active, is_whole)
                add(vector, kept.value, simd.where(is_whole & (kept.value == active), first, 0))
    recorded, state.touched = located.recorded, touched.value
    state.spent += recorded * _WHOLE_TICKS + scattered.value * (_SCATTERED_TICKS - _WHOLE_TICKS)
    is_partial = (recorded < located.count) | (partial.value != 0)
    row.cover(simd.where(recorded == 0, 2, is_partial.to(i64)))


def _members(region: Fields, pointer: Value, lanes: int) -> Value:
    element: Value = pointer - region.origin >> region.member_shift
    return simd.Pointer.at(region.members).load(u8, element, lanes)


def twin_locate_read(size: int, has_one_base: bool, row: Row) -> None:
    """In the twin's records, the active lanes are those that would go elsewhere."""
    _record_displaced(size, row)


def _twin_locate_write(size: int, has_one_base: bool, row: Row) -> None:
    with simd.when(_record_displaced(size, row).recorded != 0):
        row.log(row.twin.source)


def _record_displaced(size: int, row: Row) -> Located:
    located, mask, distinct = Located(row, size), row.operand(u8), row.number().view(u64)
    real, real_mask = located.original(row), row.original_operand(mask)
    with located.recording() as add:
        for vector in simd.loop(0, located.count):
            moved = address(located.pointers(vector)) != address(real.pointers(vector))
            differs = moved & (mask[vector] != 0) | (mask[vector] != real_mask[vector])
            with simd.when(differs.bitmask() & distinct != 0):
                add(vector, differs.bitmask() & distinct, simd.constant(0, i64))
    return located


def load_lanes(size: int, row: Row) -> None:
    dtype = tiles.word_type(size)
    out, located, other = row.slot(), Located(row, size), row.operand(dtype)
    with simd.when(located.recorded < located.count):
        for vector in simd.loop(0, located.count):
            out.store(other[vector], vector * LANES)
    for record in located:
        with simd.when(~record.is_whole, likely=False):
            out.store(other[record.vector], record.vector * LANES)
        for lane, pointer, lanes in record.pieces():
            loaded = simd.Pointer.at(address(pointer)).load(dtype, 0, lanes)
            out.store(loaded, record.vector * LANES + lane)


def _twin_load(size: int, row: Row) -> None:
    dtype = tiles.word_type(size)
    out, located, other = row.slot(), Located(row, size), row.operand(dtype)
    for vector in simd.loop(0, located.count):
        out.store(other[vector], vector * LANES)
    for records, is_displaced in (located.original(row), False), (located, True):
        for record in records:
            start = record.vector * LANES
            own, loaded = (it.load(dtype, start, LANES) for it in (out, row.original(out)))
            out.store(simd.where(record.mask, ~loaded if is_displaced else loaded, own), start)


def store_lanes(size: int, row: Row) -> None:
    dtype = tiles.word_type(size)
    located, value = Located(row, size), row.operand(dtype)
    backups.require_saved(row, located, size)
    for record in located:
        changed = simd.Variable(simd.constant(0, u64))
        for lane, pointer, lanes in record.pieces():
            target = simd.Pointer.at(address(pointer))
            new = value.address(record.vector).load(dtype, lane, lanes)
            changed.value |= (target.load(dtype, 0, lanes) != new).bitmask() << lane.view(u64)
            target.store(new)
        record.set_changed(changed.value)
    row.state.idle = 0


def _twin_store(size: int, row: Row) -> None:
    _compare_with_twins(size, 1, row)


def _compare_with_twins(size: int, count: int, row: Row) -> Located:
    real = Located(row, size).original(row)
    for value in [row.operand(tiles.word_type(size)) for _ in range(count)]:
        for record in real:
            differs = value[record.vector] != row.original_operand(value)[record.vector]
            lanes, source = differs.bitmask() & record.active, row.twin.source
            with simd.when((lanes != 0) & ~uninitialised.is_twin(row)):
                row.log(source)
            with simd.when(uninitialised.is_twin(row)):
                uninitialised.spread(size, row, real, record.vector, lanes, source)
    return real


def _update(name: str, dtype: str, count: int, row: Row) -> None:
    word = tiles.word_type(DTYPES[dtype].itemsize)
    out, located = row.slot(), Located(row, word.itemsize)
    operands = [row.operand(word) for _ in range(count)]
    backups.require_saved(row, located, word.itemsize)
    for vector in simd.loop(0, located.count):
        out.store(simd.constant(0, word, LANES), vector * LANES)
    for record in located:
        vector, changed = record.vector, simd.Variable(simd.constant(0, u64))
        row.state.spent += record.mask.count() * _ATOMIC_LANE_TICKS
        for lane in simd.set_bits(record.active):
            target = simd.Pointer.at(address(located.pointer(vector, lane)))
            old, values = target.load(word), [operand.lane(vector, lane) for operand in operands]
            out.store(old, vector * LANES + lane)
            new = _updated(name, dtype, old, *values)
            with simd.when(new != old):
                target.store(new)
                changed.value |= simd.constant(1, u64) << lane.view(u64)
                row.state.idle = 0
        record.set_changed(changed.value)


def _updated(name: str, dtype: str, old: Value, *values: Value) -> Value:
    if name in ("keep", "exchange"):
        return (old, *values)[-1]
    if name == "compare_and_swap":
        return simd.where(old == values[0], values[1], old)
    return arithmetic.evaluate(name, dtype, (dtype, dtype), old, *values)


def _twin_update(name: str, dtype: str, count: int, row: Row) -> None:
    out, word = row.slot(), tiles.word_type(DTYPES[dtype].itemsize)
    for vector in simd.loop(0, _compare_with_twins(word.itemsize, count, row).count):
        out.store(row.original(out).load(word, vector * LANES, LANES), vector * LANES)
