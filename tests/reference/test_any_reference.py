"""References in NumPy, and with steps that have no rule, are judged by noise in their inputs."""

import functools

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import kerncheck as kc

check = functools.partial(kc.check, effort=0.05, layouts="contiguous", bundles=None, fail_fast=True)
NOTE = "has no error rule, and is judged by noise in its inputs"


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assert_tells(reference, right, wrong, *args):
    found = kc.verify(right(*args), reference=reference, args=args)
    assert found and NOTE in found.note
    assert kc.verify(wrong(*args), reference=reference, args=args).mismatches


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def standardised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def test_a_check_against_numpy():
    right, wrong = (
        check(it, reference=softmax, inputs={"x": "M N"})
        for it in (lambda x: torch.softmax(x, -1), lambda x: x.exp() / x.exp().sum(-1, True))
    )
    assert (right.verdict, wrong.verdict) == ("pass", "fail")
    assert f"the reference {NOTE}" in right.notes


def test_numpy_has_its_own_meaning_of_a_method():
    def unbiased(x):
        return (x - x.mean(-1, True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt()

    assert_tells(standardised, lambda x: F.layer_norm(x, [256]), unbiased, normal(4, 256))


def test_cancellation_that_the_reference_avoids_fails():
    def one_pass(x):
        mean = x.mean(-1, True)
        return (x - mean) / ((x * x).mean(-1, True) - mean * mean + 1e-5).sqrt()

    assert_tells(standardised, lambda x: F.layer_norm(x, [64]), one_pass, normal(4, 64) + 1000)


@pytest.mark.parametrize("x", [normal(8, 4096), normal(8, 4096).abs(), torch.full((8, 4096), 0.1)])
def test_any_order_of_a_sum_passes_and_a_narrow_one_fails(x):
    def running(x, dtype=np.float32):
        return torch.tensor(np.cumsum(x.numpy().astype(dtype), -1)[:, -1]).float()

    assert_tells(lambda x: np.sum(x, axis=-1), running, lambda x: running(x, np.float16), x)


def test_silent_tf32_fails():
    def cut(a, b):
        return torch.mm(*((it.view(torch.int32) & -8192).view(it.dtype) for it in (a, b)))

    assert_tells(np.dot, torch.mm, cut, normal(16, 64), normal(64, 32))


def test_a_rounding_may_go_either_way_only_at_a_tie():
    def reference(x):
        return np.rint(x * 10) / 10

    x = torch.arange(-200, 200) / 40
    assert_tells(reference, lambda x: (x / 0.1).round() * 0.1, lambda x: (x * 10).floor() / 10, x)


def test_integer_results():
    def reference(x):
        return np.rint(x / np.abs(x).max() * 127).astype(np.int8)

    def codes(x, rounded=torch.round):
        return rounded(x * (127 / x.abs().max())).char()

    assert_tells(reference, codes, lambda x: codes(x, torch.trunc), normal(4096))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_result_has_the_format_of_the_first_float_unless_it_is_cast(dtype):
    def reference(x):
        return x / np.sqrt(2), np.abs(x).astype(np.float16)

    x = normal(64, dtype=dtype)
    assert kc.verify([x * 0.5**0.5, x.abs().half()], reference=reference, args=[x])


def test_a_write_happens_once():
    def reference(x):
        x += 1
        np.tanh(x, out=x)

    assert_tells(reference, lambda x: (x + 1).tanh(), lambda x: (x + 2).tanh(), normal(64))


@pytest.mark.parametrize(
    "mean", [lambda x: x.mean().item(), lambda x: sum(x.tolist()) / 64, lambda x: x.numpy().mean()]
)
def test_values_that_leave_torch(mean):
    def scaled(x, count=64):
        return x * x.flip(0).sum() / count

    assert_tells(lambda x: x * mean(x), scaled, lambda x: scaled(x, 63), normal(64))


def test_an_operator_with_no_rule_and_its_gradient():
    def reference(a, b):
        return torch.linalg.solve(a.tril(-1) / len(a) + torch.eye(len(a)), b)

    def kernel(a, b, diagonal=-1):
        return torch.linalg.inv(a.tril(diagonal) / len(a) + torch.eye(len(a))) @ b

    options = {"inputs": {"a": "N N; -1..1", "b": "N K"}, "dims": {"N": "1..64"}, "dtypes": "f32"}
    right, wrong = (
        check(it, reference=reference, backward=True, **options)
        for it in (kernel, functools.partial(kernel, diagonal=-2))
    )
    assert (right.verdict, wrong.verdict) == ("pass", "fail")


@torch.library.custom_op("any_reference::doubled_into", mutates_args=["out"])
def doubled_into(x: torch.Tensor, out: torch.Tensor) -> None:
    assert x.dtype == torch.float32
    out.copy_(2 * x.sin())


def test_a_custom_operator_that_writes_and_takes_only_f32():
    def reference(x):
        doubled_into(x, out := torch.zeros_like(x))
        return out

    def halves(x):
        return 4 * (x / 2).sin() * (x / 2).cos()

    assert_tells(reference, halves, lambda x: 1.001 * halves(x), normal(64))


def test_a_wrong_boolean_after_a_rounded_step():
    x = normal(64)
    assert kc.verify(x < 0, reference=lambda x: x.sin() > 0, args=[x]).mismatches
