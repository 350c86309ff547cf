"""A plan is fitted to its budget by making cases cheaper, and its claim is bounded honestly."""

import pytest
import torch
import triton
import triton.language as tl

import kerncheck as kc
from kerncheck.cases import plan as planner
from kerncheck.cases.call import work
from kerncheck.cases.space import SearchSpace
from kerncheck.engine import case_runner, endless
from kerncheck.engine.affordable import affordable, bounding
from kerncheck.engine.budget import Budget
from kerncheck.engine.discovery import small_case
from kerncheck.tracing.trace import InfiniteLoop


def planned(name, **options):
    """The space, the cases that were wanted, those that will run, and those that will not."""
    space = SearchSpace.of(kc.ops.find(name), **options)
    bases = [small_case(space, form) for form in space.forms]
    supported = planner.Supported(bases, space.formats, ["i64"], [{"BLOCK": 64}], space.layouts[1:])
    wanted = planner.plan(space, supported)
    favoured = planner.at_tiles(space, supported)
    plan, shortened = affordable(wanted, favoured, space, Budget(space.op, 1))
    run = [it.case for it in plan if not it.objection]
    bounds = bounding(dict.fromkeys(shortened, ""), run, space)
    return space, wanted, run, [*(it.case for it in plan if it.objection), *bounds]


def test_a_plan_that_fits_is_not_changed():
    _, wanted, run, untested = planned("abs")
    assert run == wanted and not untested


@pytest.mark.parametrize("options", [{}, {"dims": {"D": 64, "H": "%2"}}])
def test_attention_is_planned_within_its_budget(options):
    space, wanted, run, untested = planned("attention", **options)
    budget = Budget(space.op, 1)
    assert sum(work(space.op, it) for it in run) <= budget.total
    assert all(space.admits(it) and not budget.objection(it) for it in run)
    assert len(untested) < 0.02 * len(run)

    def manners(cases):
        return {(it.form, it.format, it.layouts, it.values) for it in cases}

    assert manners(run) == manners(wanted)


def test_the_first_size_that_cannot_be_afforded_stays_to_bound_the_claim():
    _, wanted, run, untested = planned("attention")

    def lengths(cases):
        return {it.sizes["S"] for it in cases if "T" not in it.sizes and it.sizes["S"] > 7}

    longest = max(lengths(run))
    assert longest > 1024
    assert min(lengths(untested)) == min(it for it in lengths(wanted) if it > longest)


def test_a_long_case_that_is_declined_does_not_lift_the_bound():
    longest = [0]

    def kernel(x):
        assert x.size.bit_count() == 1 or x.size < 8
        longest[0] = max(longest[0], x.size)
        return abs(x)

    options = {"dtypes": "f32", "ranks": 1, "layouts": "contiguous", "arrays": "numpy"}
    report = kc.check(kernel, "abs", effort=0.003, bundles=None, **options)
    assert f"{longest[0]:,} elements" in report.headline or f"<= {longest[0]}" in report.headline


@triton.jit
def one_by_one(x, out, n, HANGS_AT: tl.constexpr):
    at = tl.program_id(0).to(tl.int64)
    value = tl.abs(tl.load(x + at))
    while (at == 0) & (n == HANGS_AT):
        value += 1
    tl.store(out + at, value)


@pytest.mark.parametrize(
    ("hangs_at", "is_settled"), [(-1, False), (2051, True), (3000, True), (3000, False)]
)
def test_a_case_with_too_many_programs_is_cut_but_one_that_may_hang_is_not(
    hangs_at, is_settled, monkeypatch
):
    monkeypatch.setattr(InfiniteLoop, "LEAST_STEPS", 5_000)  # Each hang uses them all.
    monkeypatch.setattr(case_runner, "TINY_STEPS", 50_000)
    if not is_settled:  # As for a case that is too large.
        monkeypatch.setattr(endless, "MOST_STEPS", 0)
    longest = [0]

    def kernel(x):
        out = torch.empty(x.shape, device=x.device)
        one_by_one[(x.numel(),)](x.contiguous(), out, x.numel(), hangs_at)
        longest[0] = max(longest[0], x.numel() if x[:999].any() else 0)  # A probe is all zeros.
        return out

    options = {"dtypes": "f32", "ranks": 1, "layouts": "contiguous", "effort": 0.02}
    report = kc.check(kernel, "abs", bundles=None, **options)
    if is_settled:
        assert [it.kind for it in report.findings] == ["timeout"]
        assert f"f32[{hangs_at}]" in str(report)
    else:
        assert report.passed and 0 < report.counts["untested"] <= 3
        assert f"up to {2051 if hangs_at > 0 else longest[0]:,} elements" in report.domain
