"""Every feature through each interface, as whole processes: `python -m benchmarks.width [REGEX]`.

The kernels and shapes here are used nowhere else, so nothing has been tuned to them.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from kerncheck.integrations.boards.folders import HEADER

EXAMPLES = Path(__file__).parents[1] / "examples"

FILES = {
    "arrays.py": """
import numpy as np
def take(x, dim, index): return x.compress(np.ones(x.shape[dim], bool), dim).take(index, dim)
def wrong(x, dim, index): return x.take(np.minimum(index, 699), dim)
""",
    "layers.py": """
import torch
def reference(x, w): return torch.log_softmax(x * w, -1)
def fused(x, w): return torch.log_softmax(x.float() * w.float(), -1).to(x.dtype)
def wrong(x, w):
    wide = x.float() * w.float()
    return (wide - wide[:, :512].logsumexp(-1, keepdim=True)).to(x.dtype)
""",
    "tiles.py": """
import torch, triton, triton.language as tl
@triton.jit
def rows(x, out, n, BLOCK: tl.constexpr):
    row, total = tl.program_id(0).to(tl.int64), tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + row * n + at, at < n, other=0).to(tl.float32)
    tl.store(out + row, tl.sum(total))
def total(x, dim):
    x = x.movedim(dim, -1).contiguous()
    out = x.new_empty(x.shape[:-1])
    rows[(out.numel(),)](x, out, x.shape[-1], 512)
    return out
""",
    "kerncheck.toml": '[checks.take]\nkernel = "arrays.py:take"\nop = "index_select"',
}
CHECKS = {
    "NumPy": ("arrays:take", {"op": "index_select"}),
    "NumPy, wrong": ("arrays:wrong", {"op": "index_select"}),
    "NumPy, ten times the effort": ("arrays:take", {"op": "index_select", "effort": 10}),
    "torch": ("layers:fused", {"reference": "layers:reference"}),
    "torch, wrong": ("layers:wrong", {"reference": "layers:reference"}),
    "Triton": ("tiles:total", {"op": "sum"}),
}
INPUTS = {"x": "M N", "w": "N"}
SIDES = {"small": 37, "large": 3001, "ten times as large": 9490}
SIGNATURE = "int (float *x, int64_t rows = x.rows, int64_t N, float scale)"


def checks():
    for job, (kernel, options) in CHECKS.items():
        module, name = kernel.split(":")
        inputs = INPUTS if "reference" in options else {}
        values = {
            key: value.replace(":", ".") if key == "reference" else repr(value)
            for key, value in options.items()
        }
        arguments = "".join(f", {key}={it}" for key, it in values.items())
        call = f"({module}.{name}{arguments}, inputs={inputs})"
        yield f"check, {job}", "function", python(f"import {module}; kc.check{call}")
        flags = [f"--{key}={it}".replace(":", ".py:") for key, it in options.items()]
        flags += [f"--input={key}: {it}" for key, it in inputs.items()]
        yield f"check, {job}", "command", command("run", f"{module}.py:{name}", *flags)
        if "ten" not in job:
            test = Path(f"test_{module}_{name}.py")
            test.write_text(f"import {module}\ndef test(check_kernel): check_kernel{call}")
            yield f"check, {job}", "pytest", [sys.executable, "-m", "pytest", test]


def tensors():
    for job, side in SIDES.items():
        np.save(file := f"{side}.npy", np.random.default_rng(0).random((side, side), np.float32))
        load = f"import numpy; x = numpy.load('{file}', 'r')"
        yield f"compare, {job}", "function", python(f"{load}; kc.assert_close(x, x)")
        yield f"compare, {job}", "command", command("compare", file, file)
        verify = f"{load}; assert kc.verify(kc.kernels.hadamard(x), 'hadamard', (x,))"
        yield f"hadamard and verify, {job}", "function", python(verify)


def others():
    yield "--help", "command", command("--help")
    yield "ops", "command", command("ops")
    yield "suite of one", "command", command("suite", "--json", "suite.json")
    yield "suite of one", "pytest", [sys.executable, "-m", "pytest", "kerncheck.toml"]
    yield "merge to HTML", "command", command("merge", "suite.json", "--html", "suite.html")
    for bundle in list(Path(".kerncheck").glob("index_select-*"))[:1]:
        yield "replay", "command", command("replay", bundle)
    yield "bench", "command", command("bench", "arrays.py:take", "--op=index_select", "--dtype=f16")
    yield "tosa verify", "command", command("tosa", "verify", EXAMPLES / "lookup.mlir")
    build = shlex.join(["cc", "-O2", "-shared", "-fPIC", f"{EXAMPLES}/native/hadamard.c", "-oh.so"])
    native = "h.so:hadamard", "--op=hadamard", "--signature", SIGNATURE, "--build", build
    yield "check, C library", "command", command("run", *native)
    build = shlex.join(["cc", "-O2", f"-I{HEADER.parent}", f"{EXAMPLES}/board/index_select.c"])
    program = "--command=./a.out {case}", "--op=index_select", "--build", build
    yield "check, C program", "command", command("run", *program)
    yield "bundle create", "command", command("bundle", "create", "lab", "--op=index_select")
    subprocess.run(["sh", "lab/run.sh", "./a.out"], capture_output=True, check=False)
    yield "bundle judge", "command", command("bundle", "judge", "lab")


def python(code):
    return [sys.executable, "-c", f"import kerncheck as kc; {code}"]


def command(*words):
    return [sys.executable, "-m", "kerncheck", *words]


def seconds(words, cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "TRITON_CACHE_DIR": str(cache)}
    if "create" in words:
        shutil.rmtree("lab", ignore_errors=True)
    start = time.perf_counter()
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stdout + done.stderr
    return time.perf_counter() - start


def main(only=""):
    for name, text in FILES.items():
        Path(name).write_text(text)
    print(f"{'job':42} {'interface':9} {'cold cache':>10} {'warm':>8}")
    for group in (checks, tensors, others):
        for job, interface, words in group():
            if re.search(only, f"{job} {interface}"):
                cache = Path(tempfile.mkdtemp(dir=".")).absolute()
                cold, warm = seconds(words, cache), seconds(words, cache)
                print(f"{job:42} {interface:9} {cold:8.1f} s {warm:6.1f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(*sys.argv[1:])
