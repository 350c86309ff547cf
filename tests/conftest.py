import hashlib
import os
import subprocess
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import settings

from kerncheck.isolation.memory_tuning import defer_collection, resume_collection
from kerncheck.isolation.worker_server import running_server

# Test processes already fill the cores, and OpenMP threads that wait for a core spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

MARKERS = [
    "long: only --full runs it",
    "sample(count, pool=): so many are drawn of a test's parameter sets, or of a pool's tests",
]
SEED = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="every test, and each at its full effort")
    parser.addoption("--sample", metavar="SEED|all", help="draws samples; by default, the commit")
    parser.addoption("--gpu", action="store_true", help="let the tests see a GPU")
    parser.addoption("--install", action="store_true", help="install into clean environments")


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    given = getattr(config, "workerinput", {}).get("sample") or config.getoption("--sample")
    is_whole = config.getoption("--full") or config.getoption("--gpu")
    config.stash[SEED] = "all" if is_whole else given or commit_of(config.rootpath) or "0"
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """xdist's workers must all draw alike."""
    node.workerinput["sample"] = node.config.stash[SEED]


def commit_of(folder):
    with suppress(OSError):
        found = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True)
        return None if found.returncode else found.stdout.decode()[:7]


def is_sampled(config):
    return config.stash[SEED] != "all"


def pytest_report_header(config):
    return [f"drawn by --sample={config.stash[SEED]}; --full runs all"] * is_sampled(config)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Or the garbage collector would search torch and the tests again and again."""
    defer_collection()
    try:
        return (yield)
    finally:
        resume_collection()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """After `-k`, so that a sample is drawn from what was asked for."""

    def lot(item):
        return hashlib.sha256(f"{config.stash[SEED]} {item.nodeid}".encode()).digest()

    left_out, drawn = set(), Counter()
    for item in sorted(items, key=lot):
        if item.get_closest_marker("long") and not config.getoption("--full"):
            left_out.add(item)
        elif (sample := item.get_closest_marker("sample")) and is_sampled(config):
            (count,), own = sample.args, (item.parent, item.originalname)
            drawn[pool := (sample.kwargs.get("pool", own), count)] += 1
            if drawn[pool] > count and item.nodeid not in config.args:
                left_out.add(item)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [it for it in items if it not in left_out]


def pytest_terminal_summary(terminalreporter):
    """Of the launches that `quality/two_executors.py` has compared."""
    reports = (it for it in terminalreporter.stats.get("", ()) if it.when == "teardown")
    counts = (Counter(dict(it.user_properties).get("launches")) for it in reports)
    for outcome, count in sum(counts, Counter()).most_common():
        terminalreporter.write_line(f"{count:8,} launches: {outcome}")


@pytest.fixture
def is_full(pytestconfig):
    return pytestconfig.getoption("--full")


@pytest.fixture(scope="module")
def light_workers():
    """For tests that start hundreds. Those of a server that has loaded torch are slow to fork."""
    running_server().close()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """Checks save their bundles in the current folder."""
    monkeypatch.chdir(tmp_path)
