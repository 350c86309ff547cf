"""The headline is true, and what was asked for is judged."""

import functools
from typing import Literal

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st

import kerncheck as kc

check = functools.partial(kc.check, op="abs", effort=0.05, bundles=None)
PLAIN = {"dtypes": "f32", "layouts": "contiguous"}


def refusing(takes):
    def kernel(x):
        assert takes(x)
        return np.abs(x)

    return kernel


def is_within(domain, x):
    """Reads a headline as a user would, for a matrix."""
    sizes = dict(zip("MN", x.shape, strict=True))
    for words in domain[3:]:
        match words.replace(",", "").replace("=", " = ").replace("<", "").split():
            case ["non-empty"]:
                holds = x.size > 0
            case ["up", "to", most, _]:
                holds = x.size <= int(most)
            case [dim, "a", "power", *_]:
                holds = sizes[dim].bit_count() == 1
            case [dim, "a", "multiple", "of", step]:
                holds = sizes[dim] % int(step) == 0
            case [dim, ">", "=", least]:
                holds = sizes[dim] >= int(least)
            case [dim, "=", most] if "<" in words:
                holds = sizes[dim] <= int(most)
            case [dim, "=", *listed]:
                holds = str(sizes[dim]) in listed
            case ["unless", "declined", "at", site]:
                holds = not site.startswith("test_domain.py:")
        if not holds:
            return False
    return True


RULES = st.sampled_from(
    [
        lambda n, k: n % k == 0,
        lambda n, k: n % k != 1,
        lambda n, k: n <= 8 * k,
        lambda n, k: n >= k,
        lambda n, k: n.bit_count() == 1,
        lambda n, k: n in (k, 4 * k),
    ]
)


def test_no_declined_case_lies_within_the_domain(is_full):
    rules = st.lists(st.tuples(RULES, st.integers(0, 2), st.sampled_from([2, 4, 16])), max_size=2)
    settings(max_examples=15 if is_full else 6)(given(rules)(assert_the_domain_is_true))()


def assert_the_domain_is_true(rules):
    declined = []

    def takes(x):
        is_taken = all(rule((*x.shape, x.size)[axis], k) for rule, axis, k in rules)
        declined.extend([] if is_taken else [x])
        return is_taken

    report = check(refusing(takes), arrays="numpy", ranks=2, **PLAIN)
    assert report.verdict != "fail"
    if report.passed:
        assert not any(is_within(report.domain, x) for x in declined)


@pytest.mark.parametrize(
    ("takes", "words"),
    [
        (lambda x: x.shape[-1] <= 2, "N <= 2"),
        (lambda x: x.shape[-1] in (64, 128), "N=64 or 128"),
        (lambda x: x.shape[-1].bit_count() == 1, "N a power of two"),
        (lambda x: x.size > 0, "non-empty"),
        (lambda x: x.size <= 4096, "up to 4,096 elements"),
        (lambda x: x.ctypes.data % 16 == 0, "not misaligned"),
        (lambda x: x.size % 7 != 3, "unless declined at test_domain.py:22"),
    ],
)
def test_a_refusal_is_in_the_headline(takes, words):
    report = check(refusing(takes), arrays="numpy", dtypes="f32", ranks=2, effort=0.25)
    assert report.passed and words in report.domain
    assert ("power" in words) == ("power" in report.headline)


def test_two_declared_sizes_are_no_power_of_two():
    report = check(np.abs, ranks=1, dims={"N": "1..2"}, **PLAIN)
    assert report.domain == ["f32", "1-D", "contiguous", "N <= 2"]


def test_the_largest_size_that_was_judged_is_stated():
    sizes = []
    report = check(refusing(lambda x: sizes.append(x.size) or True), arrays="numpy", ranks=1)
    assert report.counts["untested"] and report.domain[-1] == f"up to {max(sizes):,} elements"


def test_options_that_narrow_the_claim_are_stated():
    report = check(np.abs, dtypes="f32", layouts="transposed", precision="ftz")
    assert {"contiguous or transposed", "precision ftz"} <= {*report.domain}


@pytest.mark.parametrize(
    ("takes", "options", "doubt"),
    [
        (lambda x: x.flags.c_contiguous, {"layouts": "padded"}, "no padded case passed"),
        (lambda x: True, {"layouts": "transposed", "ranks": 1}, "no transposed case passed"),
        (lambda x: x.ndim == 1, {"ranks": [1, 2]}, "no 2-D case passed"),
        (lambda x: x.flags.c_contiguous, {"example": [np.ones((4, 6), "f4").T]}, "the example"),
        (lambda x: x.flags.c_contiguous, {"example": [np.ones(9, "f4")[::3]]}, "the example"),
    ],
)
def test_what_was_asked_for_must_be_judged(takes, options, doubt):
    report = check(refusing(takes), arrays="numpy", **options)
    assert report.verdict == "inconclusive" and report.doubts[0].startswith(doubt)


