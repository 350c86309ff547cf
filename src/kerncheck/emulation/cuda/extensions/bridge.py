"""What an extension's host code calls in Python.

Each call is made from a frame at the user's line of C++. So the fake device and the poisoned
allocations take it for the user's, as they do a launcher in Python, and an error has that line.
"""

import builtins
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import torch

from kerncheck._compat.torch import no_function_modes, op_schema, unpatched_data_ptr
from kerncheck.emulation.cuda import host_accesses
from kerncheck.emulation.cuda.extensions.operators import TORCH_INCLUDE
from kerncheck.emulation.cuda.receivers import current_receiver
from kerncheck.emulation.fake_cuda.places import place_of
from kerncheck.tracing.sites import Site, current_site

INCLUDE = Path(__file__).with_name("include")

_OPTIONS = "dtype", "device", "pin_memory", "requires_grad", "memory_format"
_CALL = "lambda function, /, *args, **kwargs: function(*args, **kwargs)"
_refusals: list[Site] = []
"""The line of the check that has just failed, if one has."""

slice_of = builtins.slice


def call_at(site: Site, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return eval(_code_at(site, _CALL, "eval"), {"__name__": "extension"})(function, *args, **kwargs)


def operate(line: tuple[str, int], name: str, parameters: str, values: Sequence[Any]) -> Any:
    """A `name` that starts with a dot is that of a method in Python; others are operators'."""
    given = dict(zip(parameters.split(), values, strict=True))
    options = given.pop("options", None)
    if name.startswith("."):
        function, count = getattr(torch.Tensor, name[1:]), 1
    else:
        if name.endswith("_out") and "out" in given:
            name, given["out"] = name.removesuffix("_out"), given.pop("out")  # It goes last.
        count = next((at for at, it in enumerate(given) if it in _keywords(name)), len(given))
        # Only Python's own factories are known to the fake device.
        owners = [torch, torch.Tensor] if options else []
        function = next(getattr(it, name) for it in (*owners, torch.ops.aten) if hasattr(it, name))
    positional, named = [*given.values()][:count], [*given.items()][count:]
    named += zip(_OPTIONS, options or (), strict=False)
    keywords = {key: it for key, it in named if it is not None}
    return call_at(_users(line), function, *positional, **keywords)


def address_of(tensor: torch.Tensor) -> int:
    current_receiver().on_tensor(tensor)
    if place_of(tensor) == "cuda":
        with no_function_modes():
            start, size = tensor.untyped_storage().data_ptr(), tensor.untyped_storage().nbytes()
        host_accesses.watch(start, start + size, lambda: f"a tensor of shape {list(tensor.shape)}")
    return int(unpatched_data_ptr(tensor))


def note_refusal(line: tuple[str, int]) -> None:
    _refusals[:] = [_users(line)]


def take_refusal() -> Site | None:
    return _refusals.pop() if _refusals else None


def refuse(message: str, site: Site | None = None) -> NoReturn:
    """Raises what host code has thrown, as a `raise` of the user's own."""
    code = _code_at(site or take_refusal() or current_site(), "raise error", "exec")
    exec(code, {"__name__": "extension", "error": RuntimeError(message)})
    raise AssertionError


def _users(line: tuple[str, int]) -> Site:
    """A line of a header stands for the user's call of the extension."""
    return current_site() if line[0].startswith((str(INCLUDE), str(TORCH_INCLUDE))) else Site(*line)


@cache
def _code_at(site: Site, source: str, mode: str) -> Any:
    return compile("\n" * (site.line - 1) + source, site.file or "<extension>", mode)


@cache
def _keywords(name: str) -> set[str]:
    """The parameters that some overload of an operator takes only by name."""
    packet = getattr(torch.ops.aten, name, None)
    schemas = (op_schema.of(getattr(packet, it)) for it in packet.overloads()) if packet else ()
    return {it.name for schema in schemas for it in schema.arguments if it.kwarg_only}
