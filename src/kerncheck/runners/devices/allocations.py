"""Poisons and guards the memory that a kernel allocates without initialising it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from kerncheck.cases.layouts import Geometry
from kerncheck.cases.memory import Arena, bits, poison
from kerncheck.formats import FORMATS, Array, Format
from kerncheck.ops.base.form import Shape
from kerncheck.tracing.patches import Patches
from kerncheck.tracing.sites import current_site

MOST_GUARDED = 64
"""A kernel that allocates in a loop gets poison every time, but guards only so often."""

_FORMATS = {fmt.type_name: fmt for fmt in FORMATS.values()}


@dataclass
class Allocations:
    """What the kernel allocated in one call, each with the line that did it."""

    arenas: list[tuple[Arena, str]] = field(default_factory=list)

    def allocate(self, fmt: Format, shape: Shape, strides: tuple[int, ...]) -> Arena | None:
        if len(self.arenas) >= MOST_GUARDED or 0 in shape:
            return None
        arena = Arena(fmt, shape, Geometry(strides), poison(fmt, "unwritten"))
        self.arenas.append((arena, str(current_site())))
        return arena

    def poison_numpy(self, patches: Patches) -> None:
        """Make `np.empty` and `np.empty_like` give poison, until the patches are undone."""
        names = "empty", "empty_like"
        patches.set_for_users(np, {name: partial(self._empty, vars(np)[name]) for name in names})

    def _empty(self, allocator: Callable[..., Array], /, *args: Any, **kwargs: Any) -> Array:
        fresh = allocator(*args, **kwargs)
        fmt = _FORMATS.get(fresh.dtype.name) if fresh.dtype.isnative else None
        if fmt is None or type(fresh) is not np.ndarray:
            return fresh
        strides = tuple(stride // fresh.itemsize for stride in fresh.strides)
        if arena := self.allocate(fmt, fresh.shape, strides):
            return arena.array
        bits(fresh)[...] = poison(fmt, "unwritten")
        return fresh
