"""What a process has seen of its launches. It stays small however many there are."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from kerncheck.storage.atomic import atomic_file
from kerncheck.tracing.sites import Site


@dataclass
class LaunchFinding:
    """One fault at one line, with the first launch that showed it.

    Attributes:
        kind: As for a check, or `uninitialised`.
        heading: The same in words, and more closely.
        message: What the line did.
        file, line, source: The kernel's line, and its text.
        kernel: The name of the kernel that was launched.
        arguments: Each argument in words, by name: a tensor's format, shape and strides.
        grid: The size of the launch.
        launch, caller: The line that launched the kernel, and the program's own line that led
            there. Each has its text, or is empty.
        allocation, use: The same for the lines that made and used an uninitialised tensor.
        test: The id of the pytest test that was running.
        count: How many launches showed it.
        bundle: The folder that `kerncheck replay` takes.
        reason: That of the comment which silences it, if one does.
    """

    kind: str
    heading: str
    message: str
    file: str
    line: int
    source: str
    kernel: str
    arguments: dict[str, str]
    grid: list[int]
    launch: str
    caller: str = ""
    allocation: str = ""
    use: str = ""
    test: str = ""
    count: int = 1
    bundle: str = ""
    reason: str = ""

    @property
    def site(self) -> str:
        return str(Site(self.file, self.line))

    @property
    def summary(self) -> str:
        return f"{self.heading} at {self.site}: {self.message}"


@dataclass
class Record:
    findings: dict[str, LaunchFinding] = field(default_factory=dict)
    """By what makes two of them the same."""
    launches: Counter[str] = field(default_factory=Counter)
    """By kernel, those that were checked."""
    unchecked: Counter[str] = field(default_factory=Counter)
    """By reason."""
    notes: Counter[str] = field(default_factory=Counter)
    config_counts: Counter[str] = field(default_factory=Counter)
    """By autotuned kernel, the most configs that pruning has kept."""
    configs: dict[str, str] = field(default_factory=dict)
    """For each of those, the one that it last ran with."""
    entries: dict[str, str] = field(default_factory=dict)
    """By launcher, its table for a suite file."""

    @classmethod
    def merged(cls, records: Iterable["Record"]) -> "Record":
        whole = cls()
        for record in records:
            for key, finding in record.findings.items():
                whole.findings.setdefault(key, replace(finding, count=0)).count += finding.count
            whole.launches += record.launches
            whole.unchecked += record.unchecked
            whole.notes += record.notes
            whole.config_counts |= record.config_counts
            whole.configs |= record.configs
            whole.entries = record.entries | whole.entries
        return whole

    @classmethod
    def gathered(cls, folder: str, since: float = 0) -> "Record":
        """Of all the processes that have saved theirs since that time."""
        paths = (it for it in Path(folder).glob("*.json") if it.stat().st_mtime >= since)
        return cls.merged(map(cls._load, sorted(paths)))

    def save(self, path: Path) -> None:
        findings = {key: asdict(it) for key, it in self.findings.items()}
        with atomic_file(path) as partial:
            partial.write_text(json.dumps(vars(self) | {"findings": findings}))

    @classmethod
    def _load(cls, path: Path) -> "Record":
        saved: dict[str, Any] = json.loads(path.read_text())
        findings = {key: LaunchFinding(**it) for key, it in saved.pop("findings").items()}
        return cls(findings, **{name: type(vars(cls())[name])(it) for name, it in saved.items()})
