"""What a launcher sees of each target, and what a check of several reports."""

import functools
import json
from pathlib import Path

import pytest
from processes import forked

import kerncheck as kc
from kerncheck.emulation.targets import TARGETS

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

check = functools.partial(kc.check, op="abs", ranks=1, layouts="contiguous", effort=0.02)


@pytest.mark.parametrize(
    ("name", "arch", "capability", "warp_size", "shared_memory"),
    [
        ("sm_80", 80, (8, 0), 32, 166_912),
        ("sm_89", 89, (8, 9), 32, 101_376),
        ("sm_90", 90, (9, 0), 32, 232_448),
        ("sm_100", 100, (10, 0), 32, 232_448),
        ("sm_120", 120, (12, 0), 32, 101_376),
        ("gfx942", "gfx942", (9, 4), 64, 65_536),
    ],
)
def test_torch_and_triton_describe_the_target(name, arch, capability, warp_size, shared_memory):
    with kc.as_if_cuda(target=name):
        driver, card = triton.runtime.driver.active, torch.cuda.get_device_properties(0)
        target, properties = driver.get_current_target(), driver.utils.get_device_properties(0)
        assert (target.arch, torch.cuda.get_device_capability()) == (arch, capability)
        assert target.warp_size == card.warp_size == properties["warpSize"] == warp_size
        assert card.shared_memory_per_block_optin == properties["max_shared_mem"] == shared_memory
        is_amd = name == "gfx942"
        assert (bool(torch.version.hip), target.backend == "hip") == (is_amd, is_amd)
        assert bool(torch.version.cuda) != is_amd
    with kc.as_if_cuda():
        assert torch.cuda.get_device_capability() == (9, 0)


def by_capability(x):
    assert x.is_cuda
    major, _ = torch.cuda.get_device_capability()
    assert major > 8 or x.dtype == torch.float32
    return x if major >= 10 else x.abs()


def test_a_pass_says_what_holds_on_which_target():
    alone = [check(by_capability, target=it) for it in ("sm_80", "sm_90")]
    report = check(by_capability, target="sm_80, sm_90")
    assert report.passed
    assert report.domain[0] == "1-D"
    assert report.domain[-2:] == ["on sm_80 (f32)", "on sm_90 (f32, f16, bf16, i64)"]
    assert report.counts["passed"] == sum(it.counts["passed"] for it in alone)
    assert alone[0].domain[-1] == "on sm_80"
    assert "sm_90" not in check(by_capability).headline


def test_a_failure_on_any_target_is_the_verdict():
    report = check(by_capability, target=["sm_90", "sm_100", "sm_120"])
    (finding,) = report.findings
    assert report.verdict == "fail"
    assert finding.smallest.endswith(", on sm_100 and sm_120")
    assert finding.count == report.counts["failed"]
    report.write(html="report.html", json="report.json")
    assert "on sm_100 and sm_120" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "sm90"}, f"did you mean 'sm_90'.*{', '.join(TARGETS)}"),
        ({"target": 90}, "unknown target '90'"),
        ({"target": "sm_80", "device": "cuda"}, "target is given with device cuda"),
        ({"target": "sm_80", "kernel": None, "command": "true"}, "target is given with command"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(kc.UsageError, match=message):
        check(**{"kernel": by_capability} | options)


AT_IMPORT = """
import torch

IS_AMD = torch.version.hip is not None
assert torch.cuda.get_device_capability() != (9, 0)

def kernel(x):
    return x.clone() if IS_AMD else x.abs()

def example():
    return (torch.ones(3),)
"""


def test_each_target_imports_the_file_anew_and_its_bundle_replays_there():
    Path("k.py").write_text(AT_IMPORT)
    options = "--op abs --dtype f32 --effort 0.02 --example k.py:example --json out.json"
    done = forked("run", "k.py:kernel", *options.split(), "--target=sm_80", "--target=gfx942")
    assert done.returncode == 1, done.stderr
    (finding,) = json.loads(Path("out.json").read_text())["findings"]
    assert finding["smallest"].endswith(", on gfx942")
    assert forked("replay", finding["bundle"]).returncode == 1
    assert forked("replay", finding["bundle"], "--target", "sm_89").returncode == 0


def test_a_suite_has_a_check_for_each_target():
    Path("k.py").write_text(AT_IMPORT)
    Path("kerncheck.toml").write_text(
        'version = 1\n[defaults]\ntarget = ["sm_80", "gfx942"]\n'
        '[checks.abs]\nkernel = "k.py:kernel"\nop = "abs"\ndtypes = "f32"\neffort = 0.02\n'
    )
    done = forked("suite", "kerncheck.toml", "--json", "out.json")
    assert done.returncode == 1, done.stderr
    checks = json.loads(Path("out.json").read_text())["checks"]
    assert {it["name"]: it["verdict"] for it in checks} == {
        "abs[sm_80]": "pass",
        "abs[gfx942]": "fail",
    }
    assert "on sm_80" in checks[0]["headline"]
