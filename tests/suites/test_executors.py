"""Wherever a suite runs, its report is the same."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil
import pytest
from distributed import LocalCluster
from processes import forked, kerncheck
from suites.library import KERNELS, read_report, run, start, statuses, waiting, write_suite

from kerncheck.suites import executors
from kerncheck.suites.file import Suite

KINDS = {name: name for name in ("right", "wrong", "segfaults", "refuses", "waits")}
EXAMPLE = Path(__file__).parents[2] / "examples/suite/kerncheck.toml"


@contextmanager
def local_cluster():
    """Its workers' environment, which Dask also gives to this process, stays their own."""
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    ours = dict(os.environ)
    with (
        mock.patch.dict(os.environ),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=loopback,
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
    ):
        for name in os.environ.keys() - ours.keys():
            del os.environ[name]
        os.environ.update(ours)
        yield cluster


def afresh(*arguments, by=kerncheck):
    shutil.rmtree("findings", ignore_errors=True)
    return run(*arguments, "--bundles", "findings", by=by)[1]


def in_shards(suite, count, by=kerncheck):
    shutil.rmtree("findings", ignore_errors=True)
    shards = [f"{number}.json" for number in range(1, count + 1)]
    for number, shard in enumerate(shards, 1):
        options = "--shard", f"{number}/{count}", "--json", shard, "--bundles", "findings"
        by("suite", suite, *options, "--jobs", "auto")
    return run(*reversed(shards), command="merge", by=by)[1]


def test_jobs_shards_and_a_cluster_that_loses_a_worker():
    suite = write_suite(**KINDS)
    Path("go").touch()
    serial = afresh(suite)
    assert list(statuses(serial).values()) == ["pass", "fail", "fail", "inconclusive", "pass"]
    assert [it["kind"] for it in serial["findings"]] == ["wrong-value", "crash"]
    assert afresh(suite, "--jobs", 2, by=forked) == serial
    assert in_shards(suite, 2, by=forked) == serial

    Path("go").unlink()
    shutil.rmtree("findings")
    with local_cluster() as cluster:
        process = start("--dask", cluster.scheduler_address, "--bundles", "findings")
        waiting()
        kill_the_worker_of_the_last_check(cluster)
        waiting(2)
        Path("go").touch()
        assert process.wait() == 1
    report = read_report()
    assert report["findings"] == serial["findings"]
    assert statuses(report) == statuses(serial)


def kill_the_worker_of_the_last_check(cluster):
    ((kernel, _),) = waiting()
    workers = {nanny.pid for nanny in cluster.workers.values()}
    for name in executors.THREAD_COUNTS:
        assert psutil.Process(int(kernel)).environ().get(name) == os.environ.get(name)
    (worker,) = (it for it in psutil.Process(int(kernel)).parents() if it.pid in workers)
    worker.kill()


def test_shards_of_different_code_are_not_merged():
    suite = write_suite(first="right", second={"kernel": "k:right"})
    forked("suite", suite, "--shard", "1/2", "--json", "1.json")
    Path("k.py").write_text(KERNELS.replace("17", "18"))
    forked("suite", suite, "--shard", "2/2", "--json", "2.json")
    merged = kerncheck("merge", "1.json", "2.json")
    assert (merged.returncode, "not shards of one run" in merged.stderr) == (2, True)


def test_a_kernel_that_is_named_by_its_module_has_sources():
    Path("suite/package/inner").mkdir(parents=True)
    Path("suite/package/inner/module.py").write_text("def f(x): return abs(x)")
    (task,) = Suite.load(write_suite("suite", only={"kernel": "package.inner.module:f"})).tasks
    assert task.version
    Path("suite/package/inner/module.py").write_text("def f(x): return x")
    assert task.current_version() != task.version


def test_the_checks_outlast_their_workers_server():
    write_suite(first="waits", second="right")
    process = start()
    ((kernel, _),) = waiting()
    psutil.Process(int(kernel)).parent().kill()
    Path("go").touch()
    process.wait()
    assert statuses(read_report()) == {"first": "pass", "second": "pass"}


def test_a_worker_with_other_files_gives_no_verdict():
    (task,) = Suite.load(write_suite(only="wrong")).tasks
    assert task.version
    Path("k.py").write_text(f"{KERNELS}# It is newer.")
    entry = executors._on_worker(task, resume=False, settings=())
    assert (entry.verdict, "has other files" in entry.headline) == ("error", True)


@pytest.mark.long
def test_the_example_gives_one_report():
    serial = afresh(EXAMPLE)
    assert serial["statuses"] == dict.fromkeys(serial["statuses"], 0) | {
        "pass": 25,
        "known": 6,
        "fail": 2,
    }
    assert afresh(EXAMPLE, "--jobs", 2) == serial
    assert in_shards(EXAMPLE, 3) == serial
    with local_cluster() as cluster:
        assert afresh(EXAMPLE, "--dask", cluster.scheduler_address) == serial
