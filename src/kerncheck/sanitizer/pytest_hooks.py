"""What `pytest --kerncheck` adds to a run. `docs/sanitize.md` describes it."""

import time
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from kerncheck.cases.wording import counted
from kerncheck.errors import EXIT_CODES, UsageError, require_extra
from kerncheck.reports.files import Outputs, claim
from kerncheck.reports.formats import FORMATS
from kerncheck.reports.text import plain, printable
from kerncheck.sanitizer.record import LaunchFinding, Record
from kerncheck.sanitizer.report import SanitizerReport, lines_of
from kerncheck.sanitizer.running import configs_in_words, new_run
from kerncheck.sanitizer.session import Session

_CLOCK_SLACK = 0.05
"""A file's time is coarser than the clock's."""


class Hooks:
    def __init__(self, config: pytest.Config, options: Any) -> None:
        self._all_configs = options.kerncheck_configs == "all"
        self._report: SanitizerReport | None = None
        """Only the process that starts the run has one, and no worker of xdist."""
        if not Session.active:
            try:
                self._start(config, options)
            except UsageError as error:
                raise pytest.UsageError(f"kerncheck: {error}") from None
        self._session = Session.active[-1]
        self._log = self._session.log
        self._log.on_finding = self._on_finding
        self._begin_test()

    def _start(self, config: pytest.Config, options: Any) -> None:
        require_extra("triton")
        self._outputs = Outputs.of({it: getattr(options, f"kerncheck_{it}") for it in FORMATS})
        claim(self._outputs.paths, ())
        config.add_cleanup((stack := ExitStack()).close)
        target, bundles = options.kerncheck_target, options.kerncheck_bundles
        settings = stack.enter_context(new_run(target, bundles, options.kerncheck_back_end))
        stack.enter_context(
            Session(replace(settings, keeps_examples=options.kerncheck_print_suite))
        )
        self._report = SanitizerReport(
            "pytest", settings.target, settings.back_end, self._all_configs, "--kerncheck-configs"
        )

    def _begin_test(self) -> None:
        self._found: dict[str, LaunchFinding] = {}
        self._began, self._unchecked = (
            time.time() - _CLOCK_SLACK,
            self._log.record.unchecked.copy(),
        )
        self._log.most_configs = 1
        self._log.record.configs.clear()

    def _on_finding(self, key: str, finding: LaunchFinding) -> None:
        self._found.setdefault(key, replace(finding, count=0)).count += 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        """With all configs, a test is repeated until it fails or has had each."""
        self._begin_test()
        if not self._all_configs:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        config = 0
        while True:
            self._session.use_config(config)
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
            config += 1
            if config >= self._log.most_configs or not all(it.passed for it in reports):
                break
        for report in reports:
            if report.failed and (configs := configs_in_words(self._log.record)):
                report.sections.append(("kerncheck", f"It fails when it runs {configs}"))
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown" or (report.when == "setup" and report.passed):
            return report
        if report.failed and call.excinfo:
            self._session.excuses(call.excinfo.value)
        if text := self._findings_of(item):
            earlier = f"\n\n{report.longreprtext}" if report.failed else ""
            report.outcome, report.longrepr = "failed", text + earlier
            vars(report).pop("wasxfail", None)
        elif report.failed and (unchecked := self._log.record.unchecked - self._unchecked):
            reason = f"kerncheck cannot run it: {next(iter(unchecked))}"
            report.outcome, report.longrepr = (
                "skipped",
                (str(item.path), item.location[1] or 0, reason),
            )
        return report

    def _findings_of(self, item: pytest.Item) -> str:
        """With those of the processes that it has started."""
        self._session.settle()
        others = Record.gathered(self._log.settings.folder, self._began).findings
        own = self._log.record.findings
        found = {key: it for key, it in others.items() if it.test == item.nodeid and key not in own}
        findings = [it for it in (found | self._found).values() if not it.reason]
        return printable("\n\n".join("\n".join(map(plain, lines_of(it))) for it in findings))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._session.settle()
        if not (report := self._report) or session.config.getoption("collectonly"):
            return
        report.record = Record.gathered(self._log.settings.folder)
        report.interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        if session.testsfailed:
            report.failure = f"{counted(session.testsfailed, 'test')} failed"
            report.is_own_failure = True
        if session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = EXIT_CODES[report.verdict]
        self._outputs.write(report)

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if (report := self._report) and not config.getoption("collectonly"):
            terminalreporter.section("kerncheck")
            for text in (str(report), *report.annotations(), *report.record.entries.values()):
                terminalreporter.write_line(text)
