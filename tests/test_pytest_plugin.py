"""The plugin, as a user's pytest runs it: through its entry point, in a process of its own."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[1]

KERNELS = r"""
import ctypes
import numpy as np

def right(x):
    return np.abs(x)

def wrong(x):
    return x.copy()

def declines(x):
    raise NotImplementedError("not \x1b[2J yet")

def segfaults(x):
    return ctypes.string_at(0) if x.size > 5000 else np.abs(x)
"""

MODULE = """
import pytest
from kernels import declines, right, wrong

SMALL = {"dtypes": "f32", "layouts": "contiguous", "ranks": 1, "effort": 0.02}

@pytest.mark.parametrize("known_failure", [None, "a sign is lost"], ids=["plain", "known"])
@pytest.mark.parametrize("kernel", [right, wrong, declines])
def test_abs(check_kernel, kernel, known_failure):
    bundles = "known" if known_failure else "plain"
    check_kernel(kernel, op="abs", known_failure=known_failure, bundles=bundles, **SMALL)

def test_segfault(check_kernel):
    check_kernel("kernels.py:segfaults", "abs", known_failure=None, **SMALL)

def test_unknown_operator(check_kernel):
    check_kernel(right, op="abss", known_failure="no excuse for a mistake")

def test_unknown_key(check_kernel):
    check_kernel("kernels.py:right", op="abs", dtype="f32")

def test_no_reason(check_kernel):
    check_kernel(wrong, op="abs", known_failure=True)
"""

SUITE = """
[defaults]
op = "abs"
dtypes = "f32"
layouts = "contiguous"
ranks = 1
effort = 0.02

