"""`kerncheck run` on real kernels finds what the scripts in `confirm/` show, and nothing else."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from real_kernels.support import has_block_pointers

HERE = Path(__file__).parent

POINTWISE = [] if has_block_pointers() else ["crash"]
PAIR = "--input 'a: M N' --input 'b: M N' --backward"
ROTARY = " ".join(
    f"--input '{text}'"
    for text in (
        "q: B H S 2*D; inplace",
        "k: B G S 2*D; inplace",
        "cos: 1 S D; -1..1; nograd",
        "sin: 1 S D; -1..1; nograd",
    )
)

# By function: the options of its check, and the kinds of its findings.
CHECKS = {
    "gems.py:index_select": ("--op index_select", ["wrong-value"]),
    "gems.py:mm": ("--op matmul --rank 2", ["crash", "out-of-bounds", "wrong-value"]),
    "gems.py:generic_mm": ("--op matmul --rank 2 --effort quick", ["out-of-bounds"]),
    "gems.py:bmm": ("--op matmul --rank 3 --effort quick", []),
    "gems.py:mm_with_bias": ("--op matmul --rank 2 --effort quick", []),
    "gems.py:abs": ("--op abs --effort quick", POINTWISE),
    "gems.py:gelu": ("--op gelu --effort quick", POINTWISE),
    "gems.py:addmm": ("--op addmm --effort quick", ["wrong-value"]),
    "gems.py:argmax": ("--op argmax --effort quick", ["crash"]),
    "gems.py:attention": ("--op attention --rank 4 --effort quick", ["wrong-value"]),
    "gems.py:gather": ("--op gather --effort quick", []),
    "gems.py:index_add": ("--op index_add --effort quick --dtype f32", ["wrong-value"]),
    "gems.py:scatter": ("--op scatter --effort quick", ["out-of-bounds"]),
    **{f"gems.py:{op}": (f"--op {op}", []) for op in ("softmax", "layer_norm", "rms_norm")},
    "gems.py:sum": ("--op sum", ["wrong-dtype"]),
    **{f"liger.py:{op}": (f"--op {op} --backward", []) for op in ("layer_norm", "rms_norm")},
    "liger.py:softmax": ("--op softmax --backward", ["wrong-value"]),
    "liger.py:swiglu": (f"--reference plain.py:swiglu {PAIR}", []),
    "liger.py:geglu": (f"--reference plain.py:geglu {PAIR}", []),
    "liger.py:rope": (f"--reference plain.py:rope {ROTARY} --backward", []),
}


@pytest.mark.parametrize("name", CHECKS)
def test_findings(name, tmp_path):
    options, kinds = CHECKS[name]
    print(f"\n\n$ kerncheck run {name} {options}", flush=True)
    arguments = [name, *shlex.split(options), "--json", tmp_path / "report.json"]
    command = [sys.executable, "-m", "kerncheck", "run", *arguments, "--bundles", tmp_path]
    subprocess.run(command, cwd=HERE)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["verdict"] == ("fail" if kinds else "pass")
    assert sorted(finding["kind"] for finding in report["findings"]) == kinds
    assert report["counts"]["passed"] + report["counts"]["failed"] >= 30
    assert not report["counts"]["unjudged"]
    assert not list(Path(os.environ["FLAGGEMS_CACHE_DIR"]).glob("config_cache/*"))


@pytest.mark.parametrize("script", sorted(HERE.glob("confirm/*_*.py")), ids=lambda it: it.stem)
def test_confirmation(script):
    if script.stem == "abs_block_pointers" and has_block_pointers():
        pytest.skip("this Triton has block pointers")
    print(f"\n$ python confirm/{script.name}", flush=True)
    subprocess.run([sys.executable, "-W", "ignore", script], check=True)
