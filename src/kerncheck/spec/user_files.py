"""Gets what a check needs from the user's files, any of which may hold the kernel too."""

import pickle
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from kerncheck.emulation.targets import set_target
from kerncheck.errors import UsageError
from kerncheck.isolation.worker import BUILD_TIMEOUTS, Worker, WorkerFailure, start_worker
from kerncheck.ops.base.op import Op
from kerncheck.runners.binding import arity, is_module, takes_state
from kerncheck.runners.python.loading import absolute, load, locate, seed_weights
from kerncheck.runners.python.trusted import load_op, load_trusted, running
from kerncheck.runners.python.watchdog import WATCHDOG
from kerncheck.runners.runner import require_timeout
from kerncheck.spec.pickling import with_views
from kerncheck.tracing.blame import blame

T = TypeVar("T")


@dataclass
class UserFiles:
    """Takes an object as it is, and `FILE.py:NAME` from that file.

    A worker imports each file first, where a build may take its time and a crash ends nothing.
    """

    timeout: float
    target: str | None = None
    imported: set[str] = field(default_factory=set)
    """The files of all modules that those workers loaded."""

    def __post_init__(self) -> None:
        require_timeout(self.timeout)
        WATCHDOG.timeout = self.timeout

    def reference(self, source: object) -> Any:
        if not isinstance(source, str):
            return source
        self._start(source, partial(_import_seeded, source))[0].close()
        seed_weights()
        return load_trusted(source)

    def op(self, name: str | Op) -> Op:
        if isinstance(name, str) and ":" in name:
            self._start(name, partial(_import, name))[0].close()
        return load_op(name)

    def takes_state(self, kernel: object, reference: Any) -> bool:
        """Whether the kernel gets the parameters of a module. Only a worker imports the kernel."""
        if not is_module(reference):
            return False
        if not isinstance(kernel, str):
            return callable(kernel) and takes_state(kernel, arity(reference))
        worker, answer = self._start(kernel, partial(_takes_state, kernel, arity(reference)))
        worker.close()
        return answer

    def weights(self, solution: object, init: list[Any]) -> Any:
        """Of a module's class, once it is constructed. Only a worker imports one that is named."""
        if not isinstance(solution, str):
            return _weights(solution, init)
        worker, weights = self._start(solution, partial(_weights, solution, init))
        worker.close()
        return weights

    def locate(self, source: object) -> str | None:
        """Where another process finds it, if anywhere."""
        if isinstance(source, str):
            return absolute(source)
        return None if source is None else locate(source)

    def example(self, source: object) -> Any:
        """A worker makes one that is named, and sends its values."""
        if not isinstance(source, str):
            return source() if callable(source) else source
        with closing(self._start(source, partial(_import, source))[0]) as worker:
            try:
                limits = self.timeout, BUILD_TIMEOUTS * self.timeout
                pickled = worker.run(partial(_pickled_example, source), *limits)
            except WorkerFailure as failure:
                raise failure.as_usage_error(f"the example {source}") from None
        try:
            return pickle.loads(pickled)
        except (ImportError, AttributeError):  # It holds an instance of a class of the user's.
            load_trusted(source)
        try:
            with running(f"the example {source}"):
                return pickle.loads(pickled)
        except Exception as error:
            raise UsageError(f"the example {source} cannot be read: {blame(error)}") from None

    def _start(self, source: str, function: Callable[[], T]) -> tuple[Worker, T]:
        for_target = partial(_for_target, self.target, function)
        return start_worker(source, for_target, self.timeout, self.imported)


def _for_target(target: str | None, function: Callable[[], T]) -> T:
    set_target(target)
    return function()


def _import(source: str) -> None:
    load(source)


def _import_seeded(source: str) -> None:
    seed_weights()
    load(source)


def _takes_state(kernel: str, inputs: int) -> bool:
    return takes_state(load(kernel), inputs)


def _weights(solution: object, init: list[Any]) -> Any:
    from kerncheck.runners.python.weights import built

    seed_weights()
    return built(load(solution) if isinstance(solution, str) else solution, init)[1]


def _pickled_example(source: str) -> bytes:
    example = load(source)
    try:
        example = example() if callable(example) else example
    except (Exception, SystemExit) as error:
        expected = "expected it to return the arguments of one call"
        raise UsageError(f"the example {source} raises {blame(error)}; {expected}") from None
    try:
        return with_views(example)
    except Exception as error:
        expected = "expected tensors and plain values"
        raise UsageError(f"the example {source} cannot be pickled ({error}); {expected}") from None
