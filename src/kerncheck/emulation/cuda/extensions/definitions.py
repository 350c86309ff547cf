"""Makes a module, and `torch.ops`' operators, of what an extension defines."""

import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch

from kerncheck._compat.torch import op_schema
from kerncheck.emulation.cuda import host_accesses
from kerncheck.emulation.cuda.extensions.bridge import call_at, refuse, take_refusal
from kerncheck.emulation.cuda.receivers import raise_pending
from kerncheck.tracing.sites import Site, current_site

Exported = tuple[Callable[..., Any], Sequence[str]]
"""A function of C++, and the types of its parameters."""

_Parameter = inspect.Parameter


class Overload(NamedTuple):
    body: Callable[..., Any]
    """It gives `NotImplemented` for arguments that do not suit it."""
    signature: inspect.Signature | None = None


class Function:
    """Host code, which may launch kernels."""

    def __init__(self, name: str, site: Site) -> None:
        self.__name__, self._site = name, site
        self.overloads: list[Overload] = []

    @property
    def __signature__(self) -> inspect.Signature | None:
        return self.overloads[0].signature

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for body, signature in self.overloads:
            try:
                bound = signature.bind(*args, **kwargs) if signature else None
            except TypeError:
                continue
            if bound:
                bound.apply_defaults()
            result = self._run(body, *((bound.args, {}) if bound else (args, kwargs)))
            if result is not NotImplemented:
                return result
        given = ", ".join(type(it).__name__ for it in (*args, *kwargs.values()))
        expected = " or ".join(str(it.signature).replace("'", "") for it in self.overloads)
        raise TypeError(f"{self.__name__}() gets ({given}); expected {expected}")

    def _run(self, body: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        caller = current_site()
        take_refusal()
        try:
            with host_accesses.watching():
                return call_at(caller if caller.file else self._site, body, *args, **kwargs)
        except RuntimeError as error:
            if site := take_refusal():  # With torch's real headers, pybind11 has raised it.
                refuse(str(error), site)
            raise
        finally:
            raise_pending()


class Module(ModuleType):
    """Its type tells a launcher that leads to it from one that has no use for a GPU."""


class Definitions:
    """What `bindings.h` calls. `site` is that of the call that loads the extension."""

    def __init__(self, name: str, site: Site) -> None:
        self.module, self._site = Module(name), site
        self._libraries: dict[str, torch.library.Library] = {}
        self._kernels: list[tuple[str, str, str, Exported]] = []

    def function(self, name: str) -> Function:
        function: Function = vars(self.module).setdefault(name, Function(name, self._site))
        return function

    def add_function(
        self, name: str, exported: Exported, named: Sequence[tuple[str, Sequence[Any]]]
    ) -> None:
        self.function(name).overloads.append(_overload(exported, named))

    def define(self, space: str, schema: str, types: Sequence[str] = (), result: str = "") -> None:
        """A schema that is only a name is inferred from the types."""
        if "(" not in schema:
            schema += f"({', '.join(f'{it} _{at}' for at, it in enumerate(types))}) -> {result}"
        self._library(space).define(schema)

    def implement(self, space: str, name: str, key: str, exported: Exported) -> None:
        self._kernels.append((space, name.partition("(")[0].rpartition("::")[2], key, exported))

    def finish(self) -> None:
        """A kernel may come before its operator's definition, which another file has."""
        for space, name, key, exported in self._kernels:
            packet, _, overload = name.partition(".")
            operator = getattr(getattr(getattr(torch.ops, space), packet), overload or "default")
            named = [
                (it.name, [it.default_value] * it.has_default_value())
                for it in op_schema.of(operator).arguments
            ]
            function = Function(name, self._site)
            function.overloads.append(_overload(exported, named))
            self._library(space).impl(name, function, key or "CompositeExplicitAutograd")

    def _library(self, space: str) -> torch.library.Library:
        if space not in self._libraries:
            self._libraries[space] = torch.library.Library(space, "FRAGMENT")
        return self._libraries[space]


def _overload(exported: Exported, named: Sequence[tuple[str, Sequence[Any]]]) -> Overload:
    """`named` has each parameter's name and any default, or is empty."""
    body, types = exported
    kind = _Parameter.POSITIONAL_OR_KEYWORD if named else _Parameter.POSITIONAL_ONLY
    named = named or [(f"arg{at}", ()) for at in range(len(types))]
    parameters = [
        _Parameter(name, kind, default=next(iter(default), _Parameter.empty), annotation=type_name)
        for (name, default), type_name in zip(named, types, strict=True)
    ]
    # C++ may give a default to a parameter that comes before one without.
    return Overload(body, inspect.Signature(parameters, __validate_parameters__=False))
