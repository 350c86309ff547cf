"""Records one call of each launcher, as an example for a suite file."""

import atexit
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from kerncheck._compat.torch import tree_leaves, tree_map_only
from kerncheck.sanitizer.log import Log
from kerncheck.tracing.sites import is_library, users_frames

_LOADER = """\
from pathlib import Path

import torch


def example():
    return torch.load(Path(__file__).with_suffix(".pt"))
"""
_PLAIN = torch.Tensor, torch.dtype, bool, int, float, str, type(None)


@contextmanager
def recording(log: Log) -> Iterator[Callable[[], None]]:
    """Gives the function to call at each launch."""
    if not log.settings.keeps_examples:
        yield lambda: None
        return
    calls: dict[FrameType, dict[str, Any]] = {}

    def watch(frame: FrameType, event: str, _: object) -> None:
        """A launcher may assign to its parameters before it launches."""
        if event == "call" and not is_library(frame) and _name_of(frame):
            calls[frame] = dict(frame.f_locals)
        elif event == "return":
            calls.pop(frame, None)

    def on_launch() -> None:
        if frame := next((it for it in users_frames() if it in calls), None):
            _keep(log, frame, calls[frame])

    outer = sys.getprofile()
    sys.setprofile(watch)
    atexit.register(sys.setprofile, None)  # Or it would run while its module is taken apart.
    try:
        yield on_launch
    finally:
        sys.setprofile(outer)


def _name_of(frame: FrameType) -> str:
    """By which a suite can call it, if it can."""
    name = frame.f_code.co_qualname
    owner, _, method = name.partition(".")
    found = frame.f_globals.get(owner)
    if isinstance(found, type) and issubclass(found, torch.autograd.Function):
        return f"{owner}.apply" if method == "forward" else ""
    return name if callable(found) and not method else ""


def _keep(log: Log, frame: FrameType, given: dict[str, Any]) -> None:
    name, file = _name_of(frame), Path(os.path.relpath(frame.f_code.co_filename))
    module = frame.f_globals["__name__"]
    is_imported = module != "__main__" and (
        frame.f_globals.get("__package__") or ".." in file.parts
    )
    kernel = f"{module if is_imported else file}:{name}"
    parameters = inspect.getargs(frame.f_code)
    names = [it for it in parameters.args if it != "ctx" or not name.endswith(".apply")]
    example: Any = {it: given[it] for it in names}
    leaves = tree_leaves(example)
    is_plain = all(isinstance(it, _PLAIN) for it in leaves) and any(map(torch.is_tensor, leaves))
    if kernel in log.record.entries or not is_plain or parameters.varargs:
        return
    if not frame.f_code.co_kwonlyargcount:  # Then the reference may have names of its own.
        example = tuple(example.values())
    title = f"{file.stem}-{name.removesuffix('.apply')}"
    path = Path(log.settings.bundles or "", "examples", f"{title.replace('-', '_')}.py")
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(tree_map_only(torch.Tensor, torch.Tensor.detach, example), path.with_suffix(".pt"))
    path.write_text(_LOADER)
    log.record.entries[kernel] = (
        f"[checks.{json.dumps(title)}]\n"
        f"kernel = {json.dumps(kernel)}\n"
        f"example = {json.dumps(f'{os.path.relpath(path)}:example')}\n"
        f'# reference = "FILE.py:FUNC"  # It takes {", ".join(names)}.\n'
    )
