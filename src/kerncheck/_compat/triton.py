"""The parts of Triton that are private or differ between releases. This module imports Triton."""

import ast
import atexit
import re
import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from traceback import walk_tb
from typing import Any, NamedTuple, Protocol

import triton
import triton.language as tl
from triton import JITFunction, knobs

from kerncheck._compat.hooks import Hook, MissingHook

JITCallable = Hook("triton.runtime.jit:JITCallable").value
CompilationError = Hook("triton.compiler.errors:CompilationError").value
StaticAssertionError = Hook("triton.compiler.errors:CompileTimeAssertionFailure").value
active_driver = Hook("triton.runtime:driver._active")
allocator = Hook("triton.runtime._allocation:_allocator")
cache_manager = Hook("triton.runtime.cache:get_cache_manager")

_ir = Hook("triton._C.libtriton:ir").value
_ASTSource = Hook("triton.compiler:ASTSource")
_GPUTarget = Hook("triton.backends.compiler:GPUTarget")
_make_backend = Hook("triton.compiler.compiler:make_backend")
_visit_assert = Hook("triton.compiler.code_generator:CodeGenerator.visit_Assert")
_scalar_constant = Hook("triton.language.semantic:TritonSemantic.scalar_constant")
_create_binder = Hook("triton.runtime.jit:create_function_from_signature")
_find_paths_if = Hook("triton._utils:find_paths_if")
_get_iterable_path = Hook("triton._utils:get_iterable_path")
_validate_block_shape = Hook("triton._utils:validate_block_shape")
_max_block_elements = Hook("triton._utils:TRITON_MAX_TENSOR_NUMEL")

KERNEL_TYPES = (JITFunction, Hook("triton.runtime.interpreter:InterpretedFunction").value)
"""What `@triton.jit` makes, without and with `TRITON_INTERPRET=1`."""

LIBRARY_FOLDER = f"{Path(triton.__file__).parent}/"
CONSTEXPR_ASSERTION = "constexpr: "
"""Begins the message of an assertion in the IR that was false already when it was compiled."""


class LoadedKernel:
    """What launchers call on a `CompiledKernel`, beyond its public attributes."""

    def _init_handles(self) -> None:
        """There is nothing to load."""


class Architecture(Hashable, Protocol):
    """What Triton needs to know of an emulated GPU."""

    @property
    def backend(self) -> str: ...
    @property
    def arch(self) -> int | str: ...
    @property
    def warp_size(self) -> int: ...


@cache
def backend_for(target: Architecture) -> Any:
    """Triton's compiler for it, whose `target` is the `GPUTarget`."""
    return _make_backend(_GPUTarget(target.backend, target.arch, target.warp_size))


def require_compilable(kernel: Any) -> None:
    if not (isinstance(kernel, JITFunction) and isinstance(tl.cdiv, JITFunction)):
        raise MissingHook(
            f"`{kernel.__name__}` was imported under TRITON_INTERPRET=1, and so cannot be "
            "compiled; unset that variable, since kerncheck needs no GPU without it"
        )


def definition_line(kernel: Any) -> int:
    """The line of the file on which `kernel.src` starts: its `def`, below any decorators."""
    lines = enumerate(kernel.raw_src, kernel.starting_line_number)
    return next(number for number, line in lines if re.match(r"\s*def\s", line))


def make_binder(kernel: Any, target: Architecture) -> Any:
    """Triton's own mapping of a launch to (arguments, their (type, hint) pairs, options)."""
    return _create_binder(kernel.signature, kernel.params, backend_for(target))


def place_of(error: Any) -> tuple[str, int] | None:
    """The file and line at which the front end raised one of its errors."""
    for frame, _ in reversed(list(walk_tb(error.__traceback__))):
        generator: Any = frame.f_locals.get("self")
        if hasattr(generator, "begin_line"):
            return generator.file_name, generator.begin_line + getattr(error.node, "lineno", 1)
    return None


def is_block_too_large(error: BaseException) -> bool:
    return any(
        frame.f_code is _validate_block_shape.value.__code__
        and frame.f_locals["numel"] > _max_block_elements.value
        for frame, _ in walk_tb(error.__traceback__)
    )


