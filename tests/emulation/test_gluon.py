"""Gluon kernels run as the PTX that Triton's compiler makes of them."""

import inspect

import pytest
import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import kerncheck as kc

BLOCK = 128


@gluon.jit
def scaled_kernel(x, out, n, scale, SLACK: gl.constexpr, BLOCK: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    at = gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, layout)
    values = gl.load(x + at, at < n + SLACK)
    gl.store(out + at, values * scale, at < n)


@gluon.jit
def misshapen_kernel(x):
    gl.store(x + gl.arange(0, 3, gl.BlockedLayout([1], [32], [4], [0])), 0.0)


def scaled(x, slack=0, count=triton.cdiv):
    x, out = x.contiguous(), torch.empty(len(x), device=x.device)
    scaled_kernel[(count(len(x), BLOCK),)](x, out, len(x), 2.5, slack, BLOCK)
    return out


def check(kernel):
    options = {"inputs": {"x": "N"}, "dtypes": ["f32"], "effort": 0.1, "bundles": None}
    return kc.check(kernel, reference=lambda x: 2.5 * x, **options)


def line_of(text):
    lines, first = inspect.getsourcelines(scaled_kernel.fn)
    return next(number for number, line in enumerate(lines, first) if text in line)


def test_a_right_kernel_passes():
    report = check(lambda x: scaled(x))
    report.assert_passed()
    assert report.counts["unjudged"] == 0


def test_a_stray_load_has_its_line_and_its_argument():
    (finding,) = check(lambda x: scaled(x, slack=1)).findings
    assert finding.site == f"test_gluon.py:{line_of('gl.load')}"
    assert "reads 1 element past the end of `x`" in finding.pattern


def test_a_short_grid_is_found():
    (finding,) = check(lambda x: scaled(x, count=lambda n, each: max(n // each, 1))).findings
    assert (finding.kind, finding.smallest) == ("unwritten", "x f32[129], BLOCK=128")


def test_threads_that_only_repeat_a_load_do_not_race_with_its_store():
    @gluon.jit
    def bump(counter):
        gl.store(counter, gl.load(counter) + 1)

    with kc.sanitize() as report:
        bump[(1,)](torch.ones(1, device="cuda"))
    report.assert_passed()


def test_what_does_not_compile_says_why():
    with kc.as_if_cuda("sm_90"), pytest.raises(Exception, match=r"does not compile: .*power of 2"):
        misshapen_kernel[(1,)](torch.zeros(3, device="cuda"))


@pytest.mark.parametrize(
    ("launch", "kinds"),
    [
        (scaled, []),
        (lambda x: scaled(x, slack=1), ["out-of-bounds"]),
        (lambda x: scaled(x, count=lambda n, each: 1), ["unwritten"]),
        (lambda x: scaled(torch.empty_like(x)), ["uninitialised"]),
    ],
)
def test_sanitize(launch, kinds):
    with kc.sanitize() as report:
        total = launch(torch.ones(200, device="cuda")).sum().item()
    assert [it.kind for it in report.findings] == kinds
    assert kinds or total == 500
