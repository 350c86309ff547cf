"""Routing, the trace, the budget, and who is blamed for an error."""

import os
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from emulation.triton_executor import support
from emulation.triton_executor.support import copy, interpreted, line_of
from triton.language.extra import libdevice
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

import kerncheck as kc
from kerncheck.engine import case_runner
from kerncheck.errors import UsageError
from kerncheck.tracing.trace import Declined, Faulted, InfiniteLoop, Launch, TooCostly, Unjudged

X = torch.ones(4096)


def test_launches_are_recorded_and_empty_grids_do_nothing():
    out = torch.zeros(8)
    with interpreted() as trace:
        copy[(0, 70_000)](X, out, 8, 4)
        assert not out.any()
        copy[lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),)](X, out, 8, BLOCK=4, num_warps=1)
    assert out.all()
    assert trace.launches == [Launch("copy", grid, {"BLOCK": 4}) for grid in [(0, 70_000), (2,)]]


def test_nothing_is_left_behind_even_by_an_error():
    owners = [tl, tl.core, tl.tensor, tl.dtype, JITFunction, Autotuner, torch.Tensor, support]
    before = [dict(vars(owner)) for owner in owners]
    with pytest.raises(KeyError, match="num_wraps"), interpreted():
        copy[(1,)](X, torch.zeros(8), 8, 8)
        copy[(1,)](X, torch.zeros(8), 8, 8, num_wraps=4)
    assert [dict(vars(owner)) for owner in owners] == before


def test_a_launch_returns_something_that_can_be_launched():
    out = torch.zeros(8)
    with interpreted():
        compiled = copy.warmup(torch.float32, torch.float32, 8, BLOCK=4, grid=(1,))
        compiled._init_handles()
        assert compiled.n_regs and compiled.metadata.shared and not out.any()
        compiled[(2, 1, 1)](X, out, 8, 4)
    assert out.all()


UNDER_INTERPRET = """
import os
os.environ["TRITON_INTERPRET"] = "1"
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, out, n):
    i = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)
    tl.store(out + i, tl.abs(tl.load(x + i, i < n)) + tl.zeros((64,), tl.float32), i < n)

def absolute(x):
    kernel[(triton.cdiv(x.numel(), 64),)](x.contiguous(), out := torch.empty(x.shape), x.numel())
    return out
"""


def test_the_command_ignores_triton_interpret(tmp_path):
    (tmp_path / "script.py").write_text(UNDER_INTERPRET)
    arguments = "run script.py:absolute --op abs --dtype f32 --rank 1 --effort 0.02"
    command = [sys.executable, "-m", "kerncheck", *arguments.split()]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "TRITON_INTERPRET": "1"}, check=True)


def test_a_kernel_that_was_made_for_the_stock_interpreter_is_refused():
    with interpreted(), pytest.raises(UsageError, match=r"`copy` .* TRITON_INTERPRET=1.* unset"):
        InterpretedFunction(copy.fn)[(1,)](X, torch.zeros(8), 8, 8)


def test_steps_are_the_same_on_a_first_call_as_on_later_ones():
    def steps():
        with interpreted() as trace:
            copy[(3,)](X.short(), torch.zeros(4096).half(), 1500, 512)
        return trace.steps

    assert 0 < steps() == steps()


@pytest.mark.parametrize("programs", [500_000, 10**9])
def test_too_many_programs_are_foreseen(programs):
    with interpreted(max_steps=2000) as trace, pytest.raises(TooCostly) as stop:
        copy[(programs,)](X, torch.zeros(4096), 4096, 4)
    assert not isinstance(stop.value, InfiniteLoop)
    assert trace.steps < 500


def test_an_endless_loop_is_a_runaway():
    @triton.jit
    def kernel(n):
        while n > tl.program_id(0) or tl.program_id(0) == 2:
            pass

    with interpreted(max_steps=500), pytest.raises(InfiniteLoop, match="test_launches"):
        kernel[(4,)](0)


