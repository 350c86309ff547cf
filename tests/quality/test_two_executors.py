"""The executor of TTIR and that of PTX agree on the Triton specimens, and on kerncheck's own."""

import pytest
import torch

import kerncheck as kc
from quality.catalog import load
from quality.two_executors import comparing


def drawn(specimen):
    """`make test` takes a right one that launches a kernel."""
    is_long = specimen.kinds or specimen.name == "triton_cuda.for_the_cpu_only"
    marks = pytest.mark.long if is_long else pytest.mark.sample(1)
    return pytest.param(specimen, id=specimen.name, marks=marks)


@pytest.mark.parametrize("specimen", [drawn(it) for it in load() if it.name.startswith("triton_")])
def test_specimen(specimen, is_full, record_property):
    with comparing(most_specialisations=4 if is_full else 2) as comparison:
        options = specimen.options | {"target": "sm_80", "jobs": 1, "effort": 0.2}
        report = kc.check(specimen.kernel, bundles=None, fail_fast=True, **options)
    record_property("launches", dict(comparison.counts))
    assert specimen.kinds or report.verdict != "fail", str(report)
    assert is_full or any(not it.startswith("not compared") for it in comparison.counts)


def test_one_of_our_own_kernels():
    """`make quality` runs all of `tests/kernels/gpu` this way."""
    x = torch.randn(3, 256, generator=torch.manual_seed(0)).bfloat16()
    with comparing(most_specialisations=1) as comparison, kc.as_if_cuda("sm_80"):
        result = kc.kernels.KERNELS["hadamard"].gpu(x.cuda()).cpu()
    assert comparison.counts.keys() & {"the same bits", "rounded differently"}
    assert kc.verify(result, "hadamard", args=(x,))
