"""`torch.compile` orders and rounds its work in its own way, and must raise no false alarm."""

import pytest
import torch

import kerncheck as kc
from quality.references import REFERENCES

NAMES = [name for name in REFERENCES if name != "recurrence"]  # It compiles for each length.


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_compiled(name):
    reference, inputs = REFERENCES[name]
    sizes = dict.fromkeys("BHO", 3) | {"M": 37, "N": 523, "K": 131, "D": 24, "S": 70, "V": 259}
    sizes |= {"C": 6, "H": 9, "W": 19, "L": 131}
    dims = {dim: size for dim, size in sizes.items() if any(dim in it for it in inputs.values())}
    torch.compiler.reset()
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        kernel = torch.compile(reference, dynamic=False)
        options = {"inputs": inputs, "dims": dims, "layouts": "contiguous", "device": "cpu"}
        report = kc.check(kernel, reference=reference, **options)
    report.assert_passed()
    assert report.domain[0] == "f32, f16, bf16" and not report.counts["declined"]
