"""A check that is ready to run, and the evidence that running it gathers."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property

from kerncheck.cases.case import Case
from kerncheck.cases.plan import Supported
from kerncheck.cases.space import SearchSpace
from kerncheck.engine.covered_line import CoveredLine
from kerncheck.engine.refusals import Refusals
from kerncheck.engine.results import Result
from kerncheck.numerics.precision import Precision
from kerncheck.ops.base.slack import slack_by_output
from kerncheck.options import Options
from kerncheck.runners.runner import Runner
from kerncheck.storage.bundle import Subject

INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Check:
    """What `resolve` makes of a `CheckSpec`."""

    space: SearchSpace
    options: Options
    open: Callable[[], AbstractContextManager[Runner]]
    """Builds and loads the kernel."""
    subject: Subject
    """How its findings' bundles record it."""
    groups: Callable[[list[Result]], Iterable[list[Result]]]
    """Divides the results into those whose failures may share a cause."""
    imported: frozenset[str]
    """The files that were loaded in workers to resolve it."""

    def __post_init__(self) -> None:
        self.space.op.accuracy_under(self.precision)  # It refuses a standard that has no rules.
        slack_by_output(self.space.op, self.precision.slack)

    @cached_property
    def precision(self) -> Precision:
        return Precision.of(self.options.precision, self.options.slack)


@dataclass
class Evidence:
    """What is known of a kernel. Each stage of a check adds to it."""

    space: SearchSpace
    """Without what the kernel has no parameter for."""
    precision: Precision
    kernel: str
    title: str
    """What its findings are named after."""
    device: str = "cpu"
    supported: Supported = field(default_factory=lambda: Supported([], [], [], []))
    plan: list[Case] = field(default_factory=list)
    """With the cases of discovery first."""
    results: list[Result] = field(default_factory=list)
    refusals: Refusals = field(default_factory=lambda: Refusals([]))
    bounds: list[str] = field(default_factory=list)
    """The launch limits that lie beyond what the user asked for, in a few words each."""
    unvaried: list[str] = field(default_factory=list)
    """The kernel's parameters that had the reference's default in every case."""
    doubts: list[str] = field(default_factory=list)
    """Reasons against a pass that the results do not show."""
    notes: list[str] = field(default_factory=list)
    coverage: list[CoveredLine] = field(default_factory=list)
    stopped: str = ""
    """Why the plan was not run to its end. Failures are then not diagnosed."""
