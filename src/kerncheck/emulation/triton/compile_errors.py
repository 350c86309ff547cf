"""Runs Triton's front end on a launch, and rewords its errors."""

import ast
from contextlib import nullcontext
from traceback import clear_frames, walk_tb
from typing import Any

from kerncheck._compat import triton as compat
from kerncheck.emulation.triton.bound import Bound
from kerncheck.tracing.blame import Misspelt
from kerncheck.tracing.sites import Site
from kerncheck.tracing.trace import Declined, Unjudged


class CompileError(Exception):
    """The compiler rejects a kernel. Unlike Triton's own error, this says why in its first line."""

    def __init__(self, kernel: Any, error: Any) -> None:
        places = filter(None, map(_own_site, _chain(error)))
        *_, self.site = (
            Site(kernel.fn.__code__.co_filename, compat.definition_line(kernel)),
            *places,
        )
        self.original, cause = error, _root_cause(error)
        if isinstance(cause, compat.StaticAssertionError):
            self.reason = cause.error_message or f"`{ast.unparse(cause.node.args[0])}` is false"
        else:
            self.reason = (
                getattr(cause, "error_message", None) or str(cause) or type(cause).__name__
            )
        super().__init__(f"{self.site} does not compile: {self.reason}")

    @classmethod
    def of(cls, kernel: Any, error: Any) -> BaseException:
        """What a launch raises for Triton's error. A kernel's own static assertion declines."""
        cause = _root_cause(error)
        if isinstance(cause, compat.StaticAssertionError) and _own_site(cause):
            return StaticAssertion(cls(kernel, error))
        if compat.is_block_too_large(_first_error(error)):
            return BlockTooLarge(kernel, error)
        is_misspelt = isinstance(_first_error(error), NameError | AttributeError)
        return (UnknownName if is_misspelt else cls)(kernel, error)


class StaticAssertion(Declined):
    def __init__(self, rejection: CompileError) -> None:
        super().__init__(rejection.reason, rejection.site)
        self.original = rejection.original


class UnknownName(CompileError, Misspelt):
    pass


class BlockTooLarge(CompileError):
    pass


def front_end(
    bound: Bound, options: compat.Options, keeps_constants: bool = False
) -> str | BaseException:
    """The launch's IR, or the exception that the launch is to raise."""
    kernel, target, types = bound.source.kernel, bound.source.target, [it for it, _ in bound.pairs]
    failed_assertions: list[tuple[str, str, int]] = []
    try:
        with compat.unrounded_constants() if keeps_constants else nullcontext():
            arguments = bound.arguments
            return compat.generic_ir(kernel, arguments, types, options, target, failed_assertions)
    except compat.CompilationError as error:
        if isinstance(_first_error(error), MemoryError):
            raise Unjudged(f"{bound.site}: compiling `{bound.name}` ran out of memory") from None
        if failed_assertions:  # The kernel had said that it would not work.
            reason, file, line = failed_assertions[0]
            return Declined(reason, Site(file, line))
        modules = {
            frame.f_globals.get("__name__")
            for frame, _ in walk_tb(_first_error(error).__traceback__)
        }
        if "triton.runtime.driver" in modules:
            return Unjudged(f"{bound.site}: compiling `{bound.name}` needs a GPU")
        rejection = CompileError.of(kernel, error)
        # It is cached, and Triton's bindings report any of their objects that outlive Python.
        for it in (*_chain(error), _first_error(error)):
            clear_frames(it.__traceback__)
        return rejection


def executor_failure(bound: Bound, error: Exception) -> Unjudged:
    """Once a kernel has compiled, an error is not its own."""
    return Unjudged(f"{bound.site}: the executor failed with {error!r}")


def _chain(error: BaseException) -> list[BaseException]:
    """The front end raises an error anew in each function that it is inside of."""
    return [error, *(_chain(error.__cause__) if error.__cause__ else ())]


def _root_cause(error: BaseException) -> Any:
    return _chain(error)[-1]


def _own_site(error: BaseException) -> Site | None:
    """Unless it is in Triton's library."""
    place = compat.place_of(error) if isinstance(error, compat.CompilationError) else None
    return Site(*place) if place and not place[0].startswith(compat.LIBRARY_FOLDER) else None


def _first_error(error: BaseException) -> BaseException:
    """The front end raises its own error `from None` in place of the one that it met."""
    cause = _chain(error)[-1]
    return cause.__context__ if cause.__suppress_context__ and cause.__context__ else cause
