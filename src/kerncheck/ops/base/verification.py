"""Judges a whole result against its operator, a slab at a time."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from kerncheck.errors import NoRule
from kerncheck.formats import Array
from kerncheck.numerics.accuracy import Arguments
from kerncheck.numerics.precision import Precision
from kerncheck.ops.base.assessment import STAGED, assess, explain, misfit, typed
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.slabs import Slab, cut
from kerncheck.simd.blas import serial_blas
from kerncheck.simd.threads import parallel_map


@dataclass(frozen=True)
class Verification:
    passed: bool
    mismatches: int
    max_ulps: float
    size: int
    reason: str = ""
    """Why it did not pass."""
    note: str = ""

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        if self.passed:
            text = f"PASS: {self.size} elements within budget"
            return f"{text}; {self.note}" if self.note else text
        if not self.mismatches:
            return f"NOT PASSED: {self.reason}"
        return f"FAIL: {self.mismatches} of {self.size} elements out of budget; {self.reason}"


def verify(
    got: Sequence[Array], op: Op, arguments: Arguments, precision: Precision
) -> Verification:
    outputs, size = op.check(arguments), sum(it.size for it in got)
    if problem := misfit(got, outputs):
        size = max(size, math.prod(outputs[0].shape))
        return Verification(False, size, math.inf, size, f"the kernel {problem[1]}")
    got = typed(got, outputs)

    def judge(part: tuple[Slab, Arguments]) -> Verification:
        slab, args = part
        try:
            found = assess(op, [cut(it, slab) for it in got], args, precision)
        except NoRule as gap:
            return Verification(False, 0, math.nan, 0, str(gap))
        reason, wrong = explain(found, slab), 0 if found.wrong is None else int(found.wrong.sum())
        note = STAGED if found.staged else ""
        return Verification(not reason, wrong, found.max_ulps, 0, reason, note)

    parts = list(op.parts(outputs[0].shape, **arguments)) if op.parts else [((), arguments)]
    with serial_blas() if len(parts) > 1 else nullcontext():
        pieces = parallel_map(judge, parts)
    return Verification(
        passed=all(pieces),
        mismatches=sum(piece.mismatches for piece in pieces),
        max_ulps=max(piece.max_ulps for piece in pieces),
        size=size,
        reason=next((piece.reason for piece in pieces if piece.reason), ""),
        note="; ".join(filter(None, [max(piece.note for piece in pieces), *op.notes])),
    )
