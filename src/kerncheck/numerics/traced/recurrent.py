"""Recipes for oneDNN's LSTM layer. torch itself takes its other recurrent layers apart."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kerncheck.numerics.traced.recipes import recipe


class _Step(NamedTuple):
    h_before: Tensor
    c_before: Tensor
    gates: tuple[Tensor, Tensor, Tensor, Tensor]
    tanh_c: Tensor
    h: Tensor
    c: Tensor


def _steps(
    x: Tensor, w_ih: Tensor, w_hh: Tensor, biases: tuple[Tensor, ...], h: Tensor, c: Tensor
) -> Iterator[_Step]:
    projected, recurrent = sum(biases, x @ w_ih.t()), w_hh.t()
    for now in projected.unbind():
        i, f, g, o = (now + h @ recurrent).chunk(4, -1)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        new = f * c + i * g
        tanh_c = new.tanh()
        yield (step := _Step(h, c, (i, f, g, o), tanh_c, o * tanh_c, new))
        h, c = step.h, step.c


def _in_order(sequence: Tensor, reverse: bool) -> Tensor:
    return sequence.flip(0) if reverse else sequence


@recipe
def mkldnn_rnn_layer(*args: Any) -> tuple[Tensor | None, ...]:
    x, w_ih, w_hh, b_ih, b_hh, h, c, reverse, _, _, _, _, has_biases, *_ = args
    if not h.numel():  # oneDNN would divide by zero, and end the process.
        raise ValueError("an LSTM's state is empty")
    steps = list(_steps(_in_order(x, reverse), w_ih, w_hh, (b_ih, b_hh) * has_biases, h, c))
    return _in_order(torch.stack([it.h for it in steps]), reverse), steps[-1].h, steps[-1].c, None


@recipe
def mkldnn_rnn_layer_backward(*args: Any) -> tuple[Tensor, ...]:
    x, w_ih, w_hh, b_ih, b_hh, h, c, out, _, _, dout, dh, dc, reverse, _, _, _, has_biases, *_ = (
        args
    )
    dout, dh, dc = (
        torch.zeros_like(like) if it is None else it for it, like in ((dout, out), (dh, h), (dc, c))
    )
    x = _in_order(x, reverse)
    steps, each = list(_steps(x, w_ih, w_hh, (b_ih, b_hh) * has_biases, h, c)), []
    for step, own in zip(steps[::-1], _in_order(dout, not reverse).unbind(), strict=True):
        (i, f, g, o), dh = step.gates, dh + own
        dc = dc + dh * o * (1 - step.tanh_c * step.tanh_c)
        di, df = dc * g * i * (1 - i), dc * step.c_before * f * (1 - f)
        each.append(torch.cat([di, df, dc * i * (1 - g * g), dh * step.tanh_c * o * (1 - o)], -1))
        dh, dc = each[-1] @ w_hh, dc * f
    dgates = torch.stack(each[::-1])
    flat, states = dgates.flatten(0, 1), torch.stack([it.h_before for it in steps])
    dw_ih, dw_hh, dbias = flat.t() @ x.flatten(0, 1), flat.t() @ states.flatten(0, 1), flat.sum(0)
    return _in_order(dgates @ w_ih, reverse), dw_ih, dw_hh, dbias, dbias, dh, dc
