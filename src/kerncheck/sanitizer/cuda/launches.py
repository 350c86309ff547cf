"""Takes the launches and faults of host code, and records what each shows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from kerncheck.emulation.cuda.memory import device_memory
from kerncheck.emulation.cuda.receivers import KernelLaunch, Receiver
from kerncheck.emulation.machine.coverage import Coverage
from kerncheck.emulation.machine.memory import name_of
from kerncheck.emulation.machine.steps import Steps
from kerncheck.emulation.ptx.faults import line_of
from kerncheck.emulation.ptx.launch import Outcome
from kerncheck.sanitizer.cuda.reached import Reached, Repeats
from kerncheck.sanitizer.cuda.scene import CudaScene
from kerncheck.sanitizer.findings import Savable, Suspect
from kerncheck.sanitizer.log import Log
from kerncheck.sanitizer.watching import UNLIMITED_STEPS, Watching
from kerncheck.tracing.sites import Site
from kerncheck.tracing.trace import Fault, Region

MOST_COPIED, ALWAYS_COPIED, FIRST_LAUNCHES = 1 << 27, 1 << 18, 4
"""A region of up to the first size is copied before a kernel's first few launches, and one of up
to the second before each."""


class CudaLaunches(Receiver, ABC):
    def __init__(self, log: Log) -> None:
        self._log, self._repeats = log, Repeats()

    def launch(self, launch: KernelLaunch) -> None:
        reached = Reached(self.memory.tensors, self.memory.is_complete)
        if not (outcome := self._repeats.repeat(launch, reached)):
            reached, outcome = self._run(launch)
        self._require_reliable(reached)
        self._log.record.launches[launch.name] += 1
        scene = CudaScene(self._log, launch, lambda: self._capture(launch, reached))
        scene.confirm(outcome.faults)
        if outcome.faults:  # What a fault has left undone is no second one.
            self._cleanse(reached)
        else:
            self._follow(scene, reached, dict(_suspects(scene, outcome)))
        self._log.save_if_due()

    def refuse(self, fault: Fault, site: Site, launch: KernelLaunch | None) -> None:
        CudaScene(self._log, launch).suspect(fault, site).confirm()

    def note(self, text: str) -> None:
        self._log.note(text)

    def _run(self, launch: KernelLaunch) -> tuple[Reached, Outcome]:
        is_early = self._log.record.launches[launch.name] < FIRST_LAUNCHES
        most = MOST_COPIED if is_early or self._repeats.is_worth_keeping(launch) else ALWAYS_COPIED
        reached = Reached(self.memory.tensors, self.memory.is_complete, most)
        for region in launch.image.module.variables.values():
            reached.note(region)
        steps, watcher = Steps(UNLIMITED_STEPS), Watching(launch.name, "block")
        outcome = launch.run(reached, steps, Coverage(), follows_poison=True, watcher=watcher)
        self._repeats.add(launch, reached, outcome)
        return reached, outcome

    def _require_reliable(self, reached: Reached) -> None:
        """Raises `Unjudged` if the launch took what another would have written."""

    def _capture(self, launch: KernelLaunch, reached: Reached) -> Savable | None:
        return None

    @abstractmethod
    def _follow(self, scene: CudaScene, reached: Reached, stored: dict[Region, Suspect]) -> None:
        """`stored` has those that were given poison, each a finding if it reaches a result."""

    @abstractmethod
    def _cleanse(self, reached: Reached) -> None: ...


def _suspects(scene: CudaScene, outcome: Outcome) -> Iterator[tuple[Region, Suspect]]:
    for region, store, load in outcome.poisoned:
        line = line_of(store, load)
        text = f"line {load.line} reads elements that nothing has initialised, "
        text += f"and what {line} stores in {name_of(region)} depends on them"
        yield region, scene.suspect(device_memory.worded(Fault("uninitialised", text, str(load))))
