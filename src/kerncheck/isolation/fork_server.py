"""A process that forks a child on request, so that each child starts at once, in the same state.

multiprocessing has one too, but its children run the caller's `__main__` again, and it cannot
start from a copy of a running process. This module imports little, so a server starts quickly.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn, Self

from kerncheck.isolation.processes import die_with_parent, fork, kill_session

_CALL, _FORK = b"c", b"f"
"""A request is one byte with descriptors attached, so several processes may share one server."""
_MOST_DESCRIPTORS = 8

_PROGRAM = """
import socket, sys
sys.path[:] = {path!a} or sys.path
from kerncheck.isolation import fork_server, memory_tuning
memory_tuning.defer_collection()
fork_server.serve(socket.socket(fileno={requests}))
"""


@dataclass(frozen=True)
class Child:
    """The requester's ends of the pipes to one forked process."""

    connection: Connection
    exit_status: Connection
    """The server sends the status here when the child ends, as `subprocess` would give it."""
    death_pipe: Connection
    """The child dies when this closes, as it does when the requester dies."""

    def close(self) -> None:
        for pipe in (self.connection, self.exit_status, self.death_pipe):
            pipe.close()


class ForkServer:
    """No method waits for the server to be ready. Functions that are sent to it must pickle."""

    def __init__(self, requests: socket.socket, reap: Callable[[], object]) -> None:
        self._requests, self._reap = requests, reap

    @classmethod
    def spawn(cls, environment: Mapping[str, str], path: Sequence[str] = ()) -> Self:
        """A new interpreter, with `path` as its `sys.path` if that is given."""
        ours, theirs = socket.socketpair()
        with theirs:
            program = _PROGRAM.format(path=list(map(str, path)), requests=theirs.fileno())
            process = subprocess.Popen(
                # With -P, no file in the current folder can pass for a module that we import.
                [sys.executable, "-P", "-X", "utf8", "-c", program],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,
            )
        return cls(ours, lambda: threading.Thread(target=process.wait, daemon=True).start())

    @classmethod
    def copy_of_this_process(cls, setup: Callable[[], object]) -> Self:
        """The copy first calls `setup`, which need not pickle."""
        (ours, theirs), (death_read, death_write) = socket.socketpair(), os.pipe()
        if (pid := fork()) == 0:
            try:
                ours.close()
                os.close(death_write)
                die_with_parent(death_read)
                setup()
                serve(theirs)
            finally:
                os._exit(1)
        theirs.close()
        os.close(death_read)

        def reap() -> None:
            kill_session(pid)
            os.close(death_write)
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)

        return cls(ours, reap)

    @property
    def is_alive(self) -> bool:
        """The server never writes to its socket, which is readable only once the server is gone."""
        return self._requests.fileno() >= 0 and not wait([self._requests], 0)

    def preload(self, *modules: str) -> None:
        for module in modules:
            self.call(partial(import_module, module))

    def call(self, function: Callable[[], object]) -> None:
        """Run `function` in the server, to save later children the work. Errors are dropped."""
        ours, theirs = Pipe()
        with ours, theirs, suppress(OSError):
            socket.send_fds(self._requests, [_CALL], [theirs.fileno()])
            ours.send(function)

    def fork(self, main: Callable[..., object], *descriptors: int) -> Child:
        """Run `main(connection, *descriptors)` in a new process that leads its own session."""
        ours, theirs = Pipe()
        (status_read, status_write), (death_read, death_write) = Pipe(False), Pipe(False)
        with theirs, status_write, death_read:
            pipes = [pipe.fileno() for pipe in (status_write, death_read, theirs)]
            socket.send_fds(self._requests, [_FORK], [*pipes, *descriptors])
        ours.send(main)
        return Child(ours, status_read, death_write)

    def close(self) -> None:
        """Children that are running go on."""
        if self._requests.fileno() >= 0:
            self._requests.close()
            self._reap()


def serve(requests: socket.socket) -> NoReturn:
    """The server's main loop. It ends when nobody is left who could send a request."""
    exit_statuses: dict[int, Connection] = {}
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if signals in wait([requests, signals]):
            signals.recv(1024)
            _report_exits(exit_statuses)
            continue
        kind, descriptors, *_ = socket.recv_fds(requests, 1, _MOST_DESCRIPTORS)
        if not kind:
            os._exit(0)
        first, *for_child = descriptors
        if kind == _CALL:
            # What fails here will fail again in a child, which can report it.
            with Connection(first) as connection, suppress(Exception):
                connection.recv()()
        elif pid := fork():
            exit_statuses[pid] = Connection(first)
            for descriptor in for_child:
                os.close(descriptor)
        else:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.close(first)
            for own in (requests, signals, wakeup):
                own.close()
            for requester in exit_statuses.values():
                requester.close()
            _run_child(*for_child)


def _report_exits(exit_statuses: dict[int, Connection]) -> None:
    for pid in list(exit_statuses):
        has_ended, status = os.waitpid(pid, os.WNOHANG)
        if has_ended:
            with exit_statuses.pop(pid) as requester, suppress(OSError):
                requester.send(os.waitstatus_to_exitcode(status))


def _run_child(death_pipe: int, channel: int, *descriptors: int) -> NoReturn:
    status = 1
    try:
        die_with_parent(death_pipe)
        for descriptor in (death_pipe, channel, *descriptors):
            os.set_inheritable(descriptor, False)
        connection = Connection(channel)
        connection.recv()(connection, *descriptors)
        status = 0
    except (EOFError, ConnectionError):  # The requester has gone.
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
