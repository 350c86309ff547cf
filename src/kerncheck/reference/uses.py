"""Finds how a reference uses each of its integer inputs, by following their values."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kerncheck._compat.torch import EagerMode, op_schema, tree_leaves

Use = Literal["number", "index", "control"]
"""The last is a use that decides which elements count: in Python, or in a mask of positions."""

_INDICES = {"index", "indices", "target"}
_COUNTS = {"offsets", "lengths", "repeats", "boundaries", "sorted_sequence", "crow_indices"}
"""Names of parameters of torch's operators."""
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_TO_PYTHON = Tensor.tolist, Tensor.numpy, Tensor.__array__


def uses_of(
    call: Callable[[], object], inputs: Mapping[str, Tensor]
) -> tuple[dict[str, set[Use]], set[str]]:
    """`call` runs the reference on these tensors. Also gives the operators that it calls."""
    tracker = _Tracker(inputs)
    with _Conversions(tracker), tracker:
        results = call()
    tracker.note("number", results)
    return {name: tracker.uses[name] for name in inputs}, tracker.called


class _Tracker(EagerMode):
    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.uses: defaultdict[str, set[Use]] = defaultdict(set)
        self.called: set[str] = set()
        self._sources = {id(it): (it, {name}) for name, it in inputs.items()}
        """Each integer tensor, which is kept so that its id stays its own, and where it is from."""

    def sources(self, values: object) -> set[str]:
        known = (self._sources.get(id(it)) for it in tree_leaves(values))
        return {name for it in known if it for name in it[1]}

    def note(self, use: Use, values: object) -> None:
        for name in self.sources(values):
            self.uses[name].add(use)

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, result = func.overloadpacket.__name__, func(*args, **(kwargs or {}))
        self.called.add(name.removesuffix("_"))
        parameters = (it.name for it in op_schema.of(func).arguments)
        given = dict(zip(parameters, args, strict=False)) | (kwargs or {})
        self.note("index", [given.pop(it) for it in _INDICES & given.keys()])
        self.note("control", [given[it] for it in _COUNTS & given.keys()])
        is_mask = name in _COMPARISONS and all(isinstance(it, Tensor) and it.ndim for it in args)
        if is_mask or name == "_local_scalar_dense":
            self.note("control", args)
        sources = self.sources(given)
        for tensor in (it for it in tree_leaves(result) if isinstance(it, Tensor) and sources):
            if tensor.is_floating_point():
                self.note("number", given)
            else:
                self._sources[id(tensor)] = tensor, sources | self.sources(tensor)
        return result


class _Conversions(TorchFunctionMode):
    """These read a tensor's memory, and call no operator."""

    def __init__(self, tracker: _Tracker) -> None:
        super().__init__()
        self._tracker = tracker

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (*_TO_PYTHON, torch.tensor_split, Tensor.tensor_split):
            self._tracker.note("control", args[-1])
        return func(*args, **(kwargs or {}))
