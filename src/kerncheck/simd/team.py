"""Kernels that share out their own work, in machine code.

A thread of the pool takes tens of microseconds to wake, and then waits for the GIL. So after a job
the helpers keep watching a board for a moment, and the next job reaches them at once. The caller
takes every piece that no helper has claimed, so helpers that are asleep or busy delay nothing.
"""

import inspect
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from llvmlite import ir

from kerncheck.simd import kernels, threads
from kerncheck.simd.control import Variable, as_index, repeat, when
from kerncheck.simd.memory import LINE, Pointer, stack
from kerncheck.simd.parameters import Definition, Int, Output
from kerncheck.simd.routines import call, define
from kerncheck.simd.values import Value, builder, constant, external, i64, ir_type, u8

SCRATCH_BYTES = 1 << 18
PIECE_BYTES = 1 << 17  # Less is not worth handing over.
PATIENCE = 1 << 19  # How often a waiting thread looks before it gives way: some 0.2 ms.
SHIFT = 1 << 12  # The pieces after which a helper leaves, or a busy daemon would keep it past exit.

# The board's words. Helpers watch the first, which has a cache line to itself.
_UNCLAIMED, _IS_TAKEN, _ROUTINE, _ARGUMENTS, _COUNT, _PIECES, _LAST, _DONE, _FLAG = 0, *range(8, 16)


