"""Measures the checker: every planted fault is caught, and no right kernel fails."""

import json
import random
from pathlib import Path

import kerncheck as kc
from quality.catalog import load

SAMPLE = 16
RECORDED_SEED = 1
RECORDED = json.loads(Path(__file__).with_name("findings.json").read_text())
"""Each caught fault's findings with that seed: the kind, the smallest case and the cause.

Faults that show by chance, as when threads race or an address is reused, have none.
"""


def pytest_generate_tests(metafunc):
    everything = metafunc.config.getoption("--all-specimens")
    specimens = load() if everything else random.Random(0).sample(load(), SAMPLE)
    metafunc.parametrize("specimen", specimens, ids=lambda specimen: specimen.name)
    metafunc.parametrize("seed", range(5) if everything else [RECORDED_SEED])


def test_verdict(specimen, seed):
    report = kc.check(specimen.kernel, seed=seed, bundles=None, **specimen.options)
    if specimen.fault_class is None:
        report.assert_passed()
        assert report.counts["unjudged"] == 0, str(report)
    else:
        assert report.verdict == "fail", str(report)
        assert any(finding.kind in specimen.kinds for finding in report.findings), str(report)
        if seed == RECORDED_SEED and specimen.name in RECORDED:
            found = [[it.kind, it.smallest, it.cause] for it in report.findings]
            assert found == RECORDED[specimen.name], str(report)
