"""A thread pool for work that releases the GIL.

Unlike OpenMP's, plain threads work after a fork, and leave torch's thread count alone.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

RANGE = 1 << 20  # Even of 2-byte elements, a whole huge page: threads do not wait on one fault.
PIECE_BYTES = 1 << 21  # Less is not worth waking a thread for.

is_nested = ContextVar("nested", default=False)
"""Whether this thread is one of several that already share some work."""


def thread_count() -> int:
    """How many CPUs this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[function(item) for item in items]`, on every CPU that this process may use.

    The caller works too, so a busy pool cannot block it. After an exception no new item starts,
    and none is still running when it is raised. A nested call runs in its caller's thread.
    """
    pending = deque(enumerate(items))
    size = len(pending)
    if size < 2 or is_nested.get():
        return [function(item) for _, item in pending]
    results: dict[int, Result] = {}

    def drain() -> None:
        is_nested.set(True)
        try:
            while True:
                try:
                    position, item = pending.popleft()
                except IndexError:
                    return
                results[position] = function(item)
        finally:
            pending.clear()

    # Each thread gets a copy of the caller's context, which holds `np.errstate`.
    helpers: list[Future[None]] = []
    with suppress(RuntimeError):  # No thread can start, as at exit: the caller does it all.
        for _ in range(min(thread_count(), size) - 1):
            helpers.append(pool().submit(copy_context().run, drain))
    try:
        copy_context().run(drain)
    finally:
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in errors:
        if error is not None:
            raise error
    return [results[position] for position in range(size)]


def parallel_ranges(function: Callable[..., object], size: int, *arguments: object) -> None:
    """Call `function(start, stop, *arguments)` on ranges that cover `size` cheap elements.

    Each range starts at a multiple of `RANGE`, whatever the number of threads.
    """
    if size <= RANGE:
        function(0, size, *arguments)
    else:
        starts = range(0, size, RANGE)
        parallel_map(lambda start: function(start, min(start + RANGE, size), *arguments), starts)


def shared(function: Callable[..., Any], count: int, traffic: int) -> Callable[..., Any]:
    """A function of `*arguments` that calls `function(start, stop, *arguments)` over `count` items.

    `traffic` is the bytes that all of it reads and writes, or as much work of another kind. The
    result is true if any call returns a tuple that holds something true.
    """
    pieces = min(count, traffic // PIECE_BYTES, 8 * thread_count())

    def alone(*arguments: object) -> bool:
        return any(function(0, count, *arguments) or ())

    def together(*arguments: object) -> bool:
        ranges = pairwise(count * piece // pieces for piece in range(pieces + 1))
        results = parallel_map(lambda ends: function(*ends, *arguments), ranges)
        return any(any(result or ()) for result in results)

    return together if pieces > 1 else alone


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="kerncheck")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # Threads do not survive a fork.
