"""Branches, loops and variables of the running kernel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from kerncheck.simd.values import Value, builder, constant, i64


@contextmanager
def tracing_into(function: Any) -> Iterator[Any]:
    """Makes its body of what the block traces. Its entry block is kept for slots on the stack."""
    entry, body = function.append_basic_block(), function.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    token = builder.set(ir.IRBuilder(body))
    try:
        yield builder.get()
    finally:
        builder.reset(token)


def as_index(index: Value | int) -> Value:
    return index.to(i64) if isinstance(index, Value) else constant(index, i64)


class Variable:
    """A value that outlives the branch or the iteration that sets it."""

    def __init__(self, initial: Value) -> None:
        with builder.get().goto_entry_block():  # Only there can a slot become a register.
            self._slot, self._dtype = builder.get().alloca(initial.ir.type), initial.dtype
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(builder.get().load(self._slot), self._dtype)

    @value.setter
    def value(self, new: Value) -> None:
        builder.get().store(new.ir, self._slot)


@contextmanager
def when(condition: Value, likely: bool | None = None) -> Iterator[None]:
    """Run the block only if a scalar condition holds."""
    with builder.get().if_then(condition.ir, likely):
        yield


@contextmanager
def repeat(condition: Callable[[], Value], cold: bool = False) -> Iterator[None]:
    """`while`. LLVM spends no time on unrolling or vectorising a `cold` loop."""
    b = builder.get()
    test, body, done = (b.append_basic_block(name) for name in ("test", "body", "done"))
    b.branch(test)
    b.position_at_end(test)
    b.cbranch(condition().ir, body, done)
    b.position_at_end(body)
    yield
    back = b.branch(test)
    if cold:
        back.set_metadata("llvm.loop", _leave_loop_alone(b.module))
    b.position_at_end(done)


def loop(
    start: Value | int, stop: Value | int, step: Value | int = 1, cold: bool = False
) -> Iterator[Value]:
    """`range` with a positive step. The body is traced once, and must not `break`."""
    index = Variable(as_index(start))
    with repeat(lambda: index.value < stop, cold):
        current = index.value
        yield current
        index.value = current + step


def set_bits(bits: Value) -> Iterator[Value]:
    """Loop over the positions of the bits that are set, from the lowest."""
    left = Variable(bits)
    with repeat(lambda: left.value != 0):
        yield left.value.trailing_zeros()
        left.value &= left.value - 1


def _leave_loop_alone(module: Any) -> Any:
    hint = module.add_metadata(["llvm.loop.disable_nonforced"])
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = node, hint  # LLVM wants a loop's node to start with itself.
    return node
