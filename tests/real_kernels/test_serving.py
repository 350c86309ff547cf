"""Outside serving kernels pass, or have the findings that the scripts in `confirm/` show."""

import pytest
from real_kernels.support import has_block_pointers

import kerncheck as kc

DENSE = {"layouts": "contiguous", "dtypes": "bf16"}
OLD_POINTERS = [] if has_block_pointers() else ["crash"]

# By function: the options of its check, and the kinds of its findings.
EXPECTED = {
    "reshape_and_cache_flash": (DENSE, []),
    "reshape_and_cache": ({"dtypes": "bf16"}, ["wrong-value"]),
    "concat_and_cache_mla": (DENSE, ["crash"]),
    "flash_mla": (DENSE, []),
    "flash_attn_varlen": (DENSE, ["crash", *OLD_POINTERS]),
    "varlen_attn": (DENSE, []),
    "decoding_one_step": (DENSE, []),
    # Its whole check takes more than 10 GB.
    "fused_experts": (DENSE | {"fail_fast": True}, OLD_POINTERS),
    "liger_moe": (DENSE, []),
    "group_mm": (DENSE, ["crash", "crash"]),  # The rows of each operand.
    "w8a8_block_fp8_matmul": ({}, []),
    "fp8_matmul": ({}, []),
    "int2_matmul": ({}, []),
}


@pytest.fixture(scope="module")
def checks():
    with kc.as_if_cuda():
        from real_kernels import serving
    return {it.__name__: (it, *own) for it, own in serving.CHECKS.items()}


@pytest.mark.parametrize("name", EXPECTED)
def test_findings(name, checks):
    (kernel, reference, inputs), (options, kinds) = checks[name], EXPECTED[name]
    report = kc.check(
        kernel, reference=reference, inputs=inputs, effort="quick", bundles=None, **options
    )
    print(f"\n\n{report}")
    assert report.verdict == ("fail" if kinds else "pass")
    assert sorted(it.kind for it in report.findings) == kinds
