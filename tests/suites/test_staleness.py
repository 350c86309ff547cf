"""Neither --resume nor merge vouches for code that has changed, however it was reached."""

import json
import shutil
from pathlib import Path

import pytest
from integrations.boards import loopback
from processes import forked
from suites.library import run, statuses, write_suite

from kerncheck.errors import UsageError
from kerncheck.integrations.boards.folders import HEADER
from kerncheck.suites.merge import merged

RIGHT, WRONG = "def body(x): return abs(x)\n", "def body(x): return x * 0 + 42\n"
FILES = {
    "deep.py": "def f(x):\n    from lib.kernel import body\n    return body(x)\n",
    "own.py": "import kerncheck as kc\nfrom lib.operator import body\n"
    "@kc.operator({'x': 'N'}, accuracy=kc.Exact())\ndef op(x): return body(x)\n",
    "ref.py": "from lib.reference import body\ndef f(x): return body(x)\n",
    "plain.py": "def f(x): return abs(x)\n",
    "example.py": "import numpy as np, lib.example\ndef f(): return (np.ones(3, 'f'),)\n",
    **{f"lib/{it}.py": RIGHT for it in ("kernel", "operator", "reference", "example", "unused")},
}
UNFINISHED = {"kernel": "k:absent"}
"""An error keeps the journal."""


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    Path("lib").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)


def resumed():
    done, report = run("--resume")
    reused = [line.split()[2] for line in done.stderr.splitlines() if "reused from" in line]
    return [it.rstrip(",") for it in reused], statuses(report)


def test_a_check_runs_again_if_a_module_that_it_imported_has_changed():
    write_suite(
        kernel={"kernel": "deep.py:f"},
        operator={"kernel": "k.py:right", "op": "own.py:op"},
        reference={"kernel": "plain.py:f", "reference": "ref.py:f", "inputs": {"x": "N"}},
        example={"kernel": "k.py:right", "example": "example.py:f"},
        untouched="right",
        unfinished=UNFINISHED,
    )
    assert list(statuses(run()[1]).values()) == ["pass"] * 5 + ["error"]
    for file in Path("lib").glob("*.py"):
        file.write_text(WRONG)
    reused, now = resumed()
    assert reused == ["untouched"]
    assert list(now.values()) == ["fail"] * 3 + ["pass"] * 2 + ["error"]


def test_a_check_runs_again_if_its_build_makes_something_else():
    source = loopback.EXAMPLE.read_text()
    Path("lib/body.txt").write_text(source)
    Path("k.c").write_text('#include "lib/body.txt"\n')
    built = {"op": "index_select", "command": "./k {case}", "dims": {"all": "1..3"}}
    write_suite(built=built | {"build": f"cc -I'{HEADER.parent}' k.c -o k"}, unfinished=UNFINISHED)
    run()
    assert resumed() == (["built"], {"built": "pass", "unfinished": "error"})
    Path("lib/body.txt").write_text(source.replace("i < out->count", "i < 0"))
    assert resumed() == ([], {"built": "fail", "unfinished": "error"})


def test_shards_are_merged_only_if_they_had_the_same_modules():
    def shard(number, name):
        forked("suite", "--shard", f"{number}/2", "--json", name)
        return Path(name).absolute()

    write_suite(first={"kernel": "deep.py:f"}, second="right")
    first, second = shard(1, "1.json"), shard(2, "2.json")
    assert [*json.loads(first.read_text())["checks"][0]["sources"]] == ["deep.py", "lib/kernel.py"]
    Path("lib/unused.py").write_text(WRONG)
    assert merged([first, second]).verdict == "pass"

    Path("lib/kernel.py").write_text(WRONG)
    with pytest.raises(UsageError, match=r"lib/kernel\.py has changed since"):
        merged([first, second])
    later = shard(2, "later.json")
    shutil.rmtree("lib")  # As for a job that has only the reports.
    assert merged([first, second]).verdict == "pass"
    with pytest.raises(UsageError, match=r"lib/kernel\.py differs"):
        merged([first, later])
