"""Loads and stores, at any alignment and up to the very end of an array."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from kerncheck.simd.control import Variable, as_index, loop, when
from kerncheck.simd.values import (
    DType,
    Value,
    boolean,
    builder,
    constant,
    external,
    i32,
    i64,
    iota,
    ir_type,
    unsigned,
    where,
)

LINE = 64
"""The bytes of a cache line, and of the widest vector."""
BYTE_POINTER = ir.IntType(8).as_pointer()


@dataclass(frozen=True)
class Pointer:
    """An address. Each access names its type, and counts its index in elements of that type."""

    ir: Any

    @classmethod
    def at(cls, address: Value) -> "Pointer":
        return cls(builder.get().inttoptr(address.ir, BYTE_POINTER))

    def __add__(self, offset: Value | int) -> "Pointer":
        """The address `offset` bytes further on."""
        return Pointer(builder.get().gep(self.ir, [as_index(offset).ir]))

    def load(self, dtype: DType, index: Value | int = 0, lanes: int = 1) -> Value:
        return Value(builder.get().load(self._address(dtype, index, lanes), align=1), dtype)

    def store(self, value: Value, index: Value | int = 0) -> None:
        builder.get().store(value.ir, self._address(value.dtype, index, value.lanes), align=1)

    def stream(self, value: Value, index: Value | int = 0) -> None:
        """Store past the cache. The address must be a multiple of 32; call `fence` at the end."""
        b = builder.get()
        store = b.store(value.ir, self._address(value.dtype, index, value.lanes), align=32)
        store.set_metadata("nontemporal", b.module.add_metadata([constant(1, i32).ir]))

    def prefetch(self) -> None:
        """Start to read its cache line. Any address will do."""
        hints = (constant(hint, i32).ir for hint in (0, 3, 1))
        external("llvm.prefetch.p0", ir.VoidType(), self.ir, *hints)

    @property
    def address(self) -> Value:
        return Value(builder.get().ptrtoint(self.ir, ir_type(i64)), i64)

    def _address(self, dtype: DType, index: Value | int, lanes: int) -> Any:
        element = self + index * dtype.itemsize
        return builder.get().bitcast(element.ir, ir_type(dtype, lanes).as_pointer())


def fence() -> None:
    """Make streamed stores visible to other threads."""
    builder.get().fence("seq_cst")


@dataclass(frozen=True)
class Span:
    """A vector's worth of consecutive elements, from `start`."""

    start: Value
    lanes: int

    @property
    def active(self) -> Value:
        """The mask of the lanes that hold an element."""
        return constant(True, boolean, self.lanes)

    def load(self, source: Pointer, dtype: DType) -> Value:
        """The span's elements of `source`. Inactive lanes are zero."""
        return source.load(dtype, self.start, self.lanes)

    def store(self, target: Pointer, value: Value) -> None:
        """Write the active lanes of `value` to the span's elements of `target`."""
        target.store(value, self.start)


@dataclass(frozen=True)
class _ShortSpan(Span):
    """The end of a range, moved a lane at a time.

    Before AVX-512, a masked access expands to a branch per lane, which is slow to compile.
    """

    length: Value

    @property
    def active(self) -> Value:
        return iota(self.lanes) < self.length.to(i32)

    def load(self, source: Pointer, dtype: DType) -> Value:
        loaded, numbers = Variable(constant(0, dtype, self.lanes)), unsigned(dtype)
        for lane in loop(0, self.length, cold=True):
            here = iota(self.lanes, numbers) == lane.to(numbers)
            loaded.value = where(here, source.load(dtype, self.start + lane), loaded.value)
        return loaded.value

    def store(self, target: Pointer, value: Value) -> None:
        for lane in loop(0, self.length, cold=True):
            target.store(value[lane], self.start + lane)


def spans(start: Value | int, stop: Value | int, lanes: int) -> Iterator[Span]:
    """Loop over a range of elements, a vector at a time.

    The body is traced twice: for whole vectors, and for the elements left over.
    """
    stop = as_index(stop)
    left_over = (stop - start) % lanes
    for index in loop(start, stop - left_over, lanes):
        yield Span(index, lanes)
    with when(left_over > 0, likely=False):
        yield _ShortSpan(stop - left_over, lanes, left_over)


def stack(size: int) -> Pointer:
    """A few vectors' worth of zero bytes, on a cache line's boundary. Call it outside loops."""
    b, kind = builder.get(), ir.VectorType(ir.IntType(8), size)
    with b.goto_entry_block():
        slot = b.alloca(kind)
    slot.align = LINE
    b.store(ir.Constant(kind, None), slot, align=LINE)
    return Pointer(b.bitcast(slot, BYTE_POINTER))


def either(condition: Value, then: Pointer, otherwise: Pointer) -> Pointer:
    return Pointer(builder.get().select(condition.ir, then.ir, otherwise.ir))
