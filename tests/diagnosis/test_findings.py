"""Findings are minimal, one for each cause, and name the cause."""

import functools
import importlib
import mmap
from pathlib import Path

import numpy as np
import pytest
import torch

import kerncheck as kc
from kerncheck.diagnosis import reproducer
from kerncheck.diagnosis.form_conditions import form_conditions
from kerncheck.ops.base.form import Form
from kerncheck.reports.conditions import all_of

check = functools.partial(kc.check, effort="quick")
PLAIN = {"dtypes": "f32", "layouts": "contiguous"}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


def test_the_tile_bug_is_minimal_and_names_its_tile(example):
    (finding,) = check(
        example("index_select").faulty, "index_select", dtypes="f32", ranks=[1, 2]
    ).findings
    assert (finding.kind, finding.case.shapes) == ("unwritten", {"x": (1,), "index": (1026,)})
    assert finding.passes == ("index i64[1025]", "BLOCK_N=2048")
    assert (finding.when, finding.when_inputs) == ("grid axis 1 has a second program", "K > 1025")
    assert finding.pattern == (
        "out[1025] is never written; program 0 stores out[0:1024], and program 1 out[1:1025]"
    )
    assert (finding.suspects, finding.map) == (["index_select.py:24"], ())
    assert "when K > 1025" in finding.summary
    assert "the boundary moves with BLOCK_N" in finding.summary


def test_the_bias_that_is_read_as_packed(example):
    (finding,) = check(example("matmul_bias").faulty, "matmul", dtypes="f32").findings
    assert list(finding.case.layouts) == ["bias"]
    assert finding.cause == "bias is read as if contiguous"
    check(example("matmul_bias").corrected, "matmul", dtypes="f32").assert_passed()


def test_the_hadamard_that_a_flat_tolerance_rejects(example):
    hadamard = example("hadamard")
    assert min(hadamard.flat_tolerance_error(512), hadamard.flat_tolerance_error(32768)) > 1e-3
    check(hadamard.corrected, "hadamard").assert_passed()
    assert check(hadamard.faulty, "hadamard", fail_fast=True).verdict == "fail"


