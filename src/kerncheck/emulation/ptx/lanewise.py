"""Runs PTX on the machine's tiles, each of whose lanes is a thread with only its registers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerncheck import simd
from kerncheck.emulation.machine import arithmetic, tiles
from kerncheck.emulation.machine.assembler import DTYPES, Assembler, Tile
from kerncheck.emulation.machine.instruction import Row
from kerncheck.emulation.machine.state import LANES
from kerncheck.emulation.ptx import collectives, computing, matrices
from kerncheck.emulation.ptx.code import constant
from kerncheck.emulation.ptx.instructions import (
    PREDICATE,
    Instruction,
    Label,
    Negated,
    Register,
    Unsupported,
    listed,
)
from kerncheck.emulation.ptx.opcodes import Opcode, require
from kerncheck.emulation.ptx.syntax import Function, read_body

_OF_A_WARP = collectives.MEANINGS | matrices.MEANINGS
_VECTOR_TICKS = 2


def run(
    asm: Assembler, text: str, given: Mapping[str, Tile], wanted: Mapping[str, str]
) -> list[Tile]:
    """Takes tiles by the names of their registers, and gives those of the `wanted` types."""
    types = {name: it.dtype for name, it in given.items()} | {**wanted}
    names = {name: Register(_size_of(dtype), name) for name, dtype in types.items()}
    thread = _Thread(asm, {names[name]: it for name, it in given.items()})
    try:
        statements = list(read_body(Function("", False, "", "", "", text), names, {}, asm.site))
    except (ValueError, IndexError) as error:
        raise Unsupported from error
    for it in statements:
        if not isinstance(it, Label):
            thread.execute(it)
    return [thread.source(names[name])._replace(dtype=dtype) for name, dtype in wanted.items()]


class _Thread:
    def __init__(self, asm: Assembler, values: dict[Register, Tile]) -> None:
        self._asm, self._values = asm, values

    def execute(self, it: Instruction) -> None:
        require(len(it.operands) > 1 and it.name not in _OF_A_WARP)
        asm, outputs = self._asm, listed(it.operands[0])
        inputs = [self.source(*each) for each in computing.sized_inputs(it)]
        guard, layout = it.guard and self.source(it.guard), tiles.common_layout(inputs)
        words = [word for tile in inputs for word in tiles.operand(asm, tile, layout)]
        count, sizes = tiles.vectors(layout), tuple(_size_of(tile.dtype) for tile in inputs)
        for at, register in enumerate(outputs):
            if register == "_":
                continue
            require(isinstance(register, Register))
            constants = it.opcode, sizes, len(outputs), at, register.size
            computing.require_handler(_compute, constants)
            dtype, ticks = _type_of(register.size), count * _VECTOR_TICKS
            result = asm.compute(_compute, constants, dtype, layout, count, *words, ticks=ticks)
            if guard and (old := self._values.get(register)):
                result = arithmetic.select(asm, guard, result, old._replace(dtype=result.dtype))
            self._values[register] = result

    def source(self, operand: Any, size: int = PREDICATE) -> Tile:
        if isinstance(operand, Negated):
            false = tiles.constant(self._asm, 0, "i1")
            return arithmetic.compare(self._asm, "eq", self.source(operand.register), false)
        if isinstance(operand, int | np.floating):
            size, bits = constant(operand, size)
            return tiles.from_bits(self._asm, bits if size else bits & 1, _type_of(size))
        require(isinstance(operand, Register) and operand in self._values)
        require(self._values[operand].dtype != "ptr")
        return self._values[operand]


def _size_of(dtype: str) -> int:
    return PREDICATE if dtype == "i1" else DTYPES[dtype].itemsize


def _type_of(size: int) -> str:
    return f"i{8 * size or 1}"


def _compute(
    opcode: tuple[str, ...], inputs: Sequence[int], outputs: int, at: int, size: int, row: Row
) -> None:
    """One of the instruction's outputs, which has that size."""
    out, count = row.slot(), row.number()
    operands = [row.operand(tiles.word_type(it or 1)) for it in inputs]
    for vector in simd.loop(0, count):
        pairs = zip(operands, inputs, strict=True)
        words = (it[vector] != 0 if own == PREDICATE else it[vector] for it, own in pairs)
        result = computing.evaluate(Opcode(opcode, outputs, simd.constant(-1, simd.i32)), words)[at]
        out.store(result.to(tiles.word_type(size or 1)).spread(LANES), vector * LANES)
