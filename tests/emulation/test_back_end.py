"""What Triton's real back end says of a launch, and what a check makes of that."""

import functools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import kerncheck as kc
from kerncheck.tracing.trace import Faulted, Trace

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language

from kerncheck._compat.triton import backend_for  # noqa: E402
from kerncheck.emulation.targets import TARGETS  # noqa: E402
from kerncheck.emulation.triton.back_end import diagnostics, screening, server  # noqa: E402
from kerncheck.runners.triton import interpreting  # noqa: E402


@triton.jit
def product(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    i = (tl.program_id(0).to(tl.int64) * BM + tl.arange(0, BM))[:, None]
    j = (tl.program_id(1).to(tl.int64) * BN + tl.arange(0, BN))[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK).to(tl.int64)
        left = tl.load(a + i * K + k[None, :], (i < M) & (k[None, :] < K), other=0)
        right = tl.load(b + k[:, None] * N + j, (k[:, None] < K) & (j < N), other=0)
        total = tl.dot(left, right, total)
    tl.store(c + i * N + j, total, (i < M) & (j < N))


@triton.jit
def absolute(x, out, n, CACHE: tl.constexpr, B: tl.constexpr = 256):
    i = tl.program_id(0).to(tl.int64) * B + tl.arange(0, B)
    values = tl.load(x + i, i < n, other=0, cache_modifier=CACHE, eviction_policy="evict_first")
    tl.store(out + i, tl.abs(values), i < n)


LOAD = f"test_back_end.py:{absolute.fn.__code__.co_firstlineno + 3}"


def matmul(a, b, kernel=product, **tiles):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    kernel[lambda it: (triton.cdiv(M, it["BM"]), triton.cdiv(N, it["BN"]))](
        a, b, c, M, N, K, **tiles
    )
    return c


def launch_abs(x, kernel=absolute, **options):
    out = torch.empty_like(x)
    kernel[(triton.cdiv(len(x), 256),)](x, out, len(x), **options)
    return out


def traced(function, target="sm_90"):
    trace = Trace()
    try:
        with interpreting(
            trace, config=0, max_steps=10**6, region_of=lambda _: None, target=target, compiles=True
        ):
            function()
    except Faulted:
        assert trace.faults
    return trace


def square(size):
    return [torch.ones(size, size, dtype=torch.half)] * 2


@pytest.fixture
def forget(monkeypatch):
    """Drops what this process knows, and leaves the cache on disk."""

    def forget():
        for name in ("_outcomes", "_obstacles", "_given_up", "_foreseen"):
            monkeypatch.setattr(screening, name, type(getattr(screening, name))())

    forget()
    return forget


@pytest.fixture
def cold(forget, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))


options = {"ranks": 2, "dtypes": "f16", "layouts": "contiguous", "effort": 0.02, "device": "cpu"}
check_matmul = functools.partial(kc.check, op="matmul", **options)
check_abs = functools.partial(kc.check, op="abs", **options | {"ranks": 1})

SMALL = {"BM": 16, "BN": 16, "BK": 16}
HUGE = {"BM": 64, "BN": 64, "BK": 2048}
ONLY_UNALIGNED = {"BM": 16, "BN": 16, "BK": 512, "num_stages": 12}
"""Each stage takes 32 KiB, and only aligned loads of f16 are pipelined."""


@pytest.mark.sample(2)
@pytest.mark.parametrize("target", TARGETS)
def test_shared_memory_is_what_a_whole_compile_gives(target):
    tiles, seen = {"BM": 64, "BN": 64, "BK": 32}, []

    def warm_up():
        seen.append(product.warmup(*[torch.half] * 3, 16, 16, 16, **tiles, grid=(1,)))

    assert not traced(warm_up, target).faults
    types = dict(
        zip(product.arg_names, ["*fp16"] * 3 + ["i32"] * 3 + ["constexpr"] * 3, strict=True)
    )
    hints = {(at,): [["tt.divisibility", 16]] for at in range(6)}
    source = triton.compiler.ASTSource(product, types, tiles, hints)
    whole = triton.compile(source, backend_for(TARGETS[target]).target)
    assert seen[0].metadata.shared == whole.metadata.shared > 0


