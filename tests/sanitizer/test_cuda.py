"""`kerncheck sanitize` on CUDA C++."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from processes import assert_one_line, kerncheck

import kerncheck as kc
from kerncheck.emulation.cuda.toolchain import find_nvcc

pytestmark = pytest.mark.skipif(not find_nvcc(), reason="there is no nvcc")

PROGRAM, EXTENSION = (Path(__file__).with_name(it) for it in ("program.cu", "extension.py"))


def sanitize(*arguments):
    done = kerncheck("sanitize", "--json", "out.json", *arguments)
    return done, json.loads(Path("out.json").read_text())


def site_with(text, file=PROGRAM):
    lines = file.read_text().splitlines()
    return next(f"{file.name}:{number}" for number, it in enumerate(lines, 1) if text in it)


def test_a_right_program_keeps_its_arguments_and_the_order_of_its_output():
    done, report = sanitize(PROGRAM, "right", "--json")
    assert (done.returncode, done.stdout) == (0, "--json\ndevice 1\nhost 6\n"), done.stderr
    assert report["kernels"] == {"greet": 1, "twice": 2} and not report["notes"]


def test_a_launch_is_only_taken_as_a_repeat_if_its_memory_and_constants_are_the_same():
    done, report = sanitize(PROGRAM, "repeats")
    assert (done.returncode, report["launches"]) == (0, 120), done.stderr


def test_one_run_shows_every_fault_with_its_line():
    done, report = sanitize(PROGRAM, "faults")
    assert done.returncode == 1 and done.stdout.startswith("cudaErrorInvalidConfiguration\n")
    assert [(it["heading"], it["site"], it["count"]) for it in report["findings"]] == [
        ("out-of-bounds access", site_with("i <= n"), 5),
        ("launch limit", site_with("// too wide"), 1),
        ("out-of-bounds access", site_with("// too long"), 1),
        ("failed assertion", site_with("assert(x"), 1),
    ]
    overrun = report["findings"][0]
    assert overrun["launch"].startswith(site_with("// overruns")) and not overrun["caller"]
    assert overrun["file"] == str(PROGRAM) and "past the end of `x`" in overrun["message"]
    assert [it["reason"] for it in report["silenced"]] == ["it is padded"]

    again = kerncheck("replay", overrun["bundle"])
    assert again.returncode == 1 and f"look at    {overrun['site']}" in again.stdout
    manifest = Path(overrun["bundle"], "cuda_launch.json")
    Path("mended.cu").write_text(PROGRAM.read_text().replace("i <= n - 1", "i < min(n, 64)"))
    manifest.write_text(manifest.read_text().replace(str(PROGRAM), str(Path.cwd() / "mended.cu")))
    assert kerncheck("replay", overrun["bundle"]).returncode == 0


def test_a_value_that_depends_on_uninitialised_memory_is_followed_to_the_host():
    done, report = sanitize(PROGRAM, "uninitialised")
    (finding,) = report["findings"]
    assert (done.returncode, finding["kind"]) == (1, "uninitialised")
    assert finding["site"] == site_with("i <= n")
    assert finding["allocation"].startswith(site_with("// allocates"))
    assert finding["use"].startswith(site_with("// fetches"))


def test_a_program_that_fails_is_told_what_it_fetched_unwritten():
    done, report = sanitize(PROGRAM, "unwritten")
    assert (done.returncode, report["failure"]) == (1, "exits with 4")
    note = f"{site_with('// fetches')} copies 8 bytes of `y` that nothing has written"
    assert report["notes"] == [note]


def test_the_host_cannot_touch_device_memory():
    done, report = sanitize(PROGRAM, "touches")
    (finding,) = report["findings"]
    assert (finding["heading"], finding["site"]) == ("device pointer", site_with("// touches"))
    assert (done.returncode, report["failure"]) == (1, "is ended by SIGSEGV")


def test_a_call_that_is_not_served_ends_the_program_as_inconclusive():
    done, report = sanitize(PROGRAM, "cublas")
    assert (done.returncode, done.stdout, report["launches"]) == (3, "", 1)
    assert f"{site_with('cublasSgemm_v2(null')}: `cublasSgemm` cannot be run" in done.stderr


def test_other_sources_headers_and_macros():
    Path("include").mkdir()
    Path("include/other.h").write_text("int other(void);")
    Path("main.cu").write_text('#include "other.h"\nint main() { return other(); }')
    Path("other.cpp").write_text("int other() { return FIRST + SECOND; }")
    flags = "-Iinclude", "-DFIRST=2", "--nvcc-flags=-O2 -DSECOND=3"
    assert sanitize(*flags, "--source", "other.cpp", "main.cu")[1]["failure"] == "exits with 5"
    done = kerncheck("sanitize", *flags, "main.cu")
    assert done.returncode == 2 and "undefined reference to `other()'" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing.cu"], "there is no file"),
        (["--target", "gfx942", PROGRAM], "expected one of NVIDIA's"),
        (["-DX", "-m", "json.tool"], "expected a .cu file with"),
        (["--nvcc-flags", "'", PROGRAM], "--nvcc-flags is"),
    ],
)
def test_wrong_usage(arguments, said):
    assert_one_line(kerncheck("sanitize", *arguments), said)


def findings_of(program):
    """It takes the extension, and 40 ones."""
    with kc.sanitize() as report:
        program(runpy.run_path(str(EXTENSION))["extension"], torch.ones(40, device="cuda"))
    return report


def test_an_extension_that_is_right_passes():
    def program(extension, x):
        assert extension.twice(extension.twice(x, 40), 40).sum() == 160
        assert extension.twice(x, 30)[:30].sum() == 60
        assert extension.like_poison(x, 40).tolist()[-2:] == [-11, 127]

    report = findings_of(program)
    assert (report.verdict, report.launches) == ("pass", 4), str(report)


def test_a_fault_of_an_extension_has_its_lines_in_python():
    read = findings_of(lambda extension, x: extension.twice(x, 41)).findings[0]
    assert (read.kind, read.site) == ("out-of-bounds", site_with("if (i < n)", EXTENSION))
    assert read.source == "if (i < n) y[i] = 2 * x[i];" and "`f32[40]`" in read.message
    assert read.launch.startswith(site_with("<<<", EXTENSION)) and "x, 41" in read.caller


@pytest.mark.parametrize(
    ("program", "kind"),
    [
        (lambda extension, x: extension.twice(x, 39).sum().item(), "unwritten"),
        (lambda extension, x: extension.like_poison(x, 39).tolist(), "unwritten"),
        (lambda extension, x: extension.twice(torch.empty_like(x), 40).tolist(), "uninitialised"),
    ],
)
def test_uninitialised_memory_is_followed_through_an_extension(program, kind):
    assert [it.kind for it in findings_of(program).findings] == [kind]


def test_what_follows_a_call_that_is_not_served_is_not_judged():
    report = findings_of(lambda extension, x: extension.twice(extension.by_cublas(x), 41).sum())
    assert (report.verdict, report.launches) == ("inconclusive", 0)
    assert "`cublasSscal` cannot be run" in str(report)


def test_a_fault_of_an_extension_fails_its_test():
    Path("test_it.py").write_text(
        f"import runpy, torch\nextension = runpy.run_path({str(EXTENSION)!r})['extension']\n"
        "def test_right(): extension.twice(torch.ones(4, device='cuda'), 4)\n"
        "def test_wrong(): extension.twice(torch.ones(4, device='cuda'), 5)\n"
    )
    command = [sys.executable, "-m", "pytest", "--kerncheck", "-rA"]
    said = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    assert "PASSED test_it.py::test_right" in said and "FAILED test_it.py::test_wrong" in said
