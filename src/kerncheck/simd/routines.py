"""Small functions that other machine code calls by address, as an interpreter does its handlers.

A routine takes pointers and returns an i64, and is written like a kernel.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from llvmlite import ir

from kerncheck.simd.control import as_index, tracing_into
from kerncheck.simd.memory import BYTE_POINTER, Pointer
from kerncheck.simd.values import Value, builder, i64, ir_type


def call(routine: Value, *arguments: Pointer) -> Value:
    """Call the routine at an address."""
    b = builder.get()
    function = b.inttoptr(routine.ir, _signature(len(arguments)).as_pointer())
    return Value(b.call(function, [argument.ir for argument in arguments]), i64)


def define(definition: Callable[..., Value]) -> Value:
    """The address of a routine that is compiled along with the kernel being traced."""
    b = builder.get()
    function = _traced(definition, b.module.get_unique_name("routine"), b.module)
    function.linkage = "internal"
    function.attributes.add("noinline")
    return Value(b.ptrtoint(function, ir_type(i64)), i64)


def leave(result: Value | int) -> None:
    """Return from the routine. Nothing may follow in the same `when`."""
    builder.get().ret(as_index(result).ir)


def compile_routine(definition: Callable[..., Value], identity: str) -> int:
    """The address of its machine code. Tracing takes longer than loading, so it is cached on disk.

    Args:
        identity: Differs for any two definitions that differ. See `source_digest`.
    """
    from kerncheck.simd.machine_code import address_of

    trace = partial(_traced, definition, "routine", ir.Module())
    return address_of(trace, f"{identity} {source_digest(__file__)}", optimisation=1)


@cache
def source_digest(*files: str) -> str:
    """Of all the Python source in and below the folders of these files."""
    paths = sorted(path for file in files for path in Path(file).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _traced(definition: Callable[..., Value], name: str, module: Any) -> Any:
    parameters = inspect.signature(definition).parameters
    function = ir.Function(module, _signature(len(parameters)), name)
    with tracing_into(function):
        leave(definition(*map(Pointer, function.args)))
    return function


def _signature(pointers: int) -> Any:
    return ir.FunctionType(ir_type(i64), [BYTE_POINTER] * pointers)
