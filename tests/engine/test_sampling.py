"""A case that is too large gets a verdict from a sample, with no false alarm and no blind spot."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import kerncheck as kc
from kerncheck.cases.case import Case
from kerncheck.engine import case_runner
from kerncheck.engine.case_run import OUTPUT
from kerncheck.engine.replay import replay
from kerncheck.engine.sampling.sample import SAMPLED, TOO_LARGE_TO_JUDGE
from kerncheck.engine.stages import Stages
from kerncheck.frozen import Frozen
from kerncheck.spec.check_spec import CheckSpec
from kerncheck.spec.resolve import resolve
from kerncheck.storage.bundle import Bundle, Subject
from kerncheck.tracing.trace import TooCostly

TILE = 32
CUBE = {"M": 1024, "N": 1024, "K": 512}
"""Its launch has 1,024 programs, which take more than `FEW_STEPS`."""
FEW_STEPS = 0.002
"""An effort."""


def run(kernel, sizes, effort=1, **options):
    """The result of one sampled case."""
    check = resolve(CheckSpec.of({"kernel": kernel, "dtypes": "f32", **options}))
    with check.open() as runner:
        stages = Stages(check, runner)
        space, own = stages.evidence.space, stages.case_runner
        own.budget = replace(own.budget, effort=effort)
        form = next(it for it in space.forms if {*it.dims} == {*sizes})
        return own.run(Case(form, Frozen(sizes), space.formats[0], is_sampled=True))


def message(result):
    assert result.outcome == "failed", (result.outcome, result.reason)
    return result.faults[OUTPUT].message


@triton.jit
def product(a, b, out, M, N, K, BUG: tl.constexpr = "", T: tl.constexpr = TILE):
    split, splits = tl.program_id(1), tl.num_programs(1)
    stride = tl.num_programs(0) if BUG != "no loop" else 2**30
    for tile in range(tl.program_id(0), M // T * (N // T), stride):
        row, col = tile // (N // T), tile % (N // T)
        if BUG == "hole":
            col = tl.where(tile == 601, col - 1, col)
        rows, cols = row * T + tl.arange(0, T)[:, None], col * T + tl.arange(0, T)[None, :]
        total = tl.zeros((T, T), tl.float32)
        if BUG == "in place":
            total = tl.load(out + rows * N + cols)
        for start in range(split * T, K, splits * T):
            terms = start + tl.arange(0, T)
            left = tl.load(a + rows * K + terms[None, :])
            right = tl.load(b + terms[:, None] * N + cols)
            total = tl.dot(left, right, total, input_precision="ieee")
        if BUG == "last row":
            total = tl.where(rows == M - 1, -total, total)
        if BUG == "one tile":
            total = tl.where(tile == 601, -total, total)
        if BUG == "stray":
            rows += tl.where(tile == 601, M, 0)
        if BUG == "writes back":
            tl.store(a + tile, tl.load(a + tile))
        if BUG == "race":
            tl.store(out, total.sum())
        if BUG == "atomic":
            tl.atomic_add(out + rows * N + cols, total)
        else:
            tl.store(out + rows * N + cols, total)


@triton.jit
def double(x, out):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, 2 * tl.load(x + at))


def matmul(bug="", programs=None, splits=1, new=torch.empty, then=lambda out: out):
    def kernel(a, b):
        (M, K), N = a.shape, b.shape[1]
        out = new((M, N), device=a.device)
        product[(programs or M // TILE * (N // TILE), splits)](a, b, out, M, N, K, bug)
        return then(out)

    return kernel


def halved_and_doubled(out):
    halves, result = out.clone(), torch.empty_like(out)
    double[(out.numel() // 1024,)](halves, result)
    return result / 2


@pytest.mark.parametrize(
    "kernel",
    [
        matmul(),
        matmul(new=torch.zeros),
        matmul("in place", new=torch.zeros),
        matmul("writes back"),
        matmul(programs=132),
        matmul(then=lambda out: out.T.contiguous().T.clone()),
    ],
    ids=["plain", "zeroed", "in place", "writes back", "persistent", "copied"],
)
def test_a_right_kernel_passes_on_a_sample_of_its_programs(kernel):
    result = run(kernel, CUBE, FEW_STEPS, op="matmul")
    sampled = result.trace.sampled
    assert result.passed and 2 <= sampled.programs < sampled.of / 4
    assert result.trace.caveats == {SAMPLED}
    assert f"{sampled.programs} of {sampled.of:,} programs ran" in result.notes[0]


NEED_EVERY_PROGRAM = {
    "atomics": matmul("atomic", splits=2, new=torch.zeros),
    "torch": matmul(then=lambda out: out.relu() - (-out).relu()),
    "cast": matmul(then=lambda out: out.double().float()),
    "later launch": matmul(then=halved_and_doubled),
}


@pytest.mark.parametrize("name", NEED_EVERY_PROGRAM)
def test_where_a_sample_will_not_do_all_programs_run_or_none(name, monkeypatch):
    result = run(NEED_EVERY_PROGRAM[name], CUBE, FEW_STEPS, op="matmul")
    assert result.passed and result.trace.sampled is None
    monkeypatch.setattr(case_runner, "UNSAMPLED_STEPS", 0)
    result = run(NEED_EVERY_PROGRAM[name], CUBE, FEW_STEPS, op="matmul")
    assert (result.outcome, result.reason) == ("untested", TooCostly.reason)


def test_a_sample_holds_the_last_program():
    result = run(matmul("last row"), CUBE, FEW_STEPS, op="matmul")
    assert result.trace.sampled and message(result).startswith("out[1023, ")


@pytest.mark.parametrize("new", [torch.empty, torch.zeros])
@pytest.mark.parametrize(("bug", "programs"), [("hole", None), ("no loop", 1000)])
def test_elements_that_no_program_writes_are_found(bug, programs, new):
    result = run(matmul(bug, programs, new=new), CUBE, FEW_STEPS, op="matmul")
    row, col = map(int, re.match(r"out\[(\d+), (\d+)\]", message(result)).groups())
    tile = row // TILE * 32 + col // TILE
    assert result.trace.sampled and (tile == 601 if bug == "hole" else tile >= 1000)


@pytest.mark.parametrize(("bug", "kind"), [("stray", "out-of-bounds"), ("race", "race")])
def test_stray_stores_of_any_program_and_races_in_the_sample_are_found(bug, kind):
    assert kind in run(matmul(bug), CUBE, FEW_STEPS, op="matmul").faults


@pytest.mark.parametrize(
    "oracle",
    [{"op": "matmul"}, {"reference": lambda a, b: a @ b, "inputs": {"a": "M K", "b": "K N"}}],
)
def test_if_all_programs_run_every_tile_is_judged(oracle):
    sizes = {**CUBE, "K": 8192}
    right = run(matmul(), sizes, **oracle)
    assert right.passed
    assert right.notes == ("sampled at [1024, 8192]: all 1,024 programs ran; judged in part: out",)
    found = re.match(r"out\[(\d+), (\d+)\]", message(run(matmul("one tile"), sizes, **oracle)))
    assert [int(it) // TILE for it in found.groups()] == [601 // 32, 601 % 32]


def attend(q, k, v, window=None):
    behind = torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])
    is_hidden = behind < 0 if window is None else behind.abs() > window
    return (q @ k.mT / 4).masked_fill(is_hidden, -torch.inf).softmax(-1) @ v


ATTENTION = {"inputs": dict.fromkeys("qkv", "H S 16"), "device": "cpu"}


@pytest.mark.sample(1)
@pytest.mark.parametrize("window", [None, 100])
def test_a_mask_by_position_gives_no_false_alarm_and_hides_no_fault(window):
    """At the sizes of the trials, a window lets every query see every key."""

    def reference(q, k, v):
        return attend(q, k, v, window)

    def right(q, k, v):
        return attend(q.double(), k.double(), v.double(), window).float()

    def wrong(q, k, v):
        out = right(q, k, v)
        out[:, 1400:] *= 1.001
        return out

    sizes = {"H": 3, "S": 2048}
    result = run(right, sizes, reference=reference, **ATTENTION)
    assert result.passed and result.trace.caveats == {SAMPLED}
    found = message(run(wrong, sizes, reference=reference, **ATTENTION))
    assert int(re.match(r"out\[\d, (\d+)", found)[1]) >= 1400


def scaled(rows_summed):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x.softmax(-1) * w

        @staticmethod
        def backward(ctx, grad):
            x, w = ctx.saved_tensors
            y = x.softmax(-1)
            dx = y * (grad * w - (grad * w * y).sum(-1, keepdim=True))
            return dx, (grad * y)[:rows_summed].sum(0)

    return lambda x, w: Scale.apply(x, w)


def test_a_gradient_that_sums_over_rows_is_totalled():
    def reference(x, w):
        return x.softmax(-1) * w

    options = {"reference": reference, "inputs": {"x": "M N", "w": "N"}, "backward": True}
    sizes = {"M": 8192, "N": 1024}
    right = run(scaled(None), sizes, device="cpu", **options)
    assert right.passed and "gross errors only: w.grad" in right.notes[0]
    assert message(run(scaled(8000), sizes, device="cpu", **options)).startswith("w.grad[")


def test_a_mean_is_totalled():
    def reference(x):
        return x.logsumexp(-1).mean()

    options, sizes = {"reference": reference, "inputs": {"x": "M N"}}, {"M": 2048, "N": 16384}
    assert run(lambda x: reference(x), sizes, arrays="torch", **options).passed
    wrong = run(lambda x: x[:2040].logsumexp(-1).sum() / 2048, sizes, arrays="torch", **options)
    assert message(wrong).startswith("out is ")


def test_a_definition_that_cannot_be_cut_leaves_the_case_untested():
    op = kc.operator({"x": "N"}, accuracy=kc.Exact(), shape=lambda x: x.shape)(lambda x: x[::-1])
    op = replace(op, cost=lambda sizes: sizes["N"] ** 2)
    result = run(lambda x: x[::-1], {"N": 100_000}, op=op, arrays="numpy")
    assert (result.outcome, result.reason) == ("untested", TOO_LARGE_TO_JUDGE), result.faults


def test_one_unwritten_element_among_millions_is_found():
    def kernel(x):
        out = np.empty_like(x)
        out[:12_345_678], out[12_345_679:] = abs(x[:12_345_678]), abs(x[12_345_679:])
        return out

    result = run(kernel, {"N": 17_000_000}, op="abs", dtypes="f16", arrays="numpy")
    assert message(result).startswith("out[12345678] is never written")


def wrong_past_2000_rows(a, b):
    out = a @ b
    out[2000:] += 1
    return out


LARGE = np.zeros((2048, 1024), "f4"), np.zeros((1024, 2048), "f4")
QUICK = {"op": "matmul", "dtypes": "f32", "layouts": "contiguous", "effort": 0.02, "bundles": None}


def test_a_large_example_gets_a_verdict_that_says_it_was_sampled():
    report = kc.check(lambda a, b: a @ b, example=LARGE, **QUICK)
    assert report.verdict == "pass" and SAMPLED in str(report).splitlines()[0]


def test_sizes_that_are_all_fixed_and_large_get_few_cases():
    calls = []

    def kernel(a, b):
        calls.append(a.shape)
        return wrong_past_2000_rows(a, b)

    report = kc.check(kernel, dims={"all": 2048}, fail_fast=True, **QUICK)
    assert report.verdict == "fail" and calls == [(2048, 2048)]


def test_a_large_bundle_is_replayed_by_a_sample():
    check = resolve(CheckSpec.of({"kernel": wrong_past_2000_rows, "example": LARGE, **QUICK}))
    op = check.space.op
    subject = Subject("matmul", None, "numpy", str(check.precision), [], None, "wrong-value", "")
    bundle = Bundle(subject, case_runner.calls_of(op, check.space.example, with_out=False))
    with check.open() as runner:
        case_run = replay(bundle, op, runner)
    assert case_run.assessment is None and case_run.faults[OUTPUT].message.startswith("out[20")
