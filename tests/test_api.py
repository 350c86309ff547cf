"""Verdicts, options and the binding of arguments, through `kc.check`."""

import functools
import pkgutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import kerncheck as kc

check = functools.partial(kc.check, effort=0.05)
briefly = functools.partial(check, dtypes="f32", ranks=2, layouts="contiguous")


def spy(calls):
    def kernel(x):
        calls.append(x)
        return x.abs()

    return kernel


@pytest.mark.sample(1)
@pytest.mark.parametrize("kernel", [torch.abs, torch.index_select, torch.matmul])
def test_torch_itself_passes(kernel):
    report = kc.check(kernel, kernel.__name__)
    report.assert_passed()
    assert report.counts["passed"] == sum(report.counts.values()) > 500


def test_the_headline_states_what_a_first_kernel_accepts():
    def first(x):
        assert x.dtype == torch.float16 and x.is_contiguous()
        _, columns = x.shape
        if columns % 16 or columns > 1024:
            raise ValueError("unsupported width")
        return x.abs()

    report = check(first, "abs", effort="quick")
    assert report.headline.startswith(
        "PASS for f16, 2-D, contiguous, N a multiple of 16, N <= 1024;"
    )
    assert report.counts["passed"] > 100
    assert len(str(report).splitlines()) <= 4


def test_a_kernel_that_takes_only_large_tiles_is_still_explored():
    def tiled(a, b):
        assert a.ndim == b.ndim == 2 and all(size % 64 == 0 for size in (*a.shape, *b.shape))
        return (a[:, :128].float() @ b[:128].float()).to(a.dtype)

    (finding,) = briefly(tiled, "matmul").findings
    assert finding.case.shapes == {"a": (64, 192), "b": (192, 64)}


def test_an_exception_at_only_some_sizes_is_a_crash():
    (finding,) = check(lambda x: x.abs() if x.numel() < 100 else x.view(7, -1, -1), "abs").findings
    assert (finding.kind, finding.case.shapes) == ("crash", {"x": (100,)})


def test_exiting_is_never_a_refusal():
    report = check(lambda x: sys.exit(0) if x.ndim == 3 else x.abs(), "abs")
    assert [finding.kind for finding in report.findings] == ["crash"]


def test_a_kernel_that_never_returns_is_not_passed():
    def refuses(x):
        raise NotImplementedError("later")

    def only_empties(x):
        assert x.numel() == 0
        return x.clone()

    for kernel in (refuses, only_empties):
        report = check(kernel, "abs")
        assert (report.verdict, bool(report)) == ("inconclusive", False)
        with pytest.raises(AssertionError, match="no case passed"):
            report.assert_passed()
    assert briefly(lambda x: x.no_such_method(), "abs").verdict == "fail"


def test_declining_what_was_asked_for_is_inconclusive():
    def halves(x):
        assert x.dtype == torch.float16 and x.shape[-1] < 5000
        return x.abs()

    assert check(halves, "abs").verdict == "pass"
    assert check(halves, "abs", dtypes=["f16", torch.bfloat16]).verdict == "inconclusive"
    assert check(halves, "abs", dims={"N": 6000}).verdict == "inconclusive"
    assert check(halves, "abs", example=(torch.ones(2, 6000).half(),)).verdict == "inconclusive"


def test_options_narrow_every_call():
    calls = []
    options = {"dtypes": "bf16", "layouts": "contiguous", "ranks": 2}
    check(spy(calls), "abs", dims={"M": (2, 9), "N": "pow2"}, **options).assert_passed()
    assert {(x.dtype, x.ndim, x.is_contiguous()) for x in calls} == {(torch.bfloat16, 2, True)}
    assert {len(x) for x in calls} == set(range(2, 10))
    assert {x.shape[1].bit_count() for x in calls} == {1}


def test_an_example_joins_the_plan_and_sets_the_rank():
    for shape in [(3, 777, 5), (2, 1, 2, 1, 2)]:
        calls = []
        check(spy(calls), "abs", example=(torch.ones(shape),)).assert_passed()
        assert shape in [x.shape for x in calls]
        assert {x.ndim for x in calls} == {len(shape)}


@pytest.mark.sample(2)
@pytest.mark.parametrize("storage", ["f64", "e4m3", "i32", "u8", "i64"])
def test_other_formats(storage):
    def select(x, dim, index):
        return np.take(x, index, dim)

    check(select, "index_select", dtypes=storage, arrays="numpy").assert_passed()
    zeros = check(lambda x: np.zeros_like(x), "abs", dtypes=storage, arrays="numpy", fail_fast=True)
    assert zeros.verdict == "fail"


