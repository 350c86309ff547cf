"""A refusal comes before the work, and depends on shapes, formats, layouts or attributes."""

import functools

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import kerncheck as kc

check = functools.partial(kc.check, op="abs", effort=0.05, bundles=None, layouts="contiguous")


def crashes_when_long(x):
    return np.abs(x) if x.size < 64 else x.ravel()[x.size]


def wrapped_with_a_cause(x):
    try:
        return crashes_when_long(x)
    except Exception as error:
        raise RuntimeError("launch failed") from error


def wrapped_without_a_cause(x):
    try:
        return crashes_when_long(x)
    except Exception:
        raise NotImplementedError("not supported") from None


def asserts_in_a_handler(x):
    try:
        return crashes_when_long(x)
    except IndexError:
        assert x.size < 64


@pytest.mark.parametrize(
    "kernel", [wrapped_with_a_cause, wrapped_without_a_cause, asserts_in_a_handler]
)
def test_an_exception_raised_while_handling_a_crash_is_that_crash(kernel):
    report = check(kernel, arrays="numpy")
    (finding,) = report.findings
    assert finding.pattern.startswith("IndexError") and not report.counts["declined"]


def test_a_failed_lookup_is_a_way_to_refuse():
    def kernel(x):
        try:
            {16: "small", 64: "large"}[x.shape[-1]]
        except KeyError:
            raise ValueError("no such head size") from None
        return np.abs(x)

    assert "N=16 or 64" in check(kernel, arrays="numpy").domain


def test_an_exception_of_the_callers_does_not_make_a_refusal_a_crash():
    def kernel(x):
        assert x.shape[-1] != 5
        return np.abs(x)

    try:
        raise IndexError
    except IndexError:
        check(kernel, arrays="numpy").assert_passed()


@pytest.mark.parametrize(
    "typo",
    [lambda: nothing, lambda: np.abss, lambda: __import__("nonesuch"), lambda: [].nope],  # noqa: F821
)
def test_a_typo_in_one_format_is_a_crash_with_no_way_around(typo):
    report = check(
        lambda x: typo() if x.dtype == np.float16 else np.abs(x), arrays="numpy", ranks=1
    )
    assert [(it.kind, it.when, it.narrow) for it in report.findings] == [
        ("crash", "the format is f16", "")
    ]


@pytest.mark.parametrize(
    "holds",
    [
        lambda x: not (np.abs(x) > 1e4).any(),
        lambda x: not (x == 0).any(),
        lambda x: not (x < 0).any(),
        lambda x: x.size < 1000 or not (x < 0).any(),
        lambda x: x.shape[-1] % 4 == 0 and not (np.abs(x) > 1e4).any(),
    ],
)
def test_a_refusal_of_finite_values_is_a_crash(holds):
    def kernel(x):
        assert holds(x)
        return np.abs(x)

    (finding, *_) = check(kernel, arrays="numpy", dtypes="f32").findings
    assert "accepted with other values" in finding.pattern


def test_nan_and_infinities_may_be_refused():
    def kernel(x):
        assert np.isfinite(x).all()
        return np.abs(x)

    report = check(kernel, arrays="numpy")
    assert report.passed and "finite values" in report.domain


@pytest.mark.parametrize("feature", [lambda x: x.dtype, lambda x: x.shape, lambda x: x.ndim])
def test_a_refusal_that_goes_away_in_a_fresh_process_is_a_crash(feature):
    planned = []

    def kernel(x):
        planned.append(feature(x))
        if planned[0] != planned[-1]:
            raise ValueError("the plan was made for something else")
        return np.abs(x)

    (finding, *_) = check(kernel, arrays="numpy", ranks=[1, 2], dims={"all": "..40"}).findings
    assert finding.when == "another call comes before it"


@pytest.mark.parametrize("words", ["bad tile on GPU", "CUDA error", "not compiled with CUDA"])
def test_no_words_in_a_message_excuse_a_crash(words):
    def kernel(x):
        torch._assert_async(torch.tensor(x.numel() < 100), words)
        return x.abs()

    assert [it.kind for it in check(kernel, dtypes="f32").findings] == ["crash"]


def test_a_refusal_is_seen_through_a_wrong_guess_of_arrays():
    scope = {}
    exec("def kernel(x):\n assert x.dim() == 1\n return x.abs()", scope)
    assert check(scope["kernel"]).domain[:2] == ["f32, f16, bf16, i64", "1-D"]


@triton.jit
def abs_kernel(x, out, n, HALF: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * 256 + tl.arange(0, 256)
    if HALF:
        at = att  # noqa: F821
    tl.store(out + at, tl.abs(tl.load(x + at, at < n)), at < n)


def launch(x, half=False):
    out = torch.empty_like(x)
    abs_kernel[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), half)
    return out


def test_an_exception_after_a_launch_is_a_crash():
    def kernel(x):
        out = launch(x)
        assert x.dtype == torch.float32
        return out

    assert [it.kind for it in check(kernel, ranks=1).findings] == ["crash"]


def test_a_typo_in_one_format_of_a_triton_kernel_is_a_crash():
    report = check(lambda x: launch(x, x.dtype == torch.float16), ranks=1)
    assert "att is not defined" in report.findings[0].pattern


def test_a_backward_pass_may_refuse_before_its_own_work():
    class Abs(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return launch(x)

        @staticmethod
        def backward(context, gradient):
            assert gradient.dtype == torch.float32
            return gradient * context.saved_tensors[0].sign()

    report = check(lambda x: Abs.apply(x), ranks=1, backward=True)
    assert (report.verdict, report.domain[0]) == ("pass", "f32")


def test_an_exception_after_memory_is_written_is_a_crash():
    def kernel(x, out):
        np.abs(x, out=out)
        assert x.size < 100

    assert [it.kind for it in check(kernel, arrays="numpy").findings] == ["crash"]


def test_torchs_assertion_is_a_refusal():
    def kernel(x):
        torch._assert(x.numel() % 4 == 0, "whole vectors only")
        return x.abs()

    check(kernel).assert_passed()


def test_a_result_that_is_detached_at_some_sizes_is_a_crash():
    report = check(lambda x: (x if x.numel() < 64 else x.detach()).abs(), backward=True, ranks=1)
    assert "not attached" in report.findings[0].pattern
