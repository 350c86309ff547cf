"""Checks the launches of this process. torch and Triton are patched only once they are imported."""

import atexit
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from kerncheck.emulation.targets import targeting
from kerncheck.sanitizer.record import LaunchFinding, Record
from kerncheck.sanitizer.settings import Settings
from kerncheck.tracing.imports import on_import
from kerncheck.tracing.patches import Patches

if TYPE_CHECKING:
    from kerncheck.sanitizer.launches import Launches
    from kerncheck.sanitizer.poison import PoisonedTensors

SAVE_SECONDS = 0.5
"""A process that is killed loses the counts of this long, and no finding."""


class Session(Patches):
    active: ClassVar[list["Session"]] = []

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.tensors: PoisonedTensors
        self.launches: Launches | None = None
        self.on_finding: Callable[[str, LaunchFinding], None] = lambda key, finding: None
        self.most_configs = 1
        """Of the autotuners that have run since this was last set."""
        self.begin_record()

    def __enter__(self) -> Self:
        Session.active.append(self)
        self.callback(Session.active.remove, self)
        self.enter_context(targeting(self.settings.target))
        for name, value in self.settings.environment.items():
            self.set_variable(name, value)
        self.set(os, "_exit", _settling(os._exit))  # As the children of `multiprocessing` end.
        self.enter_context(on_import("torch", self._stand_in_for_cuda))
        self.enter_context(on_import("triton.knobs", self._ignore_the_interpreter))
        self.enter_context(on_import("triton", self._check_launches))
        return self

    def __exit__(self, *details: Any) -> bool:
        try:
            self.settle()
        finally:
            super().__exit__(*details)
        return False

    def begin_record(self) -> None:
        self.record, self._saved = Record(), 0.0
        self._path = Path(self.settings.folder, f"{time.time_ns()}-{os.getpid()}.json")

    def use_config(self, config: int) -> None:
        self.settings = replace(self.settings, config=config)
        os.environ.update(self.settings.environment)
        if self.launches:
            self.launches.intercept()

    def settle(self) -> None:
        """At the end of a program or a test, when what is still in doubt is a finding."""
        if self.launches:
            self.launches.settle()
        self.save()

    def save(self) -> None:
        self._saved = time.monotonic()
        with suppress(FileNotFoundError):  # The run is over, and this process has outlived it.
            self.record.save(self._path)

    def save_if_due(self) -> None:
        if time.monotonic() > self._saved + SAVE_SECONDS:
            self.save()

    def excuses(self, error: BaseException) -> str:
        """Records an error that only the lack of a GPU has caused, and gives its reason."""
        from kerncheck.emulation.fake_cuda.skip_reasons import skip_reason_for
        from kerncheck.tracing.trace import Stop

        reason = str(error) if isinstance(error, Stop) else skip_reason_for(error, on_cuda=False)
        if reason:
            self.record.unchecked[reason] += 1
        return reason or ""

    def _stand_in_for_cuda(self) -> None:
        from kerncheck.sanitizer import stand_in

        self.tensors = stand_in.for_torch(self, lambda note: self.record.notes.update([note]))

    def _ignore_the_interpreter(self) -> None:
        from kerncheck.runners.triton_interpret import ignore_triton_interpret

        ignore_triton_interpret(self)

    def _check_launches(self) -> None:
        from kerncheck.sanitizer import inductor, stand_in
        from kerncheck.sanitizer.launches import Launches

        stand_in.for_triton(self, lambda note: self.record.notes.update([note]))
        self.launches = self.enter_context(Launches(self))
        inductor.run_saved_code(self, self.launches.choose)


def join() -> None:
    """As a process starts, if it is part of a sanitized run. The session lasts until it ends."""
    if not (settings := Settings.inherited()):
        return
    session, print_error = Session(settings).__enter__(), sys.excepthook

    def on_error(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        session.excuses(error)
        print_error(kind, error, traceback)

    sys.excepthook = on_error


def _settle_all() -> None:
    for session in Session.active:
        session.settle()


def _settling(end: Callable[[int], NoReturn]) -> Callable[[int], NoReturn]:
    def settle_and_end(status: int) -> NoReturn:
        try:
            _settle_all()
        finally:
            end(status)

    return settle_and_end


atexit.register(_settle_all)
os.register_at_fork(after_in_child=lambda: [it.begin_record() for it in Session.active])
