"""The results of several checks together. JUnit, Markdown and HTML are all made from one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, get_args

from kerncheck.cases.wording import counted
from kerncheck.engine.verdict import Verdict
from kerncheck.errors import EXIT_CODES
from kerncheck.reports.known import Pin, objection
from kerncheck.reports.text import Line, Reportable, heading_of, heading_when

VERSION = 2

Status = Literal["fail", "fixed", "error", "inconclusive", "known", "pass"]
"""The worst first. A known failure is `known` while it fails so, and `fixed` once it passes."""

WORDING: dict[Status, str] = {
    "fail": "failed",
    "fixed": "no longer failing",
    "error": "could not run",
    "inconclusive": "inconclusive",
    "known": "failed as known",
    "pass": "passed",
}


@dataclass(frozen=True)
class Entry:
    """One check."""

    name: str
    verdict: Literal[Verdict, "error"]
    headline: str
    lines: list[Line] = field(default_factory=list)
    """Its whole report, as a terminal shows it."""
    report: dict[str, Any] = field(default_factory=dict)
    """The same as JSON. It is empty if the check did not run."""
    known_failure: str = ""
    """The reason, if it is expected to fail."""
    seconds: float = 0
    pins: list[Pin] = field(default_factory=list)
    """The findings that `known_failure` excuses, unless it is a bare reason."""
    sources: dict[str, str] = field(default_factory=dict)
    """The digest of each of the user's files that it ran, by its path from the suite's folder."""
    files: dict[str, str] = field(default_factory=dict)
    """The same for all files, with installed and built ones. Only a journal keeps them."""

    @classmethod
    def of(cls, name: str, report: Reportable, **fields: Any) -> "Entry":
        lines = list(report.lines())
        label, text = next(it for it in reversed(lines) if it[0].isupper())
        return cls(name, report.verdict, f"{label} {text}", lines, report.to_dict(), **fields)

    @classmethod
    def error(cls, name: str, why: str) -> "Entry":
        return cls(name, "error", f"ERROR: {' '.join(why.split())}")

    @classmethod
    def unrun(cls, name: str, why: str) -> "Entry":
        return cls(name, "inconclusive", f"INCONCLUSIVE: not run; {why}")

    @property
    def status(self) -> Status:
        if not self.known_failure or self.verdict not in ("pass", "fail") or self.objection:
            return self.verdict
        is_fixed = self.verdict == "pass" or len(self.findings) < len(self.pins)
        return "fixed" if is_fixed else "known"

    @property
    def objection(self) -> str:
        """Why it fails in spite of its `known_failure`, if it does."""
        why = self.known_failure and self.verdict == "fail" and objection(self.pins, self.report)
        return f"known_failure does not excuse {why}" if why else ""

    @property
    def findings(self) -> list[dict[str, Any]]:
        return list(self.report.get("findings", ()))

    @property
    def message(self) -> str:
        """Why it has its status, in a line."""
        if self.objection:
            return self.objection
        if self.status == "fixed" and self.verdict == "fail":
            return (
                f"a pinned finding is gone, so remove it from known_failure ({self.known_failure})"
            )
        if self.status == "fixed":
            return f"passes now, so remove its known_failure ({self.known_failure})"
        if self.status == "known":
            return self.known_failure
        if self.findings:
            summary, others = self.findings[0]["summary"], len(self.findings) - 1
            return f"{summary}; and {others} more" if others else str(summary)
        return self.headline.partition(" ")[2]

    @property
    def brief(self) -> str:
        """As `message`, without the details of a finding."""
        if self.status != "fail" or self.objection or not self.findings:
            return self.message
        first = self.findings[0]
        heading = heading_of(first["kind"], first.get("lost_precision", False))
        return heading_when(heading, first["when"]) if "when" in first else "saved finding"

    def to_dict(self) -> dict[str, Any]:
        return {"status": self.status, **{k: it for k, it in asdict(self).items() if k != "files"}}


@dataclass(frozen=True)
class Summary:
    name: str
    checks: list[Entry]
    whole: list[str] = field(default_factory=list)
    """If these are a shard, the names of the checks of all the shards."""
    digest: str = ""
    """Of the options and the sources of the whole suite."""
    path: str = ""
    """Of the suite's file, as it was given."""
    sources: dict[str, str] = field(default_factory=dict)
    """If these are a shard, the digest of each source file under the suite's folder."""

    @classmethod
    def of(cls, report: Reportable) -> "Summary":
        if isinstance(report, Summary):
            return report
        if own := getattr(report, "summary", None):  # It has several parts.
            return cls.of(own())
        name = str(report.to_dict().get("kernel", "kerncheck"))
        return cls(name, [Entry.of(name, report)])

    @property
    def tally(self) -> dict[Status, int]:
        counts = Counter(it.status for it in self.checks)
        return {status: counts[status] for status in get_args(Status)}

    @property
    def verdict(self) -> Verdict:
        tally = self.tally
        if tally["fail"] or tally["fixed"]:
            return "fail"
        return "inconclusive" if tally["error"] or tally["inconclusive"] else "pass"

    @property
    def exit_code(self) -> int:
        return 2 if self.tally["error"] and self.verdict != "fail" else EXIT_CODES[self.verdict]

    @property
    def worst_first(self) -> list[Entry]:
        return sorted(self.checks, key=lambda it: get_args(Status).index(it.status))

    @property
    def extent(self) -> str:
        """As `32 checks; 2 failed, 30 passed`."""
        tallies = (f"{count:,} {WORDING[it]}" for it, count in self.tally.items() if count)
        share = f" (a shard of {len(self.whole):,})" if self.whole else ""
        return f"{counted(len(self.checks), 'check')}{share}; {', '.join(tallies)}"

    @property
    def headline(self) -> str:
        return f"{self.verdict.upper()} {self.name}: {self.extent}"

    def lines(self) -> Iterator[Line]:
        for entry in self.checks:
            if entry.verdict != "pass" and entry.status != "known" and entry.lines:
                yield from [("", f"== {entry.name} =="), *entry.lines, ("", "")]
        yield from rows(self.checks)
        yield "", ""
        yield self.verdict.upper(), f"{self.name}: {self.extent}"

    def to_dict(self) -> dict[str, Any]:
        """`docs/reports.md` describes it."""
        counts: Counter[str] = Counter()
        for entry in self.checks:
            counts.update(entry.report.get("counts", {}))
        findings = [{"check": it.name, **finding} for it in self.checks for finding in it.findings]
        return {
            "version": VERSION,
            "name": self.name,
            "verdict": self.verdict,
            "headline": self.headline,
            "statuses": self.tally,
            "counts": dict(counts),
            "findings": findings,
            "checks": [it.to_dict() for it in self.checks],
            "whole": self.whole,
            "digest": self.digest,
            "path": self.path,
            "sources": self.sources,
        }


def rows(entries: Sequence[Entry]) -> Iterator[Line]:
    """A line for each. A failure's details stand above it."""
    label_width = max(len(it.status) for it in entries)
    name_width = min(max(len(it.name) for it in entries), 32)
    for entry in entries:
        gap = " " * (label_width - len(entry.status))
        yield entry.status.upper(), f"{gap}{entry.name:{name_width}}  {entry.brief}"
