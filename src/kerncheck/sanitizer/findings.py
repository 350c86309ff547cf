"""Makes findings of a launch's faults, and keeps each once."""

import linecache
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Protocol

from kerncheck.reports.text import HEADINGS
from kerncheck.sanitizer.log import Log
from kerncheck.sanitizer.record import LaunchFinding
from kerncheck.tracing.sites import Site, users_frames
from kerncheck.tracing.statements import comments_of, source_of
from kerncheck.tracing.trace import Fault

_IGNORE = re.compile(r"kerncheck:\s*ignore\b(?:\[([^\]]*)\])?[\s:,;(—–-]*(.*)")  # noqa: RUF001
_INSTALLED = re.compile(r"/(site|dist)-packages/")


class Savable(Protocol):
    def save(self, parent: Path) -> Path:
        """Writes a bundle, and gives its folder."""


@dataclass
class Suspect:
    """A finding that is not yet certain. It keeps none of the program's tensors alive."""

    log: Log
    key: str
    finding: LaunchFinding
    capture: Savable | None
    is_confirmed: bool = False

    def confirm(self, use: Site = Site()) -> None:  # noqa: B008
        if self.is_confirmed:
            return
        self.is_confirmed, log = True, self.log
        finding = replace(self.finding, use=with_source(use))
        if known := log.record.findings.get(self.key):
            known.count += 1
            finding.bundle = known.bundle
        else:
            log.record.findings[self.key] = finding
            if self.capture and log.settings.bundles:
                try:
                    finding.bundle = str(self.capture.save(Path(log.settings.bundles)))
                except OSError as error:
                    log.note(f"cannot save a bundle: {error}")
            log.save()
        self.capture = None
        log.on_finding(self.key, finding)


@dataclass
class Scene(ABC):
    """One launch, while the frames that made it are still there."""

    log: Log
    kernel: str
    grid: tuple[int, ...]

    def suspect(self, fault: Fault, site: Site | None = None, unwritten: str = "") -> Suspect:
        """`unwritten` names the argument that is left so, if that is the fault."""
        site, other = site or self._site(fault.site), self._site(fault.other_site)
        heading, (launch, caller) = fault.heading or HEADINGS[fault.kind], self._callers
        places = (site, other, launch) if fault.other_site else (site, launch)
        reason = next(filter(None, (self._reason(it, fault.kind, heading) for it in places)), "")
        finding = LaunchFinding(
            kind=fault.kind,
            heading=heading,
            message=fault.message,
            file=site.file,
            line=site.line,
            source=source_of(site),
            kernel=self.kernel,
            arguments=self._arguments(),
            grid=list(self.grid),
            launch=with_source(launch) if launch != site else "",
            caller=with_source(caller),
            test=os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0],
            reason=reason,
        )
        key = repr((heading, sorted(places[:-1]), unwritten, reason))
        is_wanted = self.log.settings.bundles and not reason
        is_new = is_wanted and key not in self.log.record.findings
        capture = self._capture(unwritten) if is_new else None
        return Suspect(self.log, key, finding, capture)

    def confirm(self, faults: Iterable[Fault]) -> None:
        """Those of the launch, of which stray accesses come first.

        A sum that lacks its atomic races with itself in three ways, and a line that overruns its
        part races with the next program. Each is one finding.
        """
        told = set[str]()
        for fault in faults:
            sites = {fault.site, fault.other_site} - {""}
            if fault.kind == "race" and not told.isdisjoint(sites):
                told |= sites
                continue
            (suspect := self.suspect(fault)).confirm()
            is_stray = fault.kind == "out-of-bounds" and not suspect.finding.reason
            told |= sites if is_stray or fault.kind == "race" else set()

    @abstractmethod
    def _arguments(self) -> dict[str, str]:
        """In words, by name."""

    @abstractmethod
    def _capture(self, unwritten: str) -> Savable | None: ...

    @abstractmethod
    def _site(self, text: str) -> Site:
        """That which a fault gives as `file:31`."""

    def _reason(self, site: Site, *names: str) -> str:
        reason = silencing(site, *names)
        if reason == "":
            self.log.note(f"{site}: `kerncheck: ignore` needs a reason after it")
        return reason or ""

    @cached_property
    def _callers(self) -> tuple[Site, Site]:
        return python_callers()


def python_callers() -> tuple[Site, Site]:
    """The line that launches, and the next one out that is not in an installed package."""
    sites = (Site(it.f_code.co_filename, it.f_lineno) for it in users_frames())
    launch = next(sites, Site())
    own = (it for it in sites if not _INSTALLED.search(it.file) and it.file.endswith(".py"))
    return launch, next(own, Site())


@lru_cache(maxsize=1024)
def silencing(site: Site, *names: str) -> str | None:
    """The reason of a comment there, if it is for every kind of finding or for one of `names`."""
    in_cpp = linecache.getline(*site).partition("//")[2]
    for found in filter(None, map(_IGNORE.search, [*comments_of(site), in_cpp])):
        if not found[1] or {it.strip() for it in found[1].split(",")} & {*names}:
            reason = found[2]
            return reason.removesuffix(")") if "(" not in reason else reason
    return None


@lru_cache(maxsize=1024)
def with_source(site: Site) -> str:
    return f"{site}   {source_of(site)}".strip()
