"""Poisons what `torch.empty` gives, and follows the poison through torch's own operators.

The machine follows it through kernels. A value that depends on poison is no fault by itself, since
padding often does. It is one when it reaches a result: when Python gets it, or when it is stored
in a tensor that nothing goes on to read.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, finalize

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from kerncheck._compat.arguments import tensors_among
from kerncheck._compat.torch import tree_map_only
from kerncheck.emulation.fake_cuda.places import Place
from kerncheck.emulation.fake_cuda.tensors import ALLOCATORS, CudaTensors
from kerncheck.sanitizer import marks
from kerncheck.sanitizer.findings import Suspect, with_source
from kerncheck.sanitizer.marks import can_hold, holds_poison, is_plain
from kerncheck.sanitizer.spans import View
from kerncheck.tracing.sites import Site, current_site
from kerncheck.tracing.trace import Fault

_EXPORTS = {
    *("item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__"),
    *("__repr__", "__format__", "__reduce_ex__", "equal", "allclose", "is_nonzero"),
}
_SELECTIONS = {"__getitem__", "index_select", "gather"}
_COPIES = {"clone", "contiguous", "to", "type", "float", "half", "bfloat16", "cat", "stack"}
_COPIES |= {"reshape", "flatten", "pad", "type_as", *_SELECTIONS}
_BACKWARDS = {Tensor.backward, torch.autograd.backward, torch.autograd.grad}


@dataclass
class Origin:
    """Why one storage holds poison."""

    confirm: Callable[[Site], None]
    """Makes the finding, given the line that used the poison if there is one."""
    is_unread: bool
    """Whether the poison is that of a computation, and nothing has read its tensor since."""


class PoisonedTensors(CudaTensors):
    def __init__(self) -> None:
        super().__init__(is_strict=True)
        self.allocated: WeakKeyDictionary[UntypedStorage, Site] = WeakKeyDictionary()
        """Those that may still have the poison that they were made with."""
        self.origins: WeakKeyDictionary[UntypedStorage, Origin] = WeakKeyDictionary()
        """Those in which a launch has left poison. Any other is no kernel's concern."""
        self.freed: deque[Origin] = deque()
        self._latest: Origin | None = None

    def compute(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], place: Place | None
    ) -> Any:
        if func in _BACKWARDS:
            self._latest = None
        result = super().compute(func, args, kwargs, place)
        if func in ALLOCATORS:
            if "out" not in kwargs and can_hold(result) and result.nbytes:
                marks.poison_all(result)
                self.allocated[result.untyped_storage()] = current_site()
        elif func is Tensor.clone and can_hold(result):  # As a transfer to the GPU is.
            if site := self.allocated.get(args[0].untyped_storage()):
                self.allocated[result.untyped_storage()] = site
                if marks.is_narrow(result):
                    marks.poison(result, marks.poisoned(args[0]))
        elif func in _BACKWARDS and self._latest:
            self._look_at_gradients(self._latest, args[0], result)
        elif marks.kept:
            _keep_marks(func, args, kwargs, result)
        if self.origins and func not in _BACKWARDS:
            self._follow(func, args, kwargs, result)
        return result

    def _look_at_gradients(self, origin: Origin, outputs: Any, result: Any) -> None:
        """Autograd's own operators show to no mode, but most keep the bits of a NaN."""
        grads = tensors_among([result]) or tensors_among(
            [it.grad for it in _leaves(tensors_among([outputs]))]
        )
        if any(map(holds_poison, grads)):
            origin.confirm(current_site())

    def follow_write(
        self, view: View, stored: Suspect | None, blame: Callable[[Fault], Suspect] | None
    ) -> None:
        """After a launch. Poison in what it writes is only a suspect, until it reaches a result.

        Args:
            stored: The finding, if it has stored values there that depend on poison.
            blame: Makes the finding for elements that it has left, if it has written any.
        """
        tensor, storage, _ = view
        origin, site = self.origins.get(storage), self.allocated.get(storage)
        if stored:
            self._hold(storage, Origin(stored.confirm, True))
        elif not (origin or site):
            return
        elif not holds_poison(tensor):
            if tensor.nbytes >= storage.nbytes() and tensor.is_contiguous():
                self._release(storage)
        elif site and blame and not (origin and origin.is_unread):
            suspect = blame(_unwritten(view))
            suspect.finding.allocation = with_source(site)
            self._hold(storage, Origin(suspect.confirm, False))

    def follow_read(self, storage: UntypedStorage) -> None:
        if origin := self.origins.get(storage):
            origin.is_unread = False

    def _hold(self, storage: UntypedStorage, origin: Origin) -> None:
        self._latest = origin
        if old := self.origins.get(storage):
            old.confirm, old.is_unread = origin.confirm, origin.is_unread
        else:
            self.origins[storage] = origin
            finalize(storage, self.freed.append, origin).atexit = False

    def _release(self, storage: UntypedStorage) -> None:
        """It holds no poison any more."""
        self.allocated.pop(storage, None)
        marks.kept.pop(storage, None)
        if origin := self.origins.pop(storage, None):
            origin.is_unread = False

    def confirm_unread(self, living_too: bool) -> None:
        origins = [self.freed.popleft() for _ in range(len(self.freed))]
        for origin in (*origins, *(self.origins.values() if living_too else ())):
            if origin.is_unread:
                origin.is_unread = False
                origin.confirm(Site())

    def _follow(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        given = [it for it in tensors_among([*args, *kwargs.values()]) if is_plain(it)]
        sources = [(it, own) for it in given if (own := self.origins.get(it.untyped_storage()))]
        name = getattr(func, "__name__", "")
        results = args[:1] if name == "__setitem__" else tensors_among([result])
        reads_no_values = name.endswith("_like") or name.startswith("new_") or name == "__get__"
        if not sources or reads_no_values or not (results or name in _EXPORTS):
            return
        old = {id(it.untyped_storage()) for it in given}
        new = [it for it in results if is_plain(it) and id(it.untyped_storage()) not in old]
        # To copy a huge tensor, as `_dependence` does, would take memory for all of it.
        if results and (not new or (name in _SELECTIONS and marks.is_huge(given[0]))):
            self._follow_by_value(sources, [it for it in results if is_plain(it)])
            return
        origin = next((own for tensor, own in sources if holds_poison(tensor)), None)
        is_computed = bool(origin and origin.is_unread) or name not in _COPIES
        for _, own in sources:
            own.is_unread = False
        if origin and not results:
            origin.confirm(current_site())
        elif origin:
            for tensor, depends in zip(results, _dependence(func, args, kwargs), strict=False):
                if depends is None or (depends.any() and not can_hold(tensor)):
                    origin.confirm(current_site())
                elif depends.any():
                    marks.poison(tensor, depends.numpy())
                    self._hold(tensor.untyped_storage(), Origin(origin.confirm, is_computed))

    def _follow_by_value(
        self, sources: Sequence[tuple[Tensor, Origin]], results: Sequence[Tensor]
    ) -> None:
        """A view has the poison that it shows. A copy keeps it, and so does arithmetic on a NaN."""
        for tensor, origin in sources:
            for result in results:
                storage = result.untyped_storage()
                if storage is not tensor.untyped_storage():
                    is_unread, origin.is_unread = origin.is_unread, False
                    if holds_poison(result):
                        self._hold(storage, Origin(origin.confirm, is_unread))
                    elif tensor.dtype == torch.bool and holds_poison(tensor):  # It is a mask.
                        origin.confirm(current_site())
                elif origin.is_unread:
                    origin.is_unread = holds_poison(result)


def _keep_marks(func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
    """After any call, which may have written to a tensor in place."""
    name = getattr(func, "__name__", "")
    is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    if name == "__setitem__" and is_plain(args[0]):
        marks.unmark(args[0], args[1])
    elif (is_in_place and name != "set_") or "out" in kwargs:
        for tensor in filter(is_plain, tensors_among([result])):
            marks.unmark(tensor)
            if name == "copy_" and marks.is_narrow(tensor):
                for source in filter(holds_poison, tensors_among(args[1:2])):
                    marks.poison(tensor, np.broadcast_to(marks.poisoned(source), tensor.shape))


def _unwritten(view: View) -> Fault:
    what = f"elements of `{view.region.name}` unwritten"
    if not marks.is_huge(view.tensor):
        left = marks.poisoned(view.tensor)
        first = ", ".join(map(str, np.unravel_index(left.argmax(), left.shape)))
        what = f"{left.sum():,} of {left.size:,} {what}, from [{first}]"
    text = f"leaves {what}, and the program uses them"
    return Fault("unwritten", text, heading="uninitialised memory")


def _leaves(outputs: Sequence[Tensor]) -> list[Tensor]:
    nodes: list[Any] = [it.grad_fn for it in outputs if it.grad_fn]
    seen = set(nodes)
    for node in nodes:
        nodes += (new := {it for it, _ in node.next_functions if it} - seen)
        seen |= new
    return [it.variable for it in nodes if hasattr(it, "variable")]


def _dependence(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor | None]:
    """For each result, the elements that change with the poison, unless its shape does."""

    def results(change: Callable[[Tensor], Tensor]) -> list[Tensor]:
        own_args, own_kwargs = tree_map_only(Tensor, change, (tuple(args), kwargs))
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            return tensors_among([func(*own_args, **own_kwargs)])

    # Both have copies, since a sum's order may depend on the layout.
    pairs = zip(results(Tensor.clone), results(marks.cleansed), strict=True)
    return [(a != b) & ((a == a) | (b == b)) if a.shape == b.shape else None for a, b in pairs]
