"""`tl.dot` and `tl.dot_scaled`."""

from kerncheck.emulation.machine import arithmetic, checks, products, tiles
from kerncheck.emulation.machine.assembler import Assembler, Tile
from kerncheck.emulation.triton.lowering import Lowering, Rule
from kerncheck.emulation.triton.rules import shapes
from kerncheck.emulation.triton.ttir import Operation, Type

TF32 = "tf32"
"""The kind of the probe that logs an operand which TF32 has changed."""
TF32_DROPPED = 0x1FFF

_SCALED_FORMATS = "e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "bf16", "f16"


def noting_tf32(asm: Assembler, exact: Tile, narrowed_bits: Tile) -> Tile:
    is_same = arithmetic.compare(asm, "eq", narrowed_bits, exact._replace(dtype="i32"))
    checks.log_unless(asm, is_same, TF32)
    return narrowed_bits._replace(dtype="f32")


def _truncated(asm: Assembler, tile: Tile) -> Tile:
    """Tensor cores ignore the low 13 bits of an f32; they do not round."""
    kept = tiles.constant(asm, ~TF32_DROPPED, "i32")
    return noting_tf32(asm, tile, arithmetic.apply(asm, "and", tile._replace(dtype="i32"), kept))


def _dot(lowering: Lowering, operation: Operation, a: Tile, b: Tile, total: Tile) -> Tile:
    asm = lowering.asm
    if a.dtype == "f32" and operation.number("inputPrecision") == 0:
        a, b = _truncated(asm, a), _truncated(asm, b)
    return exact_dot(asm, operation, a, b, total)


def exact_dot(asm: Assembler, operation: Operation, a: Tile, b: Tile, total: Tile) -> Tile:
    return _product(asm, a, b, total, operation.types[0], operation.operand_types[0].shape[-1])


def _product(asm: Assembler, a: Tile, b: Tile, total: Tile, of: Type, depth: int) -> Tile:
    wide = total.dtype if total.dtype in ("i32", "f64") else "f32"
    m, n = (size.bit_length() - 1 for size in of.shape[-2:])
    a, b, start = (arithmetic.convert(asm, tile, wide) for tile in (a, b, total))
    bits = of.bits - m - n, m, n, depth.bit_length() - 1
    return arithmetic.convert(
        asm, products.multiply_accumulate(asm, a, b, start, bits), total.dtype
    )


def _dot_scaled(lowering: Lowering, operation: Operation, *operands: Tile) -> Tile:
    asm, given = lowering.asm, iter(zip(operands, operation.operand_types, strict=True))
    a, b, total, *scales = (
        next(given) if it else None for it in operation.numbers("operandSegmentSizes")
    )
    assert a and b and total
    factors, depth = [], 0
    for (tile, of), scale, name, side in zip((a, b), scales, "ab", ("lhs", "rhs"), strict=True):
        k_axis, other_axis = (len(of.shape) - it for it in ((1, 2) if name == "a" else (2, 1)))
        format = _SCALED_FORMATS[operation.number(f"{name}_elem_type")]
        if format == "e2m1":
            is_along_k = operation.attribute(f"{side}_k_pack") != "false"
            tile, of = _unpacked(asm, tile, of, k_axis if is_along_k else other_axis)
        values, depth = (
            arithmetic.convert(asm, tile._replace(dtype=format), "f32"),
            of.shape[k_axis],
        )
        if scale:
            values = arithmetic.apply(
                asm, "mul", values, _spread(asm, *scale, of, k_axis, other_axis)
            )
        factors.append(values)
    return _product(asm, factors[0], factors[1], total[0], total[1], depth)


def _unpacked(asm: Assembler, tile: Tile, of: Type, axis: int) -> tuple[Tile, Type]:
    """A byte holds two numbers, the low one first."""
    low = arithmetic.apply(asm, "and", tile, tiles.constant(asm, 15, "i8"))
    high = arithmetic.apply(asm, "ushr", tile, tiles.constant(asm, 4, "i8"))
    shape = (*of.shape[:axis], 2 * of.shape[axis], *of.shape[axis + 1 :])
    return shapes.join(asm, low, high, of.bits_of(axis).start, of.bits), of._replace(shape=shape)


def _spread(asm: Assembler, scale: Tile, own: Type, of: Type, k_axis: int, other_axis: int) -> Tile:
    """Each scale, over its group of elements. The scales of both operands have K last."""
    scale = scale._replace(dtype="e8m0") if scale.dtype == "i8" else scale
    groups = len(own.bits_of(len(own.shape) - 1))
    along_k, batch = of.bits_of(k_axis), range(of.bits_of(min(k_axis, other_axis)).stop, of.bits)
    bits = [*along_k[len(along_k) - groups :], *of.bits_of(other_axis), *batch]
    return tiles.relabel(arithmetic.convert(asm, scale, "f32"), bits)


RULES: dict[str, Rule] = {"tt.dot": _dot, "tt.dot_scaled": _dot_scaled}
