"""Races between the threads of one program."""

import pytest
import torch
import triton
import triton.language as tl
from emulation.triton_executor.support import interpreted, line_of

import kerncheck as kc


@triton.jit
def flip(x, scratch, HOW: tl.constexpr, BLOCK: tl.constexpr):
    start, lanes = tl.program_id(0) * BLOCK, tl.arange(0, BLOCK)
    values = tl.load(x + start + lanes)
    tl.store(scratch + start + lanes, values)
    if HOW == "barrier":
        tl.debug_barrier()
    most = tl.max(values) if HOW == "reduction" else 0  # The compiler gives this a barrier.
    tl.store(x + start + lanes, tl.load(scratch + start + BLOCK - 1 - lanes) + 0 * most)


@pytest.mark.parametrize(
    ("how", "block", "programs", "races"),
    [
        ("", 512, 1, True),
        ("", 512, 3, True),
        ("barrier", 512, 3, False),
        ("reduction", 512, 3, False),
        ("", 32, 3, False),  # One warp has them all, and the others repeat its loads.
    ],
)
def test_a_load_of_another_warps_store_needs_a_barrier(how, block, programs, races):
    x = torch.arange(1.0, 1 + programs * block).view(programs, block)
    expected = x.flip(1)
    with interpreted() as trace:
        flip[(programs,)](x, torch.zeros_like(x), how, block)
    assert x.equal(expected)
    assert [it.message for it in trace.faults] == races * [
        f"line {line_of(flip, 'BLOCK - 1')} reads an element of `scratch` that another thread of "
        f"its program writes at line {line_of(flip, 'store(scratch')}, with no `tl.debug_barrier` "
        "between"
    ]


def test_sanitize_finds_it_too():
    with kc.sanitize(back_end=False, bundles=None) as report:
        x = torch.arange(1.0, 513, device="cuda")
        flip[(1,)](x, torch.empty_like(x), "", 512)
    assert [(it.kind, it.line) for it in report.findings] == [("race", line_of(flip, "BLOCK - 1"))]