[checks]
right = { kernel = "kernels.py:right" }
segfaults = { kernel = "kernels.py:segfaults" }
known = { kernel = "kernels.py:wrong", known_failure = "a sign is lost" }
missing = { kernel = "absent_package:kernel" }
"""


@dataclass
class Run:
    folder: Path
    code: int
    output: str

    def result(self, name):
        """As the JUnit report has it: an outcome and its text."""
        case = ElementTree.parse(self.folder / "junit.xml").find(f".//testcase[@name='{name}']")
        for child in case:
            return child.get("type", child.tag), child.text or child.get("message")
        return "passed", ""

    @property
    def collected(self):
        return re.findall(r"(?m)^\S+::(\S+)$", self.output)


def project(folder):
    files = {"kernels.py": KERNELS, "test_abs.py": MODULE, "library.toml": SUITE}
    for name, text in (files | {"pytest.ini": "[pytest]\nfilterwarnings = error"}).items():
        (folder / name).write_text(text)
    return folder


def run(folder, *arguments):
    environment = {key: it for key, it in os.environ.items() if not key.startswith("PYTEST_")}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    command = [sys.executable, "-m", "pytest", "-p", "kerncheck", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return Run(folder, done.returncode, done.stdout + done.stderr)


def listed(folder, *arguments):
    return run(folder, "--collect-only", "-q", *arguments)


def test_every_outcome_on_two_workers(tmp_path):
    arguments = "-p xdist -n 2 -rPf --junitxml junit.xml test_abs.py library.toml"
    ran = run(project(tmp_path), *arguments.split())
    expected = {
        "test_abs[right-plain]": ("passed", ""),
        "test_abs[right-known]": ("failure", "FIXED passes now, so remove its known_failure"),
        "test_abs[wrong-plain]": ("failure", r"FAIL abs: wrong.*\n  smallest   x f32\[1\]"),
        "test_abs[wrong-known]": ("pytest.xfail", "a sign is lost"),
        "test_abs[declines-plain]": ("failure", r"(?s)INCONCLUSIVE.*not \\x1b\[2J yet"),
        "test_abs[declines-known]": ("failure", "INCONCLUSIVE"),
        "test_segfault": ("failure", "(?s)FAIL abs: crash.*SIGSEGV"),
        "test_unknown_operator": ("failure", "ERROR: unknown operator 'abss'; did you mean 'abs'"),
        "test_unknown_key": ("failure", "ERROR: .*did you mean 'dtypes'"),
        "test_no_reason": ("failure", "ERROR: known_failure is True; expected the reason"),
        "right": ("passed", ""),
        "segfaults": ("failure", "(?s)FAIL abs: crash.*SIGSEGV"),
        "known": ("pytest.xfail", "a sign is lost"),
        "missing": ("failure", "ERROR: cannot import absent_package"),
    }
    assert ran.code == 1, ran.output
    for name, (outcome, start) in expected.items():
        got, text = ran.result(name)
        assert got == outcome and re.match(start, text), f"{name}: {got}: {text}"
    assert len(re.findall(r"Captured kerncheck call -+\nPASS for f32, 1-D", ran.output)) == 2
    assert "pytest_plugin.py" not in ran.output and "\x1b[2J" not in ran.output
    bundles = re.findall(r"replay     kerncheck replay (\S+)", ran.output)
    assert bundles and all((tmp_path / it).is_dir() for it in bundles)

    failed = {name for name, (outcome, _) in expected.items() if outcome == "failure"}
    assert set(listed(tmp_path, "--lf", "library.toml").collected) == {"segfaults", "missing"}
    assert set(listed(tmp_path, "--lf", "test_abs.py", "library.toml").collected) == failed


@pytest.mark.sample(2, pool="pages")
def test_the_examples_in_the_manual(tmp_path):
    examples = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/pytest.md").read_text())
    (tmp_path / "test_manual.py").write_text("\n".join(examples))
    shutil.copy(ROOT / "examples/suite/arrays.py", tmp_path)
    ran = run(tmp_path)
    assert ran.code == 0 and "4 passed, 2 xfailed" in ran.output, ran.output


def test_a_function_that_passes_nothing_is_excused_only_by_a_pin(check_kernel):
    options = {"op": "abs", "dtypes": "f32", "ranks": 1, "dims": {"N": "1..9"}, "effort": 0.01}
    with pytest.raises(pytest.fail.Exception, match="known_failure does not excuse"):
        check_kernel(lambda x: x[:0], **options, known_failure="a reason")
    with pytest.raises(pytest.xfail.Exception, match="a reason"):
        pin = {"reason": "a reason", "kind": "wrong-shape"}
        check_kernel(lambda x: x[:0], **options, known_failure=pin)


def test_runxfail_shows_a_known_failure(tmp_path):
    ran = run(project(tmp_path), "--runxfail", "test_abs.py::test_abs[wrong-known]")
    assert ran.code == 1 and "smallest   x f32[1]" in ran.output


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["-k", "not test_abs"], []),
        (["library.toml", "-k", "right or known"], ["right", "known"]),
        (["library.toml::missing"], ["missing"]),
        (["-o", "testpaths=. library.toml", "-k", "segfault"], ["segfaults", "test_segfault"]),
    ],
)
def test_a_suite_is_collected_only_if_named_and_runs_nothing_then(tmp_path, arguments, names):
    with (project(tmp_path) / "kernels.py").open("a") as file:
        file.write("import sys; assert 'test_abs' in sys.modules  # Nothing else may import it.")
    assert listed(tmp_path, *arguments).collected == names
    assert not (tmp_path / ".kerncheck").exists()


def test_a_mistake_in_a_suite_is_told_without_a_traceback(tmp_path):
    (project(tmp_path) / "library.toml").write_text(SUITE.replace("ranks", "rank"))
    ran = listed(tmp_path, "library.toml")
    assert ran.code == pytest.ExitCode.INTERRUPTED
    assert "library.toml: unknown key defaults.rank; did you mean 'ranks'?" in ran.output
    assert "file.py" not in ran.output


def test_another_tools_toml_is_left_alone(tmp_path):
    (tmp_path / "other.toml").write_text("[tool.other]")
    assert "not found" in listed(tmp_path, "other.toml").output


def test_a_run_without_checks_loads_only_the_plugin(tmp_path):
    (project(tmp_path) / "test_abs.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    loaded = {it for it in sys.modules if it.startswith(('kerncheck', 'numpy'))}\n"
        "    flags = 'errors', 'options', 'pytest_plugin', 'reports', 'reports.formats'\n"
        "    assert loaded == {'kerncheck', *(f'kerncheck.{it}' for it in flags)}\n"
        "    import kerncheck.frozen\n"
        "    assert '@pytest_ar' not in vars(kerncheck.frozen), 'it was rewritten'\n"
    )
    ran = run(tmp_path)
    assert ran.code == 0 and "1 passed" in ran.output, ran.output
