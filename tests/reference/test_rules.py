"""Fused operators and complex numbers: another right algorithm passes, and a wrong one fails."""

import functools
import math

import pytest
import torch
from quality.kernels.fused_chains import FlashAttention
from torch import nn
from torch.nn import functional as F

import kerncheck as kc

QUICK = {"effort": 0.02, "layouts": "contiguous", "bundles": None, "fail_fast": True}
check = functools.partial(kc.check, dtypes="f32", **QUICK)


def verdicts(kernels, reference, inputs, **options):
    reports = [check(it, reference=reference, inputs=inputs, **options) for it in kernels]
    assert not any("noise" in note for it in reports for note in it.notes)
    return [it.verdict for it in reports]


def lstm(x, h, c, w_ih, w_hh, bias):
    weights = [w_ih, w_hh, bias, bias / 2]
    return torch.lstm(x, (h, c), weights, True, 1, 0.0, True, False, False)


def unrolled_lstm(x, h, c, w_ih, w_hh, bias, order=(0, 1, 2, 3)):
    weights, outs = torch.cat([w_ih, w_hh], 1), []
    for now in x:
        gates = F.linear(torch.cat([now[None], h], -1), weights, 1.5 * bias).chunk(4, -1)
        i, f, g, o = (gates[at] for at in order)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        outs.append(h := o.sigmoid() * c.tanh())
    return torch.cat(outs), h, c


@pytest.mark.sample(1)
@pytest.mark.parametrize("backward", [False, True])
def test_lstm(backward):
    inputs = {"x": "3 B I", "h": "1 B H", "c": "1 B H", "w_ih": "4*H I", "w_hh": "4*H H"}
    kernels = unrolled_lstm, functools.partial(unrolled_lstm, order=(1, 0, 2, 3))
    found = verdicts(kernels, lstm, inputs | {"bias": "4*H"}, backward=backward)
    assert found == ["pass", "fail"]


def with_gradients(function):
    def both(*args):
        args = [it.detach().requires_grad_(it.is_floating_point()) for it in args]
        with torch.enable_grad():
            out = function(*args)
            weights = torch.arange(out.numel()).reshape(out.shape).remainder(5).to(out.dtype) + 1
            leaves = [it for it in args if it.requires_grad]
            return out.detach(), *torch.autograd.grad(out, leaves, weights)

    return both


def assert_ruled(function, *args):
    """Its float64 results pass, forward and backward, and each fails once it is a little off."""
    both = with_gradients(function)
    right = [
        it.float() for it in both(*(it.double() if it.is_floating_point() else it for it in args))
    ]
    found = kc.verify(right, reference=both, args=args)
    assert found and not found.note
    for at in range(len(right)):
        assert kc.verify(
            [*right[:at], right[at] * 1.001, *right[at + 1 :]], reference=both, args=args
        ).mismatches


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(kind, bias):
    torch.manual_seed(0)
    layer = kind(5, 6, 2, bias=bias, batch_first=True, bidirectional=True)
    names, weights = zip(*layer.named_parameters(), strict=True)

    def function(x, first):
        state = {n: it.detach().to(x.dtype) for n, it in zip(names, weights, strict=True)}
        return torch.func.functional_call(layer, state | {"weight_hh_l0_reverse": first}, x)[0]

    assert_ruled(function, normal(2, 4, 5), layer.weight_hh_l0_reverse.detach())


INDICES, OFFSETS = torch.tensor([3, 0, 3, 1, 2, 4, 1]), torch.tensor([0, 3, 3, 4, 7])


