"""A check's saved findings, which run before it as regression cases."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kerncheck.cases.call import Call
from kerncheck.cases.case import Case
from kerncheck.cases.layouts import geometry
from kerncheck.cases.space import SearchSpace
from kerncheck.cases.values import formats_of
from kerncheck.engine.case_run import Outcome
from kerncheck.engine.check import Check
from kerncheck.engine.replay import replay
from kerncheck.errors import UsageError
from kerncheck.frozen import Frozen
from kerncheck.runners.runner import Runner
from kerncheck.storage.bundle import MANIFEST, Bundle

OUTSIDE = "the check's options now leave this case out"


@dataclass(frozen=True)
class Saved:
    bundle: Path
    outcome: Outcome
    reason: str
    kind: str = ""
    """Of its fault, if it failed."""
    shapes: dict[str, list[int]] | None = None

    @property
    def text(self) -> str:
        states = {"passed": "passes now", "failed": f"still fails: {self.reason}"}
        state = states.get(self.outcome, f"is {self.outcome}: {self.reason}")
        return f"{shlex.quote(str(self.bundle))} {state}"

    def as_finding(self) -> dict[str, Any]:
        case, summary = {"shapes": self.shapes}, f"saved finding: {self.text}"
        return {"kind": self.kind, "summary": summary, "case": case, "bundle": str(self.bundle)}


def rerun(check: Check, runner: Runner, shown: Path) -> Iterator[Saved]:
    """Each goes to a fresh kernel, so that the check which follows is the same without them."""
    assert check.options.bundles
    for manifest in sorted(Path(check.options.bundles).glob(f"[!.]*/{MANIFEST}")):
        place, bundle = shown / manifest.parent.name, Bundle.load(manifest)
        if not _is_covered(bundle.calls[-1], check):
            yield Saved(place, "outside", OUTSIDE)
            continue
        subject = replace(bundle.subject, precision=str(check.precision), slack=check.subject.slack)
        bundle = replace(bundle, subject=subject)
        try:
            case_run = replay(bundle, check.space.op, runner, fresh_process=True)
        except UsageError as misfit:
            yield Saved(place, "outside", str(misfit))
            continue
        outcome, reason = case_run.outcome
        if outcome != "failed":
            yield Saved(place, outcome, reason)
            continue
        fault = next(iter(case_run.faults.values()))
        shapes = {name: list(it.shape) for name, it in case_run.call.operands.items()}
        yield Saved(place, outcome, fault.message, fault.kind, shapes)


def _is_covered(call: Call, check: Check) -> bool:
    if call.is_shape_only or call.is_far:
        return check.options.strict
    space = check.space
    has_layouts = all(
        any(operand.geometry == geometry(layout, operand.shape) for layout in space.layouts)
        for operand in call.operands.values()
    )
    return (has_layouts or "layouts" not in space.asked) and any(_cases_like(call, space))


def _cases_like(call: Call, space: SearchSpace) -> Iterator[Case]:
    """The cases of the search space that have the call's shapes, formats and attributes."""
    incoming = space.op.convention.grad_outputs if space.op.convention else ()
    inputs = {n: it for n, it in call.operands.items() if it.role != "out" and n not in incoming}
    shapes = {name: it.shape for name, it in inputs.items()}
    data = {name: it.format for name, it in inputs.items() if it.role == "data"}
    # An attribute such as "orthonormal" is stored as the number that it stands for.
    fixed = {name: it for name, it in space.attrs.items() if type(it) is type(call.attrs.get(name))}
    if not fixed.items() <= call.attrs.items():
        return
    for form in space.forms:
        # The sizes from which a function made the call cannot be told from its shapes.
        sizes = space.op.known_sizes if space.op.make else form.match(shapes, call.attrs)
        if sizes is not None and all(space.dim(dim).admits(size) for dim, size in sizes.items()):
            cases = (Case(form, Frozen(sizes), fmt) for fmt in space.formats)
            yield from (it for it in cases if data.items() <= formats_of(space.op, it).items())
