"""Turns a check's evidence into its verdict, and the domain of which that holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kerncheck.cases.case import SHAPE_ONLY
from kerncheck.cases.space import ALL_DIMS, SearchSpace
from kerncheck.cases.wording import counted, describe
from kerncheck.engine.check import INTERRUPTED, Evidence
from kerncheck.engine.configs import never_run
from kerncheck.engine.domain import domain_of
from kerncheck.engine.reasons import commonest_reason
from kerncheck.engine.results import Result

Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Conclusion:
    verdict: Verdict
    domain: list[str]
    """The formats, then each thing that bounds the claim."""
    doubts: list[str]
    """Why the verdict is not a pass, though nothing failed."""


def decide(has_failed: bool, doubts: Sequence[object]) -> Verdict:
    return "fail" if has_failed else "inconclusive" if doubts else "pass"


def conclude(evidence: Evidence) -> Conclusion:
    results, space = evidence.results, evidence.space
    has_failed = any(it.outcome == "failed" for it in results)
    doubts = [evidence.stopped] if evidence.stopped == INTERRUPTED else []
    doubts += [] if has_failed else [*evidence.doubts, *_doubts(results, space)]
    verdict = decide(has_failed, doubts)
    # Without a pass there is no claim to bound, and the domain only says what the kernel takes.
    lacking = ("declined", "skipped", *(("unjudged", "untested") if verdict == "pass" else ()))
    judged = [it for it in results if it.accepted and not it.case.is_empty]
    judged = [it for it in judged if it.case.values != SHAPE_ONLY]
    judged = judged or [it for it in results if it.passed and verdict == "pass"]
    gaps = [it for it in results if it.outcome in lacking]
    # Where a config fits only some inputs, an autotuner takes the rest with another.
    configs = {it.case.config for it in judged}
    gaps = [it for it in gaps if not (_skips_its_config(it) and it.case.config in configs)]
    domain = domain_of(judged, gaps, space)
    caveats = _caveats(evidence) if verdict == "pass" else []
    return Conclusion(verdict, domain + [it for it in caveats if it not in domain], doubts)


def _skips_its_config(result: Result) -> bool:
    return result.outcome == "skipped" and result.launches and bool(result.trace.tuners)


def _caveats(evidence: Evidence) -> list[str]:
    passed = [it for it in evidence.results if it.passed]
    idle = sum(bool(it.trace.idle) for it in passed if not it.case.is_empty)
    words = {*evidence.precision.words, *("tf32" for it in passed if it.trace.tf32)}
    return [
        *(f"{name}={evidence.space.op.defaults[name]!r}" for name in evidence.unvaried),
        *evidence.space.op.caveats,
        *([f"precision {'+'.join(sorted(words))}"] if words else []),
        *evidence.precision.slack_in_words,
        *evidence.bounds,
        *sorted({caveat for it in passed for caveat in it.trace.caveats}),
        *([f"{counted(idle, 'case')} ran none of its kernels"] if idle else []),
    ]


def _doubts(results: Sequence[Result], space: SearchSpace) -> Iterator[str]:
    if standing := sorted({doubt for it in results for doubt in it.trace.doubts}):
        yield from standing
        return
    # An empty case passes whatever the kernel does, so it counts only if there are no others.
    if not all(it.case.is_empty for it in results if it.outcome != "untested"):
        results = [it for it in results if not it.case.is_empty or it.case == space.example]
    if not (passed := [it for it in results if it.passed]):
        yield f"no case passed{commonest_reason(results, space)}"
        return
    if all(it.trace.idle for it in passed) and not all(it.case.is_empty for it in passed):
        yield passed[-1].trace.idle
        return
    for what, test in _owed(results, space).items():
        if not any(map(test, passed)):
            yield f"no {what} passed{commonest_reason(list(filter(test, results)), space)}"
    for kernel, number in never_run(results):
        yield f"config {number} of `{kernel}` never ran"
    for result in results:
        if result.case == space.example and not result.passed:
            example = describe(space.op, result.case)
            yield f"the example ({example}) was {result.outcome}: {result.reason}"
        elif result.case == space.example and result.trace.idle and space.op.real_sizes:
            yield f"at the problem's own shapes, {result.trace.idle}"


def _owed(results: Sequence[Result], space: SearchSpace) -> dict[str, Callable[[Result], bool]]:
    """The kinds of case of which one must pass: those asked for, and those that went unjudged."""

    def having(feature: Callable[[Result], object], value: object) -> Callable[[Result], bool]:
        return lambda result: feature(result) == value

    def laid_out(layout: str) -> Callable[[Result], bool]:
        return lambda result: layout in result.layouts

    def given(name: str, value: object) -> Callable[[Result], bool]:
        return lambda result: result.case.form.attrs.get(name) == value

    def sized(dim: str) -> Callable[[Result], bool]:
        return lambda result: dim in result.case.sizes

    unjudged = [it.case for it in results if it.outcome == "unjudged"]
    formats = space.formats if "dtypes" in space.asked else [it.format for it in unjudged]
    ranks = sorted({it.rank for it in space.forms}) if "ranks" in space.asked else []
    layouts = space.layouts[1:] if "layouts" in space.asked else ()
    # A reference's attribute without a default has only the values that the user listed.
    listed = [pair for form in space.forms if space.op.is_opaque for pair in form.attrs.items()]
    fixed = {dim: it.low for dim, it in space.dims.items() if it.is_fixed and dim != ALL_DIMS}
    return {
        **{f"{it} case": having(lambda r: r.case.format, it) for it in formats},
        **{f"{it}-D case": having(lambda r: r.case.form.rank, it) for it in ranks},
        **{f"{it} case": laid_out(it) for it in layouts},
        **{f"case with {k}={v!r}": given(k, v) for k, v in listed if k not in space.op.defaults},
        **{f"case with {dim}={size}": sized(dim) for dim, size in fixed.items()},
    }
