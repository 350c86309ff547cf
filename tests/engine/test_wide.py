"""A rerun in a wider format tells logic from rounding, and `slack` widens the budget."""

import functools

import pytest
import torch
from quality.kernels import torch_rearranged as specimens
from torch.nn import functional as F

import kerncheck as kc

check = functools.partial(kc.check, effort=0.05, layouts="contiguous", bundles=None)


def against(oracle, kernel, **options):
    return check(kernel, reference=oracle[0], inputs=oracle[1], **options)


def test_a_rearrangement_passes_with_a_note_unless_it_is_forbidden():
    kernel = specimens.scan_less_its_own_element
    report = against(specimens.SCAN, kernel, dtypes="f32")
    assert report.passed and any("rounds in other places" in it for it in report.notes)
    strict = against(specimens.SCAN, kernel, dtypes="f32", precision="as-written", fail_fast=True)
    assert strict.verdict == "fail"


def test_a_kernel_that_cannot_be_rerun_may_rearrange_but_not_err():
    def verdict(rate):
        def kernel(x):
            return rate * torch.from_numpy(x.numpy().cumsum(-1)) - x

        return against(specimens.SCAN, kernel, dtypes="f32", fail_fast=True).verdict

    assert (verdict(1), verdict(1.0001)) == ("pass", "fail")


def test_a_rearrangement_passes_where_an_expanded_input_is_small_by_chance():
    options = {"dtypes": "f32", "layouts": "expanded", "seed": 4}
    against(specimens.AVERAGE, specimens.average_by_one_product, **options).assert_passed()


def test_a_bias_that_comes_of_one_shared_scale_passes():
    options = {"dtypes": "f16", "dims": {"M": 128, "K": 218, "N": 1}, "seed": 7}
    against(specimens.INT4, specimens.int4_scaled_before_the_zero_point, **options).assert_passed()


def test_an_operand_may_underflow_where_it_is_stored_in_f16():
    options = {"dtypes": "f16", "dims": {"T": 1031, "D": 5, "E": 7}, "seed": 4}
    against(specimens.STATE, specimens.state_from_stored_operands, **options).assert_passed()


def test_integers_may_be_scaled_before_they_are_subtracted():
    kernel = specimens.int4_with_the_zero_point_taken_out
    against(specimens.INT4, kernel, dtypes="f32").assert_passed()


@pytest.mark.parametrize(
    ("kernel", "is_lost"),
    [(specimens.average_through_f16, True), (specimens.average_with_a_slightly_wrong_rate, False)],
)
def test_lost_precision_is_told_from_wrong_logic(kernel, is_lost):
    (finding,) = against(specimens.AVERAGE, kernel, dtypes="f32").findings
    assert finding.lost_precision == is_lost
    assert finding.heading == ("lost precision" if is_lost else "wrong values")


def test_a_wrong_formula_under_one_ulp_fails_unless_it_is_declared():
    kernel = functools.partial(F.gelu, approximate="tanh")
    options = {"reference": lambda x: F.gelu(x), "inputs": {"x": "N"}, "dtypes": "bf16"}
    assert check(lambda x: kernel(x), fail_fast=True, **options).verdict == "fail"
    check(lambda x: kernel(x), precision="approximate", **options).assert_passed()


def test_a_long_sum_does_not_hide_bessels_correction():
    kernel, options = specimens.variance_with_bessels_correction_for_bf16, {"dims": {"N": 1024}}
    report = against(specimens.VARIANCE, kernel, dtypes="bf16", fail_fast=True, **options)
    assert report.verdict == "fail"


def test_slack_applies_by_output_and_shows_in_the_headline():
    def reference(x):
        return {"out": x * 3, "state": x * 5}

    def kernel(x):
        return {"out": x * 3, "state": x * (5 + 4e-6)}

    options = {"reference": reference, "inputs": {"x": "N"}, "dtypes": "f32", "fail_fast": True}
    assert check(kernel, slack={"out": 64}, **options).verdict == "fail"
    report = check(kernel, slack={"state": 64}, **options)
    assert report.passed and "slack 64 on state" in report.headline
    assert report.to_dict()["slack"] == {"state": 64}


@pytest.mark.parametrize("slack", [0.5, "much", {"other": 2}])
def test_bad_slack_is_named(slack):
    with pytest.raises(kc.UsageError, match=r"slack|other"):
        check(torch.exp, reference=lambda x: x.exp(), inputs={"x": "N"}, slack=slack)
