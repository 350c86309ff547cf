"""Common kernel bugs. One is named as the cause only if it reproduces every output tried."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from kerncheck.cases.call import Operand
from kerncheck.cases.layouts import Geometry, packed
from kerncheck.cases.memory import Arena, poison
from kerncheck.cases.wording import either
from kerncheck.engine.case_run import CaseRun
from kerncheck.engine.wide import assess_logic
from kerncheck.formats import FORMATS, Array, Rounding, format_of, widen
from kerncheck.numerics.accuracy import Arguments, is_float_tensor
from kerncheck.numerics.compare.comparison import compare, mismatch_mask
from kerncheck.numerics.sensitivity import finite
from kerncheck.ops.base.assessment import assess, misfit, typed
from kerncheck.ops.base.op import Op, stored

ROUNDINGS: dict[Rounding, str] = {
    "toward-zero": "results are truncated, not rounded to nearest",
    "nearest-away": "ties are rounded away from zero, not to even",
    "up": "results are rounded up, not to nearest",
    "down": "results are rounded down, not to nearest",
}

CUTS = {
    "tf32": "11 bits, as in TF32 or f16 (--precision tf32 allows it)",
    "f16": "f16",
    "bf16": "bf16",
}

FEW_VALUES = 4
"""So few elements could be zeros, or a multiple of the right values, by chance."""

LEAST_TF32_ERROR = 2.0**-17
"""TF32's budget also passes errors of a few ULPs, which it does not explain."""

MISREADINGS: dict[str, Callable[[Operand], Geometry]] = {
    "as if contiguous": lambda it: Geometry(packed(it.shape).strides, it.geometry.offset),
    "from the start of its storage": lambda it: Geometry(it.geometry.strides),
    "with a last stride of 1": lambda it: Geometry((*it.geometry[0][:-1], 1), it.geometry.offset),
}


class LostPrecision(str):
    """Describes a bug that is one of rounding, whether or not the kernel can be rerun wide."""


def matching(case_runs: Sequence[CaseRun]) -> str:
    """Describes the bug that fits every run. The first run, the smallest, could match by chance."""
    outputs = [_Output(case_run) for case_run in case_runs if case_run.assessment]
    if not outputs:
        return ""
    with np.errstate(all="ignore"):
        known = (text for text, fits in _catalogue(outputs) if all(map(fits, outputs)))
        return _other_choice(outputs) or next(known, "")


def loses_range(case_run: CaseRun) -> bool:
    """Whether every wrong element is NaN or infinite, though the inputs and results are finite."""
    found = case_run.assessment
    if found is None or found.wrong is None:
        return False
    inputs = filter(is_float_tensor, case_run.call.arguments.values())
    are_finite = all(np.isfinite(widen(it)).all() for it in (*inputs, found.expected))
    return are_finite and not np.isfinite(widen(found.got)[found.wrong]).any()


def _other_choice(outputs: Sequence["_Output"]) -> str:
    """Another convention that the operator knows, such as a scale rule or a rounding mode."""
    for name, choices in outputs[0].op.choices.items():
        if fitting := [it for it in choices if all(o.results_from({name: it}) for o in outputs)]:
            gloss = f": {ROUNDINGS[fitting[0]]}" if fitting[0] in ROUNDINGS else ""
            followed = f"{name}={either(map(repr, fitting))}"
            return (
                f"the kernel follows {followed}{gloss} (if meant, add --attr {name}={fitting[0]})"
            )
    return ""


