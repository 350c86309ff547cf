"""Where the tensors of a user's own call lie: their strides, and which of them share memory."""

from collections.abc import Mapping
from typing import NamedTuple

from kerncheck.cases.layouts import Geometry
from kerncheck.formats import Array

VECTOR_BYTES = 16
"""Compilers specialise on this alignment, and every allocator gives at least so much."""


class Places(NamedTuple):
    geometries: dict[str, Geometry]
    shared: tuple[tuple[str, ...], ...]
    """The groups of operands that are views of one buffer, from whose start their offsets count."""


def places_of(arrays: Mapping[str, Array]) -> Places:
    """Views share a buffer if their spans of memory overlap or meet."""
    spans = {name: _span(it) for name, it in arrays.items()}
    groups: list[list[str]] = []
    for name in sorted(arrays, key=spans.__getitem__):
        if groups and _continues([arrays[it] for it in groups[-1]], arrays[name]):
            groups[-1].append(name)
        else:
            groups.append([name])
    geometries = {}
    for group in groups:
        start = spans[group[0]][0] // VECTOR_BYTES * VECTOR_BYTES
        for name in group:
            array = arrays[name]
            strides = tuple(it // array.itemsize for it in array.strides)
            geometries[name] = Geometry(strides, (array.ctypes.data - start) // array.itemsize)
    return Places(geometries, tuple(tuple(it) for it in groups if len(it) > 1))


def _continues(group: list[Array], array: Array) -> bool:
    """Separate allocations may meet by chance, so spans that only meet must have one owner."""
    start = _span(array)[0]
    return bool(array.size) and any(
        it.size
        and it.itemsize == array.itemsize
        and start < _span(it)[1] + (_owner(it) == _owner(array))
        for it in group
    )


def _span(array: Array) -> tuple[int, int]:
    reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(min(it, 0) for it in reaches)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def _owner(array: Array) -> int:
    base: object = array
    while getattr(base, "base", None) is not None:
        base = base.base  # type: ignore[attr-defined]
    return base.untyped_storage().data_ptr() if hasattr(base, "untyped_storage") else id(base)
