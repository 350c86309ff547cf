"""Symbolic scalars and vectors, whose operators write LLVM IR.

Types never mix silently: a Python number takes the type of the other operand, a scalar spreads
over the other's lanes, and anything else needs `.to` or `.view`. Float arithmetic is IEEE, with no
contraction or reordering, so a kernel gives the same bits on every CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

DType: TypeAlias = np.dtype[Any]
Operand: TypeAlias = "Value | float"

boolean, f16, f32, f64, i32, i64, u8, u32, u64 = (
    np.dtype(code) for code in ("?", "f2", "f4", "f8", "i4", "i8", "u1", "u4", "u8")
)

builder: ContextVar[Any] = ContextVar("builder")
"""Where the kernel being traced puts its instructions."""


def unsigned(dtype: DType) -> DType:
    """The unsigned integer type of the same width."""
    return np.dtype(f"u{dtype.itemsize}")


def ir_type(dtype: DType, lanes: int = 1) -> Any:
    if dtype.kind == "f":
        element = {2: ir.HalfType, 4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    else:
        element = ir.IntType(1 if dtype == boolean else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _binary(**instructions: str) -> Callable[[Operand, Operand], Value]:
    """An operator, from its instruction for each kind of type: f, i, u or b."""

    def apply(left: Operand, right: Operand) -> Value:
        left, right = alike(left, right)
        if left.dtype.kind not in instructions:
            raise TypeError(f"{'/'.join(instructions.values())} is not defined for {left.dtype}")
        emit = getattr(builder.get(), instructions[left.dtype.kind])
        return Value(emit(left.ir, right.ir), left.dtype)

    return apply


def _comparison(symbol: str) -> Callable[[Any, Any], Value]:
    def apply(left: Operand, right: Operand) -> Value:
        left, right = alike(left, right)
        b = builder.get()
        if left.dtype.kind == "f":
            emit = b.fcmp_unordered if symbol == "!=" else b.fcmp_ordered
        else:
            emit = b.icmp_signed if left.dtype.kind == "i" else b.icmp_unsigned
        return Value(emit(symbol, left.ir, right.ir), boolean)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar or a vector inside a kernel. Comparisons give masks; integers wrap."""

    ir: Any
    dtype: DType

    __add__ = __radd__ = _binary(f="fadd", i="add", u="add")
    __mul__ = __rmul__ = _binary(f="fmul", i="mul", u="mul")
    __sub__ = _binary(f="fsub", i="sub", u="sub")
    __truediv__ = _binary(f="fdiv")
    __floordiv__ = _binary(i="sdiv", u="udiv")  # Like `%`, it rounds toward zero, as in C.
    __mod__ = _binary(f="frem", i="srem", u="urem")
    __and__ = _binary(i="and_", u="and_", b="and_")
    __or__ = _binary(i="or_", u="or_", b="or_")
    __xor__ = _binary(i="xor", u="xor", b="xor")
    __lshift__ = _binary(i="shl", u="shl")
    __rshift__ = _binary(i="ashr", u="lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__ = _comparison("==")  # type: ignore[assignment]
    __ne__ = _comparison("!=")  # type: ignore[assignment]

    def __rsub__(self, other: float) -> Value:
        return constant(other, self.dtype) - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return Value(builder.get().fneg(self.ir), self.dtype) if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return _intrinsic("fabs", self) if self.is_float else maximum(self, -self)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while tracing; use simd.when or simd.where")

    def __getitem__(self, lane: Value | int) -> Value:
        if isinstance(lane, int) and not 0 <= lane < self.lanes:
            raise IndexError(f"lane is {lane}; expected 0 to {self.lanes - 1}")
        index = lane if isinstance(lane, Value) else constant(lane, i32)
        return Value(builder.get().extract_element(self.ir, index.ir), self.dtype)

    @property
    def lanes(self) -> int:
        return int(getattr(self.ir.type, "count", 1))

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def to(self, dtype: DType) -> Value:
        """Convert each lane. A float made an integer is truncated, and must be in range."""
        b, grows = builder.get(), dtype.itemsize > self.dtype.itemsize or self.dtype == boolean
        if dtype == self.dtype:
            return self
        if dtype == boolean:
            return self != 0
        if self.is_float and dtype.kind == "f":
            emit = b.fpext if grows else b.fptrunc
        elif self.is_float:
            emit = b.fptosi if dtype.kind == "i" else b.fptoui
        elif dtype.kind == "f":
            emit = b.sitofp if self.dtype.kind == "i" else b.uitofp
        elif grows:
            emit = b.sext if self.dtype.kind == "i" else b.zext
        else:
            emit = b.trunc
        return Value(emit(self.ir, ir_type(dtype, self.lanes)), dtype)

    def view(self, dtype: DType) -> Value:
        """The same bits as another type; with another width, the number of lanes changes."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Value(builder.get().bitcast(self.ir, ir_type(dtype, lanes)), dtype)

    def bits(self) -> Value:
        """The same bits as signed integers."""
        return self.view(np.dtype(f"i{self.dtype.itemsize}"))

    def spread(self, lanes: int) -> Value:
        """A scalar in every lane."""
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot combine {self.lanes} lanes with {lanes}")
        empty = ir.Constant(ir_type(self.dtype, lanes), None)
        first = builder.get().insert_element(empty, self.ir, constant(0, i32).ir)
        return shuffle([0] * lanes, Value(first, self.dtype))

    def sqrt(self) -> Value:
        return _intrinsic("sqrt", self)

    def floor(self) -> Value:
        return _intrinsic("floor", self)

    def ceil(self) -> Value:
        return _intrinsic("ceil", self)

    def rint(self) -> Value:
        """The nearest integer, ties to even."""
        return _intrinsic("rint", self)

    def fold(self, combine: Callable[[Value, Value], Value], lanes: int = 1) -> Value:
        """Combine the two halves until `lanes` are left: `x.fold(maximum)` is the largest."""
        if self.lanes == lanes:
            return self
        half = self.lanes // 2
        low, high = shuffle(range(half), self), shuffle(range(half, self.lanes), self)
        return combine(low, high).fold(combine, lanes)

    def any(self) -> Value:
        return self.bitmask() != 0

    def count(self) -> Value:
        """How many lanes of a mask are set."""
        return self.bitmask().ones().to(i64)

    def ones(self) -> Value:
        """How many bits of each lane are set."""
        return _intrinsic("ctpop", self)

    def reversed_bits(self) -> Value:
        return _intrinsic("bitreverse", self)

    def first(self) -> Value:
        """The lowest set lane of a mask."""
        return self.bitmask().trailing_zeros()

    def trailing_zeros(self) -> Value:
        return (~self & (self - 1)).ones().to(i64)

    def bitmask(self) -> Value:
        """A mask as a u64, with lane 0 in its lowest bit."""
        if self.lanes > 64:
            raise TypeError(f"a mask to reduce has {self.lanes} lanes; expected at most 64")
        b = builder.get()
        return Value(b.zext(b.bitcast(self.ir, ir.IntType(self.lanes)), ir_type(u64)), u64)


def mask_of(bits: Value) -> Value:
    """A mask with a lane for each bit of an integer, the lowest first."""
    lanes = 8 * bits.dtype.itemsize
    return Value(builder.get().bitcast(bits.ir, ir_type(boolean, lanes)), boolean)


def constant(number: float, dtype: DType, lanes: int = 1) -> Value:
    if dtype.kind != "f" and not isinstance(number, int):
        raise TypeError(f"the constant {number!r} is not of type {dtype}")
    element = float(number) if dtype.kind == "f" else int(number)
    return Value(ir.Constant(ir_type(dtype), element), dtype).spread(lanes)


def iota(lanes: int, dtype: DType = i32) -> Value:
    """The vector 0, 1, 2, ..."""
    return Value(ir.Constant(ir_type(dtype, lanes), list(range(lanes))), dtype)


def where(mask: Value, then: Operand, otherwise: Operand) -> Value:
    then, otherwise = alike(then, otherwise, mask.lanes)
    return Value(builder.get().select(mask.ir, then.ir, otherwise.ir), then.dtype)


def maximum(left: Operand, right: Operand) -> Value:
    """The larger; `right` if either is NaN, which makes it one instruction on x86."""
    left, right = alike(left, right)
    return where(left > right, left, right)


def minimum(left: Operand, right: Operand) -> Value:
    """The smaller; `right` if either is NaN."""
    left, right = alike(left, right)
    return where(left < right, left, right)


def fma(left: Value, right: Value, addend: Value) -> Value:
    """`left * right + addend`, rounded once on every CPU."""
    return _intrinsic("fma", left, right, addend)


def vector(scalars: Sequence[Value]) -> Value:
    b, dtype = builder.get(), scalars[0].dtype
    result = ir.Constant(ir_type(dtype, len(scalars)), None)
    for lane, scalar in enumerate(scalars):
        result = b.insert_element(result, scalar.ir, constant(lane, i32).ir)
    return Value(result, dtype)


def shuffle(picks: Iterable[int], first: Value, second: Value | None = None) -> Value:
    """The picked lanes of `first`, whose numbering continues into `second`."""
    b, lanes = builder.get(), list(picks)
    if len(lanes) == 1 and second is None:
        return first[lanes[0]]
    indices = ir.Constant(ir_type(i32, len(lanes)), lanes)
    other = first if second is None else second
    return Value(b.shuffle_vector(first.ir, other.ir, indices), first.dtype)


def transpose(rows: list[Value]) -> list[Value]:
    """The columns of a square of vectors, whose side is a power of two."""
    side, half = len(rows), len(rows) // 2
    low = [lane for at in range(half) for lane in (at, side + at)]
    high = [lane + half for lane in low]
    for _ in range(half.bit_length()):  # Each perfect shuffle rotates the bits of an index by one.
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [shuffle(picks, *pair) for pair in pairs for picks in (low, high)]
    return rows


def alike(left: Operand, right: Operand, lanes: int = 1) -> tuple[Value, Value]:
    """Two operands as values of one type and one number of lanes."""
    values = [operand for operand in (left, right) if isinstance(operand, Value)]
    dtypes = {value.dtype for value in values}
    if len(dtypes) != 1:
        raise TypeError(f"operands have types {sorted(map(str, dtypes))}; expected exactly one")
    lanes = max(lanes, *(value.lanes for value in values))
    left, right = (
        (operand if isinstance(operand, Value) else constant(operand, values[0].dtype))
        for operand in (left, right)
    )
    return left.spread(lanes), right.spread(lanes)


def external(name: str, result: Any, *operands: Any) -> Any:
    """Call an intrinsic of LLVM, or a C function of this process. Its types are LLVM's."""
    b, signature = builder.get(), ir.FunctionType(result, [it.type for it in operands])
    return b.call(b.module.declare_intrinsic(name, fnty=signature), operands)


def _intrinsic(name: str, *operands: Value) -> Value:
    first = operands[0]
    lanes = f"v{first.lanes}" if first.lanes > 1 else ""
    symbol = f"llvm.{name}.{lanes}{ir_type(first.dtype).intrinsic_name}"
    return Value(external(symbol, first.ir.type, *(it.ir for it in operands)), first.dtype)
