"""The launches of torch extensions in a Python program, which take its tensors."""

from collections import deque
from collections.abc import Container
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from kerncheck._compat.torch import no_function_modes
from kerncheck.emulation.cuda.memory import Reachable
from kerncheck.emulation.cuda.receivers import KernelLaunch
from kerncheck.emulation.fake_cuda.places import place_of
from kerncheck.emulation.ptx.launch import Outcome
from kerncheck.sanitizer import marks
from kerncheck.sanitizer.cuda.launches import CudaLaunches
from kerncheck.sanitizer.cuda.reached import Reached
from kerncheck.sanitizer.cuda.scene import CudaScene
from kerncheck.sanitizer.findings import Suspect
from kerncheck.sanitizer.log import Log
from kerncheck.sanitizer.spans import TakenSpans, View, format_name
from kerncheck.sanitizer.tensors import UNRELIABLE, ProgramTensors
from kerncheck.tracing.trace import Region, Stop, Unjudged

MOST_ARGUMENTS = 32
"""So many of the tensors that were last taken may be the results of a call that cannot be run."""

_without_modes = no_function_modes.value


class TakenTensors:
    """It lasts as long as the program does, and so keeps few tensors alive."""

    def __init__(self) -> None:
        self._spans = TakenSpans()
        self._labels: WeakKeyDictionary[UntypedStorage, tuple[str, torch.dtype]] = (
            WeakKeyDictionary()
        )
        self.latest: deque[UntypedStorage] = deque(maxlen=MOST_ARGUMENTS)
        """These live on, as torch's allocator keeps a temporary until its kernel has run."""

    def add(self, tensor: Tensor) -> None:
        self.latest.append(storage := tensor.untyped_storage())
        if self._spans.add(tensor):
            self._labels[storage] = f"{format_name(tensor)}{list(tensor.shape)}", tensor.dtype

    @property
    def regions(self) -> list[Region]:
        return [Region(self._labels[storage][0], *it) for storage, it in self._spans.items()]

    def holding(self, address: int) -> Region | None:
        """An address just past one is its own, unless another starts there."""
        regions = self.regions
        inside = (it for it in regions if it.start <= address < it.stop)
        return next(inside, None) or next((it for it in regions if address == it.stop), None)

    def is_exposed(self, region: Region) -> bool:
        return False

    def storage_of(self, region: Region) -> Region:
        for _, storage, _ in self.views([region]):
            return Region(region.name, storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        return region

    def views(self, regions: Container[Region]) -> list[View]:
        """Those that are tensors, each as a vector."""
        views = []
        for storage, extent in self._spans.items():
            name, dtype = self._labels[storage]
            if (region := Region(name, *extent)) in regions:
                first, stop = ((it - storage.data_ptr()) // dtype.itemsize for it in region[1:])
                vector = torch.empty(0, dtype=dtype).set_(storage, first, (stop - first,), (1,))
                views.append(View(vector, storage, region))
        return views


class ExtensionLaunches(CudaLaunches):
    def __init__(self, log: Log, tensors: ProgramTensors) -> None:
        super().__init__(log)
        self._tensors, self._taken = tensors, TakenTensors()
        self.memory = Reachable(self._taken)

    def on_tensor(self, tensor: Tensor) -> None:
        with _without_modes():
            if place_of(tensor) != "host":
                self._taken.add(tensor)

    def launch(self, launch: KernelLaunch) -> None:
        with _without_modes():
            super().launch(launch)

    def settle(self) -> None:
        with _without_modes():
            self._tensors.confirm_unread(living_too=True)

    def stop(self, error: BaseException) -> None:
        """The program goes on, with zeros for the results."""
        if not isinstance(error, Stop):
            return super().stop(error)
        self._log.record.unchecked[str(error)] += 1
        with _without_modes():
            views = self._taken.views(self._taken.regions)
            self._tensors.distrust([it.tensor for it in views if it.storage in self._taken.latest])
        return self._log.save()

    def _run(self, launch: KernelLaunch) -> tuple[Reached, Outcome]:
        reached, outcome = super()._run(launch)
        for view in self._taken.views(reached.regions) if marks.kept else ():
            marks.unmark_written(view.storage, outcome.shadows)
        return reached, outcome

    def _require_reliable(self, reached: Reached) -> None:
        views = self._taken.views(reached.regions)
        if any(it.storage in self._tensors.unreliable for it in views):
            raise Unjudged(UNRELIABLE)

    def _follow(self, scene: CudaScene, reached: Reached, stored: dict[Region, Suspect]) -> None:
        tensors = self._tensors
        for view in self._taken.views(reached.regions):
            blame = partial(scene.suspect, unwritten=view.region.name)
            is_written = view.storage in tensors.allocated and reached.has_changed(view.region)
            tensors.follow_read(view.storage)
            tensors.follow_write(view, stored.get(view.region), blame if is_written else None)
        if tensors.freed:
            tensors.confirm_unread(living_too=False)

    def _cleanse(self, reached: Reached) -> None:
        for view in self._taken.views(reached.regions):
            marks.cleanse(view.tensor)
