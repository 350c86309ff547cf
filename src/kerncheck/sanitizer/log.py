"""Keeps this process's record, and a copy of it where the process that reports can read it."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kerncheck.sanitizer.record import LaunchFinding, Record
from kerncheck.sanitizer.settings import Settings

SAVE_SECONDS = 0.5
"""A process that is killed loses the counts of this long, and no finding."""


class Log:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.on_finding: Callable[[str, LaunchFinding], None] = lambda key, finding: None
        self.most_configs = 1
        """Of the autotuners that have run since this was last set."""
        self.begin()

    def begin(self) -> None:
        """Also in the child of a fork, which has a record of its own."""
        self.record, self._saved = Record(), 0.0
        self._path = Path(self.settings.folder, f"{time.time_ns()}-{os.getpid()}.json")

    def note(self, text: str) -> None:
        self.record.notes[text] += 1

    def save(self) -> None:
        self._saved = time.monotonic()
        with suppress(FileNotFoundError):  # The run is over, and this process has outlived it.
            self.record.save(self._path)

    def save_if_due(self) -> None:
        if time.monotonic() > self._saved + SAVE_SECONDS:
            self.save()
