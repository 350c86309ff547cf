"""The command line as a user meets it: exit codes, messages, workers and bundles."""

import json
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from processes import COMMAND, assert_one_line, eventually, forked, is_running, kerncheck
from safetensors.numpy import save_file

SMALL = ["--op", "abs", "--effort", "0.1", "--rank", "1", "--dtype", "f32"]


def write_kernel(body, name="k.py", when="x.size == 17"):
    source = "import ctypes, os, subprocess, sys, time\nimport numpy as np\ndef f(x):\n"
    source += f"    if {when}:\n{textwrap.indent(body, ' ' * 8)}\n    return np.abs(x)\n"
    Path(name).write_text(source, encoding="utf-8")
    return f"{name}:f"


def test_a_finding_is_reported_saved_and_replayed():
    process = kerncheck("run", write_kernel("return x + 9"), *SMALL, "--json", "out/report.json")
    assert process.returncode == 1
    assert "smallest   x f32[17]" in process.stdout
    assert "\x1b" not in process.stdout
    report = json.loads(Path("out/report.json").read_text())
    (finding,) = report["findings"]
    assert (report["version"], report["verdict"]) == (2, "fail")
    assert report["counts"]["failed"] == finding["count"]
    assert (finding["kind"], finding["case"]["shapes"]) == ("wrong-value", {"x": [17]})

    bundle = Path(finding["bundle"])
    assert np.fromfile(bundle / "call0-x.bin", "<f4").shape == (17,)
    assert kerncheck("replay", bundle).returncode == 1
    write_kernel("pass")
    assert kerncheck("replay", bundle).returncode == 0

    manifest = json.loads((bundle / "manifest.json").read_text())
    (bundle / "call0-x.bin").write_bytes(b"abc")
    assert_one_line(kerncheck("replay", bundle), "has 3 bytes", "expected 68")
    (bundle / "manifest.json").write_text(json.dumps({**manifest, "version": 3}))
    assert_one_line(kerncheck("replay", bundle), "version 3")


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("ctypes.string_at(0)", "crash", "SIGSEGV (Segmentation fault) at k.py:5"),
        ("os._exit(0)", "crash", "status 0"),
        ("os.kill(os.getpid(), 40)", "crash", "dies of signal 40"),
        ("while True: print('x' * 9999)", "crash", "floods its output"),
        ("while True: pass", "timeout", "still running after 3 s at k.py:5"),
    ],
)
def test_a_lost_worker_is_a_finding_and_the_run_goes_on(body, kind, words):
    options = ["--timeout", 3, "--json", "report.json", "--layouts", "contiguous"]
    process = forked("run", write_kernel(body), *SMALL, *options, is_impatient=kind == "timeout")
    report = json.loads(Path("report.json").read_text())
    (finding,) = report["findings"]
    assert (process.returncode, finding["kind"]) == (1, kind)
    assert words in finding["summary"]
    assert finding["case"]["shapes"] == {"x": [17]}
    assert report["counts"]["passed"] > 20
    assert len(process.stdout + process.stderr) < 3000


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_stopping_it_leaves_no_process(ending):
    body = "child = subprocess.Popen(['sleep', '600'])\n"
    body += "open('p', 'w').write(f'{os.getpid()} {child.pid}'); os.rename('p', 'pids')\n"
    body += "time.sleep(600)"
    command = [*COMMAND, "run", write_kernel(body), *SMALL]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        eventually(Path("pids").exists)
        process.send_signal(ending)
        output = process.stdout.read()
    eventually(lambda: not any(map(is_running, Path("pids").read_text().split())))
    if ending == signal.SIGINT:
        assert process.returncode == 130
        assert output.startswith("INCONCLUSIVE") and "passed" in output and "interrupted" in output


def test_a_worker_whose_parent_has_gone_already_does_no_work():
    script = "import os; from kerncheck.isolation.processes import die_with_parent\n"
    script += "read, write = os.pipe(); os.close(write); die_with_parent(read)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL


