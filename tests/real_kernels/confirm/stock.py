"""Imports FlagGems without kerncheck: on a GPU if there is one, else on Triton's own interpreter.

FlagGems cannot be imported under `TRITON_INTERPRET=1`, so launches are diverted by hand. Its
launchers and kernels run unchanged, each with its first config.
"""

import os
import tempfile
from contextlib import nullcontext
from types import SimpleNamespace

import torch
import triton.language as tl
from triton import JITFunction
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import min_dot_size
from triton.runtime import Autotuner
from triton.runtime.interpreter import GridExecutor, InterpretedFunction, interpreter_builder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def raised(function, *args):
    """The message of the call's error, which is printed too."""
    try:
        function(*args)
    except Exception as error:
        print(str(error).strip().splitlines()[-1])
        return str(error)
    raise SystemExit("not confirmed")


def _pretend_to_have_a_card():
    card = SimpleNamespace(major=9, minor=0, multi_processor_count=132, L2_cache_size=50 << 20)
    os.environ.update(GEMS_VENDOR="nvidia", FLAGGEMS_CACHE_DIR=_cache.name)
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: 1
    torch.cuda.current_device = lambda: 0
    torch.cuda.device = nullcontext
    torch.cuda.get_device_name = lambda *_: "none"
    torch.cuda.get_device_properties = lambda *_: card
    torch.cuda.get_device_capability = lambda *_: (card.major, card.minor)


def _interpret(kernel, *args, grid, warmup, **kwargs):
    sizes = (
        grid(dict(zip(kernel.arg_names, args, strict=False)) | kwargs) if callable(grid) else grid
    )
    if max(sizes[1:], default=0) > 65_535:
        raise RuntimeError(f"CUDA cannot launch a grid of {sizes}")
    InterpretedFunction(kernel.fn).run(*args, grid=sizes, warmup=warmup, **kwargs)


def _call(function, *args, **kwargs):
    """The compiler hands a type to a function as a constant."""
    args = [tl.constexpr(it) if isinstance(it, tl.dtype) else it for it in args]
    return InterpretedFunction(function.fn)(*args, **kwargs)


def _first_config(tuner, *args, **kwargs):
    tuner.configs = tuner.configs[:1]
    return _tuned_run(tuner, *args, **kwargs)


if DEVICE == "cpu":
    _cache = tempfile.TemporaryDirectory()
    _pretend_to_have_a_card()

import flag_gems  # noqa: E402, F401
from flag_gems.utils.libentry import LibEntry, LibTuner  # noqa: E402

if DEVICE == "cpu":
    # The interpreter would take products of any size, and the compiler does not.
    interpreter_builder.codegen_fns["min_dot_size"] = min_dot_size(GPUTarget("cuda", 90, 32))
    JITFunction.run = _interpret
    JITFunction.__call__ = _call
    # The tensors are on the host already, and FlagGems' wrappers of them cannot be copied.
    GridExecutor._init_args_hst = lambda _, args, kwargs: (args, kwargs)
    GridExecutor._restore_args_dev = lambda *_: None
    LibEntry.run = lambda entry, *args, **kwargs: entry.fn.run(*args, **kwargs)
    _tuned_run = Autotuner.run
    Autotuner.run = LibTuner.run = _first_config
