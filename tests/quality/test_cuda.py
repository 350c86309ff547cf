"""Measures the checker on CUDA C++: each planted fault is caught at its line, and nothing else."""

import pytest
import scipy.linalg
import torch

import kerncheck as kc
from kerncheck.emulation.cuda.toolchain import find_nvcc
from quality.cuda.specimens import FOLDER, SPECIMENS, extension
from quality.seeds import SEEDS

pytestmark = pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")


@pytest.mark.sample(1)  # Each file costs a build.
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("specimen", SPECIMENS.values(), ids=SPECIMENS)
def test_verdict(specimen, seed):
    report = specimen.check(seed=seed)
    if not specimen.kinds:
        report.assert_passed()
        assert report.counts["unjudged"] == 0, str(report)
        return
    findings = [it for it in report.findings if it.kind in specimen.kinds]
    assert findings, str(report)
    assert not specimen.line or any(specimen.line in source_at(it.site) for it in findings), str(
        report
    )


def source_at(site):
    file, _, line = site.rpartition(":")
    is_ours = (FOLDER / file).is_file()
    return (FOLDER / file).read_text().splitlines()[int(line) - 1] if is_ours else ""


def test_there_are_enough_of_each_kind():
    faulty = sum(bool(it.kinds) for it in SPECIMENS.values())
    assert faulty >= 30 and len(SPECIMENS) - faulty >= 20


@pytest.mark.long
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_flat_tolerance_rejects_the_right_hadamard(dtype):
    """Its error is within the rounding of its format, which is more than 1e-3 at these values."""
    hadamard, size = extension("products").hadamard, 1024
    x = (500 * torch.randn(2, size, generator=torch.manual_seed(0))).to(dtype)
    exact = x.double() @ torch.tensor(scipy.linalg.hadamard(size)).double() / 2
    with kc.as_if_cuda("sm_80"):
        got = hadamard(x.cuda(), 0.5).cpu()
    error = (got.double() - exact).abs().max()
    assert 1e-3 < error < 2 * torch.finfo(dtype).eps * exact.abs().max()