class Options(NamedTuple):
    parsed: Any
    key: tuple[Any, ...]
    """Those on which the IR of the front end can depend, and the target."""


_FRONT_END_OPTIONS = "debug", "sanitize_overflow", "default_dot_input_precision"


def compiler_options(kernel: Any, given: Mapping[str, Any], target: Architecture) -> Options:
    """Raises what a launch raises for options that the target's compiler does not take."""
    debug = bool(given.get("debug", kernel.debug) or knobs.runtime.debug)
    fixed = {"debug": debug, "enable_fp_fusion": False}
    if not debug:  # Overflow goes unchecked then, but the IR would have the arithmetic for it.
        fixed["sanitize_overflow"] = False
    parsed = backend_for(target).parse_options({**given, **fixed})
    if unknown := given.keys() - vars(parsed).keys():
        raise KeyError(f"Keyword argument {min(unknown)} was specified but unrecognised")
    values = (getattr(parsed, name) for name in _FRONT_END_OPTIONS)
    return Options(parsed, (target.arch, *values, knobs.language.fp32_default))


def generic_ir(
    kernel: Any,
    arguments: dict[str, Any],
    types: list[Any],
    options: Options,
    target: Architecture,
    failed_assertions: list[tuple[str, str, int]],
) -> str:
    """A launch's IR before any pass, since those delete unused loads and merge lines.

    Args:
        failed_assertions: Gains the message, file and line of each false `assert` on constexprs.
    """
    values, backend = list(arguments.values()), backend_for(target)
    paths = _find_paths_if(types, lambda _, name: name == "constexpr")
    constants = {path: _get_iterable_path(values, path) for path in paths}
    source = _ASTSource(kernel, dict(zip(arguments, types, strict=True)), constants)
    source.hash()  # It refuses a kernel that calls a plain Python function.
    functions, context = backend.get_codegen_implementation(options.parsed), _context(target)
    with warnings.catch_warnings(action="ignore"), _for_checking(failed_assertions):
        module = source.make_ir(
            backend.target, options.parsed, functions, backend.get_module_map(), context
        )
    # MLIR prints a module in generic form if it fails verification, as it does with this attribute.
    module.set_attr("generic", _ir.builder(context).get_bool_attr(True))
    return str(module.str())


@contextmanager
def unrounded_constants() -> Iterator[None]:
    """The front end then makes each float constant in f64, and casts it."""

    def scalar_constant(semantic: Any, value: Any, dtype: Any) -> Any:
        if dtype is None or dtype.name not in ("fp16", "bf16", "fp32") or value == 0:
            return original(semantic, value, dtype)
        single = semantic.cast(original(semantic, value, tl.float64), tl.float32)
        return semantic.cast(single, dtype)

    original = _scalar_constant.value
    setattr(*_scalar_constant.location, scalar_constant)
    try:
        yield
    finally:
        setattr(*_scalar_constant.location, original)


@cache
def _context(target: Architecture) -> Any:
    context = _ir.context()
    _ir.load_dialects(context)
    backend_for(target).load_dialects(context)
    return context


atexit.register(_context.cache_clear)  # Triton's bindings report any that outlive Python as leaks.


@contextmanager
def _for_checking(failed_assertions: list[tuple[str, str, int]]) -> Iterator[None]:
    """Keeps lines, and each `assert` on constexprs, which is dropped otherwise. Prints nothing."""

    def visit_assert(generator: Any, node: ast.Assert) -> None:
        test = generator.visit(node.test)
        message = generator.visit(node.msg) if node.msg else ""
        if isinstance(test, tl.tensor):
            tl.core.device_assert(test, message, _semantic=generator.semantic)
        elif not test and not generator.file_name.startswith(LIBRARY_FOLDER):
            reason = str(getattr(message, "value", message)) or ast.unparse(node.test)
            failed_assertions.append(
                (reason, generator.file_name, generator.begin_line + node.lineno)
            )
            generator.builder.create_assert(
                generator.builder.get_int1(False), CONSTEXPR_ASSERTION + reason
            )

    original = _visit_assert.value
    setattr(*_visit_assert.location, visit_assert)
    try:
        with knobs.compilation.scope(), redirect_stdout(None):
            knobs.compilation.disable_line_info = False
            yield
    finally:
        setattr(*_visit_assert.location, original)
