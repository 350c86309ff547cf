"""Finds which of a reference's weights can stand in for a solution's, both built from one seed.

A weight that the solution's constructor has scaled, transposed or read is not among them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary
from zlib import crc32

import torch
from torch import Tensor, UntypedStorage

from kerncheck._compat.torch import EagerMode, tree_leaves, tree_map_only
from kerncheck.runners.python.loading import construct
from kerncheck.runners.python.modules import attributes_of, state_of

MOST_LENT = 1 << 18
"""In elements. A larger weight that both models have alike is not copied for every case."""
SAMPLE = 1 << 12

_FILLS = ("uniform_", "normal_", "fill_", "zero_")
_COPIES = ("clone", "_to_copy", "copy_")


class Weight(NamedTuple):
    """A parameter or a buffer."""

    shape: torch.Size
    is_parameter: bool
    is_constant: bool
    values: int
    """A digest of a sample."""
    history: int
    """A digest of the operators that have read or written it since it was filled, or 0."""


Weights = Mapping[str, Weight]


def built(module_class: Any, arguments: Sequence[object]) -> tuple[Any, Weights]:
    """A model, and its weights by path."""
    with _Histories() as histories:
        module = construct(module_class, arguments)
    state = state_of(module)
    tensors = {id(it): it for it in (*state.values(), *attributes_of(module).values())}
    storages = [it.untyped_storage() for it in tensors.values()]
    for storage in {it for it in storages if storages.count(it) > 1}:
        histories.add(storage, "alias")
    return module, {path: _weight(it, histories.of(it)) for path, it in state.items()}


def lent(reference: Weights, solution: Weights, needs_all: bool) -> dict[str, str]:
    """For each weight of the reference's that is to be lent, its path in the solution.

    Only one that is lent has its gradient checked, and so a backward pass `needs_all`.
    """
    namesakes = {
        path: it
        for path, it in reference.items()
        if (own := solution.get(path)) and (own.shape, own.history) == (it.shape, it.history)
    }
    # Unless all have a namesake, a name such as `bias` may mean something else.
    is_alike = all(it.is_constant or path in namesakes for path, it in reference.items())

    def is_lent(weight: Weight, own: Weight) -> bool:
        if own.values == weight.values:
            return needs_all or weight.is_constant or weight.shape.numel() <= MOST_LENT
        return is_alike and not weight.is_constant

    by_name = {path: path for path, it in namesakes.items() if is_lent(it, solution[path])}
    ours, theirs = _lone_constants(reference, solution), _lone_constants(solution, reference)
    return by_name | {path: theirs[it] for it, path in ours.items() if it in theirs}


def _lone_constants(weights: Weights, others: Weights) -> dict[Weight, str]:
    """Those with no namesake that no other could be taken for, as a norm's only weight."""
    rest = {path: it for path, it in weights.items() if it.is_constant and path not in others}
    alike = list(rest.values())
    return {it: path for path, it in rest.items() if it.is_parameter and alike.count(it) == 1}


def _weight(tensor: Tensor, history: int) -> Weight:
    flat = tensor.detach().reshape(-1)
    sample = torch.cat([flat[:SAMPLE], flat[:: len(flat) // SAMPLE | 1]]).cpu()
    is_parameter, is_constant = isinstance(tensor, torch.nn.Parameter), (sample == sample[:1]).all()
    values = crc32(sample.view(torch.uint8).numpy().data)
    return Weight(tensor.shape, is_parameter, bool(is_constant), values, history)


class _Histories(EagerMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._digests: WeakKeyDictionary[UntypedStorage, int] = WeakKeyDictionary()

    def of(self, tensor: Tensor) -> int:
        return self._digests.get(tensor.untyped_storage(), 0)

    def add(self, storage: UntypedStorage, event: object) -> None:
        self._digests[storage] = crc32(repr(event).encode(), self._digests.get(storage, 0))

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__
        inputs = _storages([args, kwargs])
        if name in ("detach", "lift_fresh") or name.endswith("_like") or not inputs:
            return result
        event = name, tree_map_only(Tensor, self.of, args)
        if name in _FILLS and args[0].nbytes == inputs[0].nbytes():
            self._digests.pop(inputs[0], None)
            return result
        is_copy = name in _COPIES and result.dtype == args[name == "copy_"].dtype
        copied = self._digests.get(inputs[-1], 0)
        for storage in {*inputs, *_storages(result)}:
            self.add(storage, event)
        if is_copy and result.nbytes == result.untyped_storage().nbytes():
            self._digests[result.untyped_storage()] = copied
        return result


def _storages(values: Any) -> list[UntypedStorage]:
    tensors = (it for it in tree_leaves(values) if isinstance(it, Tensor))
    return [it.untyped_storage() for it in tensors if it.layout == torch.strided]