@pytest.mark.parametrize(
    "kernel",
    [
        lambda index, x, dim: x.index_select(dim, index),
        lambda inp, axis, ids: inp.index_select(axis, ids),
        lambda inp, ids, dim: inp.index_select(dim, ids),
        lambda x, dim, index, block=64: x.index_select(dim, index),
        lambda x, /, *, dim, index: x.index_select(dim, index),
        lambda *args: torch.index_select(*args),
    ],
)
def test_arguments_go_by_name_or_else_by_position(kernel):
    briefly(kernel, "index_select", dims={"all": "1..8"}).assert_passed()


def test_a_fixed_attribute_may_be_built_in():
    def embedding(table, ids):
        return table[ids]

    with pytest.raises(kc.UsageError, match="fix it with attrs"):
        check(embedding, "index_select")
    briefly(embedding, "index_select", attrs={"dim": 0}).assert_passed()


def test_an_optional_argument_is_varied_only_if_named():
    def ignores(x, scale=1.0):
        return kc.ops.hadamard.reference(x)

    assert briefly(lambda x: ignores(x), "hadamard").untested == ["scale"]
    assert "scale is ignored" in briefly(ignores, "hadamard").findings[0].cause
    normalised = functools.partial(kc.ops.hadamard.reference, scale="orthonormal")
    briefly(lambda x: normalised(x), "hadamard", attrs={"scale": "orthonormal"}).assert_passed()


def test_a_destination_is_poisoned_and_may_be_left_out():
    def forgets_to_allocate(x, out=None):
        return torch.empty_like(x) if out is None else out.copy_(x.abs())

    check(lambda x, out: out.copy_(x.abs()) is None or None, "abs").assert_passed()
    assert briefly(lambda x, out: None, "abs").findings[0].kind == "unwritten"
    assert (
        check(forgets_to_allocate, "abs", dtypes="f32", ranks=1).findings[0].when == "out is absent"
    )


def test_a_module_is_a_kernel():
    class Abs(torch.nn.Module):
        def forward(self, x):
            return x.abs()

    briefly(Abs(), "abs").assert_passed()


def test_a_numpy_kernel_beside_torch_gets_arrays():
    check(lambda x: np.abs(x.astype(x.dtype, order="F")), "abs").assert_passed()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtypes": "fp166"}, "unknown format 'fp166'"),
        ({"dtypes": []}, "expected at least one format"),
        ({"layouts": "contigous"}, "did you mean 'contiguous'"),
        ({"ranks": 9}, "ranks is 9; expected some of 1, 2, 3, 4"),
        ({"dims": {"Q": 4}}, "unknown dimension 'Q'"),
        ({"dims": {"M": 10**7, "N": 10**7}}, "GiB of memory"),
        ({"attrs": {"dim": 0}}, "unknown attribute of abs 'dim'"),
        ({"precision": "tf23"}, "did you mean 'tf32'"),
        ({"effort": "max"}, "unknown effort 'max'"),
        ({"arrays": "jax"}, "unknown kind of arrays 'jax'"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(kc.UsageError, match=message):
        kc.check(torch.abs, "abs", **options)


def test_numpy_is_left_as_it_was():
    before = type(np), np.empty
    briefly(lambda x: np.abs(x, out=np.empty_like(x)), "abs", arrays="numpy").assert_passed()
    assert (type(np), np.empty) == before


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import kerncheck.cli", "numpy llvmlite.binding torch triton"),
        ("import kerncheck; kerncheck.check", "llvmlite.binding torch triton"),
        ("import kerncheck, numpy; kerncheck.check(numpy.abs, 'abs', effort=0.1)", "torch triton"),
    ],
)
def test_heavy_libraries_load_on_first_use(code, unwanted):
    script = f"{code}; import sys; assert not set({unwanted.split()}) & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", ["gather", "scatter", "index_add", "addmm"])
def test_torchs_own_operators_pass(name):
    check(getattr(torch, name), name).assert_passed()


def test_a_kernel_may_want_a_type_for_dtype():
    check(lambda x, dtype: x.to(dtype), "cast", attrs={"dtype": "bf16"}).assert_passed()


def test_a_fixed_attribute_reaches_a_function_of_torchs_that_has_no_signature():
    kc.check(torch.softmax, "softmax", attrs={"dim": -1}, effort=0.02, dtypes="f32").assert_passed()


@pytest.mark.parametrize(
    "name",
    [
        "formats:FORMATS",
        "formats:widen",
        "interop.tensors:load_tensors",
        "judge.compare:mismatch_mask",
        "ops:definition",
        "runners.trace:Trace",
        "runners.triton:interpreting",
    ],
)
def test_the_paths_in_the_first_manual_still_import(name):
    assert pkgutil.resolve_name(f"kerncheck.{name}")
