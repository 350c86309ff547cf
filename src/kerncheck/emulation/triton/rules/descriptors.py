"""Tensor descriptors, and Triton 3.6's block pointers. Both come down to pointers and a mask."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from kerncheck.emulation.machine import accesses, arithmetic, checks, tiles
from kerncheck.emulation.machine.assembler import DTYPES, Assembler, Tile
from kerncheck.emulation.machine.races import Order
from kerncheck.emulation.triton.lowering import Lowering, Rule
from kerncheck.emulation.triton.rules import products
from kerncheck.emulation.triton.ttir import Operation, Type

BYTES = 128
"""Of a descriptor in the card's memory, and its alignment."""

_PAD_NAN = 2
_REDUCTIONS = {1: "add", 2: "min", 3: "max", 6: "and", 7: "or", 8: "xor"}
_ALIGNMENT = 16


class Descriptor(NamedTuple):
    base: Tile
    shape: tuple[Tile, ...]
    strides: tuple[Tile, ...]
    pads_with_nan: Tile
    rounds_to_tf32: Tile


class BlockPointer(NamedTuple):
    base: Tile
    shape: tuple[Tile, ...]
    strides: tuple[Tile, ...]
    offsets: tuple[Tile, ...]


def argument(asm: Assembler, of: Type) -> Descriptor:
    """One that the host made. The launch passes its fields in order."""
    base = tiles.argument(asm, "ptr")
    shape, strides = (
        tuple(tiles.argument(asm, it) for _ in _block(of).shape) for it in ("i32", "i64")
    )
    return Descriptor(base, shape, strides, tiles.argument(asm, "i1"), tiles.argument(asm, "i1"))


def lanes_of_block_pointer(
    lowering: Lowering, operation: Operation, pointer: BlockPointer
) -> tuple[Tile, Tile | None, Tile | None]:
    """The pointers, the mask, and the value of the lanes that are masked off."""
    asm, block = lowering.asm, _block(operation.operand_types[0])
    indices = _indices(asm, block, pointer.offsets)
    pointers, mask = _lanes(asm, pointer, block, indices, operation.numbers("boundaryCheck"))
    padding = operation.number("padding")
    fill = tiles.constant(asm, math.nan if padding == _PAD_NAN else 0, block.dtype)
    return pointers, mask, fill if padding else None


def _block(of: Type) -> Type:
    assert of.pointee
    return of.pointee


def _indices(asm: Assembler, block: Type, offsets: Sequence[Tile]) -> list[Tile]:
    ranges = (tiles.arange(asm, block.bits_of(axis)) for axis in range(len(offsets)))
    return [arithmetic.apply(asm, "add", *pair) for pair in zip(ranges, offsets, strict=True)]


def _lanes(
    asm: Assembler,
    tensor: Descriptor | BlockPointer,
    block: Type,
    indices: Sequence[Tile],
    checked: Collection[int],
) -> tuple[Tile, Tile | None]:
    pointers, mask = tensor.base, None
    for axis, (index, size, stride) in enumerate(zip(indices, *tensor[1:3], strict=True)):
        index, size = (arithmetic.convert(asm, it, "i64") for it in (index, size))
        pointers = arithmetic.offset(
            asm, pointers, arithmetic.apply(asm, "mul", index, stride), block.dtype
        )
        if axis in checked:
            size = arithmetic.apply(asm, "max", size, tiles.constant(asm, 0, "i64"))
            is_inside = arithmetic.compare(asm, "ult", index, size)
            mask = arithmetic.apply(asm, "and", mask, is_inside) if mask else is_inside
    return pointers, mask


def _has_tma(lowering: Lowering) -> bool:
    """Without it, the compiler turns descriptors into ordinary pointers."""
    return lowering.target.backend == "cuda" and lowering.target.capability >= (9, 0)


