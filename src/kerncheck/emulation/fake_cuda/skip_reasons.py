"""Tells an error that is due to the missing GPU from one that is the kernel's fault."""

import mmap
import re
import sys
from ctypes import CDLL
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from traceback import walk_tb
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import NoReturn

from kerncheck._compat.torch import is_cuda_binding
from kerncheck.tracing.blame import blame, original
from kerncheck.tracing.sites import current_site, is_library
from kerncheck.tracing.trace import Unjudged

_GPU_MODULES = re.compile(
    r"(torch\.(cuda|accelerator|utils\.cpp_extension)|numba\.cuda|numba_cuda|cupy\w*|pycuda|cuda)\b"
)
_REGISTERS_DEVICE_CODE = b"__cudaRegisterFatBinary"
"""A symbol of every library that nvcc has put kernels in."""
_LONGEST_DETAIL = 120


def needs_gpu(what: str) -> NoReturn:
    raise Unjudged(f"{current_site()}: {what} needs a GPU")


def skip_reason_for(error: BaseException, on_cuda: bool) -> str | None:
    """Why the kernel is not to blame, if the error would not have come on a machine with a GPU."""
    raised, error = blame(error), original(error)
    is_refusal = raised.deliberate and not isinstance(error, NotImplementedError)
    if is_refusal or not _needs_cuda(error, on_cuda):
        return None
    detail = f"{raised.type}: {raised.message[:_LONGEST_DETAIL]}"
    return f"{raised.site}: needs a GPU or its software ({detail})"


def _needs_cuda(error: BaseException, on_cuda: bool) -> bool:
    """Decided by where the error comes from, and never by its message."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    if any(_GPU_MODULES.match(str(frame.f_globals.get("__name__"))) for frame in frames):
        return True
    if isinstance(error, ImportError):
        # What only the path for CUDA tensors imports is taken for a CUDA extension.
        return on_cuda or bool(_GPU_MODULES.match(error.name or "")) or _is_cuda_binary(error.path)
    if isinstance(error, AttributeError):
        return is_cuda_binding(error.obj, error.name)
    return isinstance(error, RuntimeError) and any(map(_calls_cuda_binary, frames[-1:]))


def _calls_cuda_binary(frame: FrameType) -> bool:
    scope = {} if is_library(frame) else frame.f_globals
    for value in map(scope.get, frame.f_code.co_names):
        if isinstance(value, BuiltinFunctionType):
            value = sys.modules.get(value.__module__)
        if isinstance(value, CDLL) and _is_cuda_binary(value._name):
            return True
        if isinstance(value, ModuleType) and _is_cuda_binary(vars(value).get("__file__")):
            return True
    return False


@cache
def _is_cuda_binary(path: str | None) -> bool:
    if not path or not path.endswith(tuple(EXTENSION_SUFFIXES)) or not Path(path).is_file():
        return False
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(_REGISTERS_DEVICE_CODE) >= 0