def _catalogue(outputs: Sequence["_Output"]) -> Iterator[tuple[str, Callable[["_Output"], bool]]]:
    first = outputs[0]
    if first.unpacked and all(it.role != "out" for it in first.unpacked.values()):
        names = either(first.unpacked, "and")
        for text, misplace in MISREADINGS.items():
            yield f"{names} is read {text}", partial(_Output.is_misread, how=misplace)
    if len(first.case_run.calls) > 1:
        yield "the result is that of the call before", _Output.is_stale
    for text, mistake in first.op.mistakes.items():
        yield text, partial(_Output.results_from, changes=mistake)
    for name, bits in product(first.op.indices, (16, 8)):
        yield f"{name} is cut to {bits} bits", partial(_Output.is_wrapped, name=name, bits=bits)
    # These must match bit for bit, so they go before bugs that need only fit a budget.
    if all(it.fmt.has_nan for it in outputs):
        for mode, text in ROUNDINGS.items():
            hint = " (--precision truncate allows it)" if mode == "toward-zero" else ""
            kind = str if mode == "nearest-away" else LostPrecision
            yield kind(text + hint), partial(_Output.is_rounded, mode=mode)
        yield "results that overflow are clamped to the largest value", _Output.is_saturated
        text = "subnormal results are flushed to zero (--precision ftz allows it)"
        yield text, _Output.is_flushed
    for text, accuracy in first.op.accuracy.known_bugs().items():
        buggy = replace(first.op, accuracy=accuracy)
        yield text, partial(_Output.results_from, changes={}, op=buggy)
    if any(it.got.size > FEW_VALUES for it in outputs):
        yield "the result is all zeros", lambda it: not widen(it.got).any()
    for name in first.op.operands:
        yield f"the result is a copy of {name}", partial(_Output.is_copy, name=name)
    for name, default in first.op.defaults.items():
        yield f"{name} is ignored", partial(_Output.results_from, changes={name: default})
    is_sum = bool(first.op.accuracy.factors)
    for narrow, text in CUTS.items():
        if narrow != "tf32" or first.op.accuracy.may_use_tf32:
            yield (
                LostPrecision(f"operands are cut to {text}"),
                partial(_Output.is_cut, narrow=narrow),
            )
    is_coarse = first.fmt.name == "f32" and any(it.error > LEAST_TF32_ERROR for it in outputs)
    if first.op.accuracy.may_use_tf32 and not is_sum and is_coarse:
        text = "the errors are those of products in TF32 (--precision tf32 allows them)"
        yield LostPrecision(text), partial(_Output.results_from, changes={}, word="tf32")
    if is_sum and all(it.fmt.has_inf for it in outputs):
        for narrow in ("f16", "bf16"):
            text = f"the errors are those of sums kept in {narrow} (--precision {narrow} allows it)"
            yield LostPrecision(text), partial(_Output.is_accumulated, narrow=narrow)
        text = "the errors are those of sums kept in the storage format, not in f32"
        yield LostPrecision(text), partial(_Output.is_accumulated, narrow=None)
    if first.fmt.is_float and any(it.got.size > FEW_VALUES for it in outputs):
        yield "the result is right but for a constant factor", _Output.is_scaled
    if any(len(np.unique(widen(it.got))) > 2 * FEW_VALUES for it in outputs):
        yield "the values are right, but in the wrong places", _Output.is_permuted