def read_as_contiguous(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


def test_one_assumption_comes_with_the_flag_that_narrows_the_check():
    def kernel(x):
        return read_as_contiguous(x).abs()

    report = check(kernel, "abs")
    (finding,) = report.findings
    assert (finding.case.shapes, dict(finding.case.layouts)) == ({"x": (2, 2)}, {"x": "transposed"})
    assert "the other cases pass; to leave these out, add --layouts contiguous" in str(report)
    check(kernel, "abs", layouts="contiguous").assert_passed()


def test_a_power_of_two_is_named():
    def kernel(x):
        whole = 1 << max(x.shape[-1].bit_length() - 1, 0)
        return torch.cat([kc.ops.hadamard.reference(x[..., :whole]), x[..., whole:]], -1)

    (finding,) = check(kernel, "hadamard", **PLAIN).findings
    assert (finding.case.shapes, finding.narrow) == ({"x": (3,)}, "--dim N=pow2")


def test_a_fixed_result_format_is_named():
    (finding,) = check(lambda x: x.abs().half(), "abs").findings
    assert (finding.kind, finding.narrow) == ("wrong-dtype", "--dtype f16")
    assert finding.cause == "the kernel always returns f16"


def test_one_cause_does_not_hide_another():
    def kernel(x):
        out = read_as_contiguous(x).abs()
        out[..., 3000:] = 1
        if x.dtype == torch.bfloat16 and x.is_contiguous():
            x.abs_()
        return out

    findings = check(kernel, "abs").findings
    assert sorted(finding.when.split(" (")[0] for finding in findings) == [
        "N > 3000",
        "the format is bf16",
        "x is not contiguous",
    ]


def test_a_fault_of_small_sizes_does_not_absorb_one_at_a_tile():
    def kernel(x, dim, index):
        out = torch.empty_like(right := x.index_select(dim, index))
        written = min(len(index), 257)
        out.narrow(dim, 0, written).copy_(right.narrow(dim, 0, written))
        if written > x.shape[dim]:
            out.narrow(dim, x.shape[dim], written - x.shape[dim]).zero_()
        return out

    findings = check(kernel, "index_select", **PLAIN).findings
    assert [(it.kind, it.when, it.narrow) for it in findings] == [
        ("wrong-value", "K > x.shape[dim]", ""),
        ("unwritten", "K > 257", ""),
    ]


def test_two_faults_of_size_with_different_cures_are_two_findings():
    def kernel(x):
        out = np.abs(x)
        out[:, x.shape[1] // 4 * 4 :] = 0
        out[300:] = 0
        return out

    findings = check(kernel, "abs", arrays="numpy", ranks=2, layouts="contiguous").findings
    assert {it.when for it in findings} == {"N is not a multiple of 4", "M > 300"}


def test_findings_against_a_reference_are_named_after_the_kernel():
    report = check_gated_norm(effort=0.1, fail_fast=True, **PLAIN)
    assert str(report).startswith("FAIL gated_norm_of_one_tile: wrong values")
    assert report.findings[0].bundle.name.startswith("gated_norm_of_one_tile-")


def test_a_narrow_accumulator_and_a_dropped_tile_are_two_findings():
    def kernel(a, b):
        out = a.new_zeros(len(a), b.shape[1])
        for k in range(0, min(len(b), 512), 8):
            out += (a[:, k : k + 8].float() @ b[k : k + 8].float()).to(a.dtype)
        return out

    findings = check(kernel, "matmul", ranks=2).findings
    assert len(findings) == 2
    assert any("sums kept in" in finding.cause for finding in findings)
    assert any(finding.case.sizes["K"] == 513 for finding in findings)


@pytest.mark.parametrize(
    ("mode", "words"), [("toward-zero", "truncated"), ("nearest-away", "away from zero")]
)
def test_the_rounding_mode_is_named(mode, words):
    def kernel(a, b):
        exact = a.astype(np.float64) @ b.astype(np.float64)
        return kc.formats.format_of(a).round(exact, mode)

    (finding,) = check(kernel, "matmul", dtypes="f16,bf16", arrays="numpy", ranks=2).findings
    assert words in finding.cause


def test_an_unknown_cause_is_not_guessed():
    report = check(lambda x: x.abs() + x.sin() * (x.numel() > 40), "abs")
    assert report.findings[0].cause == ""
    assert "cause  " not in str(report)


def test_a_stale_cache_names_the_call_before():
    cache = {}

    def kernel(x):
        return cache.setdefault((x.shape, x.dtype), x.abs()).clone()

    (finding,) = check(kernel, "abs").findings
    assert finding.case.before.shapes == finding.case.shapes
    assert finding.cause == "the result is that of the call before"


def test_a_result_that_the_next_call_overwrites():
    buffers = {}

    def kernel(x):
        return buffers.setdefault((x.shape, x.dtype), x.new_zeros(x.shape)).copy_(x.abs())

    assert "overwrites the result" in check(kernel, "abs").findings[0].summary


def test_a_failure_that_comes_and_goes_is_a_race():
    calls = np.frombuffer(mmap.mmap(-1, 8), np.int64)  # Shared, so a fresh copy does not reset it.

    def kernel(x):
        calls[0] += 1
        return x.abs() + int(calls[0] % 50 == 0)

    assert [finding.kind for finding in check(kernel, "abs").findings] == ["race"]


def test_a_dirty_workspace_names_the_larger_call_before():
    workspace = np.zeros(64)

    def kernel(x):
        workspace[: min(x.size, 64)] = x.ravel()[:64]
        return np.abs(x) + x.dtype.type(x.size < 64 and workspace[x.size] != 0)

    (finding,) = check(kernel, "abs", arrays="numpy").findings
    assert (finding.case.shapes, finding.case.before.shapes) == ({"x": (1,)}, {"x": (2,)})


def test_a_lost_nan_is_not_taken_for_a_flushed_subnormal():
    (finding,) = check(lambda x: x.abs().nan_to_num(0, torch.inf), "abs").findings
    assert "NaN" in finding.when
    assert "subnormal" not in finding.cause


def test_a_launch_limit_is_reported_and_fails_only_under_strict():
    from quality.kernels.triton_abs import rows_on_second_axis

    options = {"effort": 0.02, **PLAIN}
    report = kc.check(rows_on_second_axis, "abs", **options)
    assert (report.verdict, report.findings) == ("pass", [])
    assert [limit.case.shapes for limit in report.limits] == [{"x": (65536, 1)}]
    strict = kc.check(rows_on_second_axis, "abs", strict=True, **options)
    assert [finding.kind for finding in strict.findings] == ["launch-limit"]


@pytest.mark.parametrize(
    ("followed", "named"),
    [({"rule": "even"}, "rule='even'"), ({"rounding": "toward-zero"}, "rounding='toward-zero'")],
)
def test_another_scale_rule_or_rounding_mode_is_named(followed, named):
    def kernel(x):
        return kc.kernels.mx_quantize(x, "e4m3", **followed)

    (finding,) = check(kernel, "mx_quantize", attrs={"format": "e4m3"}, **PLAIN).findings
    assert f"the kernel follows {named}" in finding.cause


def gated_norm(x, gate):
    return torch.nn.functional.normalize(x * gate.sigmoid(), dim=-1, eps=1e-6)


def gated_norm_of_one_tile(x, gate):
    gated = x.float() * gate.float().sigmoid()
    length = gated[..., :2048].square().sum(-1, keepdim=True).sqrt()
    return (gated / length.clamp_min(1e-6)).to(x.dtype)


def check_gated_norm(kernel=gated_norm_of_one_tile, **options):
    return check(kernel, reference=gated_norm, inputs={"x": "M N", "gate": "M N"}, **options)


@pytest.mark.sample(1)
@pytest.mark.parametrize("seed", [0, 1])
def test_an_error_that_grows_from_an_edge_is_one_finding_at_that_edge(seed):
    report = check_gated_norm(seed=seed)
    (finding,) = report.findings
    assert (finding.when, finding.narrow) == ("N > 2048", "")
    assert not any("between stages" in note for note in report.notes)
    check_gated_norm(seed=seed, dims={"N": "..2048"}, layouts="contiguous").assert_passed()


def test_a_format_that_only_sees_an_error_later_is_neither_a_cause_nor_a_cure():
    (finding,) = check_gated_norm(dtypes="bf16,f16", layouts="contiguous").findings
    assert "format" not in finding.when and "--dtype" not in finding.narrow


def test_explaining_a_small_failure_runs_no_huge_case():
    sizes = []

    def kernel(x, gate):
        sizes.append(x.numel())
        return gated_norm_of_one_tile(x, gate)

    planned = sum(check_gated_norm(kernel, dtypes="f32").counts.values())
    assert 0 < sum(sizes[planned:]) < 4_000_000


def test_no_format_is_advised_in_which_the_same_cancellation_shows():
    from quality.catalog import load

    (specimen,) = (it for it in load() if it.name == "numpy_products.polarisation_identity")
    (finding,) = kc.check(specimen.kernel, **specimen.options).findings
    assert finding.narrow == ""


def test_a_slight_fault_of_one_format_does_not_hide_a_dropped_tile():
    def kernel(a, b):
        short = [it.half().float() if it.dtype == torch.float32 else it.float() for it in (a, b)]
        return (short[0][:, :512] @ short[1][:512]).to(a.dtype)

    findings = check(kernel, "matmul", ranks=2, layouts="contiguous").findings
    assert {finding.when for finding in findings} >= {"the format is f32", "K > 512"}


def test_a_limit_on_one_dimension_is_not_advised_for_a_fault_of_the_whole_size():
    def kernel(x):
        return np.abs(x) * x.dtype.type(x.size == 1 or x.size % 64 != 1)

    (finding,) = check(kernel, "abs", arrays="numpy").findings
    assert finding.when.startswith("the output's size is 1 more than a multiple of 64")
    assert "power of two" not in finding.summary and finding.narrow == ""


def test_an_attribute_that_fails_from_some_value_on():
    def kernel(values, indices, row_count):
        rows = np.concatenate([indices + step for step in range(row_count)], 1)
        return np.take_along_axis(values, rows[..., None], 1)

    (finding,) = check(kernel, "tosa.row_gather", arrays="numpy", **PLAIN).findings
    assert (finding.when, finding.narrow) == ("row_count > 1", "")
    assert finding.cause == "the values are right, but in the wrong places"
    check(
        kernel, "tosa.row_gather", arrays="numpy", **PLAIN, attrs={"row_count": 1}
    ).assert_passed()


@pytest.mark.parametrize(
    ("fine", "failing", "text"),
    [
        ([1], [2, 3, 17], "count > 1"),
        ([1, 2], [16, 17], "count is 16 or more"),
        ([2], [1, 3, 17], "count is not 2"),
    ],
)
def test_a_range_of_values_claims_only_what_was_seen(fine, failing, text):
    right, wrong = ([Form({"x": "N"}, count=it) for it in those] for those in (fine, failing))
    tests = {all_of([it]): it.fits for it in form_conditions(wrong[0], right, wrong[1:])}
    assert all(map(tests[text], wrong)) and not any(map(tests[text], right))


def test_two_conditions_on_one_size_name_it_once(example):
    (finding,) = check(example("suite.arrays").abs_whole_tiles, "abs").findings
    assert finding.when == "the output's size is above 256 and not a multiple of 256"


def test_short_indices_fail_along_whichever_axis_is_indexed(example):
    kernel = example("suite.arrays").index_select_short_indices
    (finding,) = check(kernel, "index_select").findings
    assert (finding.when, finding.passes) == ("x.shape[dim] > 65536", ("x f32[65536]",))
    assert finding.cause == "index is cut to 16 bits"


def test_an_overflow_lists_its_values_once_and_gets_no_note_on_stages(example):
    report = check(example("suite.layers").softmax_unshifted, "softmax")
    (finding,) = report.findings
    assert finding.when == "the case has a large offset, values far below zero or large values"
    assert "overflows" in finding.cause and report.notes == []


def test_a_stale_result_that_is_also_met_by_chance_is_no_race():
    calls, last = np.frombuffer(mmap.mmap(-1, 8), np.int64), []

    def kernel(x):
        calls[0] += 1
        # Holding on to `x` leaves the reuse of its address to the cases that arrange it.
        if not (last and np.shares_memory(x, last[0])):
            last[:] = x, np.abs(x)
        return last[1] + x.dtype.type(calls[0] == 3)

    (finding,) = check(kernel, "abs", arrays="numpy").findings
    assert (finding.kind, finding.when) == ("wrong-value", "another call comes before it")


def test_truncation_is_not_taken_for_a_mistake_that_leans_as_far():
    from quality.kernels.torch_layers import rms_norm_truncated

    (finding,) = kc.check(rms_norm_truncated, "rms_norm").findings
    assert finding.cause.startswith("results are truncated")


def test_a_costly_failure_gets_few_runs_and_is_no_race(monkeypatch):
    monkeypatch.setattr(reproducer, "COSTLY_WORK", 4000)
    examine, are_costly = reproducer.Reproducer.examine, []

    def counting(self, case):
        are_costly.append(self.is_costly(case))
        return examine(self, case)

    def kernel(x):
        return np.abs(x) + x.dtype.type(x.size > 3000)

    monkeypatch.setattr(reproducer.Reproducer, "examine", counting)
    report = check(kernel, "abs", arrays="numpy", dtypes="f32", ranks=1, layouts="contiguous")
    (finding,) = report.findings
    assert finding.kind == "wrong-value" and 3000 < finding.case.shapes["x"][0] < 3100
    assert sum(are_costly) == reproducer.COSTLY_RUNS