@triton.jit
def flawed(x, n, HOW: tl.constexpr):
    if HOW == "arange":
        tl.arange(0, 3)
    elif HOW == "dot":
        tl.dot(tl.zeros((16, 2), tl.float16), tl.zeros((2, 16), tl.float16))
    elif HOW == "one":
        n.to(tl.int64)
    elif HOW == "carried":
        total = 0.0
        for _ in range(n):
            total += tl.load(x + tl.arange(0, 2))
    elif HOW == "untaken":
        if tl.program_id(0) > 5:
            x += 0.5
    elif HOW == "static":
        tl.static_assert(n > 1, "n is too small")
    elif HOW == "assert":
        assert n > 1
    elif HOW == "debug":
        tl.device_assert(tl.load(x) > 1, "x is too small")
    elif HOW == "assembly":
        tl.inline_asm_elementwise("activemask.b32 $0;", "=r", [], tl.int32, False, 1)
    elif HOW == "extern":
        libdevice.rcp_rd(tl.load(x))


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ("arange", "power of 2"),
        ("dot", "K >= 16"),
        ("one", "no attribute 'to'"),
        ("carried", "Loop-carried variable total"),
        ("untaken", "invalid operands"),
    ],
)
def test_what_the_compiler_rejects_is_an_ordinary_error(how, reason):
    with (
        interpreted(),
        pytest.raises(Exception, match=rf"^test_launches.py:\d+ does not .*{reason}"),
    ):
        flawed[(1,)](X, 1, how)


@pytest.mark.parametrize(("how", "reason"), [("static", "n is too small"), ("assert", "n > 1")])
def test_assertions_decline(how, reason):
    with interpreted(), pytest.raises(Declined, match=reason):
        flawed[(1,)](X, 1, how)


def test_a_device_assertion_comes_after_the_launch_and_so_is_a_crash():
    with interpreted() as trace, pytest.raises(Faulted, match="x is too small"):
        flawed[(1,)](X, 1, "debug", debug=True)
    assert [fault.kind for fault in trace.faults] == ["crash"]


@pytest.mark.parametrize(("how", "text"), [("assembly", "inline_asm"), ("extern", "rcp_rd")])
def test_what_only_a_gpu_can_do_is_unjudged(how, text):
    site = f"test_launches.py:{line_of(flawed, text)}: "
    with interpreted(), pytest.raises(Unjudged, match=site):
        flawed[(1,)](X, 1, how)


@pytest.mark.parametrize(
    ("value", "precision", "narrowed"),
    [(0.1, None, True), (0.5, None, False), (0.1, "ieee", False), (0.1, "tf32x3", False)],
)
def test_tf32_is_reported_when_it_changes_an_operand(value, precision, narrowed):
    @triton.jit
    def kernel(value, PRECISION: tl.constexpr):
        tile = tl.full((16, 16), value, tl.float32)
        tl.dot(tile, tile, input_precision=PRECISION)

    with interpreted() as trace:
        kernel[(1,)](value, precision)
    assert trace.tf32 == narrowed


def test_loops_branches_and_masks_are_recorded_by_line():
    @triton.jit
    def kernel(x, n):
        for start in range(0, n * tl.program_id(0), 4):
            if start > 100:
                tl.store(x, 1)
            tl.load(x + tl.arange(0, 4), start + tl.arange(0, 4) < n, other=0)

    with interpreted() as trace:
        kernel[(3,)](X, 6)
    first = line_of(kernel, "for start")
    seen = {it: set(it.behaviours(bits)) for it, bits in trace.coverage.items()}
    assert {(site.line - first, kind): it for (site, kind), it in seen.items()} == {
        (0, "loop"): {"no trips", "2 trips", "3 or more trips"},
        (1, "branch"): {"not taken"},
        (2, "store"): set(),
        (3, "masked load"): {"full mask", "partial mask", "empty mask"},
    }


@pytest.mark.parametrize("tile", [128, 4096])
def test_a_loop_that_is_endless_only_past_one_tile_fails_the_check(tile, monkeypatch):
    monkeypatch.setattr(InfiniteLoop, "LEAST_STEPS", 5_000)  # Each hang uses them all.
    monkeypatch.setattr(case_runner, "TINY_STEPS", 10_000)

    @triton.jit
    def stuck(x, out, n, BLOCK: tl.constexpr):
        start = 0
        while start < n:
            at = start + tl.arange(0, BLOCK)
            tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)
            start = start * 0 + BLOCK

    def doubled(x):
        stuck[(1,)](x.contiguous(), out := torch.empty(x.shape, device=x.device), len(x), tile)
        return out

    options = {"inputs": {"x": "N"}, "dtypes": "f32", "effort": 0.1, "fail_fast": True}
    report = kc.check(doubled, reference=lambda x: 2 * x, **options)
    assert [it.kind for it in report.findings] == ["timeout"]
