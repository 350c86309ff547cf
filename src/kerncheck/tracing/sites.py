"""Finds the user's line: in the running stack, in an exception, or in the dump of a crash."""

import os
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePath
from traceback import walk_tb
from types import FrameType
from typing import NamedTuple

LIBRARIES = {"kerncheck", "llvmlite", "ml_dtypes", "numba", "numpy", "scipy", "torch", "triton"}
OUR_KERNELS = (
    "kerncheck.triton_utils",
    "kerncheck.numerics.compare.gpu",
    "kerncheck.kernels.triton",
)
"""These are checked as a user's code would be."""

_OURS, _PYTHONS = PurePath(__file__).parents[2], PurePath(os.__file__).parent
_LIBRARY_ROOT = re.compile(
    rf"^(.*/site-packages|{re.escape(str(_OURS))}(?=/kerncheck/)|{re.escape(str(_PYTHONS))})/"
)


class Site(NamedTuple):
    """A line of source, shown as `file.py:31`. With no file, the line is unknown."""

    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file.rpartition(os.sep)[2]}:{self.line}" if self.file else ""


def is_library_module(name: object, file: str | None = None) -> bool:
    return _is_library(str(name), file)


@lru_cache(maxsize=4096)  # It is asked at each use of torch in a launcher.
def _is_library(name: str, file: str | None) -> bool:
    if name.startswith(OUR_KERNELS):
        return False
    package = name.partition(".")[0]
    is_pythons = file is None or file.startswith((sys.base_prefix, "<frozen"))
    return package in LIBRARIES or (package in sys.stdlib_module_names and is_pythons)


def is_library(frame: FrameType) -> bool:
    return _is_library(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)


def may_be_named(frame: FrameType) -> bool:
    """Not if it is a library's, or in a wrapper of kernels that only passes a launch on."""
    if is_library(frame):
        return False
    is_method = frame.f_code.co_varnames[:1] == ("self",)
    kinds = type(frame.f_locals.get("self")).__mro__ if is_method else ()
    return all(it.__name__ != "KernelInterface" for it in kinds)


def users_frames() -> Iterator[FrameType]:
    """Those that are running, from the innermost."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if may_be_named(frame):
            yield frame
        frame = frame.f_back


def current_site() -> Site:
    """The innermost line that is running, outside the libraries."""
    frame = next(users_frames(), None)
    return Site(frame.f_code.co_filename, frame.f_lineno) if frame else Site()


def error_site(error: BaseException) -> Site:
    """The same, at the time when `error` was raised."""
    steps = [step for step in walk_tb(error.__traceback__) if may_be_named(step[0])]
    return Site(steps[-1][0].f_code.co_filename, steps[-1][1]) if steps else Site()


def crash_site(output: str) -> Site:
    """The same, from the last traceback that `faulthandler` printed in a process's output."""
    dump = output.rpartition("(most recent call first)")[2]
    for escaped, line in re.findall(r'File "(.*)", line (\d+) in', dump):
        file = escaped.encode("ascii", "backslashreplace").decode("unicode_escape")
        module = _LIBRARY_ROOT.sub("", file).removesuffix(".py").replace("/", ".")
        if module.startswith("kerncheck.cli."):  # What follows is what called kerncheck.
            break
        if not (file.startswith("<") or is_library_module(module, file)):
            return Site(file, int(line))
    return Site()
