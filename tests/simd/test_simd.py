"""The vector layer, its cache and its threads."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kerncheck import simd
from kerncheck.simd import f32, i32
from kerncheck.simd.threads import parallel_map


def run(code, cwd=None, **environment):
    result = subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@simd.kernel
def elementwise(function, dtype, /, x: simd.Input, out: simd.Output, size: simd.Int):
    for span in simd.spans(0, size, lanes=8):
        span.store(out, function(span.load(x, dtype)))


@simd.kernel
def statistics(x: simd.Input, size: simd.Int, limit: simd.Float):
    total = simd.Variable(simd.constant(0, f32, lanes=8))
    below = simd.Variable(simd.constant(0, simd.i64))
    for span in simd.spans(0, size, lanes=8):
        values = span.load(x, f32)
        total.value += values
        below.value += ((values < limit.to(f32)) & span.active).count()
    return total.value.fold(lambda a, b: a + b), below.value


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        (f32, lambda x: (1 - x * 3) / (abs(-x) + 0.5)),
        (i32, lambda x: (~x >> 1 ^ x << 2) - abs(x) | 8),
        (simd.u8, lambda x: (x >> 1) * x),
    ],
)
def test_operators_mean_what_they_do_in_numpy(dtype, function):
    x = np.arange(-20, 21).astype(dtype)
    for size in (0, 1, 8, 41):
        out = np.full(48, 99, dtype)
        elementwise[function, dtype](x, out, size)
        assert (out[:size] == function(x[:size])).all()
        assert (out[size:] == 99).all()


def test_a_kernel_returns_scalars():
    assert statistics[()](np.arange(11, dtype=f32), 11, 2.5) == (55, 3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + x.to(i32), "expected exactly one"),
        (lambda x: x.to(i32) * 0.5, "0.5 is not of type int32"),
        (lambda x: x & x, "not defined for float32"),
        (lambda x: x if x > 0 else -x, "use simd.when"),
    ],
)
def test_mistakes_show_while_tracing(function, message):
    with pytest.raises(TypeError, match=message):
        elementwise[function, f32]


def test_arguments_are_checked():
    with pytest.raises(TypeError):
        statistics[()]([1.0], 1, 0.0)
    for arguments in (1,), (1, 0.0, 0), (None, 0.0), (1, "0"):
        with pytest.raises(TypeError):
            statistics[()](np.ones(1, f32), *arguments)
    with pytest.raises(OverflowError):
        statistics[()](np.ones(1, f32), 1 << 63, 0.0)
    with pytest.raises(ValueError, match="read-only"):
        elementwise[abs, f32](np.ones(1, f32), np.broadcast_to(np.float32(1), 1), 1)


KERNEL = """
import helper
from kerncheck import simd
@simd.kernel
def apply(x: simd.Int):
    return (helper.change(x),)
print(apply[()](5)[0])
"""


def test_the_cache_is_used_until_any_part_of_a_kernel_changes(tmp_path):
    def result(change):
        (tmp_path / "helper.py").write_text(f"def change(x): return {change}")
        output = run(KERNEL, tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache")
        return output.strip(), {it.stat().st_ino for it in tmp_path.glob("cache/kerncheck/*")}

    first = result("x + 1")
    assert (first[0], len(first[1])) == ("6", 1)
    assert result("x + 1") == first
    output, files = result("x + 2")
    assert output == "7" and files > first[1]


def test_kernels_run_where_no_folder_is_writable(tmp_path):
    (blocked := tmp_path / "helper.py").write_text("def change(x): return x")
    assert run(KERNEL, tmp_path, NUMBA_CACHE_DIR=blocked) == "5\n"


DIGEST = """
import hashlib
from kerncheck.cases.normals import normals
from kerncheck.formats import FORMATS, widen
from kerncheck.numerics.compare.comparison import compare
for name in ("f16", "e4m3"):
    x = normals((101, 101), name, seed=1, scale=1e-2)
    wide = normals((101, 101), "f64", seed=1, scale=1e-2)
    data = x.tobytes() + widen(x).tobytes() + FORMATS[name].round(wide, "up").tobytes()
    print(hashlib.sha256(data).hexdigest(), compare(x, wide, ulps=0.25), compare(x, x.T))
"""


@pytest.mark.sample(1)
@pytest.mark.parametrize("cpu", ["generic", "haswell"])
def test_results_are_the_same_on_other_cpus(cpu, capsys):
    if cpu == "haswell" and not np._core._multiarray_umath.__cpu_features__.get("AVX2"):
        pytest.skip("this CPU cannot run Haswell's instructions")
    exec(DIGEST)
    assert run(DIGEST, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="") == capsys.readouterr().out


def test_parallel_map_keeps_order_when_nested_and_shared():
    def table(size):
        return parallel_map(lambda i: parallel_map(lambda j: i * j, range(size)), range(size))

    with ThreadPoolExecutor(4) as callers:
        for size, result in enumerate(callers.map(table, range(20))):
            assert result == [[i * j for j in range(size)] for i in range(size)]


def test_parallel_map_shares_errstate_and_raises_a_helpers_error(monkeypatch):
    monkeypatch.setattr("kerncheck.simd.threads.thread_count", lambda: 2)
    caller, both = threading.current_thread(), threading.Barrier(2, timeout=60)

    def divide(_):
        both.wait()
        return np.float64(1) / (threading.current_thread() is caller)

    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        parallel_map(divide, range(2))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and CPU affinity")
def test_parallel_map_after_fork_under_affinity_and_at_exit():
    code = """
import atexit, os, threading, time
from kerncheck.simd.threads import parallel_map, thread_count
def threads():
    everyone = threading.Barrier(thread_count(), timeout=60)
    work = lambda _: (everyone.wait(), threading.get_ident())[1]
    return len(set(parallel_map(work, range(2 * thread_count()))))
assert threads() == thread_count()
if os.fork() == 0:
    os._exit(threads() != thread_count())
assert os.wait()[1] == 0
allowed = os.sched_getaffinity(0)
os.sched_setaffinity(0, [min(allowed)])
assert len(set(parallel_map(lambda _: time.sleep(0.01) or threading.get_ident(), range(4)))) == 1
os.sched_setaffinity(0, allowed)
atexit.register(lambda: print(parallel_map(abs, [-1, -2])))
"""
    assert run(code) == "[1, 2]\n"
