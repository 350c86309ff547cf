"""`--kerncheck`, the `check_kernel` fixture, and suite files as tests.

pytest loads this module on every run, so the rest of kerncheck waits until a test wants it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import pytest

from kerncheck.options import BUNDLES
from kerncheck.reports.formats import FORMATS

if TYPE_CHECKING:
    from kerncheck.reports.summary import Entry
    from kerncheck.runners.binding import Kernel
    from kerncheck.suites.isolation import Isolation
    from kerncheck.suites.task import Task

_ISOLATION: pytest.StashKey[Isolation] = pytest.StashKey()
_SUITES: pytest.StashKey[Callable[[Path], bool]] = pytest.StashKey()


class _NotRewritten:
    """pytest would rewrite the asserts in all of a plugin's package, which takes seconds."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("kerncheck.") else None


sys.meta_path.insert(0, _NotRewritten)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kerncheck").addoption
    add("--kerncheck", action="store_true", help="run CUDA tests on the CPU, and check each launch")
    add(
        "--kerncheck-configs",
        choices=("first", "all"),
        help="with all, repeat each test under each autotune config",
    )
    add("--kerncheck-target", metavar="GPU", help="the card to stand in for, such as sm_80")
    add("--kerncheck-bundles", metavar="DIR", default=BUNDLES, help="for findings' launches")
    add(
        "--kerncheck-no-back-end",
        action="store_false",
        dest="kerncheck_back_end",
        help="do not ask Triton's compiler whether each launch would compile and fit",
    )
    add("--kerncheck-print-suite", action="store_true", help="print an entry for each launcher")
    for name in FORMATS:
        add(f"--kerncheck-{name}", metavar="OUT", help=f"also write the report as {name}")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any `conftest.py` can ask whether there is a GPU."""
    if (options := early_config.known_args_namespace).kerncheck:
        from kerncheck.sanitizer.pytest_hooks import Hooks

        early_config.pluginmanager.register(Hooks(early_config, options), "kerncheck-sanitizer")


@pytest.fixture
def check_kernel(request: pytest.FixtureRequest) -> Callable[..., None]:
    """check_kernel(kernel, op, known_failure="why", ...) fails the test unless the kernel passes.

    A function takes the options of `kerncheck.check`, and runs in this process. "FILE.py:FUNC"
    takes those of a check in a suite file, and runs in a worker, so it may crash or hang.
    """
    from kerncheck.errors import UsageError
    from kerncheck.reports.summary import Entry

    def check(kernel: Kernel | str, op: Any = None, **options: Any) -> None:
        __tracebackhide__ = True
        item = request.node
        try:
            if isinstance(kernel, str):
                entries = [_perform(item, it) for it in _tasks(item, kernel, op=op, **options)]
            else:
                entries = [_call(item, kernel, op=op, **options)]
        except UsageError as error:
            entries = [Entry.error(item.name, str(error))]
        _conclude(item, entries)

    return check


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> SuiteFile | None:
    if file_path.suffix != ".toml":
        return None
    config = parent.config
    if _SUITES not in config.stash:
        config.stash[_SUITES] = _suite_test(config)
    is_suite = config.stash[_SUITES](file_path)
    return SuiteFile.from_parent(parent, path=file_path) if is_suite else None


def _suite_test(config: pytest.Config) -> Callable[[Path], bool]:
    """pytest offers every file of a folder again for each of them that an argument names."""
    folder = config.invocation_params.dir
    named = {(folder / it.partition("::")[0]).resolve() for it in config.args}

    @cache
    def is_suite(path: Path) -> bool:
        if path.resolve() not in named:
            return False
        # Other plugins collect TOML too.
        return "kerncheck" in path.name or b"[checks" in path.read_bytes()

    return is_suite


class SuiteFile(pytest.File):
    def collect(self) -> Iterator[SuiteCheck]:
        from kerncheck.errors import UsageError
        from kerncheck.suites.file import Suite

        try:
            suite = Suite.load(Path(os.path.relpath(self.path)))
        except UsageError as error:
            raise self.CollectError(str(error)) from None
        for task in suite.tasks:
            yield SuiteCheck.from_parent(self, name=task.name, task=task)


class SuiteCheck(pytest.Item):
    def __init__(self, *, task: Task, **node: Any) -> None:
        super().__init__(**node)
        self.task = task

    def runtest(self) -> None:
        _conclude(self, [_perform(self, self.task)])

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _call(item: pytest.Item, kernel: Kernel, known_failure: Any = None, **options: Any) -> Entry:
    __tracebackhide__ = True
    from kerncheck.api import check
    from kerncheck.reports.known import read_known_failure
    from kerncheck.reports.summary import Entry

    reason, pins = read_known_failure(known_failure, "known_failure")
    return Entry.of(item.name, check(kernel, **options), known_failure=reason, pins=pins)


def _tasks(item: pytest.Item, kernel: str, **options: Any) -> list[Task]:
    """As if the test's file were a suite, with this one table."""
    from kerncheck.suites.file import checks_of
    from kerncheck.suites.task import Task

    table = {"kernel": kernel} | {key: it for key, it in options.items() if it is not None}
    folder = item.path.parent.resolve()
    bundles = folder / BUNDLES
    places = folder, bundles, Path(os.path.relpath(bundles, item.config.invocation_params.dir))
    return [Task(*check, *places) for check in checks_of(item.nodeid, table, {}, folder)]


def _perform(item: pytest.Item, task: Task) -> Entry:
    from kerncheck.suites.isolation import Isolation

    config = item.config
    if _ISOLATION not in config.stash:
        config.stash[_ISOLATION] = Isolation()
        config.add_cleanup(config.stash[_ISOLATION].stop)
    return config.stash[_ISOLATION].perform(task, resume=False)


def _conclude(item: pytest.Item, entries: Sequence[Entry]) -> None:
    """There is an entry for each build of the kernel, and the worst decides."""
    __tracebackhide__ = True
    from kerncheck.reports.summary import Status

    worst = min(entries, key=lambda it: get_args(Status).index(it.status))
    text = "\n\n".join(map(_text, sorted(entries, key=lambda it: it is not worst)))
    is_excused = worst.status == "known" and not item.config.getoption("runxfail", False)
    if worst.status != "pass" and not is_excused:
        pytest.fail(text, pytrace=False)
    item.add_report_section("call", "kerncheck", text)
    if is_excused:
        pytest.xfail(worst.message)


def _text(entry: Entry) -> str:
    from kerncheck.reports.text import plain, printable

    is_unexpected = entry.status == "fixed" or bool(entry.objection)
    lines = [(entry.status.upper(), entry.message), *entry.lines] if is_unexpected else entry.lines
    return printable("\n".join(map(plain, lines)) or entry.headline)
