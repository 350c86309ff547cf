"""Each of the serving examples passes with the inputs that it declares."""

import runpy
from pathlib import Path

import pytest

import kerncheck as kc

FILES = sorted(Path(__file__).parents[2].glob("examples/serving/*.py"))


@pytest.mark.sample(1)
@pytest.mark.parametrize("path", FILES, ids=lambda it: it.stem)
def test_it_passes(path):
    with kc.as_if_cuda():
        example = runpy.run_path(str(path))
    declared = {"reference": example["reference"], "inputs": example["INPUTS"]}
    narrowed = {"layouts": "contiguous"} | ({} if "fp8" in path.stem else {"dtypes": "bf16"})
    report = kc.check(example[path.stem], effort="quick", bundles=None, **declared, **narrowed)
    report.assert_passed()