@pytest.mark.parametrize(
    ("size", "tiles", "target", "limit"),
    [
        (5, HUGE, "sm_90", "shared memory <= 232,448"),
        (5, ONLY_UNALIGNED, "sm_90", None),
        (16, ONLY_UNALIGNED, "sm_90", "shared memory <= 232,448"),
        (16, ONLY_UNALIGNED | {"num_stages": 5}, "sm_80", None),
        (16, ONLY_UNALIGNED | {"num_stages": 5}, "sm_89", "shared memory <= 101,376"),
        (5, HUGE, "gfx942", "shared memory <= 65,536"),
        pytest.param(
            *(5, {"BM": 256, "BN": 512, "BK": 16}, "sm_100", "tensor memory <= 512"),
            marks=pytest.mark.skipif(triton.__version__.startswith("3.6."), reason="it crashes"),
        ),
        (5, SMALL | {"num_warps": 32}, "sm_90", None),
        (5, SMALL | {"num_warps": 32}, "gfx942", "threads <= 1,024"),
        (5, {"BM": 256, "BN": 256, "BK": 16, "num_warps": 16}, "sm_90", "what ptxas can compile"),
    ],
)
def test_what_fits(size, tiles, target, limit):
    trace = traced(lambda: matmul(*square(size), **tiles), target)
    assert [it.limit for it in trace.faults] == ([limit] if limit else [])
    assert trace.completed == (not limit)
    assert not (trace.notes or trace.doubts)


def test_a_kernel_that_does_not_fit_aligned_inputs_fails():
    report = check_matmul(lambda a, b: matmul(a, b, **ONLY_UNALIGNED), dims={"all": "1..32"})
    assert report.verdict == "fail"
    assert "does not fit sm_90: out of resource: shared memory" in report.findings[0].pattern


def test_tiles_that_only_large_inputs_get_bound_the_headline():
    def kernel(a, b):
        return matmul(a, b, **(HUGE if a.shape[1] > 40 else SMALL))

    report = check_matmul(kernel)
    assert report.passed
    assert "shared memory <= 232,448" in report.headline
    assert "K > 40" in report.limits[0].when


def tuned(kernel, *configs):
    made = [
        triton.Config(
            {k: v for k, v in it.items() if k != "num_stages"}, 4, it.get("num_stages", 3)
        )
        for it in configs
    ]
    return triton.autotune(made, key=[])(kernel)


def test_a_config_is_skipped_where_it_does_not_fit():
    kernel = tuned(product, HUGE, SMALL, ONLY_UNALIGNED)
    report = check_matmul(lambda a, b: matmul(a, b, kernel), dims={"all": "1..32"})
    assert report.passed
    assert "without config 0" in report.domain
    assert "except" not in report.headline
    assert report.counts["skipped"]
    assert all("does not fit sm_90" in reason for reason, _ in report.reasons["skipped"])


def test_a_skipped_config_does_not_hide_that_of_a_later_kernel():
    first = tuned(absolute, {"CACHE": ""}, {"CACHE": ".cg"})
    second = tuned(triton.jit(copy), {"SKIPS": 0}, {"SKIPS": 1})
    report = check_abs(lambda x: launch_abs(launch_abs(x, first), second))
    assert [(it.kind, it.case.config) for it in report.findings] == [("unwritten", 1)]


def test_a_first_config_that_a_static_assertion_rules_out_does_not_end_the_check():
    @triton.jit
    def kernel(x, out, n, B: tl.constexpr):
        tl.static_assert(B == 256)
        absolute(x, out, n, "")

    choosing = tuned(kernel, {"B": 512}, {"B": 256})
    assert check_abs(lambda x: launch_abs(x, choosing)).counts["passed"] > 30


def copy(x, out, n, SKIPS: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * 256 + tl.arange(0, 256)
    tl.store(out + i, tl.load(x + i, i < n, other=0), i < n - SKIPS)


def retries(a, b):
    try:
        return matmul(a, b, **HUGE)
    except triton.OutOfResources:
        return matmul(a, b, **SMALL)


def warmed_up(a, b):
    return product.warmup(a, b, a, len(a), b.shape[1], len(b), **HUGE, grid=(1,))


def asks_first(a, b):
    most = triton.runtime.driver.active.utils.get_device_properties(0)["max_shared_mem"]
    compiled = warmed_up(a, b)
    assert compiled.n_regs
    return matmul(a, b, **(HUGE if compiled.metadata.shared <= most else SMALL))


def loads_first(a, b):
    try:
        warmed_up(a, b)._init_handles()
    except triton.OutOfResources:
        return matmul(a, b, **SMALL)
    return matmul(a, b, **HUGE)


@pytest.mark.parametrize("launcher", [retries, asks_first, loads_first])
def test_a_launcher_may_find_out_what_fits(launcher):
    trace = traced(lambda: launcher(*square(5)))
    assert (trace.faults, trace.launch_error, trace.completed) == ([], None, 1)


def test_a_kernel_that_cannot_be_loaded_is_at_a_limit():
    (fault,) = traced(lambda: warmed_up(*square(5))._init_handles()).faults
    assert fault.limit == "shared memory <= 232,448"


def test_an_instruction_that_ptxas_rejects_fails_at_its_line_whatever_the_cache_holds(cold, forget):
    def kernel(x):
        return launch_abs(x, CACHE=".cg" if len(x) > 300 else "")

    first = check_abs(kernel)
    (finding,) = first.findings
    assert (finding.kind, finding.site, finding.case.shapes["x"]) == ("crash", LOAD, (301,))
    assert "does not compile for sm_90: ptxas: Modifier '.evict_first'" in finding.pattern
    forget()
    screening._client.close()
    assert str(check_abs(kernel)) == str(first)
    assert screening._client._server is None


@triton.jit
def adds_in_8_bits(x):
    small = tl.load(x).to(tl.float8e5)
    tl.store(x, (small + small).to(tl.float32))


@triton.jit
def rounds_to_zero(x):
    tl.store(x, tl.load(x).to(tl.float8e4nv, fp_downcast_rounding="rtz").to(tl.float32))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (adds_in_8_bits, r"test_back_end.py:\d+ does not compile for sm_90: 'llvm.fadd' op"),
        (rounds_to_zero, "`rounds_to_zero` does not compile for sm_90: Unsupported rounding"),
    ],
)
def test_what_a_pass_rejects_is_an_error_of_the_launch(kernel, message):
    with pytest.raises(RuntimeError, match=message):
        traced(lambda: kernel[(1,)](torch.ones(1)))