def kernel(definition: Definition) -> kernels.Kernel:
    """Make a kernel for `shared`, of a function whose first run-time parameters are a range.

    Its others are arrays and ints. It returns nothing, or a tuple of one flag.
    """
    declared = list(inspect.signature(definition, eval_str=True).parameters.values())
    fixed = sum(it.kind is it.POSITIONAL_ONLY for it in declared)

    def leader(*given: Any) -> tuple[Value]:
        board, memory, count, pieces, *arguments = given[fixed:]
        words = stack(LINE * (len(arguments) // 8 + 1))
        for at, argument in enumerate(arguments):
            words.store(argument.address if isinstance(argument, Pointer) else argument, at)

        def piece(words: Pointer, ends: Pointer, memory: Pointer) -> Value:
            loaded = [
                Pointer.at(words.load(i64, at)) if isinstance(it, Pointer) else words.load(i64, at)
                for at, it in enumerate(arguments)
            ]
            flags = definition(*given[:fixed], ends.load(i64), ends.load(i64, 1), *loaded)
            return flags[0].to(i64) if flags else constant(0, i64)

        return (_lead(_Board(board), define(piece), words, count, pieces, memory) != 0,)

    own = {"board": Output, "memory": Output, "count": Int, "pieces": Int}
    start = declared[fixed]
    declared[fixed : fixed + 2] = [
        start.replace(name=f"team_{name}", annotation=it) for name, it in own.items()
    ]
    leader.__name__ = definition.__name__
    leader.__signature__ = inspect.Signature(declared)  # type: ignore[attr-defined]
    return kernels.kernel(leader)


def scratch() -> Pointer:
    """In such a kernel, `SCRATCH_BYTES` that belong to the running thread and start a line."""
    return Pointer(builder.get().function.args[-1])


def shared(entry: Callable[..., Any], count: int, traffic: int) -> Callable[..., bool]:
    """As `threads.shared`, for a kernel of this module."""
    cores = threads.thread_count()
    pieces = min(count, traffic // PIECE_BYTES, 8 * cores) if cores > 1 else 1
    helpers = min(pieces, cores) - 1

    def run(*arguments: object) -> bool:
        is_alone = helpers < 1 or threads.is_nested.get()
        if not is_alone and len(_awake) < helpers:
            _wake(helpers)
        flag: bool = entry(_board, _own.memory, count, 1 if is_alone else pieces, *arguments)[0]
        return flag

    return run


class _Board:
    """Words that every thread sees change in one order."""

    def __init__(self, start: Pointer) -> None:
        self._words = builder.get().bitcast(start.ir, ir_type(i64).as_pointer())

    def __getitem__(self, word: int) -> Value:
        return Value(builder.get().load_atomic(self._at(word), "acquire", 8), i64)

    def __setitem__(self, word: int, value: Value | int) -> None:
        builder.get().store_atomic(as_index(value).ir, self._at(word), "release", 8)

    def add(self, word: int, value: Value | int) -> Value:
        """Gives the sum."""
        old = builder.get().atomic_rmw("add", self._at(word), as_index(value).ir, "seq_cst")
        return Value(old, i64) + value

    def replace(self, word: int, old: Value | int, new: Value | int) -> Value:
        """Whether the word was `old`, and so has become `new`."""
        b = builder.get()
        outcome = b.cmpxchg(self._at(word), as_index(old).ir, as_index(new).ir, "seq_cst")
        return Value(b.extract_value(outcome, 1), np.dtype(bool))

    def when_claimed(self, then: Callable[[], None]) -> None:
        """Try for a piece. The job stays on the board until each claimed piece is done."""
        left = self[_UNCLAIMED]
        with when(left > 0), when(self.replace(_UNCLAIMED, left, left - 1)):
            then()

    def run(self, piece: Value, ends: Pointer, memory: Pointer) -> None:
        for at in 0, 1:
            ends.store(self[_COUNT] * (piece + at) // self[_PIECES], at)
        flag = call(self[_ROUTINE], Pointer.at(self[_ARGUMENTS]), ends, memory)
        with when(flag != 0):
            self[_FLAG] = 1
        self.add(_DONE, 1)

    def _at(self, word: int) -> Any:
        return builder.get().gep(self._words, [as_index(word).ir])


def _lead(
    board: _Board, routine: Value, words: Pointer, count: Value, pieces: Value, memory: Pointer
) -> Value:
    """The caller works from the front and helpers from the back, so each meets its own cache."""
    ends, flag = stack(LINE), Variable(constant(0, i64))
    is_posted = Variable(pieces > 1)
    with when(is_posted.value):
        is_posted.value = board.replace(_IS_TAKEN, 0, 1)
    with when(~is_posted.value):
        ends.store(count, 1)
        flag.value = call(routine, words, ends, memory)
    with when(is_posted.value):
        board[_ROUTINE], board[_ARGUMENTS], board[_COUNT] = routine, words.address, count
        board[_PIECES], board[_LAST], board[_DONE], board[_FLAG] = pieces, pieces, 0, 0
        board[_UNCLAIMED] = pieces
        first, looks = Variable(constant(0, i64)), Variable(constant(0, i64))

        def work() -> None:
            board.run(first.value, ends, memory)
            first.value += 1

        with repeat(lambda: board[_UNCLAIMED] > 0, cold=True):
            board.when_claimed(work)
        with repeat(lambda: board[_DONE] < pieces, cold=True):
            looks.value += 1
            with when(looks.value > PATIENCE, likely=False):  # A helper may need this very core.
                _give_way()
        flag.value = board[_FLAG]
        board[_IS_TAKEN] = 0
    return flag.value


@kernels.kernel
def _watch(words: Output, memory: Output) -> None:
    board, ends, looks = _Board(words), stack(LINE), Variable(constant(0, i64))
    done = Variable(constant(0, i64))

    def work() -> None:
        board.run(board.add(_LAST, -1), ends, memory)
        looks.value, done.value = constant(0, i64), done.value + 1

    with repeat(lambda: (looks.value < PATIENCE) & (done.value < SHIFT), cold=True):
        looks.value += 1
        board.when_claimed(work)


def _give_way() -> None:
    external("SwitchToThread" if sys.platform == "win32" else "sched_yield", ir.IntType(32))


def _wake(helpers: int) -> None:
    watch = _watch[()]

    def serve() -> None:
        try:
            watch(_board, _own.memory)
        finally:
            _awake.pop()
        if _board[_UNCLAIMED]:  # It was posted while this thread was on its way out.
            _wake(len(_awake) + 1)

    with suppress(RuntimeError):  # No thread can start, as at exit: the caller does it all.
        for _ in range(helpers - len(_awake)):
            _awake.append(None)
            threads.pool().submit(serve)


def _lines(size: int) -> Any:
    memory = np.zeros(size + LINE, u8)
    return memory[-memory.ctypes.data % LINE :][:size]


class _Own(threading.local):
    def __init__(self) -> None:
        self.memory = _lines(SCRATCH_BYTES)


def _forget_other_threads() -> None:
    _board[:] = 0
    _awake.clear()


_board, _own = _lines(2 * LINE).view(i64), _Own()
_awake: list[None] = []  # An entry for each helper. A list, since its updates are atomic.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