def test_chinese_paths_and_messages_in_the_c_locale():
    Path("内核").mkdir()
    kernel = write_kernel("raise ValueError('不支持 [red]\\x1b[2J')", "内核/核.py", when="True")
    locale = {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = kerncheck("run", kernel, *SMALL, "--json", "内核/报告.json", **locale)
    assert process.returncode == 3, process.stderr
    assert "核.py:5: 不支持 [red]\\x1b[2J" in process.stdout
    assert "核.py:5: 不支持" in Path("内核/报告.json").read_text(encoding="utf-8")
    process = kerncheck("run", write_kernel("return x + 9", "内核/核.py"), *SMALL, **locale)
    assert process.returncode == 1, process.stderr
    assert kerncheck("replay", *Path(".kerncheck").iterdir(), **locale).returncode == 1


@pytest.mark.parametrize(
    ("source", "arguments", "words"),
    [
        ("", ["missing.py:f"], ["no file missing.py"]),
        ("def kernel(x): pass", ["k.py:kernal"], ["did you mean 'kernel'"]),
        ("def f(x, y): pass", ["k.py:f"], ["f(x, y) cannot take", "abs(x)"]),
        ("\nraise OSError('no card')", ["k.py:f"], ["k.py:2", "no card"]),
        ("def f(:", ["k.py:f"], ["SyntaxError at k.py:1: invalid syntax"]),
        ("import time\ntime.sleep(99)", ["k.py:f", "--timeout", 2], ["running", "k.py:2"]),
        ("import sys; sys.modules['torch'] = None; import torch", ["k.py:f"], ["kerncheck[torch]"]),
        ("", ["k.py:f", "--dim", "N"], ["--dim is 'N'", "NAME=VALUE"]),
        ("", ["k.py:f", "--json", "."], ["cannot write"]),
    ],
)
def test_bad_input_gives_one_line(source, arguments, words):
    Path("k.py").write_text(source)
    done = forked("run", *arguments, "--op", "abs", is_impatient="--timeout" in arguments)
    assert_one_line(done, *words)


def test_compare_files():
    x = np.linspace(0, 1, 12, dtype=np.float32).reshape(3, 4)
    np.save("x.npy", x)
    x.astype("<f2").tofile("x.bin")
    save_file({"x": x, "y": x}, "both.safetensors")
    save_file({"x": x, "y": x + 1, "z": x}, "other.safetensors")
    assert kerncheck("compare", "x.bin", "x.npy", "--dtype=f16", "--shape=3x4").returncode == 0
    assert kerncheck("compare", "both.safetensors:y", "x.npy").returncode == 0
    process = kerncheck("compare", "both.safetensors", "other.safetensors", "--json", "c.json")
    verdicts = sorted(line[:7] for line in process.stdout.splitlines())
    assert (process.returncode, verdicts) == (1, ["FAIL y:", "FAIL z:", "PASS x:"])
    assert json.loads(Path("c.json").read_text())["tensors"]["y"]["mismatches"] == 12
    assert_one_line(kerncheck("compare", "x.bin", "x.npy", "--dtype=f16", "--shape=4,4"), "x.bin")


def test_ops_lists_and_describes():
    assert "index_select(x, dim, index)" in kerncheck("ops").stdout
    assert "a[M K], b[K N], bias[N]" in kerncheck("ops", "matmul").stdout
    assert_one_line(kerncheck("ops", "matmull"), "did you mean 'matmul'")


def test_a_case_with_several_outputs_is_replayed():
    source = "import kerncheck as kc\ndef f(x, format, out):\n"
    source += "    kc.kernels.mx_quantize(x, format, {!r}, out=out)\n"
    Path("k.py").write_text(source.format("ceil"))
    options = ["--attr", "format=e4m3", "--dtype", "f32", "--effort", "0.1", "--rank", "1"]
    assert forked("run", "k.py:f", "--op", "mx_quantize", *options).returncode == 1
    (bundle,) = Path(".kerncheck").iterdir()
    assert forked("replay", bundle).returncode == 1
    Path("k.py").write_text(source.format("ocp"))
    assert forked("replay", bundle).returncode == 0
