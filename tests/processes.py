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
    """The same, in a copy of a process that has the slow imports done, as its workers' server has.

    For `run` and `replay`, where what they load is not under test. If it `is_impatient`, imports
    and first calls get no more time than other calls.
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
    server.preload(__name__, "kerncheck.pipeline")
    server.call(partial(warm_up, with_torch=True))
    return server


def _command(words, folder, environment, is_impatient, connection, out, err):
    os.dup2(out, 1)
    os.dup2(err, 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[:] = words
    if is_impatient:
        for module in ("worker", "worker_runner"):
            mock.patch(f"kerncheck.isolation.{module}.warm_up_seconds", lambda it: it).start()
        mock.patch("kerncheck.runners.python.trusted.LAZY_IMPORT_SECONDS", 0).start()
    try:
        main()
    except SystemExit as ending:
        sys.stdout.flush()
        os._exit(ending.code)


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
