"""Temporary changes to other libraries' objects."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from types import ModuleType
from typing import Any

from kerncheck.tracing.sites import is_library


class Patches(ExitStack):
    """Closing it, or leaving its `with` block, undoes the changes in reverse order."""

    def set(self, owner: object, name: str, value: object) -> None:
        # Not `getattr`: restoring an inherited attribute would leave a copy on the subclass.
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def set_variable(self, name: str, value: str) -> None:
        """Of the environment."""
        if name in os.environ:
            self.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            self.callback(os.environ.pop, name, None)
        os.environ[name] = value

    def set_method(self, owner: type, name: str, function: Callable[..., Any]) -> None:
        """Make `function`, which may be bound already, take the instance as its first argument."""
        self.set(owner, name, lambda *args, **kwargs: function(*args, **kwargs))

    def set_class(self, module: ModuleType, kind: type[ModuleType]) -> None:
        self.callback(setattr, module, "__class__", type(module))
        module.__class__ = kind

    def set_for_users(self, module: ModuleType, replacements: Mapping[str, object]) -> None:
        """Libraries keep the real attributes: torch relies on them, and Numba on their identity."""
        outer = _replacements.get(module, {})
        self.callback(_replacements.__setitem__, module, outer)
        real = vars(module)
        _replacements[module] = outer | {n: (it, real.get(n)) for n, it in replacements.items()}
        base: Any = type(module)
        self.set_class(module, _class_for_users(base, tuple(replacements)))


_replacements: dict[ModuleType, dict[str, tuple[object, object]]] = {}
"""Each with the real attribute that it stands for."""


@cache  # Making a class takes longer than the rest of a small call.
def _class_for_users(base: type[ModuleType], names: tuple[str, ...]) -> type[ModuleType]:
    return type(ModuleType.__name__, (base,), {name: _for_users(name) for name in names})


def _for_users(name: str) -> property:
    """Code that patches the attribute itself, as a test's mock does, gets its own patch."""

    def get(module: ModuleType) -> object:
        replacement, real = _replacements[module][name]
        if vars(module).get(name) is real and not is_library(sys._getframe(1)):
            return replacement
        if name not in vars(module):
            raise AttributeError(name)
        return vars(module)[name]

    def put(module: ModuleType, value: object) -> None:
        replacement, real = _replacements[module][name]
        vars(module)[name] = real if value is replacement else value

    return property(get, put)
