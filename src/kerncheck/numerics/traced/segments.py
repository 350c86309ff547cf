"""Recipes for reductions over runs of rows: `embedding_bag` and `segment_reduce`."""

import math
from typing import Any

import torch
from torch import Tensor

from kerncheck.numerics.traced.recipes import RECIPES, recipe

_SUM, _MEAN, _MAX = range(3)
_REDUCTIONS = {"max": ("amax", -math.inf), "min": ("amin", math.inf), "prod": ("prod", 1)}
"""For each that is no sum, its name in `scatter_reduce` and its identity."""


def _bags(indices: Tensor, offsets: Tensor, padding: int) -> tuple[Tensor, Tensor, Tensor]:
    """The places of the indices that are no padding, the bag of each, and the bags' sizes."""
    places = (indices != padding).nonzero()[:, 0]
    bags = torch.searchsorted(offsets.long().contiguous(), places, right=True) - 1
    return places, bags, bags.bincount(minlength=len(offsets)).clamp(min=1)[:, None]


@recipe
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor | None, ...]:
    if has_last_offset and offsets[-1] != len(indices):
        raise ValueError("the last offset is not the number of indices")
    offsets = offsets[:-1] if has_last_offset else offsets
    places, bags, sizes = _bags(indices, offsets, padding)
    rows, out = table.index_select(0, indices[places]), table.new_zeros(len(offsets), table.size(1))
    if mode == _MAX:
        out = out.scatter_reduce(0, bags[:, None].expand_as(rows), rows, "amax", include_self=False)
    else:
        out = out.index_add(0, bags, rows if weights is None else rows * weights[places, None])
    return out / sizes if mode == _MEAN else out, None, None, None


RECIPES["_embedding_bag_forward_only"] = _embedding_bag


@recipe
def _embedding_bag_backward(*args: Any) -> Any:
    grad, indices, offsets, _, _, maxima, count, by_frequency, mode, sparse, weights, *rest = args
    if sparse or by_frequency:
        return NotImplemented
    places, bags, sizes = _bags(indices, offsets, *rest or [-1])
    out = grad.new_zeros(count, grad.size(1))
    if mode == _MAX:
        filled = bags.bincount().nonzero()[:, 0]
        return out.scatter_add(0, maxima[filled].long(), grad[filled])
    rows = grad[bags] / sizes[bags] if mode == _MEAN else grad[bags]
    rows = rows if weights is None else rows * weights[places, None]
    return out.index_add(0, indices[places], rows)


@recipe
def _embedding_bag_per_sample_weights_backward(*args: Any) -> Tensor:
    grad, table, indices, offsets, _, _, *rest = args
    places, bags, _ = _bags(indices, offsets, *rest or [-1])
    products = (grad[bags] * table[indices[places]]).sum(1)
    return grad.new_zeros(len(indices)).index_copy(0, places, products)  # type: ignore[no-any-return]


def _segments(data: Tensor, lengths: Tensor | None, offsets: Any) -> tuple[Tensor, Tensor, int]:
    """Each element's segment, the segments' lengths, and their axis.

    An element outside the offsets belongs to one more segment, after the others.
    """
    if lengths is not None:
        offsets = torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
    axis, count = offsets.ndim - 1, offsets.size(-1)
    places = torch.arange(data.size(axis)).expand(data.shape[: axis + 1]).contiguous()
    ids = (torch.searchsorted(offsets.long().contiguous(), places, right=True) - 1) % count
    trailing = (..., *[None] * (data.ndim - offsets.ndim))
    return ids[trailing].expand_as(data), offsets.diff()[trailing], axis


@recipe
def segment_reduce(
    data: Tensor,
    how: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    initial: float | None = None,
    **_: Any,
) -> Tensor:
    ids, lengths, axis = _segments(data, lengths, offsets)
    name, identity = _REDUCTIONS.get(how, ("sum", 0))
    shape = (*data.shape[:axis], lengths.size(axis) + 1, *data.shape[axis + 1 :])
    out = data.new_full(shape, identity if initial is None else initial)
    out = out.scatter_reduce(axis, ids, data, name).narrow(axis, 0, lengths.size(axis))
    return out / (lengths if initial is None else lengths.clamp(min=1)) if how == "mean" else out


@recipe
def _segment_reduce_backward(
    grad: Tensor,
    out: Tensor,
    data: Tensor,
    how: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    **_: Any,
) -> Any:
    if how == "prod":
        return NotImplemented
    ids, sizes, axis = _segments(data, lengths, offsets)

    def for_each_element(values: Tensor) -> Tensor:
        spare = values.new_zeros(*values.shape[:axis], 1, *values.shape[axis + 1 :])
        return torch.cat([values, spare], axis).gather(axis, ids)

    if how in ("sum", "mean"):
        return for_each_element(grad if how == "sum" else grad / sizes.clamp(min=1))
    is_chosen = (data == for_each_element(out)) | data.isnan()
    ties = segment_reduce(is_chosen.long(), "sum", lengths=lengths, offsets=offsets)
    return for_each_element(grad / ties.clamp(min=1)).where(is_chosen, 0)
