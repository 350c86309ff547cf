"""Instructions of AVX-512 that LLVM does not find by itself. Ask `kernels.has_feature` first."""

from typing import Any

from llvmlite import ir

from kerncheck.simd.memory import LINE, Pointer
from kerncheck.simd.values import Value, builder, external, mask_of, maximum, u8, u64, where


def dot_bytes(total: Value, unsigned: Value, signed: Value) -> Value:
    """Add to each of 16 lanes the products of its four pairs of bytes. It needs `avx512vnni`."""
    return _dot("vpdpbusd", total, unsigned, signed)


def dot_bf16(total: Value, left: Value, right: Value) -> Value:
    """The same for two pairs of bf16, with every subnormal as zero. It needs `avx512bf16`."""
    return _dot("vdpbf16ps", total, left, right)


def load_bytes(source: Pointer, count: Value) -> Value:
    """A line's worth of bytes. Those past `count` are zero, and are not touched."""
    kind = ir.VectorType(ir.IntType(8), LINE)
    operands = [source.ir, ir.IntType(32)(1), _first(count), ir.Constant(kind, None)]
    return Value(external("llvm.masked.load.v64i8.p0", kind, *operands), u8)


def store_bytes(target: Pointer, line: Value, count: Value) -> None:
    """Write no more than the first `count` bytes of a line's worth."""
    operands = [line.view(u8).ir, target.ir, ir.IntType(32)(1), _first(count)]
    external("llvm.masked.store.v64i8.p0", ir.VoidType(), *operands)


def _first(count: Value) -> Any:
    shift = maximum(count, 0).to(u64)
    return mask_of(where(count < LINE, ~((shift | -1) << shift), -1)).ir


def _dot(mnemonic: str, total: Value, left: Value, right: Value) -> Value:
    """Assembly, since the intrinsics' types vary with the version, and some stall LLVM 22."""
    operands = [total.ir, left.ir, right.ir]
    signature = ir.FunctionType(total.ir.type, [it.type for it in operands])
    result = builder.get().asm(signature, f"{mnemonic} $3, $2, $0", "=v,0,v,v", operands, False)
    return Value(result, total.dtype)
