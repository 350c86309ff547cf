"""Suites of every kind of kernel: their statuses, saved findings and journals."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from integrations.boards import loopback
from processes import eventually, forked, is_running, kerncheck
from suites.library import (
    KERNELS,
    read_report,
    run,
    start,
    statuses,
    waiting,
    write_suite,
)

from kerncheck.integrations.boards.folders import HEADER

EXAMPLES = Path(__file__).parents[2] / "examples"
CRASH = {"reason": "a null pointer", "kind": "crash", "match": "SIGSEGV"}
PROGRAM = {"op": "index_select", "command": "./board {case}"}


def known(kernel):
    return {"kernel": f"k.py:{kernel}", "known_failure": "a reason"}


@pytest.mark.parametrize(
    ("check", "status", "code", "told"),
    [
        ("right", "pass", 0, "for f32, 1-D, contiguous"),
        (known("wrong"), "known", 0, "a reason"),
        (known("right"), "fixed", 1, "passes now, so remove its known_failure (a reason)"),
        (known("segfaults"), "fail", 1, "known_failure does not excuse a crash"),
        (known("segfaults") | {"known_failure": CRASH}, "known", 0, "a null pointer"),
        (known("refuses"), "inconclusive", 3, "no case passed"),
        (known("right") | {"kernel": "k:rihgt"}, "error", 2, "did you mean 'right'"),
    ],
)
def test_a_status_gives_the_exit_code(check, status, code, told):
    done, report = run(write_suite(only=check))
    assert (done.returncode, statuses(report)) == (code, {"only": status})
    assert told in done.stdout


def test_kernels_outside_python_are_built_and_take_turns():
    source = f"-shared -fPIC '{EXAMPLES}/native/hadamard.c' -o h.so"
    library = {
        "kernel": "h.so:hadamard",
        "op": "hadamard",
        "signature": "int (float *x, int64_t rows = x.rows, int64_t N, float scale)",
        "build": [
            f"cc {source}",
            f"sed 's/a - b/b - a/' '{EXAMPLES}/native/hadamard.c' | cc -shared -fPIC -xc - -o h.so",
        ],
    }
    program = PROGRAM | {"build": f"cc -I'{HEADER.parent}' '{loopback.EXAMPLE}' -o board"}
    _, report = run(write_suite("a földer", library=library, program=program), "--jobs", 3)
    assert statuses(report) == {"library[1]": "pass", "library[2]": "fail", "program": "pass"}
    assert forked("replay", report["findings"][0]["bundle"]).returncode == 1


def test_a_kernel_behind_ssh(tmp_path_factory):
    if obstacle := loopback.obstacle():
        pytest.skip(obstacle)
    program = loopback.build(Path("board").absolute())
    with loopback.sshd(tmp_path_factory.mktemp("board")) as config:
        remote = {"command": f"{program} {{case}}", "ssh": loopback.HOST, "ssh_config": str(config)}
        _, report = run(write_suite(remote=PROGRAM | remote))
    assert statuses(report) == {"remote": "pass"}


def test_no_check_is_touched_by_another():
    """Both folders have a module `sign`, and one definition ends the process that judges."""
    operator = (
        "import kerncheck as kc, os, sign\n"
        "@kc.operator({'x': 'N'}, accuracy=kc.Exact())\n"
        "def signed(x): return sign.of(x)\n"
        "def kernel(x): return x * %d\n"
    )
    bodies = {"plus": ("x", 1), "minus": ("-x", -1), "dying": ("__import__('os')._exit(1)", 1)}
    for name, (body, factor) in bodies.items():
        Path(name).mkdir()
        Path(name, "sign.py").write_text(f"def of(x): return {body}")
        Path(name, "own.py").write_text(operator % factor)
    checks = {it: {"kernel": f"{it}/own.py:kernel", "op": f"{it}/own.py:signed"} for it in bodies}
    done, report = run(write_suite(**checks))
    assert statuses(report) == {"plus": "pass", "minus": "pass", "dying": "error"}
    assert "the operator signed ends its process with status 1" in done.stdout


def test_a_saved_finding_is_a_regression_case():
    def saved(**options):
        _, report = run(write_suite(rare={"kernel": "k.py:wrong", **options}))
        (check,) = report["checks"]
        return check["status"], list(check["report"]["saved"].values())

    Path("k.py").write_text(KERNELS.replace("17", "4242"))
    assert saved(dims={"N": 4242}) == ("fail", [])
    assert saved(dims={"N": "..5000"}) == ("fail", ["failed"])  # No plan has that size.
    assert saved(dims={"N": "..4000"}) == ("pass", ["outside"])
    assert saved(dims={"N": "..5000"}, kernel="k.py:right") == ("pass", ["passed"])


def test_a_kill_loses_no_finished_check_and_leaves_no_process():
    write_suite(first="logged", second="waits", third="right")
    process = start()
    ((worker, _),) = waiting()
    eventually(lambda: b"first" in next(Path(".kerncheck/.state").glob("*.journal")).read_bytes())
    process.kill()
    process.wait()
    eventually(lambda: not is_running(worker))

    Path("logged").unlink()
    Path("go").touch()
    _, resumed = run("--resume")
    assert not Path("logged").exists()
    assert resumed == run("--resume")[1]  # That run was finished, so this one starts anew.
    assert Path("logged").exists()


def test_an_interrupted_run_passes_nothing_that_it_missed_and_edits_are_checked_again():
    write_suite(first="right", second="waits")
    process = start()
    waiting()
    eventually(lambda: b"first" in next(Path(".kerncheck/.state").glob("*.journal")).read_bytes())
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 130
    assert statuses(read_report())["second"] == "inconclusive"

    Path("go").touch()
    Path("k.py").write_text(
        KERNELS.replace("right(x):\n    return np.abs", "right(x):\n    return ")
    )
    assert statuses(run("--resume")[1]) == {"first": "fail", "second": "pass"}


def test_each_gpu_has_a_worker():
    write_suite(first="waits", second="waits")
    process = start(env=os.environ | {"CUDA_VISIBLE_DEVICES": "3,5"})
    cards = sorted(card for _, card in waiting(2))
    Path("go").touch()
    assert (process.wait(), cards) == (0, ["3", "5"])


def test_the_example_has_every_kind_of_kernel():
    shutil.copytree(EXAMPLES, "examples", ignore=shutil.ignore_patterns(".kerncheck"))
    Path("src").symlink_to(EXAMPLES.with_name("src"))
    suite = "examples/suite/kerncheck.toml"
    assert len(kerncheck("suite", suite, "--list").stdout.split()) >= 30
    done, report = run(suite, "-k", "abs or board", by=kerncheck)
    expected = {"abs_tiled": "pass", "abs_whole_tiles": "fail", "board_index_select": "pass"}
    assert statuses(report) == expected | {"triton_abs": "pass"}
    assert "leak" not in done.stderr