def reference(x, negate=False, side: Literal["both", "upper"] = "both", scale=1.0, bias=None):
    return (-x if negate else x).clamp_min(0 if side == "upper" else -1) * scale


def check_flags(kernel):
    return check(kernel, op=None, reference=reference, inputs={"x": "N"}, fail_fast=True, **PLAIN)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, negate=False: reference(x),
        lambda x, side="both": reference(x),
        lambda x, negate=False, side="both": reference(x, negate, "both" if negate else side),
    ],
)
def test_a_references_flags_are_varied(kernel):
    assert check_flags(kernel).verdict == "fail"


def test_its_other_defaults_are_listed():
    report = check_flags(lambda x, negate=False, scale=1.0: reference(x, negate))
    assert report.passed and "scale=1.0" in report.domain
    assert report.untested == ["side", "scale", "bias"]


def test_a_flag_that_changes_what_is_returned_is_left_alone():
    def relu(x, inplace=False, with_mask=False):
        out = torch.relu_(x) if inplace else torch.relu(x)
        return (out, x > 0) if with_mask else out

    report = check(relu, op=None, reference=relu, inputs={"x": "N"}, **PLAIN)
    assert report.passed and report.untested == ["inplace", "with_mask"]


@triton.jit
def rows(x, out, N, WIDE: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(1).to(tl.int64) if WIDE else tl.program_id(1)
    columns = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    at = row * N + columns
    tl.store(out + at, tl.abs(tl.load(x + at, columns < N)), columns < N)


def by_rows(x, wide=True):
    assert x.numel()
    out = torch.empty_like(x)
    rows[triton.cdiv(x.shape[1], 1024), len(x)](x, out, x.shape[1], wide, 1024)
    return out


def check_rows(kernel=by_rows, **options):
    return check(kernel, ranks=2, effort=0.02, **PLAIN, **options)


def test_limits_are_in_the_headline():
    report = check_rows(lambda x: by_rows(x, wide=False))
    assert report.passed and {"grid axis 1 <= 65,535", "offsets < 2^31"} <= {*report.domain}


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"example": [torch.ones(70_000, 2)]}, "fail"),
        ({"dims": {"M": "1..70000"}}, "fail"),
        ({"dims": {"M": "70000.."}}, "fail"),
        ({"dims": {"M": "1..65535"}}, "pass"),
        ({"dims": {"N": "1..70000"}}, "pass"),
    ],
)
def test_a_limit_within_what_was_asked_for_fails(options, verdict):
    assert check_rows(**options).verdict == verdict


def test_declared_sizes_that_wrap_only_together_fail():
    report = check_rows(lambda x: by_rows(x, wide=False), dims={"M": "..4096", "N": "..1000000"})
    assert [it.kind for it in report.findings] == ["launch-limit"]


@triton.jit
def one_row_each(x, out, ROUND_TRIP: tl.constexpr, N: tl.constexpr):
    row = tl.program_id(0) * ROUND_TRIP // ROUND_TRIP
    at = row.to(tl.int64) * N + tl.arange(0, N)
    tl.store(out + at, tl.abs(tl.load(x + at)))


def by_whole_rows(x, round_trip=1):
    out = torch.empty_like(x)
    one_row_each[(len(x),)](x, out, round_trip, x.shape[1])
    return out


def test_a_limit_that_no_card_could_reach_is_dropped():
    assert check_rows(by_whole_rows, dims={"N": 1}).limits
    assert not check_rows(by_whole_rows, dims={"N": 1024}).limits


def test_a_wrap_in_small_tensors_is_no_limit_but_a_failure():
    report = check_rows(lambda x: by_whole_rows(x, 1 << 28), dims={"N": 4})
    assert report.findings[0].case.shapes == {"x": (9, 4)}


@triton.jit
def row_sum(x, out, N):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, 16), tl.arange(0, 16) < N)))


def test_reliance_on_masked_off_lanes_is_in_the_headline():
    def kernel(x):
        row_sum[(1,)](x, out := x.new_empty(()), len(x))
        return out

    options = {"inputs": {"x": "N"}, "dims": {"N": "1..16"}, **PLAIN}
    report = check(kernel, op=None, reference=lambda x: x.sum(), **options)
    assert report.passed and "if masked-off lanes read as 0" in report.domain
    assert "masked" not in check_rows().headline
