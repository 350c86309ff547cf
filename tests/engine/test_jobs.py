"""A check gives the same report on any number of jobs."""

import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import assert_one_line, forked

import kerncheck as kc

pytestmark = pytest.mark.usefixtures("light_workers")

OPTIONS = {"op": "abs", "arrays": "numpy", "dtypes": "f32", "ranks": [1, 2]}
OPTIONS |= {"effort": 0.05, "bundles": None}

# The first worker waits, once discovery is over, until another has had a case of the plan.
SOURCE = """
import functools, os, pathlib, time
import numpy as np

def meet(x):
    if x.size > 40:
        pathlib.Path(f"{{os.getpid()}}.pid").touch()
        deadline = time.monotonic() + 20
        while x.size < 1000 and pathlib.Path("wait").exists() and time.monotonic() < deadline:
            if len(list(pathlib.Path().glob("*.pid"))) > 1:
                pathlib.Path("wait").unlink(missing_ok=True)
            time.sleep(0.01)

{state}

def kernel(x):
    meet(x)
{body}
"""


def check(body, jobs, state="", meets=False, **options):
    """The report, and how many workers had cases of the plan."""
    Path("k.py").write_text(SOURCE.format(state=state, body=textwrap.indent(body, "    ")))
    for file in Path().glob("*.pid"):
        file.unlink()
    if meets:
        Path("wait").touch()
    report = kc.check("k.py:kernel", jobs=jobs, **OPTIONS | options)
    return report.to_dict(), len(list(Path().glob("*.pid")))


@pytest.mark.parametrize(
    ("body", "options", "verdict"),
    [
        ("return abs(x)", {}, "pass"),
        ("return abs(x) + (x.size > 1500)", {}, "fail"),
        ("return abs(x) + (x.size > 1500)", {"fail_fast": True}, "fail"),
        ("assert x.flags.c_contiguous\nreturn abs(x)", {}, "pass"),
        ("return os.abort() if 1500 < x.size < 1600 else abs(x)", {}, "fail"),
    ],
)
def test_the_report_is_the_same(body, options, verdict):
    alone, _ = check(body, 1, **options)
    shared, workers = check(body, 3, meets=True, **options)
    assert shared == alone and alone["verdict"] == verdict and workers > 1


@pytest.mark.parametrize(
    ("state", "body"),
    [
        ("calls = 0", "global calls\ncalls += 1\nreturn abs(x) + (calls > 200)"),
        ("seen = {}", "return abs(x) + 0 * seen.setdefault(x.size, 0) + (len(seen) > 60)"),
        # This state is nowhere in the kernel's module.
        (
            "",
            "before, os.environ['LAST'] = os.environ.get('LAST'), str(x.size)\n"
            "return abs(x) + (x.size > 100 and before == str(x.size))",
        ),
    ],
)
def test_a_failure_that_needs_earlier_calls_is_the_same(state, body):
    alone, _ = check(body, 1, state)
    assert check(body, 2, state)[0] == alone and alone["verdict"] == "fail"


def test_what_is_set_up_once_does_not_keep_a_kernel_to_one_job():
    state = "@functools.cache\ndef one():\n    return 1"
    assert check("return abs(x) * one()", 2, state, meets=True)[1] == 2


def test_a_job_judges_with_torch_after_its_threads_have_run():
    large = np.ones(1 << 17)

    def reference(x):
        torch.from_numpy(large).sum()
        return x.abs()

    options = {"op": None, "reference": reference, "inputs": {"x": "N"}, "ranks": None}
    shared, workers = check("return abs(x)", 2, meets=True, **options)
    assert workers == 2 and shared == check("return abs(x)", 1, **options)[0]


def test_a_reference_that_ends_a_job_is_reported_as_on_one():
    Path("own.py").write_text(
        "import os, kerncheck as kc\n"
        "def kernel(x): return abs(x)\n"
        "@kc.operator([kc.Form({'x': 'N'})], accuracy=kc.Exact(), shape=lambda x: x.shape)\n"
        "def op(x): return os._exit(0) if 40 < x.size < 4000 else abs(x)\n"
    )
    ended = forked("run", "own.py:kernel", "--op=own.py:op", "-j3")
    assert_one_line(ended, "the operator op ends its process")


@pytest.mark.parametrize("jobs", [0, -1, 1.5, "all", True, 2000])
def test_a_bad_count_is_refused(jobs):
    with pytest.raises(kc.UsageError, match="expected auto, or a number from 1 to 1024"):
        kc.check(abs, "abs", jobs=jobs)
