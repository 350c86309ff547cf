"""Gives each check a process of its own, which cannot outlive the one that asked for it.

So a check finds nothing that another has left behind: it comes to the same report whichever ran
before it, and its memory goes back when it ends.
"""

import os
import sys
import threading
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from kerncheck.errors import UsageError
from kerncheck.isolation.fork_server import Child, ForkServer
from kerncheck.isolation.memory_tuning import resume_collection
from kerncheck.isolation.supervisor import supervise
from kerncheck.isolation.worker_server import NO_SPIN_WAIT, heavy_imports, start_server
from kerncheck.reports.summary import Entry
from kerncheck.spec.resolve import needs_torch, warm_up
from kerncheck.suites.task import Task

Settings = tuple[tuple[str, str | None], ...]
"""Variables to set in a check's environment, or to remove from it."""

ATTEMPTS = 2
DIED_TWICE = "its process died twice: the machine may have run out of memory"


class Isolation:
    """Any number of threads may use one."""

    def __init__(self) -> None:
        self._servers: dict[tuple[Settings, tuple[str, ...]], ForkServer] = {}
        self._running: set[Child] = set()
        self._lock, self._is_stopped = threading.Lock(), False

    def perform(self, task: Task, resume: bool, settings: Settings = ()) -> Entry:
        for attempt in range(ATTEMPTS):
            with suppress(EOFError, ConnectionError):
                return self._attempt(task, resume or attempt > 0, settings)
        return Entry.error(task.name, DIED_TWICE)

    def stop(self) -> None:
        """Ends the checks that are running, and starts no more."""
        with self._lock:
            self._is_stopped = True
            for child in self._running:
                child.death_pipe.close()
        self.release()

    def release(self) -> None:
        """Ends the fork servers."""
        with self._lock:
            while self._servers:
                self._servers.popitem()[1].close()

    def _attempt(self, task: Task, resume: bool, settings: Settings) -> Entry:
        with self._lock:
            if self._is_stopped:
                raise EOFError
            server = self._server_for(task, settings)
            server.call(partial(warm_up, with_torch=needs_torch(task.spec)))
            self._running.add(child := server.fork(_run_check))
        try:
            child.connection.send((task, resume))
            entry: Entry = child.connection.recv()
            return entry
        finally:
            with self._lock:
                self._running.remove(child)
                child.close()

    def _server_for(self, task: Task, settings: Settings) -> ForkServer:
        # Its workers start with the imports that those of `kerncheck run` have, so reports agree.
        spec = task.spec
        imports = tuple(heavy_imports(spec.kernel.function, task.folder, spec.oracle.NEEDS_TORCH))
        server = self._servers.get((settings, imports))
        if server and server.is_alive:
            return server
        if server:
            server.close()
        variables = {**NO_SPIN_WAIT, **os.environ, **dict(settings)}
        environment = {name: value for name, value in variables.items() if value is not None}
        server = self._servers[settings, imports] = ForkServer.spawn(environment)
        server.call(partial(start_server, imports))  # All of its checks share that one.
        server.preload(__name__, "kerncheck.suites.perform", "ml_dtypes")
        return server


def _run_check(connection: Connection) -> None:
    from kerncheck.suites.perform import perform

    resume_collection()
    task, resume = connection.recv()
    try:
        supervise()
    except UsageError as error:
        entry = Entry.error(task.name, str(error))
    else:
        entry = perform(task, resume)
    sys.stdout.flush()
    connection.send(entry)