def _require_aligned(lowering: Lowering, value: Tile, itemsize: int, text: str) -> None:
    asm, dtype = lowering.asm, "i64" if value.dtype == "ptr" else value.dtype
    if _has_tma(lowering):
        low_bits = tiles.constant(asm, _ALIGNMENT // itemsize - 1, dtype)
        excess = arithmetic.apply(asm, "and", value._replace(dtype=dtype), low_bits)
        is_aligned = arithmetic.compare(asm, "eq", excess, tiles.constant(asm, 0, dtype))
        checks.require(asm, is_aligned, f"{text} is not a multiple of {_ALIGNMENT} bytes")


def _make_descriptor(
    lowering: Lowering, operation: Operation, base: Tile, *sizes: Tile
) -> Descriptor:
    asm, rank = lowering.asm, len(sizes) // 2
    lowering.descriptors += _has_tma(lowering)
    _require_aligned(lowering, base, 1, "makes a descriptor whose address")
    for stride in sizes[rank:-1]:
        itemsize = DTYPES[_block(operation.types[0]).dtype].itemsize
        _require_aligned(lowering, stride, itemsize, "makes a descriptor with a stride that")
    flags = (
        tiles.constant(asm, it, "i1") for it in (operation.number("padding") == _PAD_NAN, False)
    )
    return Descriptor(base, sizes[:rank], sizes[rank:], *flags)


def _located(
    lowering: Lowering, operation: Operation, descriptor: Descriptor, offsets: Sequence[Tile]
) -> tuple[Tile, Tile | None]:
    """A gather or a scatter has a tile of rows in place of its first offset."""
    asm, block = lowering.asm, _block(operation.operand_types[0])
    itemsize = DTYPES[block.dtype].itemsize
    _require_aligned(lowering, offsets[-1], itemsize, "uses a descriptor at a last offset that")
    if operation.name in ("tt.descriptor_gather", "tt.descriptor_scatter"):
        rows = tiles.relabel(
            offsets[0], range(block.bits, block.bits + operation.operand_types[1].bits)
        )
        offsets = rows, offsets[1]
    return _lanes(asm, descriptor, block, _indices(asm, block, offsets), range(len(offsets)))


def _load(lowering: Lowering, operation: Operation, descriptor: Descriptor, *offsets: Tile) -> Tile:
    asm, dtype = lowering.asm, operation.types[0].dtype
    fill = tiles.from_bits(asm, 0, dtype)
    if dtype[0] != "i":
        fill = arithmetic.select(
            asm, descriptor.pads_with_nan, tiles.constant(asm, math.nan, dtype), fill
        )
    loaded = accesses.load(asm, *_located(lowering, operation, descriptor, offsets), fill, dtype)
    return _rounded_if(asm, descriptor.rounds_to_tf32, loaded) if dtype == "f32" else loaded


def _rounded_if(asm: Assembler, condition: Tile, values: Tile) -> Tile:
    """To the nearest TF32: add just under half of the dropped bits, and the lowest kept one."""
    apply, number = partial(arithmetic.apply, asm), partial(tiles.constant, asm, dtype="i32")
    bits, dropped = values._replace(dtype="i32"), products.TF32_DROPPED
    is_odd = apply("and", apply("ushr", bits, number(dropped.bit_length())), number(1))
    nearest = apply(
        "and", apply("add", apply("add", bits, is_odd), number(dropped // 2)), number(~dropped)
    )
    applies = apply("and", condition, arithmetic.compare(asm, "eq", values, values))
    return products.noting_tf32(asm, values, arithmetic.select(asm, applies, nearest, bits))


def _store(
    lowering: Lowering, operation: Operation, descriptor: Descriptor, value: Tile, *offsets: Tile
) -> None:
    pointers, mask = _located(lowering, operation, descriptor, offsets)
    accesses.store(lowering.asm, pointers, value, mask)


def _scatter(
    lowering: Lowering,
    operation: Operation,
    descriptor: Descriptor,
    rows: Tile,
    column: Tile,
    value: Tile,
) -> None:
    _store(lowering, operation, descriptor, value, rows, column)


def _reduce(
    lowering: Lowering, operation: Operation, descriptor: Descriptor, value: Tile, *offsets: Tile
) -> None:
    name, block = _REDUCTIONS[operation.number("kind")], _block(operation.operand_types[0])
    name = f"u{name}" if block.is_unsigned and name in ("min", "max") else name
    pointers, mask = _located(lowering, operation, descriptor, offsets)
    accesses.update(lowering.asm, name, pointers, mask, value.dtype, block.bits, Order(), value)


def _make_block_pointer(
    lowering: Lowering, operation: Operation, base: Tile, *rest: Tile
) -> BlockPointer:
    rank = len(rest) // 3
    return BlockPointer(base, rest[:rank], rest[rank:-rank], rest[-rank:])


def _advance(
    lowering: Lowering, operation: Operation, pointer: BlockPointer, *steps: Tile
) -> BlockPointer:
    pairs = zip(pointer.offsets, steps, strict=True)
    return pointer._replace(
        offsets=tuple(arithmetic.apply(lowering.asm, "add", *it) for it in pairs)
    )


RULES: dict[str, Rule] = {
    "tt.make_tensor_descriptor": _make_descriptor,
    "tt.descriptor_load": _load,
    "tt.descriptor_gather": _load,
    "tt.descriptor_store": _store,
    "tt.descriptor_scatter": _scatter,
    "tt.descriptor_reduce": _reduce,
    "tt.make_tensor_ptr": _make_block_pointer,
    "tt.advance": _advance,
}
