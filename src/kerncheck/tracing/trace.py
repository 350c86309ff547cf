"""What a runner learns from inside one call of a kernel."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kerncheck.tracing.behaviours import Seen
from kerncheck.tracing.inspection import Inspected
from kerncheck.tracing.sampled import Sampled
from kerncheck.tracing.sites import Site

Kind = Literal[
    "wrong-value",
    "wrong-shape",
    "wrong-dtype",
    "bad-draws",
    "unwritten",
    "uninitialised",
    "out-of-bounds",
    "input-modified",
    "race",
    "launch-limit",
    "crash",
    "timeout",
]

Settings = dict[str, int | float | bool | str | None]

SkipReason = tuple[Literal["skipped", "unjudged", "untested"], str]
"""The outcome of a call that has no output through no fault of the kernel's, and the reason."""

WRAP_LIMIT = "offsets < 2^31"


@dataclass(frozen=True)
class Fault:
    """One thing that a kernel did wrong in one call."""

    kind: Kind
    message: str
    site: str = ""
    """The source line to blame, as `file.py:31`, where one is known."""
    only_writes: bool = False
    """For a race: both accesses are plain stores, so the element ends up with one of the values."""
    limit: str = ""
    """For a launch limit, the bound in a few words, as `grid axis 1 <= 65,535`."""
    is_of_resources: bool = False
    """For a launch limit: the compiled kernel does not fit, as in shared memory."""
    poison: Literal["", "unwritten", "padding"] = ""
    """For wrong elements, the kind of poisoned memory that they hold."""
    returned: str = ""
    """For a wrong format, the one that the kernel's only output has."""
    is_hidden: bool = False
    """For wrong values: 16-bit rounding could have made them, but a wide rerun shows it did not."""
    is_rounding: bool = False
    """For wrong values: they are right when the kernel is rerun in float64."""
    other_site: str = ""
    """For a race, the line of the other access."""
    heading: str = ""
    """What happened in two words, where that says more than its kind does."""


@dataclass(slots=True)
class Launch:
    """One launch of a kernel."""

    kernel: str
    grid: tuple[int, ...]
    constants: Settings
    """Its `tl.constexpr` arguments, among which are its tile sizes; or the sizes of a block."""


@dataclass(frozen=True)
class Tuner:
    """One autotuner that the call went through."""

    configs: tuple[Settings, ...]
    """Every config that its author wrote, pruned or not."""
    chosen: int
    kernel: str = ""
    kept: tuple[int, ...] = ()
    """The configs that pruning left for this call, any of which a GPU might pick."""
    names: tuple[str, ...] = ()
    """If the configs stand for a library's implementations, the name of each."""


@dataclass
class Trace:
    """Filled in as the call runs, so it holds what happened before a `Stop` too."""

    launches: list[Launch] = field(default_factory=list)
    tuners: list[Tuner] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    caveats: set[str] = field(default_factory=set)
    """What a pass rests on, in a few words each, for the headline."""
    completed: int = 0
    """How many launches ran to their end."""
    launch_error: Fault | None = None
    """What a launch raised, which its launcher may have gone on to swallow."""
    unrun: SkipReason | None = None
    """Why some of the code under test did not run, whatever the launcher did instead."""
    idle: str = ""
    """Set if the call ran none of the code under test. If no call does, this says why."""
    doubts: set[str] = field(default_factory=set)
    """Why the check can be no pass, whatever its other calls do."""
    manner: str = ""
    """How the arguments were passed, which a runner may have to guess anew in each process."""
    tf32: bool = False
    """Whether TF32, which the source asked for or defaulted to, changed any operand."""
    has_ptx: bool = False
    """Whether it launched compiled code, which can be neither widened nor edited."""
    steps: int = 0
    """The executor's work so far. A step takes roughly 10 µs, but is counted, never timed."""
    coverage: Seen = field(default_factory=dict)
    launcher_lines: set[Site] = field(default_factory=set)
    """The user's lines of Python that ran. Only a shape-only call records them."""
    sampled: Sampled | None = None
    """Set if some launch ran only a sample of its programs."""
    inspected: Inspected | None = None

    @property
    def unit(self) -> str:
        """What the kernel's language calls one point of a grid."""
        return "block" if self.has_ptx else "program"


class Region(NamedTuple):
    """The addresses `start <= address < stop` that belong to one tensor."""

    name: str
    start: int
    stop: int


class Stop(BaseException):
    """Ends a call early. Not an `Exception`, so that a launcher's fallback cannot swallow it."""


class Faulted(Stop):
    """The call cannot go on after the fault that was just added to the trace."""


class Poisoned(Faulted):
    """After that fault, nothing more can run on the GPU in this process."""


class Skipped(Stop):
    """The target lacks something that this case needs."""


class Declined(Stop):
    """The kernel refused the case with an assertion of its own, at compile time."""

    def __init__(self, reason: str, site: object = "") -> None:
        super().__init__(f"{site}: {reason}" if site else reason)
        self.site, self.reason = str(site), reason


class Unjudged(Stop):
    """kerncheck cannot run this faithfully. The message gives the line and the reason."""


class TooCostly(Stop):
    """The call needs more steps than the chosen effort allows."""

    reason = "too much to run at this effort"


class InfiniteLoop(TooCostly):
    """One program alone needs more steps than the whole call may take, as an endless loop does."""

    reason = "one program takes too long at this effort"
    LEAST_STEPS = 250_000

    @classmethod
    def steps_to_be_sure(cls, elements: int) -> int:
        """No program takes so many in a call with so many elements, however naive the kernel."""
        return cls.LEAST_STEPS + elements**2 // 400
