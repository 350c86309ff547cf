"""Checks of CUDA C++: torch's extensions, and functions in `.cu` files."""

import runpy
from pathlib import Path

import pytest
from processes import assert_one_line, forked, kerncheck

import kerncheck as kc
from kerncheck.emulation.cuda.toolchain import find_nvcc

pytestmark = pytest.mark.skipif(not find_nvcc(), reason="there is no CUDA compiler")

FILE = Path(__file__).with_name("cuda_kernels.py")
HADAMARD = Path(__file__).parents[2] / "examples/native/hadamard.cu"
SIGNATURE = "int (float *x, int64_t rows = x.rows, int64_t N, float scale)"
RIGHT, NO_GUARD, SHORT_GRID, NO_BARRIER, WRONG_TAIL, HOST_SCALE, ONE_BLOCK = range(7)
PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x): return 2 * x
def get_inputs(): return [torch.randn(300)]
def get_init_inputs(): return []
"""


def site_of(text, file=FILE):
    lines = enumerate(file.read_text().splitlines(), 1)
    return f"{file.name}:{next(number for number, line in lines if text in line)}"


def checked(fault, **options):
    with kc.as_if_cuda():
        extension = runpy.run_path(str(FILE))["extension"]
    options = {"inputs": {"x": "N"}, "dtypes": "f32", "effort": 0.1, **options}
    return kc.check(lambda x: extension.run(x, fault), reference=lambda x: 2 * x, **options)


def test_a_right_kernel_passes_in_16_bits_and_declines_what_it_checks():
    headline = str(checked(RIGHT, dtypes="f16,bf16")).splitlines()[0]
    assert headline.startswith("PASS for f16, bf16, contiguous") and "non-empty" in headline


@pytest.mark.parametrize(
    ("fault", "kind", "words", "line"),
    [
        (NO_GUARD, "out-of-bounds", "1 element past the end of `target`", "i == n"),
        (HOST_SCALE, "out-of-bounds", "host memory", "*scale * staged"),
        (NO_BARRIER, "race", "staged", "*scale * staged"),
        (WRONG_TAIL, "wrong-value", "expected", "n > 700"),
    ],
)
def test_a_fault_is_found_with_its_line_in_the_python_file(fault, kind, words, line):
    finding = next(it for it in checked(fault).findings if it.kind == kind)
    assert words in finding.pattern and site_of(line) in finding.suspects


def test_a_block_that_grows_with_the_input_bounds_the_claim():
    report = checked(ONE_BLOCK)
    assert report.verdict == "pass" and "threads per block <= 1,024" in str(report)
    assert "when N > 1024: " in str(report) and "when N is 0: " in str(report)
    assert checked(ONE_BLOCK, dims={"N": "..2000"}).verdict == "fail"


def test_a_finding_is_shrunk_to_the_first_missing_block_and_replayed():
    options = {"inputs": {"x": "N"}, "dtypes": "f32", "effort": 0.1}
    text = str(kc.check(f"{FILE}:short_grid", reference=f"{FILE}:reference", **options))
    assert "unwritten" in text and "x f32[65]" in text
    (bundle,) = Path(".kerncheck").glob("short_grid-*")
    again = forked("replay", str(bundle))
    assert again.returncode == 1 and "never written" in again.stdout


@pytest.mark.parametrize(("model", "verdict"), [("ModelNew", "pass"), ("Idle", "inconclusive")])
def test_a_solution_passes_only_if_it_launches_its_kernels(model, verdict):
    Path("problem.py").write_text(PROBLEM)
    report = kc.check(f"{FILE}:{model}", kernelbench="problem.py", effort=0.05)
    assert report.verdict == verdict
    assert ("no call launches any of its CUDA kernels" in str(report)) == (model == "Idle")


def test_a_function_in_a_cu_file_passes():
    report = kc.check(f"{HADAMARD}:hadamard", "hadamard", signature=SIGNATURE, effort=0.1)
    assert report.verdict == "pass" and "N a power of two" in str(report)


def test_a_function_without_c_linkage_is_built_with_progress_and_fails_at_its_line():
    source = HADAMARD.read_text().replace('extern "C"', "static").replace("__syncthreads();", "")
    Path("h.cu").write_text(source)
    options = ["--op", "hadamard", "--signature", SIGNATURE, "--effort", "0.1", "--timeout", "1"]
    done = kerncheck("run", "h.cu:hadamard", *options, "--jobs", "2")
    assert done.returncode == 1 and "race" in done.stdout
    assert site_of("row[i + half] = a - b", Path("h.cu")) in done.stdout
    assert done.stderr.count("compiling h.cu") == 1


def test_a_cu_file_needs_a_signature_that_suits_it():
    assert_one_line(forked("run", f"{HADAMARD}:hadamard", "--op", "hadamard"), "no --signature")
    with pytest.raises(kc.UsageError, match=r'"double \*" is incompatible'):
        kc.check(
            f"{HADAMARD}:hadamard", "hadamard", signature=SIGNATURE.replace("float *", "double *")
        )
