"""CUDA graphs. A capture records torch's operators and Triton's launches, and has no effect."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from kerncheck._compat.torch import EagerMode, no_function_modes, tree_leaves, written_arguments

capturing: list["Graph"] = []


class Graph:
    def __init__(self, keep_graph: bool = False) -> None:
        self.steps: list[Callable[[], object]] = []
        self._capture = ExitStack()

    def capture_begin(self, *args: object, **kwargs: object) -> None:
        capturing.append(self)
        self._capture.callback(capturing.remove, self)
        recorder = _Recorder(self)
        self._capture.callback(recorder.undo)
        self._capture.enter_context(recorder)

    def capture_end(self) -> None:
        self._capture.close()

    def replay(self) -> None:
        with torch.no_grad():
            for step in self.steps:
                step()

    def reset(self) -> None:
        self.steps.clear()

    def instantiate(self) -> None:
        pass

    def pool(self) -> tuple[int, int]:
        return 0, 0


@contextmanager
def graph(cuda_graph: Graph, *args: object, **kwargs: object) -> Iterator[None]:
    cuda_graph.capture_begin()
    try:
        yield
    finally:
        cuda_graph.capture_end()


class _Recorder(EagerMode):
    """Operators run all the same, for the shapes of their results. Their writes are undone."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph = graph
        self._before: dict[UntypedStorage, UntypedStorage] = {}

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.ops.aten.item.default or torch.Tag.data_dependent_output in func.tags:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        written = [
            *filter(torch.is_tensor, tree_leaves(written_arguments(func, args, kwargs or {})))
        ]
        for storage in (it.untyped_storage() for it in written):
            if storage not in self._before:
                self._before[storage] = storage.clone()
        result = func(*args, **kwargs or {})
        if not (func.is_view or torch.Tag.inplace_view in func.tags):
            call = partial(func, *args, **kwargs or {})
            self._graph.steps.append(partial(_repeat, call, () if written else result))
        return result

    def undo(self) -> None:
        for storage, before in self._before.items():
            if storage.nbytes() == before.nbytes():
                storage.copy_(before)


def _repeat(call: Callable[[], object], results: object) -> None:
    """Its results keep their addresses, which later steps have."""
    with no_function_modes.value():
        for old, new in zip(tree_leaves(results), tree_leaves(call()), strict=False):
            if isinstance(old, Tensor):
                old.data.copy_(new)
