"""A small library of kernels, and ways to run suites of them."""

import json
import subprocess
from pathlib import Path

from processes import COMMAND, eventually, forked

KERNELS = """
import ctypes, os, pathlib, time
import numpy as np

def right(x):
    return np.abs(x)

def wrong(x):
    return np.abs(x) * (x.size != 17)

def segfaults(x):
    return ctypes.string_at(0) if x.size == 17 else np.abs(x)

def refuses(x):
    raise NotImplementedError

def logged(x):
    pathlib.Path("logged").touch()
    return np.abs(x)

def waits(x):
    if not os.path.exists("go"):
        pathlib.Path(f"waiting-{os.getpid()}-{os.environ.get('CUDA_VISIBLE_DEVICES')}").touch()
    while not os.path.exists("go"):
        time.sleep(0.02)
    return np.abs(x)
"""
DEFAULTS = {
    "op": "abs",
    "dtypes": "f32",
    "ranks": 1,
    "layouts": "contiguous",
    "dims": {"all": "0..40"},
    "effort": 0.01,
    "timeout": 300,
}


def write_suite(folder=".", **checks):
    """Each check is a table, or the name of one of the kernels above."""
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    if not (folder / "k.py").exists():
        (folder / "k.py").write_text(KERNELS)
    tables = {"defaults": DEFAULTS} | {
        f"checks.{name}": {"kernel": f"k.py:{it}"} if isinstance(it, str) else it
        for name, it in checks.items()
    }
    lines = (
        line
        for name, table in tables.items()
        for line in (f"[{name}]", *(f"{key} = {_toml(it)}" for key, it in table.items()))
    )
    (folder / "kerncheck.toml").write_text("\n".join(lines))
    return folder / "kerncheck.toml"


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(it)}" for key, it in value.items()) + "}"
    return json.dumps(value)


def run(*arguments, command="suite", by=forked):
    done = by(command, *arguments, "--json", "report.json")
    assert Path("report.json").exists(), done.stderr
    return done, read_report()


def start(*arguments, **options):
    words = [*COMMAND, "suite", *map(str, arguments), "--json", "report.json"]
    return subprocess.Popen(words, stdout=subprocess.DEVNULL, **options)


def read_report():
    """But for the times, which are all that may differ from run to run."""
    report = json.loads(Path("report.json").read_text())
    Path("report.json").unlink()
    for check in report["checks"]:
        del check["seconds"]
    return report


def statuses(report):
    return {check["name"]: check["status"] for check in report["checks"]}


def waiting(count=1):
    """The process and the card of each kernel that waits, once there are so many."""
    eventually(lambda: len(list(Path().glob("waiting-*"))) >= count)
    return [it.name.split("-")[1:] for it in Path().glob("waiting-*")]
