"""A process that shares compilations among children, and ends with the process that started it.

It stays in that process's session, so that a worker whose compiler is at work is not taken to hang.
"""

import atexit
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn

from kerncheck.emulation.triton.back_end import diagnostics
from kerncheck.emulation.triton.back_end.compilation import Compilation
from kerncheck.emulation.triton.back_end.outcome import Outcome

MOST_SECONDS = 120.0
MOST_IN_BACKGROUND = 8
_POLL_SECONDS = 0.01
"""Often enough to show as CPU time while a child only waits, as for another that has its key."""

_PROGRAM = """
import sys
sys.path[:] = {path!a}
from kerncheck.emulation.triton.back_end.server import serve
serve({descriptor})
"""


@dataclass(frozen=True)
class _Request:
    compilation: Compilation
    environment: dict[str, str]
    seconds: float
    is_awaited: bool


class Client:
    """It starts the server on first use, and again if that has gone."""

    def __init__(self) -> None:
        self._server: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._lock = threading.Lock()
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self._disown)

    def compile(self, compilation: Compilation) -> Outcome:
        for _ in range(2):  # The system may have killed the server.
            with self._lock, suppress(EOFError, OSError):
                try:
                    outcome: Outcome = self._send(compilation, is_awaited=True).recv()
                except BaseException:  # Or its reply would be taken for that of the next.
                    self.close()
                    raise
                return outcome
        return Outcome(failure="unanswered", reason="it gets no process to run in")

    def compile_in_background(self, compilation: Compilation) -> None:
        """The outcome only goes to the store."""
        with self._lock, suppress(OSError):
            self._send(compilation, is_awaited=False)

    def close(self) -> None:
        if self._server:
            (process, connection), self._server = self._server, None
            connection.close()
            process.wait()

    def _disown(self) -> None:
        """In a copy of this process, which must not keep the server alive."""
        if self._server:
            process, connection = self._server
            connection.close()
            process.poll()  # It is no child of the copy's, and this makes Python forget it.
        self._server, self._lock = None, threading.Lock()

    def _send(self, compilation: Compilation, is_awaited: bool) -> Connection:
        self._server = self._server or _start()
        connection = self._server[1]
        connection.send(_Request(compilation, dict(os.environ), MOST_SECONDS, is_awaited))
        return connection


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        program = _PROGRAM.format(path=list(map(str, sys.path)), descriptor=theirs.fileno())
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            # It has this process's path, without the start-up hook of `kerncheck sanitize`.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": ""},
            process_group=0,
        )
    return process, ours


class _Child:
    """It compiles one thing at a time, until one fails. A used one is three times as quick."""

    def __init__(self, client: Connection) -> None:
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.connection, theirs = Pipe()
        with theirs:
            self._pid = os.fork()
            if self._pid == 0:
                client.close()
                self.connection.close()
                self._serve(theirs)
        with suppress(OSError):
            os.setpgid(self._pid, self._pid)

    def _serve(self, server: Connection) -> NoReturn:
        try:
            os.setpgid(0, 0)  # ptxas is killed with it.
            os.dup2(self._log.fileno(), 2)
            while request := server.recv():
                os.environ.clear()
                os.environ.update(request.environment)
                self._log.truncate(self._log.seek(0))
                server.send(request.compilation.outcome(self._read_log))
        finally:
            os._exit(0)

    def _read_log(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def start(self, request: _Request) -> None:
        self.request, self._deadline = request, time.monotonic() + request.seconds
        with suppress(OSError):  # If it has died, `finish` will say how.
            self.connection.send(request)

    @property
    def has_finished(self) -> bool:
        return self.connection.poll() or time.monotonic() > self._deadline

    def finish(self) -> Outcome:
        """After any failure, the child is gone."""
        is_late, outcome = not self.connection.poll(), None
        with suppress(EOFError, OSError):
            outcome = None if is_late else self.connection.recv()
        if isinstance(outcome, Outcome) and not outcome.failure:
            return outcome
        log, status = self._read_log(), self.end()
        ending = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        ending = f"it takes over {self.request.seconds:g} s" if is_late else ending
        return outcome or Outcome(**diagnostics.of_log(log, ending, status))

    def end(self) -> int:
        with self.connection, self._log, suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])


class _Server:
    """What is awaited starts at once. The rest takes turns on the cores that are left."""

    def __init__(self, client: Connection) -> None:
        self._client, self._queue = client, deque[_Request]()
        self._busy: list[_Child] = []
        self._idle: list[_Child] = []
        self._spare_cores = min(max((os.cpu_count() or 1) - 1, 1), MOST_IN_BACKGROUND)

    def take_turn(self) -> None:
        connections = [self._client, *(it.connection for it in self._busy)]
        wait(connections, _POLL_SECONDS if self._busy else None)
        for child in [it for it in self._busy if it.has_finished]:
            self._busy.remove(child)
            outcome = child.finish()
            self._idle += [] if outcome.failure else [child]
            if child.request.is_awaited:
                self._client.send(outcome)
        if self._client.poll():
            request = self._client.recv()
            (self._start if request.is_awaited else self._queue.append)(request)
        in_background = sum(not it.request.is_awaited for it in self._busy)
        for _ in range(min(self._spare_cores - in_background, len(self._queue))):
            self._start(self._queue.popleft())
        while len(self._idle) > 1:
            self._idle.pop().end()

    def _start(self, request: _Request) -> None:
        self._busy.append(self._idle.pop() if self._idle else _Child(self._client))
        self._busy[-1].start(request)

    def close(self) -> None:
        for child in (*self._busy, *self._idle):
            child.end()


def serve(descriptor: int) -> NoReturn:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))  # A cap was for one call of a kernel.
    server = _Server(Connection(descriptor))
    try:
        while True:
            server.take_turn()
    finally:
        server.close()
        os._exit(0)
