"""A random kernel is judged with its own draws, and those are tested."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import kerncheck as kc
from kerncheck.numerics.draws import Distribution

check = functools.partial(kc.check, effort=0.05, layouts="contiguous", bundles=None)
EXAMPLE = Path(__file__).parents[2] / "examples/dropout.py"
INPUTS = {"x": "M N", "p": [0.1, 0.5], "keep": "M N; bernoulli 1-p"}


def dropped(x, p, keep):
    return torch.where(keep, x / (1 - p), 0)


def patterns(kernel, reference=dropped, inputs=INPUTS, **options):
    report = check(kernel, reference=reference, inputs=inputs, fail_fast=True, **options)
    assert report.verdict != "inconclusive"
    return " ".join(it.pattern for it in report.findings)


def objection(distribution, draws):
    return distribution.objection(draws, {}, np.ones(draws.shape, bool))


@given(st.integers(0, 1 << 32), st.integers(1, 40), st.integers(1, 600), st.floats(0, 1))
def test_fair_draws_pass(seed, rows, columns, rate):
    rng, shape, rate = np.random.default_rng(seed), (rows, columns), round(rate, 3)
    assert not objection(Distribution("bernoulli", str(rate)), rng.random(shape) < rate)
    assert not objection(Distribution("uniform"), rng.random(shape, np.float32))
    assert not objection(Distribution("normal"), rng.standard_normal(shape))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda u: u[:1].repeat(8, 0), "the same draws in each row"),
        (lambda u: np.resize(u.flat[:300], u.shape), "repeats its draws 300 elements on"),
        (lambda u: np.stack([u.flat[at : at + 1000] for at in range(8)]), "999 elements on"),
        (lambda u: u * 0.9, "expected 70.0%"),
        (lambda u: np.where(np.arange(8000).reshape(u.shape) < 7872, u, 0), "on end"),
    ],
)
def test_unfair_masks_fail(spoil, said):
    draws = spoil(np.random.default_rng(0).random((8, 1000)))
    assert said in objection(Distribution("bernoulli", "0.7"), draws < 0.7)


def test_torchs_dropout_passes_with_its_gradient():
    assert not patterns(lambda x, p: F.dropout(x, p), backward=True)


def test_the_example_passes_and_fails_if_its_programs_share_a_stream(tmp_path):
    (path := tmp_path / "shared.py").write_text(
        EXAMPLE.read_text().replace("tl.rand(seed, at)", "tl.rand(seed, at % BLOCK)")
    )
    right, wrong = (runpy.run_path(str(it))["dropout"] for it in (EXAMPLE, path))
    assert not patterns(right, backward=True, dtypes="bf16")
    assert "`keep`" in patterns(wrong, dtypes="bf16")


def test_a_missing_scale_and_a_wrong_rate_fail():
    assert "expected" in patterns(lambda x, p: x * (torch.rand(x.shape) >= p))
    assert "expected 90.0%" in patterns(lambda x, p: dropped(x, p, torch.rand(x.shape) < p))


def test_a_backward_pass_that_draws_anew_fails():
    def kernel(x, p):
        other = F.dropout(x, p)
        return F.dropout(x.detach(), p) + (other - other.detach())

    assert "another `keep`" in patterns(kernel, backward=True, dtypes="f32")


def test_a_mask_is_read_through_a_residual():
    def reference(x, residual, p, keep):
        return residual + dropped(x, p, keep)

    inputs = {"residual": "M N", **INPUTS}
    kernel = lambda x, residual, p: residual + F.dropout(x, p)  # noqa: E731
    assert not patterns(kernel, reference, inputs, backward=True)


def test_a_mask_that_the_result_hides_is_returned():
    def reference(x, p, keep):
        return dropped(x.float(), p, keep).sum(-1).to(x.dtype)

    def kernel(x, p):
        keep = torch.rand(x.shape) >= p
        return reference(x, p, keep), keep

    with pytest.raises(kc.UsageError, match="'; returned'"):
        patterns(kernel, reference)
    inputs = INPUTS | {"keep": "M N; bernoulli 1-p; returned"}
    assert not patterns(kernel, reference, inputs, backward=True)
    assert patterns(lambda x, p: (kernel(x, p)[0], kernel(x, p)[1]), reference, inputs)


def test_sampling():
    def reference(logits, u):
        return (logits.float() - (-u.log()).log()).argmax(-1)

    def kernel(logits, rows=None):
        u = torch.rand(rows or len(logits), logits.shape[1]).expand(logits.shape).clone()
        return reference(logits, u), u

    inputs = {"logits": "B V", "u": "B V; uniform"}
    assert not patterns(kernel, reference, inputs)
    one_row = functools.partial(kernel, rows=1)
    assert "`u`" in patterns(one_row, reference, inputs)
    assert "each row" in patterns(one_row, reference, inputs, dims={"V": 64})


@pytest.mark.parametrize("words", ["bernoulli", "bernoulli 2", "returned", "bernoulli q"])
def test_a_bad_rate_is_named(words):
    with pytest.raises(kc.UsageError, match="keep"):
        patterns(F.dropout, inputs=INPUTS | {"keep": f"M N; {words}"})


def seeded(x, p, seed):
    return dropped(x, p, torch.rand(x.shape, generator=torch.Generator().manual_seed(seed)) >= p)


@pytest.mark.parametrize("seed", [lambda: 1, torch.initial_seed], ids=["fixed", "never advanced"])
def test_the_same_mask_in_every_call_fails(seed):
    found = patterns(lambda x, p: seeded(x, p, seed()), dtypes="f32")
    assert "`keep` is the same as in the call before" in found


def test_a_seed_that_is_an_argument_may_stay_the_same():
    assert not patterns(functools.partial(seeded, seed=1), dtypes="f32")