@pytest.mark.parametrize("padding", [None, 1])
@pytest.mark.parametrize("has_last", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(mode, has_last, padding):
    options = {"mode": mode, "include_last_offset": has_last, "padding_idx": padding}
    assert_ruled(functools.partial(F.embedding_bag, **options), INDICES, normal(5, 6), OFFSETS)


def test_embedding_bag_with_weights():
    def function(table, weights):
        return F.embedding_bag(INDICES, table, OFFSETS, mode="sum", per_sample_weights=weights)

    assert_ruled(function, normal(5, 6), normal(7))


@pytest.mark.parametrize("how", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize(
    "segments",
    [
        {"lengths": torch.tensor([3, 0, 4])},
        {"offsets": torch.tensor([1, 3, 6])},
        {"lengths": torch.tensor([[2, 5]] * 6 + [[7, 0]]), "axis": 1},
    ],
)
def test_segment_reduce(how, segments):
    assert_ruled(lambda x: torch.segment_reduce(x, how, initial=0.25, **segments), normal(7, 7, 2))


def test_bilinear():
    assert_ruled(F.bilinear, normal(3, 4), normal(3, 5), normal(2, 4, 5), normal(2))


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "ihfft", "fft2", "rfft2"])
def test_transforms(name, norm):
    def function(x):
        return torch.view_as_real(getattr(torch.fft, name)(x, norm=norm).resolve_conj())

    assert_ruled(function, normal(6, 15))


@pytest.mark.parametrize(
    "function",
    [
        lambda z: (z * z.conj().roll(1, 0)).imag,
        lambda z: (z / (z + 2j)).abs(),
        lambda z: z.exp().angle(),
        lambda z: (z @ z.mH).real,
        lambda z: z.cumsum(1).sum(0).imag,
        lambda z: torch.polar(z.real, z.imag).real,
        lambda z: z.var(0),
        lambda z: z.clone().mul_(z)[1:].conj().imag,
        lambda z: torch.fft.irfft(z, 9),
    ],
)
def test_complex_steps(function):
    assert_ruled(lambda x: function(torch.view_as_complex(x)), normal(4, 5, 2))


def spectrum(x):
    return torch.fft.rfft(x.float())


def by_matrix(x, sign=-1):
    n = x.shape[-1]
    turns = torch.arange(n)[:, None] * torch.arange(n // 2 + 1) % n
    angles = sign * 2 * math.pi * turns.double() / n
    return torch.complex(x.float() @ angles.cos().float(), x.float() @ angles.sin().float())


def test_a_complex_result():
    kernels = by_matrix, functools.partial(by_matrix, sign=1)
    assert verdicts(kernels, spectrum, {"x": "M N"}, dims={"N": "1..512"}) == ["pass", "fail"]


def rotary(x, angles):
    pairs = torch.view_as_complex(x.float().reshape(len(x), -1, 2).contiguous())
    turned = pairs * torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(turned).flatten(1).to(x.dtype)


def real_rotary(x, angles, sign=1):
    a, b, cos, sin = x[:, ::2].float(), x[:, 1::2].float(), angles.cos(), sign * angles.sin()
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(1).to(x.dtype)


@pytest.mark.sample(1)
@pytest.mark.parametrize("backward", [False, True])
def test_rotary_embedding_in_complex_numbers(backward):
    kernels = real_rotary, functools.partial(real_rotary, sign=-1)
    inputs = {"x": "S 2*D", "angles": "S D; f32"}
    found = verdicts(kernels, rotary, inputs, backward=backward, dtypes="f32,bf16")
    assert found == ["pass", "fail"]


def test_attentions_gradient_may_take_its_inner_product_from_the_result():
    """The values are nearly equal, and the incoming gradient sums to zero, so they cancel."""

    def gradient(attention, q, k, v, incoming):
        with torch.enable_grad():
            return torch.autograd.grad(attention(q.requires_grad_(), k, v), q, incoming)[0]

    def plain(q, k, v):
        return FlashAttention.scores(q, k).softmax(-1) @ v

    q, k, v = 1 + normal(3, 1, 1, 100, 2) / 128
    args = q, k, v, normal(1, 1, 100, 1) * torch.tensor([1, -1])
    got = gradient(FlashAttention.apply, q.clone(), *args[1:])
    reference = functools.partial(gradient, plain)
    assert kc.verify(got, reference=reference, args=args)
    assert not kc.verify(got + 1e-4, reference=reference, args=args)
