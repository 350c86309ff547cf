"""Describes example arguments as inputs. Equal sizes are one dimension until shown otherwise."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kerncheck.errors import UsageError
from kerncheck.formats import Array, as_numpy, format_of, is_tensor
from kerncheck.ops.base.form import Shape
from kerncheck.reference.callee import Callee
from kerncheck.reference.dimensions import unused_names
from kerncheck.reference.inputs import Input, item_name
from kerncheck.reference.partial_op import Sizes

NAMES = {1: "N", 2: "MN", 3: "BMN", 4: "ABMN"}


def named(callee: Callee, example: object) -> dict[str, Any]:
    if isinstance(example, Mapping):
        return dict(example)
    values = list(example) if isinstance(example, tuple | list) else [example]
    names = [*callee.parameters, *(f"x{at}" for at in range(len(callee.parameters), len(values)))]
    return dict(zip(names, values, strict=False))


def inputs_like(example: Mapping[str, Any]) -> tuple[dict[str, Input], Sizes, list[str]]:
    """The inputs, the size of each of their dimensions, and the example's float formats."""
    tensors = {name: it for name, it in flat(example).items() if is_tensor(it)}
    if not tensors:
        raise UsageError("example holds no tensor; expected the arguments of one call")
    axes, sizes = _axes({name: tuple(it.shape) for name, it in tensors.items()})
    formats = {name: format_of(it.dtype) for name, it in tensors.items()}
    floats = [it.name for it in formats.values() if it.is_float and it.bits > 8][:1]
    learnt = [name for name, it in tensors.items() if getattr(it, "requires_grad", False)]
    inputs = {
        n: Input() if n in tensors else Input.among(n, [it]) for n, it in flat(example).items()
    }
    for name, tensor in tensors.items():
        fmt = None if formats[name].name in floats else formats[name].name
        inputs[name] = Input(axes[name], format=fmt, has_gradient=name in (learnt or tensors))
        if formats[name].dtype.kind in "iu" and not getattr(tensor, "is_meta", False):
            inputs[name] = _of_integers(inputs[name], as_numpy(tensor))
    for name, value in example.items():
        for item in _items(name, value):
            inputs[item] = replace(inputs[item], in_list=name)
    return inputs, sizes, floats


def flat(example: Mapping[str, Any]) -> dict[str, Any]:
    """With each tensor of a list under a name of its own."""
    parts = (_items(name, it) or {name: it} for name, it in example.items())
    return {name: it for part in parts for name, it in part.items()}


def _items(name: str, value: object) -> dict[str, Any]:
    if isinstance(value, list | tuple) and any(map(is_tensor, value)):
        return {item_name(name, at): it for at, it in enumerate(value)}
    return {}


def _of_integers(known: Input, values: Array) -> Input:
    """One negative value among others that are not is a mark, as -100 is among labels."""
    distinct = np.unique(values).tolist() or [0]
    also = distinct.pop(0) if len(distinct) > 1 and distinct[0] < 0 <= distinct[1] else None
    return replace(known, range=(distinct[0], distinct[-1]), also=also)


def _axes(shapes: Mapping[str, Shape]) -> tuple[dict[str, str], dict[str, int]]:
    widest = max(shapes.values(), key=len)
    supply = unused_names([], NAMES.get(len(widest), ""))
    # A batch of one is still a batch.
    has_batch = len(widest) > 1 and all(
        it[0] == 1 for it in shapes.values() if len(it) == len(widest)
    )
    dims: dict[int, str] = {}
    for size in (*widest, *itertools.chain(*shapes.values())):
        if size not in dims and (size > 1 or (has_batch and not dims)):
            dims[size] = next(supply)

    def axis(shape: Shape, at: int) -> str:
        is_dim = shape[at] > 1 or (has_batch and at == 0 and len(shape) == len(widest))
        return dims[shape[at]] if is_dim else str(shape[at])

    axes = {name: " ".join(axis(it, at) for at in range(len(it))) for name, it in shapes.items()}
    return axes, {dim: size for size, dim in dims.items()}
