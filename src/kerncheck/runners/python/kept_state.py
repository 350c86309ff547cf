"""Tells whether a kernel's Python code keeps anything from one call for the next."""

import functools
import itertools
import math
import sys
from collections import deque
from contextlib import suppress
from types import FunctionType
from typing import Any

import numpy as np

from kerncheck.runners.python.outputs import contents
from kerncheck.runners.python.reachability import Reachable

_CACHED = type(functools.cache(id))
MOST_WEIGHTS = 1 << 20
"""A larger parameter is taken to stay as it is, since reading it would take a copy."""


class KeptState:
    """The objects that a kernel leads to, and what each holds now."""

    def __init__(self, kernel: object) -> None:
        self._kernel = kernel
        self._objects = Reachable.of(kernel).objects  # Kept alive, so that no id is used again.
        self._held = {key: _held_by(it) for key, it in self._objects.items()}

    @property
    def has_changed(self) -> bool:
        return KeptState(self._kernel)._held != self._held


def _held_by(thing: Any) -> object:
    """What can change in it, other than the objects that `Reachable` finds there."""
    kind = type(thing)
    if issubclass(kind, dict | list | set | deque):
        return len(thing)
    if kind.__name__ == "Parameter" and math.prod(getattr(thing, "shape", ())) > MOST_WEIGHTS:
        return None
    if issubclass(kind, (np.ndarray, getattr(sys.modules.get("torch"), "Tensor", np.ndarray))):
        with suppress(Exception):  # It may have no values that can be read.
            return hash(*contents([thing]))
    if kind is FunctionType:
        return [(id(it), _held_by(it)) for it in vars(thing).values() if not callable(it)]
    if kind is _CACHED:
        return thing.cache_info().misses
    return repr(thing) if kind in (itertools.count, bytearray) else None
