"""The stages can be called apart, and a case's result does not depend on when or where it runs."""

import multiprocessing
import random

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import kerncheck as kc
from kerncheck.diagnosis.diagnose import diagnose
from kerncheck.engine.stages import Stages
from kerncheck.spec.check_spec import CheckSpec
from kerncheck.spec.resolve import resolve

OPTIONS = {"op": "abs", "dtypes": "f32", "ranks": 1, "effort": 0.05, "bundles": None}


@triton.jit
def abs_kernel(x, out, n):
    at = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)
    tl.store(out + at, tl.abs(tl.load(x + at, at < n)), (at < n) & (at < 700))


def first_700(x):
    out = torch.empty(x.shape, device=x.device)
    abs_kernel[(triton.cdiv(len(x), 64),)](x.contiguous(), out, len(x))
    return out


@pytest.fixture
def stages():
    check = resolve(CheckSpec.of({"kernel": first_700, **OPTIONS}))
    with check.open() as runner:
        yield Stages(check, runner)


def test_the_stages_one_by_one_find_what_a_check_does(stages):
    stages.discover()
    assert stages.evidence.supported.formats == ["f32"]
    stages.run(stages.plan())
    (finding,) = diagnose(stages.check, stages.evidence, stages.case_runner).findings
    assert finding.case == kc.check(first_700, **OPTIONS).findings[0].case


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_plan_gives_the_same_results_in_any_order_and_process(stages):
    stages.discover()
    plan = stages.plan()

    def outcomes(part):
        results = (result for it in part for result in stages.case_runner.run_many([it]))
        return {result.case: result.outcome for result in results}

    def in_child():
        torch.set_num_threads(1)
        theirs.send(outcomes(random.Random(0).sample(plan, len(plan))))

    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    theirs.close()
    here, there = outcomes(plan), ours.recv()
    child.join()
    assert here == there and {"passed", "failed"} == {*here.values()}


def test_a_kernel_whose_memory_soars_is_spared_however_much_the_process_has_used():
    def dense(x):
        assert np.ones((x.size, x.size), np.float32).size < 1 << 28
        return np.abs(x)

    np.ones(1 << 29, np.uint8)
    report = kc.check(dense, **OPTIONS | {"arrays": "numpy", "layouts": "contiguous"})
    assert "memory grows too fast past N=8192" in str(report) and not report.counts["declined"]


@pytest.mark.parametrize("wrong", [lambda x: -abs(x), lambda x: x[len(x)]])
@pytest.mark.parametrize("least", [6, 100])
def test_fail_fast_makes_no_call_after_the_first_failure(wrong, least):
    sizes = []

    def kernel(x):
        sizes.append(x.size)
        return wrong(x) if x.size >= least and x.size != 5 else abs(x)

    options = OPTIONS | {"arrays": "numpy", "layouts": "contiguous", "bundles": "saved"}
    report = kc.check(kernel, fail_fast=True, **options)
    (finding,) = report.findings
    assert (report.verdict, report.counts["failed"], finding.when) == ("fail", 1, "")
    assert finding.case.sizes["N"] == sizes[-1] and finding.bundle.is_dir()


def test_fail_fast_changes_no_pass():
    def kernel(x):
        _, _ = x.shape
        return abs(x)

    options = OPTIONS | {"arrays": "numpy", "ranks": None}
    assert str(kc.check(kernel, fail_fast=True, **options)) == str(kc.check(kernel, **options))


def test_a_long_discovery_leaves_the_plan_its_budget():
    def wrong(a, b):
        return a @ b + 1

    options = {"dtypes": "f32", "layouts": "contiguous", "effort": 0.001, "bundles": None}
    report = kc.check(
        wrong, reference=lambda a, b: a @ b, inputs={"a": "B M K", "b": "B K N"}, **options
    )
    assert report.counts["failed"] > 30


@pytest.mark.parametrize("effort", [0.0001, 0.01])
def test_a_kernel_for_one_head_size_is_found_at_any_effort(effort):
    def scores(q, k):
        return q @ k.mT

    def for_heads_of_64(q, k):
        assert q.shape[-1] == 64
        return scores(q, k)

    inputs = {"q": "B H M D", "k": "B H N D"}
    report = kc.check(for_heads_of_64, reference=scores, inputs=inputs, effort=effort, bundles=None)
    report.assert_passed()
    assert "D=64" in report.domain