def test_the_other_configs_are_compiled_in_the_background(cold):
    kernel = tuned(absolute, *({"B": size} for size in (256, 512, 1024)))
    traced(lambda: launch_abs(torch.ones(3), kernel, CACHE=""))
    (features,), deadline = Path("cache").glob("*/features.json"), time.monotonic() + 300
    while features.read_text().count("'B'") < 3 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert features.read_text().count("'B'") == 3


def with_ptxas(monkeypatch, script):
    """A ptxas that gives its version, and otherwise runs `script`."""
    real, fake = triton.knobs.nvidia.ptxas.path, Path("ptxas").absolute()
    fake.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec {real} --version\n{script}\n')
    fake.chmod(0o755)
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(fake))


@pytest.mark.parametrize(
    ("script", "seconds", "caveats", "doubts"),
    [
        ("kill -KILL $PPID", 600, 1, 0),
        ("exit 3", 600, 1, 0),
        ("sleep 600", 1, 1, 0),
        ("kill -SEGV $PPID", 600, 0, 1),
    ],
)
def test_a_compiler_that_fails_by_itself_blames_no_kernel(
    cold, monkeypatch, script, seconds, caveats, doubts
):
    with_ptxas(monkeypatch, script)
    monkeypatch.setattr(server, "MOST_SECONDS", seconds)
    trace = traced(lambda: launch_abs(torch.ones(3), CACHE=""), "sm_80")
    assert (trace.faults, trace.completed) == ([], 1)
    assert (len(trace.caveats), len(trace.doubts)) == (caveats, doubts)
    assert not list(Path("cache").glob("*/features.json"))


@pytest.mark.parametrize(
    ("log", "status", "failure", "site"),
    [
        ("/a/k.py:7:3: error: 'tt.dot' op is not supported\n", 0, "rejected", "k.py:7"),
        ("error: couldn't allocate output register\n", 1, "rejected", ""),
        ("x.cpp:9: Assertion `a' failed.\nk.py:1:1: error: no\n", 0, "crashed", ""),
        ("LLVM ERROR: out of memory\n", -signal.SIGABRT, "unanswered", ""),
        ("k.py:1:1: error: no\n", -signal.SIGKILL, "unanswered", ""),
    ],
)
def test_only_a_diagnostic_is_a_rejection(log, status, failure, site):
    found = diagnostics.of_log(log, "it ends", status)
    assert (found["failure"], found.get("site", "")) == (failure, site)


def test_a_cache_that_cannot_be_written_only_costs_time(cold):
    Path("cache").write_text("")
    (fault,) = traced(lambda: launch_abs(torch.ones(3), CACHE=".cg")).faults
    assert fault.site == LOAD


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_killed_check_leaves_no_compiler(cold, monkeypatch):
    with_ptxas(
        monkeypatch, "echo $$ $PPID $(cut -d' ' -f4 /proc/$PPID/stat) > p; mv p pids; sleep 600"
    )
    program = (
        f"import runpy, torch; it = runpy.run_path({__file__!r})\n"
        "it['traced'](lambda: it['launch_abs'](torch.ones(3), CACHE=''), 'sm_80')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], env=os.environ | {"TMPDIR": "."}
    ) as check:
        while not Path("pids").exists():
            assert check.poll() is None
            time.sleep(0.05)
        check.kill()
    pids, deadline = Path("pids").read_text().split(), time.monotonic() + 60
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(pids) == 3
    assert not any(map(is_running, pids))
