"""Where a reference has no one value: NaN in its inputs, and the gradient of a tie."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import kerncheck as kc
from kerncheck.numerics.accuracy import Candidate
from kerncheck.numerics.precision import Precision
from kerncheck.numerics.traced import Traced


def with_a_nan(dtype):
    x = torch.arange(32.0).sin().reshape(4, 8).to(dtype)
    x[0, 0] = torch.nan
    return x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "reference",
    [
        lambda x: x * 2,
        lambda x: x.softmax(-1),
        lambda x: F.layer_norm(x, (8,)),
        lambda x: (x @ x.T).relu(),
        lambda x: (x - 5).relu(),
        lambda x: x.amin(-1),
        lambda x: (x * 3).round(),
        lambda x: (x * x / 4).asin().sum(),
    ],
)
def test_an_inputs_nan_must_be_kept(reference, dtype):
    x = with_a_nan(dtype)
    assert kc.verify(reference(x), reference=reference, args=[x])
    assert not kc.verify(reference(x).nan_to_num(), reference=reference, args=[x])


def test_a_check_finds_a_lost_nan():
    def kernel(x):
        return (x * 2).nan_to_num()

    report = kc.check(kernel, reference=lambda x: x * 2, inputs={"x": "N"}, effort=0.05)
    assert "expected nan" in str(report)


def test_a_nan_that_is_multiplied_by_zero_may_be_skipped():
    x, keep = with_a_nan(torch.float32), torch.arange(8) > 0
    skipped = torch.where(keep, x, 0).sum(-1)
    assert kc.verify(skipped, reference=lambda x, keep: (x * keep).sum(-1), args=[x, keep])


def test_a_nan_that_the_reference_makes_is_free_beside_one_of_an_input():
    x = with_a_nan(torch.float32).abs()
    x[1, 1] = -1
    assert kc.verify(x.clamp(min=0).sqrt(), reference=lambda x: x.sqrt(), args=[x])


def passes(reference, x, incoming, gradient):
    @torch.enable_grad()
    def both_passes(x, incoming):
        out = reference(x.requires_grad_())
        return out.detach(), *torch.autograd.grad(out, x, incoming)

    args = {"x": np.float32(x), "incoming": np.float32(incoming)}
    gots = [reference(torch.from_numpy(args["x"])).numpy(), np.float32(gradient)]
    found = Traced(gradients=1).assess_each(
        gots, Candidate(gots[0], both_passes, args, Precision())
    )
    return not any(it.failed for it in found)


TIED = [[2, 0, 2, 2]]
FIRST, LAST, SHARED = [[6, 0, 0, 0]], [[0, 0, 0, 6]], [[2, 0, 2, 2]]
TO_ALL, TO_NONE, TO_ANOTHER = [[6, 0, 6, 6]], [[0, 0, 0, 0]], [[0, 6, 0, 0]]


@pytest.mark.parametrize(
    ("reference", "right"),
    [
        (lambda x: x.amax(-1), [FIRST, LAST, SHARED]),
        (lambda x: x.max(-1).values, [FIRST, LAST, SHARED]),
        (lambda x: x.max()[None], [FIRST, LAST, SHARED]),
        (lambda x: -(-x).min(-1).values, [FIRST, LAST, SHARED]),
        (lambda x: F.max_pool1d(x, 4)[0], [FIRST, LAST]),
    ],
)
def test_the_gradient_of_a_tie_goes_to_one_end_or_is_shared(reference, right):
    assert all(passes(reference, TIED, [6], it) for it in right)
    assert not any(passes(reference, TIED, [6], it) for it in (TO_ALL, TO_NONE, TO_ANOTHER))


def test_either_operand_of_a_tied_maximum_may_get_the_gradient():
    def reference(x):
        return torch.maximum(x[:1], x[1:])

    verdicts = [passes(reference, [1, 1], [6], it) for it in ([6, 0], [0, 6], [3, 3], [6, 6])]
    assert verdicts == [True, True, True, False]


def test_a_check_allows_another_rule_for_ties():
    options = {"inputs": {"x": "4 N"}, "backward": True, "effort": 0.05, "dtypes": ["f32"]}
    kc.check(lambda x: x.max(-1).values, reference=lambda x: x.amax(-1), **options).assert_passed()
