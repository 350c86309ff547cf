"""Copies a launch as it was before it ran, and saves it as a bundle."""

import hashlib
import json
import linecache
import math
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import triton.language as tl
from torch import Tensor

from kerncheck._compat.triton import JITCallable
from kerncheck.emulation.machine.memory import Extent, contents
from kerncheck.emulation.triton.bound import Bound, settings
from kerncheck.reports.text import clipped
from kerncheck.sanitizer import marks
from kerncheck.sanitizer.launcher import Ran
from kerncheck.sanitizer.manifest import (
    MANIFEST,
    MARKS,
    MOST_KEPT,
    VERSION,
    Buffer,
    Function,
    Manifest,
    Value,
    View,
)
from kerncheck.sanitizer.settings import Settings
from kerncheck.sanitizer.spans import format_name, span
from kerncheck.storage.atomic import save_folder
from kerncheck.tracing.trace import Region

ALIGNMENT = 16
"""Triton compiles for whether an address is a multiple of this."""


class Capture:
    """Raises `TypeError` for an argument that it cannot keep."""

    def __init__(
        self, bound: Bound, grid: tuple[int, ...], ran: Ran | None, run: Settings, unwritten: str
    ) -> None:
        self._files: dict[str, bytes] = {}
        self._extents = _extents(_tensors(list(bound.arguments.values())))
        self._manifest = Manifest(
            VERSION,
            self._function(bound.source.kernel),
            list(map(int, grid)),
            {name: self._value(it) for name, it in bound.arguments.items()},
            {name: self._value(it) for name, it in bound.options.items()},
            [self._buffer(at, it, ran) for at, it in enumerate(self._extents.values())],
            run.target,
            run.back_end,
            unwritten,
        )

    def save(self, parent: Path) -> Path:
        files = self._files | {
            MANIFEST: f"{json.dumps(asdict(self._manifest), indent=1)}\n".encode()
        }
        return save_folder(parent, self._manifest.kernel.name.rpartition(".")[2], files)

    def _value(self, value: Any) -> Value:
        if isinstance(value, tl.constexpr):
            return replace(self._value(value.value), is_constexpr=True)
        if isinstance(value, float) and not math.isfinite(value):
            return Value(number=str(value))
        if isinstance(value, bool | int | float | str | None):
            return Value(value)
        if isinstance(value, tl.dtype):
            return Value(dtype=value.name)
        if isinstance(value, JITCallable):
            return Value(function=self._function(value))
        if isinstance(value, tuple | list):
            return Value(items=[*map(self._value, value)], fields=getattr(value, "_fields", None))
        if isinstance(value, Tensor):
            return Value(tensor=self._view(value))
        if is_dataclass(value) and hasattr(value, "block_shape"):
            return Value(
                descriptor={it.name: self._value(vars(value)[it.name]) for it in fields(value)}
            )
        if hasattr(value, "data_ptr") and (bases := _tensors([value])):
            offset = value.data_ptr() - span(bases[0])[0]
            return Value(dtype=str(value.dtype), tensor=self._view(bases[0]), pointer=offset)
        raise TypeError(f"it takes a {type(value).__name__}")

    def _view(self, tensor: Tensor) -> View:
        storage = id(tensor.untyped_storage())
        offset = span(tensor)[0] - self._extents[storage][0] // ALIGNMENT * ALIGNMENT
        number = [*self._extents].index(storage)
        return View(number, offset, str(tensor.dtype), [*tensor.shape], [*tensor.stride()])

    def _function(self, kernel: Any) -> Function:
        function = kernel.fn
        file = function.__code__.co_filename
        text = "".join(linecache.getlines(file)).encode()
        self._files[copy := f"source-{hashlib.sha256(text).hexdigest()[:8]}.py"] = text
        package = function.__globals__.get("__package__") or ""
        return Function(str(Path(file).absolute()), function.__qualname__, package, copy)

    def _buffer(self, number: int, extent: Extent, ran: Ran | None) -> Buffer:
        start, stop = extent
        lead = start % ALIGNMENT
        own = [uses for view, uses in ran.views if start <= view.region.start < stop] if ran else []
        is_read = any(it.reads or it.updates for it in own)
        if stop - start > MOST_KEPT or not is_read:
            return Buffer(lead + stop - start, is_poison=bool(own) and not is_read)
        values = np.concatenate([np.zeros(lead, np.uint8), contents(Region("", start, stop))])
        for (first, last), before in ran.initial.items() if ran else ():
            if start <= first and last <= stop:
                values[lead + first - start : lead + last - start] = before
        self._files[file := f"buffer{number}.bin"] = values.tobytes()
        for view, _ in ran.views if ran else ():
            if start <= view.region.start < stop and view.storage in marks.kept:
                own_marks = marks.kept[view.storage][start - view.storage.data_ptr() :]
                self._files[file + MARKS] = bytes(lead) + own_marks[: stop - start].tobytes()
        return Buffer(len(values), file)


def described(value: Any) -> str:
    """As `f32[4, 8] strides [8, 1]`."""
    if isinstance(value, tuple):
        return f"({', '.join(map(described, value))})"
    if not isinstance(value, Tensor) and (bases := _tensors([value])):
        return f"{type(value).__name__} of {described(bases[0])}"
    if isinstance(value, Tensor):
        return f"{format_name(value)}{list(value.shape)} strides {list(value.stride())}"
    return clipped(str(settings({"": value})[""]), 60)


def _tensors(values: list[Any]) -> list[Tensor]:
    """With those inside tuples, descriptors and pointers' wrappers."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, tuple):
            found += _tensors([*value])
        else:
            found += [
                it for it in getattr(value, "__dict__", {}).values() if isinstance(it, Tensor)
            ]
    return found


def _extents(tensors: list[Tensor]) -> dict[int, Extent]:
    """By storage, the part that its views reach."""
    extents: dict[int, Extent] = {}
    for tensor in tensors:
        start, stop = span(tensor)
        low, high = extents.get(storage := id(tensor.untyped_storage()), (start, stop))
        extents[storage] = (min(low, start), max(high, stop)) if start else (low, high)
    return extents
