"""Measures the checker: every planted fault is caught, and no right kernel fails."""

import json
from pathlib import Path

import pytest

import kerncheck as kc
from quality.catalog import CACHES, load
from quality.seeds import RECORDED_SEED, SEEDS

RECORDED = json.loads(Path(__file__).with_name("findings.json").read_text())
"""Each caught fault's findings with the recorded seed: the kind, the smallest case and the cause.

Faults that show by chance, as when threads race or an address is reused, have none.
"""


def drawn(specimen):
    """`make test` leaves out the faults that show by chance."""
    is_sure = specimen.fault_class is None or specimen.name in RECORDED
    marks = pytest.mark.sample(5) if is_sure else pytest.mark.long
    return pytest.param(specimen, id=specimen.name, marks=marks)


def check(specimen, seed, **options):
    for cache in CACHES:
        cache.clear()
    return kc.check(specimen.kernel, seed=seed, bundles=None, **specimen.options, **options)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("specimen", [drawn(it) for it in load()])
def test_verdict(specimen, seed):
    # Diagnosis is most of a fault's time. Other seeds leave it out if the first failure is telling.
    if specimen.fault_class and seed != RECORDED_SEED:
        first = check(specimen, seed, fail_fast=True)
        if any(finding.kind in specimen.kinds for finding in first.findings):
            return
    report = check(specimen, seed)
    if specimen.fault_class is None:
        report.assert_passed()
        assert report.counts["unjudged"] == 0, str(report)
    else:
        assert report.verdict == "fail", str(report)
        assert any(finding.kind in specimen.kinds for finding in report.findings), str(report)
        if seed == RECORDED_SEED and specimen.name in RECORDED:
            found = [[it.kind, it.smallest, it.cause] for it in report.findings]
            assert found == RECORDED[specimen.name], str(report)
