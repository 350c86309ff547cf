"""Follows what a program reads from memory that nothing has written.

Such memory holds `POISON`, and a lane that loads it is undefined (see `checks`). Whatever is stored
that depends on such a lane becomes `POISON` too, so that it is followed into later launches.

In a narrow type, ordinary data would often look like poison. So a region of such a type may have a
mark for each byte, which says whether it is poison.
"""

from collections.abc import Iterator

from kerncheck import simd
from kerncheck.emulation.machine import checks, tiles
from kerncheck.emulation.machine.assembler import Assembler, Tile
from kerncheck.emulation.machine.instruction import Row, nothing
from kerncheck.emulation.machine.located import Located, address, region_of, tag_of
from kerncheck.emulation.machine.state import LANES, Cause
from kerncheck.simd import Value, i64, u8

POISON = 0x7FF5
"""In every two bytes. That is a NaN in each float format of 16 bits or more."""
OTHER_FLOAT = 0x4242
"""What a twin has in its place. It is an ordinary number in each of those formats."""
MARK = 0xFF
MARKED = 1 << LANES + 1
"""In a region's flag."""


def is_followed(size: int, is_float: bool) -> bool:
    """Whether the type is wide enough to need no marks."""
    return size >= (2 if is_float else 4)


def word_of(pair: int, size: int) -> int:
    """The element of `size` bytes that has `pair` in every two."""
    return int.from_bytes((pair.to_bytes(2, "little") * size)[:size], "little")


def follow_load(asm: Assembler, loaded: Tile, where: tuple[Tile | int, ...]) -> None:
    if is_followed(loaded.itemsize, loaded.dtype[0] != "i"):
        follow(asm, loaded)
    elif asm.follows_poison:
        handlers, probe = (_notice_marks, _twin_notice_marks), asm.probe(Cause.UNINITIALISED.name)
        asm.emit(*handlers, (loaded.itemsize,), None, loaded, *where, probe=probe)


def unmark(asm: Assembler, size: int, where: tuple[Tile | int, ...]) -> None:
    """Before a store or an atomic."""
    if asm.follows_poison:
        asm.emit(_unmark, nothing, (size,), None, *where)


def follow(asm: Assembler, loaded: Tile, updated: tuple[Tile | int, ...] = ()) -> None:
    """After a load, or after an atomic that computes with what it finds in the `updated` places."""
    size, is_float = loaded.itemsize, loaded.dtype[0] != "i"
    if not (asm.follows_poison and is_followed(size, is_float)):
        return
    count, probe = tiles.vectors(loaded.layout), asm.probe(Cause.UNINITIALISED.name)
    asm.emit(_notice, _twin_notice, (size, is_float), None, loaded, count, ticks=count, probe=probe)
    if updated:
        asm.emit(_keep, nothing, (size,), None, loaded, *updated, probe=probe)


def is_twin(row: Row) -> Value:
    """In a twin handler, whether this is the twin that follows poison."""
    return checks.follows(row, Cause.UNINITIALISED)


def spread(size: int, row: Row, located: Located, vector: Value, lanes: Value, by: Value) -> None:
    """Poisons the places of these lanes. The event has their region, and the source `by`."""
    for lane in simd.set_bits(lanes):
        pointer = located.pointer(vector, lane)
        place, marks = simd.Pointer.at(address(pointer)), region_of(row.state, pointer).marks
        if size > 1:
            place.store(repeated(POISON, size))
        with simd.when(marks != 0):
            (place + marks).store(simd.constant(MARK, u8, size))
            place.store((simd.constant(POISON, i64) >> (pointer & 1) * 8).to(u8))
        row.log(by, tag_of(pointer))


def repeated(pair: int, size: int) -> Value:
    """As `word_of`, inside a handler."""
    return simd.constant(word_of(pair, size), tiles.word_type(size))


def _notice(size: int, is_float: bool, row: Row) -> None:
    loaded, found = row.slot(), simd.Variable(simd.constant(0, simd.u64))
    for start in simd.loop(0, row.number() * LANES, LANES):
        values = loaded.load(tiles.word_type(size), start, LANES)
        found.value |= (values == repeated(POISON, size)).bitmask()
    with simd.when(found.value != 0, likely=False):
        checks.start_twin(row, simd.constant(Cause.UNINITIALISED, i64))


def _twin_notice(size: int, is_float: bool, row: Row) -> None:
    """As an integer the poison is huge, so 0 is the value that differs most."""
    loaded, other = row.slot(), repeated(OTHER_FLOAT * is_float, size).spread(LANES)
    with simd.when(is_twin(row)):
        for start in simd.loop(0, row.number() * LANES, LANES):
            values = loaded.load(tiles.word_type(size), start, LANES)
            loaded.store(simd.where(values == repeated(POISON, size), other, values), start)


def _marks(row: Row, located: Located) -> Iterator[tuple[Value, simd.Pointer, int]]:
    """Loop over the active lanes that have marks: the first's number, its marks, and the count."""
    with simd.when(row.state.touched & MARKED != 0, likely=False):
        for record in located:
            for lane, pointer, lanes in record.pieces():
                distance = region_of(row.state, pointer).marks
                with simd.when(distance != 0):
                    marks = simd.Pointer.at(address(pointer) + distance)
                    yield record.vector * LANES + lane, marks, lanes


def _unmark(size: int, row: Row) -> None:
    for _, marks, lanes in _marks(row, Located(row, size)):
        marks.store(simd.constant(0, tiles.word_type(size), lanes))


def _notice_marks(size: int, row: Row) -> None:
    _, located, found = row.slot(), Located(row, size), simd.Variable(simd.constant(0, simd.u64))
    for _, marks, lanes in _marks(row, located):
        found.value |= (marks.load(tiles.word_type(size), 0, lanes) != 0).bitmask()
    with simd.when(found.value != 0, likely=False):
        checks.start_twin(row, simd.constant(Cause.UNINITIALISED, i64))


def _twin_notice_marks(size: int, row: Row) -> None:
    loaded, located, word = row.slot(), Located(row, size).original(row), tiles.word_type(size)
    with simd.when(is_twin(row)):
        for first, marks, lanes in _marks(row, located):
            loaded.store(loaded.load(word, first, lanes) & ~marks.load(word, 0, lanes), first)


def _keep(size: int, row: Row) -> None:
    found, located = row.slot(), Located(row, size)
    for record in located:
        values = found.load(tiles.word_type(size), record.vector * LANES, LANES)
        lanes = (values == repeated(POISON, size)).bitmask() & record.active
        spread(size, row, located, record.vector, lanes, row.probe)
