"""What `kc.sanitize()` finds in a launch, and what it leaves alone."""

import gc
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sanitizer import kernels
from sanitizer.kernels import launch
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources

import kerncheck as kc
from kerncheck.sanitizer.running import replay_launch


def ones(*shape, dtype=torch.float32):
    return torch.ones(*shape, dtype=dtype, device="cuda")


def empty(*shape, dtype=torch.float32):
    return torch.empty(*shape, dtype=dtype, device="cuda")


def sanitized(program, **options):
    with kc.sanitize(**{"back_end": False} | options) as report:
        program()
    return report


def partly_written(dtype=torch.float32, n=40):
    return launch(kernels.copy, ones(64, dtype=dtype), n=n)


def huge():
    return launch(kernels.copy, ones(64), empty(2**30))


def like_poison():
    return torch.tensor([-11, 127] * 32, dtype=torch.int8, device="cuda")


def written_by(write):
    write(x := empty(64, dtype=torch.int8))
    return launch(kernels.doubled, x).tolist()


class WithAHoleInItsGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return partly_written()


FAULTS = {
    "sent to the host": (
        lambda: launch(kernels.copy, ones(64), torch.empty(64).cuda(), 40).cpu().numpy(),
        "uninitialised memory",
        "tl.store",
    ),
    "gradient": (
        lambda: WithAHoleInItsGradient.apply(ones(64).requires_grad_() * 2).sum().backward(),
        "uninitialised memory",
        "tl.store",
    ),
    "race": (lambda: launch(kernels.racing_sum, ones(200), ones(1)), "race", "tl.load(out)"),
    "overlapping views": (
        lambda: launch(kernels.copy, (x := ones(200).cumsum(0))[:-1], x[1:]),
        "race",
        "tl.store",
    ),
    "past a view": (
        lambda: launch(kernels.copy, ones(200)[:50], ones(64), 64),
        "out-of-bounds access",
        "tl.store",
    ),
    "in the gaps": (
        lambda: launch(kernels.copy, ones(8, 16)[:, :8], ones(64)),
        "out-of-bounds access",
        "tl.store",
    ),
    "misaligned": (
        lambda: launch(kernels.misaligned, ones(4), ones(1)),
        "misaligned access",
        "int8",
    ),
    "hint": (lambda: launch(kernels.false_hint, ones(9), ones(9)), "false hint", "multiple_of"),
    "assumption": (lambda: launch(kernels.false_assumption, ones(1)), "false hint", "tl.assume"),
    "wrap": (
        lambda: kernels.last_row[(1,)](empty(2**31 + 1, dtype=torch.int8), ones(1), 2**15, 2**16),
        "wrapped offset",
        "n * stride",
    ),
    "accumulator": (
        lambda: launch(kernels.atomic_sum, ones(200), empty(1)),
        "uninitialised memory",
        "atomic_add",
    ),
    "scratch": (
        lambda: launch(kernels.doubled, partly_written(torch.bfloat16)),
        "uninitialised memory",
        "2 * tl.load",
    ),
    "bound": (
        lambda: launch(kernels.counted_loop, empty(1, dtype=torch.int64), ones(1)),
        "uninitialised memory",
        "range",
    ),
    "unwritten": (lambda: partly_written().half().sum().item(), "uninitialised memory", "tl.store"),
    "unwritten integers": (
        lambda: (partly_written(torch.int32) + 1).tolist(),
        "uninitialised memory",
        "tl.store",
    ),
    "one unwritten byte": (
        lambda: partly_written(torch.int8, 63).float().sum().item(),
        "uninitialised memory",
        "tl.store",
    ),
    "unwritten flags": (
        lambda: bool(partly_written(torch.bool).all()),
        "uninitialised memory",
        "tl.store",
    ),
    "scratch bytes": (
        lambda: launch(kernels.doubled, partly_written(torch.uint8, 63), ones(64).short()).tolist(),
        "uninitialised memory",
        "2 * tl.load",
    ),
    "huge": (lambda: huge()[torch.arange(65)].sum().item(), "uninitialised memory", "tl.store"),
    "into the next part": (
        lambda: launch(kernels.one_more, ones(128), ones(128)),
        "out-of-bounds access",
        "tl.store",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_told_once_with_its_line_and_replays(name):
    program, heading, text = FAULTS[name]
    report = sanitized(lambda: [program() for _ in range(2)])
    (finding,) = report.findings
    assert (report.verdict, finding.heading, finding.count) == ("fail", heading, 2)
    assert text in finding.source and finding.file == kernels.__file__
    assert finding.test.endswith(f"[{name}]")
    (again,) = replay_launch(finding.bundle, None).findings
    assert (again.heading, again.line, again.message) == (heading, finding.line, finding.message)


HARMLESS = {
    "padding that is sliced off": lambda: partly_written()[:40].tolist(),
    "padding that is cast, and sliced off": lambda: (partly_written() * 2).half()[:40].tolist(),
    "padding that torch masks": lambda: partly_written().view(8, 8).triu(7).tolist(),
    "padding that a kernel masks": lambda: launch(
        kernels.doubled_head, partly_written(), n=40
    ).tolist(),
    "padding that a kernel computes with": lambda: launch(kernels.doubled, partly_written())[
        :40
    ].tolist(),
    "padding that is filled later": lambda: partly_written().zero_().tolist(),
    "padding that is compared": lambda: (partly_written() > 0)[:40].tolist(),
    "padding that is quantised": lambda: partly_written().to(torch.float8_e5m2)[:40].tolist(),
    "padding of bytes": lambda: launch(kernels.doubled, partly_written(torch.int8))[:40].tolist(),
    "the rest of a huge tensor": lambda: huge()[torch.arange(64)].tolist(),
    "bytes that look like poison": lambda: launch(kernels.copy, like_poison()).tolist(),
    "such bytes from torch": lambda: written_by(lambda it: it.copy_(like_poison())),
    "such bytes by index": lambda: written_by(lambda it: it.__setitem__(..., like_poison())),
    "bytes from NumPy": lambda: written_by(lambda it: it.numpy().fill(127)),
    "a buffer that no one uses": partly_written,
    "a zeroed accumulator": lambda: launch(kernels.atomic_sum, ones(200), empty(1).zero_()).item(),
    "a stride that is zeroed by hand": lambda: launch(
        kernels.copy, ones(9).as_strided([9], [0]), ones(9)
    ),
    "disjoint views": lambda: launch(kernels.copy, *ones(2, 100)),
    "a transposed tensor": lambda: launch(kernels.copy, ones(8, 9).T).tolist(),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_reaches_no_result_is_no_finding(name):
    sanitized(HARMLESS[name]).assert_passed()


@settings(max_examples=25)
@given(st.integers(1, 300), st.integers(0, 40))
def test_stray_lanes_touch_nothing_and_the_others_run(size, offset):
    with kc.sanitize(back_end=False, bundles=None) as report:
        x, whole = ones(size).cumsum(0), torch.zeros(400, device="cuda")
        launch(kernels.overrun, x, whole[offset : offset + size])
        assert torch.equal(whole, torch.nn.functional.pad(x, (offset, 400 - size - offset)))
    verbs = [it.message.split()[2] for it in report.findings]
    assert verbs == (["reads", "writes"] if size % 64 else [])


def test_a_read_of_a_huge_tensor_that_nothing_has_written():
    report = sanitized(lambda: launch(kernels.doubled, empty(2**30), ones(64), 64).tolist())
    assert [it.kind for it in report.findings] == ["uninitialised"]


def test_torch_compile_is_noted_only_once_its_function_is_called():
    with kc.sanitize(back_end=False) as idle:
        torch.compile(dynamic=True)(lambda: 1)
    with kc.sanitize(back_end=False) as called:
        assert torch.compile(dynamic=True)(lambda: 1)() == 1
    assert ["torch.compile" in str(it) for it in (idle, called)] == [False, True]


def test_a_comment_with_a_reason_silences_a_finding_and_lets_the_access_happen():
    with kc.sanitize(back_end=False) as report:
        x = ones(9).cumsum(0)
        assert torch.equal(launch(kernels.peek, x[:8]), x[1:])
    assert report.passed and "1 silenced" in report.headline
    assert [it.reason for it in report.silenced] == ["the caller pads it"]


def test_a_comment_without_a_reason_silences_nothing():
    report = sanitized(lambda: launch(kernels.unexcused, ones(1)))
    assert report.verdict == "fail" and "needs a reason" in str(report)


def test_what_does_not_compile_raises_tritons_own_error():
    with kc.sanitize(back_end=False) as report:
        with pytest.raises(CompileTimeAssertionFailure):
            launch(kernels.refuses, ones(3))
        with pytest.raises(CompilationError):
            launch(kernels.odd_tile, ones(3))
        with pytest.raises(RuntimeError, match="invalid argument"):
            kernels.copy[(1, 70_000)](ones(1), ones(1), 1, 64)
    assert [it.heading for it in report.findings] == ["does not compile", "launch limit"]
    assert "arange(0, 3)" in report.findings[0].source


@pytest.mark.parametrize("falls_back", [False, True])
def test_a_launch_that_does_not_fit_is_a_finding_unless_a_smaller_one_does(falls_back):
    with kc.sanitize(target="sm_89") as report:
        x = ones(256, 256, dtype=torch.float16)
        with pytest.raises(OutOfResources):
            kernels.square_product[(1,)](x, x.clone(), 256, num_warps=32)
        if falls_back:
            kernels.square_product[(1,)](x, x.clone(), 16)
    assert [it.kind for it in report.findings] == ([] if falls_back else ["launch-limit"])


def test_a_launch_that_cannot_run_is_no_pass_and_blames_no_later_one():
    report = sanitized(lambda: launch(kernels.overrun, launch(kernels.unsupported, ones(70))))
    assert (report.verdict, report.exit_code, report.findings) == ("inconclusive", 3, [])
    assert "cannot be run without a GPU" in str(report)
    assert sanitized(lambda: ones(1)).exit_code == 3


def test_no_tensor_is_kept_alive_and_torch_is_left_as_it_was():
    with kc.sanitize(back_end=False):
        x = ones(70)
        x.data_ptr()
        alive = [weakref.ref(it.untyped_storage()) for it in (x, launch(kernels.overrun, x))]
        alive.append(weakref.ref(partly_written().untyped_storage()))
        del x
        gc.collect()
        assert not any(it() for it in alive)
    assert not torch.cuda.is_available()
