"""Runs the command line, and waits on processes. A slow machine only makes it take longer."""

import os
import subprocess
import sys
import time
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from unittest import mock

from kerncheck.cli import main
from kerncheck.isolation.fork_server import ForkServer
from kerncheck.isolation.worker_server import NO_SPIN_WAIT, heavy_imports, start_server
from kerncheck.spec.resolve import warm_up

COMMAND = [sys.executable, "-m", "kerncheck"]


def kerncheck(*arguments, folder=None, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=folder,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **environment},
        timeout=300,
        check=False,
    )


def forked(*arguments, is_impatient=False):
    """The same, for tests that are not about what a command loads, or how its process ends.

    It runs in a copy of a process that has the slow imports done, and so do its workers and a
    suite's checks. If it `is_impatient`, imports and first calls get no more time than others.
    """
    words = ["kerncheck", *map(str, arguments)]
    command = partial(_command, words, Path.cwd(), dict(os.environ), is_impatient)
    with TemporaryFile("w+", encoding="utf-8") as out, TemporaryFile("w+", encoding="utf-8") as err:
        with closing(_server().fork(command, out.fileno(), err.fileno())) as child:
            assert child.exit_status.poll(300)
            status = child.exit_status.recv()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(words, status, out.read(), err.read())


@cache
def _server():
    server = ForkServer.spawn({**NO_SPIN_WAIT, **os.environ}, sys.path)
    server.call(partial(start_server, heavy_imports("", with_torch=True)))
    server.preload(__name__, "kerncheck.suites.isolation", "kerncheck.suites.perform")
    server.call(partial(warm_up, with_torch=True))
    return server


def _command(words, folder, environment, is_impatient, connection, out, err):
    os.dup2(out, 1)
    os.dup2(err, 2)
    os.chdir(folder)
    _adopt(environment)
    sys.argv[:] = words
    del sys.modules[__name__]  # A suite would take it for a source of each check.
    mock.patch("kerncheck.suites.isolation.ForkServer", spawn=_copy).start()
    if is_impatient:
        for module in ("worker", "worker_runner"):
            mock.patch(f"kerncheck.isolation.{module}.warm_up_seconds", lambda it: it).start()
        mock.patch("kerncheck.runners.python.trusted.LAZY_IMPORT_SECONDS", 0).start()
    try:
        main()
    except SystemExit as ending:
        sys.stdout.flush()
        os._exit(ending.code)


def _copy(environment):
    return ForkServer.copy_of_this_process(partial(_adopt, environment))


def _adopt(environment):
    os.environ.clear()
    os.environ.update(environment)


def assert_one_line(process, *words):
    assert (process.returncode, process.stdout) == (2, ""), process.stderr
    (line,) = process.stderr.splitlines()
    assert all(word in line for word in words), line


def eventually(holds):
    deadline = time.monotonic() + 200
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False
