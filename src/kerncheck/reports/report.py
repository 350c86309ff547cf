"""What `check` returns."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from typing import Any, get_args

from kerncheck.cases.wording import counted
from kerncheck.diagnosis.diagnose import Diagnosis
from kerncheck.engine.case_run import REARRANGED, CaseRun, Outcome
from kerncheck.engine.check import INTERRUPTED, Evidence
from kerncheck.engine.covered_line import CoveredLine
from kerncheck.engine.reasons import reasons
from kerncheck.engine.tested import Aspect, lacking, largest_errors, tested
from kerncheck.engine.verdict import Verdict, conclude, decide
from kerncheck.numerics.precision import Precision
from kerncheck.ops.base.assessment import STAGED
from kerncheck.ops.base.op import Op
from kerncheck.reports.coverage import coverage_line
from kerncheck.reports.files import Outputs
from kerncheck.reports.finding import Finding
from kerncheck.reports.text import Line, heading_of, plain

VERSION = 2
MOST_REASONS = 3
NOT_IN_JSON = {"json": False}
UNDECIDED = [it for it in get_args(Outcome) if it not in ("passed", "failed")]


@dataclass(frozen=True, repr=False)
class Report:
    """The result of a check. It is true if the check passed, and prints as on the terminal.

        report = kc.check(kernel, "abs")
        print(report.verdict, report.counts["passed"], report.domain)

    Attributes:
        op: The operator's name.
        kernel: The kernel's name.
        device: Where it ran.
        verdict: `"pass"`, `"fail"` or `"inconclusive"`.
        findings: One for each cause of failure.
        limits: Launch limits past the sizes that were asked for. They fail only under `strict`.
        counts: The number of cases with each outcome.
        domain: What the kernel accepted: its formats, then any limits of rank, layout and size.
        doubts: Why the verdict is not a pass, though nothing failed.
        reasons: Why cases were neither passed nor failed, with how many there were of each.
        untested: Optional arguments that no case varies.
        notes: Anything else that bears on the verdict.
        precision: The `precision` that it was judged at.
        slack: The `slack` that it was judged with, by output or under `"all"`.
        seed: The seed that repeats the check.
        tested: By format, rank, layout, size and so on: the outcomes of the cases with each value.
        largest_errors: By format and outcome, the histogram of each case's largest error in ULPs.
        coverage: For each line of its Triton kernels, what it was and was not seen to do.
        title: What the findings are named after.
        unvaried: Those of `untested` that keep the reference's default.
    """

    op: str
    kernel: str
    device: str
    verdict: Verdict
    findings: list[Finding]
    limits: list[Finding]
    counts: dict[Outcome, int]
    domain: list[str]
    doubts: list[str]
    reasons: dict[Outcome, list[tuple[str, int]]]
    untested: list[str]
    notes: list[str]
    precision: str
    slack: dict[str, float]
    seed: int
    tested: dict[str, Aspect]
    largest_errors: dict[str, dict[str, list[int]]]
    coverage: list[CoveredLine]
    title: str = field(metadata=NOT_IN_JSON)
    unvaried: tuple[str, ...] = field(metadata=NOT_IN_JSON)

    @classmethod
    def of(cls, evidence: Evidence, diagnosis: Diagnosis) -> "Report":
        results, space = evidence.results, evidence.space
        tally = Counter(result.outcome for result in results)
        conclusion = conclude(evidence)
        notes = [*(note for result in results for note in result.notes), *evidence.notes]
        # A real fault's smallest errors fit the budget for stages too, so the note would mislead.
        notes = [note for note in notes if note not in (STAGED, REARRANGED) or not tally["failed"]]
        return cls(
            op=space.op.name,
            kernel=evidence.kernel,
            device=evidence.device,
            verdict=conclusion.verdict,
            findings=[Finding.of(space.op, it) for it in diagnosis.findings],
            limits=[Finding.of(space.op, it) for it in diagnosis.limits],
            counts={outcome: tally[outcome] for outcome in get_args(Outcome)},
            domain=conclusion.domain,
            doubts=conclusion.doubts,
            reasons={it: reasons(results, it, space) for it in UNDECIDED},
            untested=[*lacking(space), *space.op.unvaried],
            notes=list(dict.fromkeys(notes)),
            precision=str(evidence.precision),
            slack=dict(evidence.precision.slack),
            seed=space.seed,
            tested=tested(results, space),
            largest_errors=largest_errors(results),
            coverage=evidence.coverage,
            title=evidence.title,
            unvaried=space.op.unvaried,
        )

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def interrupted(self) -> bool:
        return INTERRUPTED in self.doubts

    def __bool__(self) -> bool:
        return self.passed

    def assert_passed(self) -> None:
        """Raise an `AssertionError` that holds the whole report, unless the verdict is a pass."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(str(self))

    def write(self, **paths: str | PathLike[str] | None) -> None:
        """Write this report in each format that is given a path.

            report.write(html="abs.html", junit="abs.xml")

        Args:
            paths: By format, which is `json`, `junit`, `markdown` or `html`.
        """
        Outputs.of(paths).write(self)

    @property
    def headline(self) -> str:
        """The verdict on one line, as `PASS for f32, f16; 412 cases passed`."""
        return " ".join(self._heading())

    def _heading(self) -> Line:
        shown = [(n, it) for it, n in self.counts.items() if n and it != "outside"]
        (count, outcome), *others = shown or [(0, "passed")]
        tallies = f"{counted(count, 'case')} {outcome}"
        tallies += "".join(f", {n:,} {it}" for n, it in others)
        domain = ", ".join(self.domain)
        if self.passed:
            return "PASS", f"for {domain}; {tallies}"
        taken = f"; it accepts {domain}" if domain else ""
        if self.slack:
            tallies += f" with {' and '.join(Precision.of(None, self.slack).slack_in_words)}"
        return self.verdict.upper(), f"{self.kernel}: {tallies}{taken}"

    def lines(self) -> Iterator[Line]:
        """The report as pairs of a label and its text."""
        judged = self.counts["passed"] + self.counts["failed"]
        for finding in self.findings:
            share = f"{finding.count:,} of {counted(judged, 'case')}"
            yield "FAIL", f"{self.title}: {finding.heading}, {share}"
            yield from finding.details(is_alone=len(self.findings) == 1)
            yield "", ""
        yield self._heading()
        yield from (("because", doubt) for doubt in self.doubts)
        if self.device != "cpu":
            yield "device", self.device
        if self.coverage and not self.findings:
            yield "coverage", coverage_line(self.coverage)
        for limit in self.limits:
            when = f"when {limit.when}: " if limit.when else ""
            yield "limit", f"{when}{limit.pattern} (first at {limit.smallest}; --strict fails it)"
        for outcome, those in self.reasons.items():
            for reason, count in those[:MOST_REASONS]:
                if outcome != "outside" and not any(reason in doubt for doubt in self.doubts):
                    yield outcome, f"{counted(count, 'case')}: {reason}"
        if absent := [name for name in self.untested if name not in self.unvaried]:
            yield "untested", f"{', '.join(absent)}: the kernel has no such parameter"
        if self.unvaried:
            yield "untested", f"{', '.join(self.unvaried)}: left at the reference's default"
        yield from (("note", note) for note in self.notes)

    def __str__(self) -> str:
        return "\n".join(map(plain, self.lines()))

    __repr__ = __str__

    def to_dict(self) -> dict[str, Any]:
        """The JSON report. `docs/reports.md` describes it."""
        keys = [it.name for it in fields(self) if it.metadata != NOT_IN_JSON]
        return {
            "version": VERSION,
            **{name: getattr(self, name) for name in keys},
            "headline": self.headline,
            "findings": list(map(Finding.to_dict, self.findings)),
            "limits": list(map(Finding.to_dict, self.limits)),
            "reasons": {outcome: dict(those) for outcome, those in self.reasons.items()},
            "coverage": list(map(asdict, self.coverage)),
            "tested": {
                name: {value: asdict(tally) for value, tally in aspect.items()}
                for name, aspect in self.tested.items()
            },
        }


def replayed(op: Op, case_run: CaseRun) -> tuple[Verdict, list[Line]]:
    call = case_run.call
    tensors = [f"{name} {it.format}{list(it.shape)}" for name, it in call.operands.items()]
    case = ", ".join([*tensors, *(f"{k}={v!r}" for k, v in call.attrs.items() if v is not None)])
    outcome, reason = case_run.outcome
    faults = list(case_run.faults.values()) if outcome == "failed" else []
    doubts = [f"{outcome}: {reason}"] if outcome != "passed" else []
    verdict = decide(bool(faults), doubts)
    texts = {
        "pass": "the saved case now passes",
        "fail": ", ".join(heading_of(it.kind, it.is_rounding) for it in faults),
        "inconclusive": "".join(doubts),
    }
    slack = " and ".join(case_run.precision.slack_in_words)
    heading = verdict.upper(), f"{op.name}: {texts[verdict]}{slack and f', with {slack}'}"
    return verdict, [heading, ("case", case), *(("pattern", fault.message) for fault in faults)]