class _Output:
    """A wrong output, with a test for each bug that could have produced it."""

    def __init__(self, case_run: CaseRun) -> None:
        assert case_run.assessment is not None and case_run.observation.output is not None
        self.op, self.case_run, self.returned = case_run.op, case_run, case_run.observation.output
        found = case_run.assessment
        self.got, self.expected, self.wrong = found.got, found.expected, found.wrong
        self.fmt, self.arguments = format_of(self.got), case_run.call.arguments
        operands = case_run.call.operands.items()
        self.unpacked = {name: it for name, it in operands if it.geometry != packed(it.shape)}

    @property
    def error(self) -> float:
        """Relative to the size of the whole result."""
        expected = widen(self.expected)
        errors, sizes = finite(widen(self.got) - expected), finite(expected)
        return float(np.linalg.norm(errors) / np.linalg.norm(sizes))

    def results_from(
        self,
        changes: Arguments | Callable[..., Arguments],
        word: str | None = None,
        op: Op | None = None,
    ) -> bool:
        """Whether it would pass with these arguments, word of precision or operator instead."""
        op = op or self.op
        precision = self.case_run.precision | word if word else self.case_run.precision
        try:
            changed = changes(**self.arguments) if callable(changes) else changes
            arguments = op.complete({**self.arguments, **changed})
            if misfit(self.returned, outputs := op.check(arguments)):
                return False
            if wides := self.case_run.wide_output:
                return not assess_logic(op, wides, arguments, precision)
            got = typed(self.returned, outputs)
            found = assess(op, got, arguments, precision, self.case_run.probe)
            return not (found.failed or (found.vacuous and op.accuracy.is_data_dependent))
        except (ValueError, LookupError, TypeError):  # The changed arguments make no sense.
            return False

    def equals(self, values: Array) -> bool:
        """Wherever the output is wrong, and nearly everywhere else."""
        differs = mismatch_mask(self.got, values, 0, 0)
        return bool(differs.mean() < 0.1 and (self.wrong is None or not differs[self.wrong].any()))

    def is_misread(self, how: Callable[[Operand], Geometry]) -> bool:
        inputs = ((name, it) for name, it in self.unpacked.items() if it.role != "out")
        return self.results_from({name: _misread(it, how(it)) for name, it in inputs})

    def is_wrapped(self, name: str, bits: int) -> bool:
        index = self.arguments[name]
        return index is not None and self.results_from(
            {name: index.astype(f"uint{bits}").astype(index.dtype)}
        )

    def is_permuted(self) -> bool:
        exact = widen if self.fmt.is_float else np.asarray  # float64 would round large integers.
        got, expected = (np.sort(exact(it), axis=None) for it in (self.got, self.expected))
        return np.array_equal(got, expected, equal_nan=True)

    def is_stale(self) -> bool:
        return len(self.case_run.calls) > 1 and self.results_from(self.case_run.calls[-2].arguments)

    def is_rounded(self, mode: Rounding) -> bool:
        return self.equals(self.fmt.round(self.expected, mode))

    def is_saturated(self) -> bool:
        return self.equals(self.fmt.round(self.expected, saturate=True))

    def is_flushed(self) -> bool:
        subnormal = np.abs(widen(self.expected)) < self.fmt.min_normal
        return self.equals(self.fmt.round(np.where(subnormal, 0, widen(self.expected))))

    def is_copy(self, name: str) -> bool:
        operand = self.arguments[name]
        fits = operand is not None and operand.shape == self.got.shape
        return fits and compare(self.got, operand, 0).passed

    def is_cut(self, narrow: str) -> bool:
        def cut(values: Array, mode: Rounding) -> Array:
            fmt = format_of(values)
            if narrow != "tf32":
                return stored(widen(FORMATS[narrow].round(values, mode)), fmt)
            # TF32 has the significand of f16 and the exponent of f32.
            significand, exponent = np.frexp(widen(values))
            return stored(np.ldexp(widen(FORMATS["f16"].round(significand, mode)), exponent), fmt)

        factors = self.op.accuracy.factors or self.arguments
        floats = [name for name in factors if is_float_tensor(self.arguments[name])]
        modes: tuple[Rounding, ...] = ("nearest", "toward-zero", "nearest-away")
        changed = ({name: cut(self.arguments[name], mode) for name in floats} for mode in modes)
        return any(map(self.results_from, changed))

    def is_accumulated(self, narrow: str | None) -> bool:
        """Every value is one that the narrow format holds, and the errors are of its size."""
        accumulator, got = FORMATS[narrow] if narrow else self.fmt, widen(self.got)
        if not self.op.accuracy.factors or accumulator.bits != 16:
            return False
        terms = self.op.accuracy.term_count(
            {n: it.shape for n, it in self.case_run.call.operands.items()}
        )
        usual = 2 * accumulator.epsilon * np.sqrt(terms) * np.linalg.norm(self.expected)
        return (
            (self.fmt.bits == 16 or compare(accumulator.round(got), got, 0).passed)
            and (self.fmt.bits > 16 or accumulator is self.fmt)
            and (got.size < 16 or bool(np.linalg.norm(got - self.expected) <= usual))
            and self.results_from({}, accumulator.name)
        )

    def is_scaled(self) -> bool:
        """The best factor is well past rounding, and leaves errors far below its own effect."""
        got, expected = widen(self.got), widen(self.expected)
        factor = np.vdot(got, expected) / np.vdot(expected, expected)
        residue = np.linalg.norm(got - factor * expected) / np.linalg.norm(got)
        limit = abs(factor - 1) / 8 + self.fmt.epsilon
        return bool(abs(factor - 1) > 8 * self.fmt.epsilon and residue < min(limit, 2**-7))


def _misread(operand: Operand, mistaken: Geometry) -> Array:
    """The values that a kernel gets if it is wrong about where the operand lies."""
    assert operand.values is not None
    fmt = FORMATS[operand.format]
    filler = 0 if operand.role == "index" else poison(fmt, "padding")
    arena = Arena(fmt, operand.shape, operand.geometry, filler)
    arena.write(operand.values)
    steps = np.tensordot(mistaken.strides, np.indices(operand.shape), 1).astype(int)
    return np.asarray(arena.cells.take(arena.guard + mistaken.offset + steps, mode="clip")).view(
        fmt.dtype
    )
