"""Draws the inputs of a reference whose values the user has restricted."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kerncheck.cases.case import EXAMPLE, SHAPE_ONLY
from kerncheck.cases.values import MOST_BLANK_INDICES
from kerncheck.errors import OutsideDomain
from kerncheck.formats import FORMATS, Array, widen
from kerncheck.ops.base import edge_values
from kerncheck.ops.base.roles import Draw
from kerncheck.ops.base.structure import Structure
from kerncheck.reference.inputs import Input
from kerncheck.reference.structures.counts import Counts
from kerncheck.reference.structures.sorted import Sorted


def structured(
    inputs: Mapping[str, Input],
    structures: Mapping[str, Structure],
    example: Mapping[str, Array],
    draw: Draw,
) -> dict[str, Any]:
    """The tensors that are fixed or follow a rule, and the scalars that depend on them."""
    drawn: dict[str, Any] = {}
    for name in structures:
        if draw.pattern == SHAPE_ONLY and math.prod(draw.shapes[name]) > MOST_BLANK_INDICES:
            raise OutsideDomain(f"{name} is too large to draw")
        drawn[name] = draw.usual(name)
    for name, it in inputs.items():
        if it.is_fixed:
            if example[name].shape != draw.shapes[name]:
                raise OutsideDomain(f"{name} is fixed, and has the shape {example[name].shape}")
            drawn[name] = example[name]
        elif isinstance(counts := structures.get(it.longest), Counts):
            lengths = counts.lengths(drawn[it.longest], counts.axis.size(draw.sizes))
            drawn[name] = int(lengths.max(initial=0))
    return drawn


def restricted(
    tensors: Mapping[str, Input], example: Mapping[str, Array], draw: Draw
) -> dict[str, Array]:
    """Those that have a range, are masks, or take the example's values in this pattern."""
    drawn = {}
    for name, tensor in tensors.items():
        if draw.pattern == EXAMPLE and name in example:
            drawn[name] = np.resize(example[name], draw.shapes[name])
        elif tensor.range:
            drawn[name] = _within(draw, name, *tensor.range)
        elif tensor.format == "bool":
            drawn[name] = _mask(draw, name)
    return drawn


def mark_patterns(tensors: Mapping[str, Input]) -> Iterator[str]:
    for name, tensor in tensors.items():
        yield from () if tensor.also is None else _all_and_none(name, tensor)


def _all_and_none(name: str, tensor: Input) -> tuple[str, str]:
    return f"only {tensor.also} in {name}", f"no {tensor.also} in {name}"


def marked(tensors: Mapping[str, Input], drawn: Mapping[str, Any], draw: Draw) -> dict[str, Array]:
    """With the value of `also` in a quarter of the elements, in all, or in none."""
    found = {}
    for name, tensor in tensors.items():
        if tensor.also is not None and not tensor.is_fixed:
            usual = drawn[name] if name in drawn else draw.usual(name)
            every, none = _all_and_none(name, tensor)
            is_mark = (np.arange(usual.size) % 4 == 1) | (draw.pattern == every)
            is_mark &= draw.pattern != none
            is_mark = np.sort(is_mark) if isinstance(tensor.structure, Sorted) else is_mark
            mark = np.asarray(tensor.also).astype(usual.dtype)
            found[name] = np.where(is_mark.reshape(usual.shape), mark, usual)
    return found


def _within(draw: Draw, name: str, low: float, high: float) -> Array:
    fmt = FORMATS[draw.formats[name]]
    if not fmt.is_float:
        return np.asarray(draw.rng.integers(int(low), int(high), draw.shapes[name], endpoint=True))
    values, least_in_size = draw.uniform(low, high, name), min(max(low, 0), high)
    if draw.pattern == edge_values.TIES:
        values = draw.among([low, (low + high) / 2, high], name)
    if draw.pattern in (edge_values.SMALL, edge_values.SPREAD):
        powers = draw.uniform(-28, -14 if draw.pattern == edge_values.SMALL else 0, name)
        values = least_in_size + (values - least_in_size) * np.exp2(powers)
    least, most = (widen(fmt.round(*it, saturate=True)) for it in ((low, "up"), (high, "down")))
    return fmt.round(np.clip(values, least, most))


def _mask(draw: Draw, name: str) -> Array:
    """Each row has both values if it can, since either may be the one that masks."""
    if draw.pattern == edge_values.MASKED:
        marked = edge_values.leading(draw, name)
        return np.asarray(marked ^ (draw.rng.random((*marked.shape[:-1], 1)[: marked.ndim]) < 0.5))
    mask = np.asarray(draw.rng.random(draw.shapes[name]) < 0.5)
    if mask.ndim and mask.shape[-1] > 1:
        mask[..., -1] = ~mask[..., 0]
    return mask
