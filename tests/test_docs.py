"""The examples in the manual run, by the rules under "The manual" in docs/architecture.md."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from kerncheck.cli import app
from kerncheck.ops import OPS
from kerncheck.reports.operators import reference_page

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
LIBRARIES = Path(os.environ.get("KERNCHECK_CONDA", ""), "lib").absolute()
FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)

# A page's own options come later on the line, and so override these.
HASTE = {"kerncheck run": "--effort 0.1 --timeout 600", "kerncheck bundle create": "--effort 0.1"}
TESTED_ELSEWHERE = {("pytest.md", "python"), ("benchmarks.md", "sh")}


@dataclass
class Block:
    language: str
    text: str

    @property
    def file(self):
        named = re.match(r"(?:#|//) (\S+\.\w+)\n", self.text)
        return named and Path(named[1])

    @property
    def commands(self):
        if self.language == "yaml":
            return re.findall(r"run: (kerncheck .*)", self.text)
        lines = self.text.replace("\\\n", "").splitlines() if self.language == "sh" else []
        return [line for line in lines if line and not line.startswith("#")]


def blocks(name):
    return [Block(*it) for it in FENCED.findall(PAGES[name].read_text())]


def examples(name):
    return [it for it in blocks(name) if (name, it.language) not in TESTED_ELSEWHERE]


def run(command):
    """What it printed, once it has exited as its comment says."""
    if command.startswith(("make ", "pip ")):
        return ""
    for start, options in HASTE.items():
        command = re.sub(f"^{start} ", f"{start} {options} ", command)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ran = subprocess.run(
        command, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path}
    )
    expected = re.search(r"# exits (\d+)", command)
    assert ran.returncode == int(expected[1] if expected else 0), (command, ran.stdout, ran.stderr)
    return ran.stdout + ran.stderr


def essentials(output):
    """Headings, smallest cases and errors, without the counts and sizes that depend on effort."""
    lines = re.findall(r"^(?:PASS|FAIL|target:|  smallest |\S+ error:).*", output, re.MULTILINE)
    return {
        re.sub(r"[,;] [\d,]+ (of|cases?) .*|, up to [\d,]+ elements", "", line) for line in lines
    }


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Gives the current folder examples/ and lib/, and forgets what is imported from it."""
    leftovers = shutil.ignore_patterns(".*", "*.so", "__pycache__")
    shutil.copytree(ROOT / "examples", "examples", ignore=leftovers)
    Path("lib").symlink_to(LIBRARIES)
    monkeypatch.syspath_prepend(tmp_path)
    before = set(sys.modules)
    yield
    ours = {"examples", *(it.stem for it in tmp_path.glob("*.py"))}
    for name in set(sys.modules) - before:
        if name.partition(".")[0] in ours:
            del sys.modules[name]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.sample(2, pool="pages")] * (name != "README.md"))
        for name in PAGES
        if examples(name)
    ],
)
def test_examples(name, checkout):
    if name == "onednn.md" and not Path("lib/libdnnl.so.3").is_file():
        pytest.skip("needs oneDNN in KERNCHECK_CONDA")
    files, printed = [it for it in examples(name) if it.file], None
    for block in files:
        block.file.parent.mkdir(parents=True, exist_ok=True)
        block.file.write_text(block.text)
    for block in (it for it in examples(name) if it not in files):
        if block.language == "python":
            exec(block.text, {"__name__": "example"})
        elif block.language == "sh":
            can_run = not block.text.startswith("# Needs ")
            printed = "".join(map(run, block.commands)) if can_run else None
        elif block.language == "text" and printed is not None:
            assert set() < essentials(block.text) <= essentials(printed), printed
        else:
            assert block.language in ("", "text"), f"nothing runs or saves {block.text}"


@pytest.mark.parametrize("name", PAGES)
def test_command_lines_parse(name):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?m)(?:^|`)make ([\w-]+)", PAGES[name].read_text())) <= set(targets)
    for line in (line for block in blocks(name) for line in block.commands):
        word, *words = shlex.split(line.partition(" > ")[0], comments=True)
        if word == "kerncheck":
            command = get_command(app)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context(line, words)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", PAGES["README.md"].read_text())) == {
        page.name for page in ROOT.glob("docs/*.md")
    }


def test_the_page_of_operators_is_that_of_their_definitions():
    assert (ROOT / "docs/operators.md").read_text() == reference_page(OPS.values()), "make docs"


@pytest.mark.parametrize("name", ["run", "sanitize"])
def test_help_has_examples_that_parse_and_then_each_option_once(name):
    command = get_command(app).commands[name]
    examples, options = CliRunner().invoke(app, [name, "--help"]).output.split("\nWhat to ")
    lines = re.findall(rf"^  kerncheck {name} (.*)", examples, re.MULTILINE)
    assert lines
    for line in lines:
        command.make_context(line, shlex.split(line))
    shown = re.findall(r"^  (?:-\w, )?(-[\w-]+)", options, re.MULTILINE)
    flags = (it for it in command.params if it.param_type_name == "option")
    assert len(shown) == len(set(shown))
    assert all(set(it.opts) & set(shown) for it in flags)
