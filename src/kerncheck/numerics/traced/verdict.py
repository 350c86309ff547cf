"""Judges outputs against a graph: cheap tests first, then noisy samples for what those leave."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from kerncheck.formats import FORMATS, Array, as_numpy, format_of, widen
from kerncheck.numerics import bias
from kerncheck.numerics.accuracy import AccuracyResult
from kerncheck.numerics.compare.comparison import compare, mismatch_mask
from kerncheck.numerics.precision import Precision
from kerncheck.numerics.traced.choices import value_gap
from kerncheck.numerics.traced.exactness import exact_outputs
from kerncheck.numerics.traced.graph import Graph, Node, ancestors
from kerncheck.numerics.traced.input_noise import without_input_noise
from kerncheck.numerics.traced.nans import depends_on_nan, has_nan_inputs
from kerncheck.numerics.traced.rules import Kind
from kerncheck.numerics.traced.samples import Arithmetic, Sampler
from kerncheck.numerics.traced.undecided import SAMPLES_FOR_FLIPS, Undecided

MOST_SAMPLES = 128
"""An element that is still out of budget after so many noisy samples is wrong."""
SAMPLES_WITHOUT_STAGES = 12
"""These decide only whether a pass gets a note, as rounding between stages is allowed next."""
SAMPLES_FOR_BIAS = 12
"""Enough to estimate how far a right kernel's mean error may stray."""
MOST_BIAS = 0.12
"""In ULPs. Truncation gives 0.5, or about half of that where many results are exact."""
NOISY_ULPS, BIAS_SIGMAS = 2, 4
"""The bias test skips elements with more noise than that, and allows for the noise of the rest."""
TORCH_ERROR_FACTOR = 3
"""Where torch itself is out of budget, a kernel may be this many times as far off."""


def assess(
    graph: Graph, gots: Sequence[Array], precision: Precision, is_probe: bool
) -> list[AccuracyResult]:
    narrowest = precision.accumulator(FORMATS["f32"]).digits
    digits = min(narrowest, 11) if "tf32" in precision else narrowest
    are_exact = exact_outputs(graph, digits) if is_probe else [False] * len(gots)
    outputs = [_Output(graph, at, got, precision, are_exact[at]) for at, got in enumerate(gots)]
    for arithmetic in dict.fromkeys(it.arithmetic for it in outputs):
        _decide(graph, [it for it in outputs if it.arithmetic == arithmetic], arithmetic)
    if any(it.positions.size and it.errs_as_torch_does() for it in outputs):
        as_written = replace(precision, is_rearranged=False)
        torchs = assess(replace(graph, matches_eager=False), graph.eager, as_written, is_probe)
        for output, own in zip(outputs, torchs, strict=True):
            if own.wrong is not None and output.errs_as_torch_does():
                output.positions = output.positions[:0]
    found = [it.assessment() for it in outputs]
    if not precision.is_rearranged:
        return found
    # On a probe, only an accumulator that is too narrow makes an error, however small.
    inexact = [at for at, it in enumerate(found) if it.has_budget and not are_exact[at]]
    return without_input_noise(graph, found, inexact)


def _decide(graph: Graph, outputs: Sequence["_Output"], strict: Arithmetic) -> None:
    """Samples with no rounding between stages, and with it, where that is allowed.

    Either may pass an output, so the likelier goes first.
    """
    if not any(it.positions.size or it.may_be_biased for it in outputs):
        return
    has_16_bits = strict.stage or any(node.dtype.itemsize == 2 for node in graph.nodes)
    may_have_stages = bool(has_16_bits) and "single-rounding" not in strict.precision
    extra = [it.node for it in outputs if it.is_choice]
    stages_first = may_have_stages and strict.precision.expects_stages
    unsampled = list(map(copy, outputs))
    if may_have_stages and not stages_first:
        _sample(Sampler(graph, strict, extra), outputs, SAMPLES_WITHOUT_STAGES, is_last=False)
    for output in outputs:
        output.is_staged = may_have_stages and output.positions.size > 0
        if may_have_stages or not has_16_bits:
            output.accept_torchs_own()
    sampler = Sampler(graph, replace(strict, has_stages=may_have_stages), extra)
    _sample(sampler, outputs, MOST_SAMPLES, is_last=True)
    if stages_first and any(it.positions.size or it.untestable for it in outputs):
        _sample(Sampler(graph, strict, extra), unsampled, SAMPLES_WITHOUT_STAGES, is_last=False)
        for output, other in zip(outputs, unsampled, strict=True):
            if not other.positions.size:
                vars(output).update(vars(other))
    for output in outputs:
        if output.may_be_biased and not output.positions.size:
            output.test_bias(sampler)


def _sample(sampler: Sampler, outputs: Sequence["_Output"], most: int, is_last: bool) -> None:
    """Draws up to `most` samples. Unless it `is_last`, only a whole output's pass is kept."""
    undecided = {it: it.undecided() for it in outputs if it.positions.size and not it.node.is_exact}
    for count in range(most):
        pending = [(out.node, left) for out, left in undecided.items() if left.needs_samples]
        if not pending:
            break
        nodes = tuple(node for node, _ in pending)
        noisy, *flips = sampler.sample(nodes, with_extremes=0 < count < SAMPLES_FOR_FLIPS)
        for node, left in pending:
            flipped, extreme = ([as_numpy(it[node]) for it in samples] for samples in flips)
            left.update(as_numpy(noisy[node]), flipped, extreme, sampler.is_heavy_tailed)
    for output, left in undecided.items():
        if is_last or not left.positions.size:
            output.positions = left.positions
            output.untestable += left.untestable


class _Output:
    """One output of the kernel, with the elements that are not yet known to be right."""

    def __init__(
        self, graph: Graph, position: int, got: Array, precision: Precision, is_exact: bool
    ) -> None:
        self.graph, self.got, self.precision = graph, got, precision
        self.node: Node = graph.outputs[position]
        self.eager = graph.eager[position] if graph.matches_eager else None
        self.expected, fmt = as_numpy(graph.exact[self.node]), format_of(got)
        working = FORMATS["f64" if fmt.name == "f64" else "f32"]
        stage = graph.stage_format(position)
        if is_exact and precision.is_rearranged:  # What leads to an f32 result may be stored too.
            stage = stage or graph.input_stage
        self.arithmetic = Arithmetic(precision, working, is_exact, stage=stage)
        self.is_staged, self.bias, self.untestable, self.max_ulps = False, 0.0, 0, 0.0
        self.positions = np.empty(0, int)
        """The elements that are not yet known to be right."""
        self.is_choice = self.may_be_biased = False
        self.actual, self.exact = got, self.expected
        """What the samples are compared with. For positions, it is the values that they select."""
        if got.shape != self.expected.shape:  # A discontinuity gave torch another shape.
            self.expected, self.untestable = got, got.size
            return

        is_smooth = not is_exact and _is_smooth(self.node)
        is_free = fmt.is_float and (is_smooth or "truncate" in precision)
        if fmt.is_float and math.isnan(self.expected.sum()):
            self._leave_unspecified()
        oracle = self.expected if is_free or not fmt.is_float else _rounded(self.expected, got)
        tolerance = float(is_free), precision.flushed(fmt) * (not self.node.is_exact)
        quick = compare(got, oracle, *tolerance)
        self.max_ulps = quick.max_ulps
        self.may_be_biased = is_smooth and fmt.bits == 16 and self._seems_biased()
        if quick.passed:
            return
        self.positions = np.flatnonzero(mismatch_mask(got, oracle, *tolerance))
        if gap := value_gap(graph, self.node, got):
            self.node, self.is_choice = gap, True
            self.actual = np.zeros(got.shape)
            self.exact = gap.apply(graph.exact.__getitem__).numpy()
            self.positions = np.flatnonzero(self.exact)

    def _leave_unspecified(self) -> None:
        """A result that depends on an input's NaN must be NaN. Any other NaN may be anything."""
        is_free, got = np.isnan(self.expected), widen(self.got)
        if has_nan_inputs(self.graph):
            is_free &= ~np.isnan(got)
            if is_free.any():
                is_free &= ~depends_on_nan(self.graph, self.node)
        self.untestable = int(is_free.sum())
        self.expected = np.where(is_free, got, self.expected)

    def accept_torchs_own(self) -> None:
        """What the reference itself gives is right, whatever the rules make of it."""
        if self.positions.size and self.eager is not None:
            differs = mismatch_mask(
                self.got.take(self.positions), self.eager.take(self.positions), 0
            )
            self.positions = self.positions[differs]

    def errs_as_torch_does(self) -> bool:
        """If torch is out of budget too, as where it sums in 16 bits, that much is allowed."""
        if self.eager is None or self.got.itemsize != 2 or "single-rounding" in self.precision:
            return False
        own, torchs = (abs(widen(it) - self.expected) for it in (self.got, self.eager))
        allowed = TORCH_ERROR_FACTOR * np.nan_to_num(torchs, posinf=0).max(initial=0)
        return bool(own.take(self.positions).max(initial=0) <= allowed)

    def undecided(self) -> Undecided:
        path = ancestors([*self.graph.nodes, self.node], [self.node])
        first = next((at for at, node in enumerate(path) if node.is_discontinuous), len(path))
        # Several flips in one sum, or a tie of many, can go more ways than the samples show.
        has_many_ways = any(node.rule.kind in (Kind.SUM, Kind.CHOICE) for node in path[first:])
        reach = (first < len(path)) + has_many_ways
        slack = 0.5 if "truncate" in self.precision else 0.0
        return Undecided(
            self.actual, self.exact, self.positions, format_of(self.actual), slack, reach
        )

    def _seems_biased(self) -> bool:
        """A cheap screen, which allows half of the sampling error that `test_bias` does."""
        if not bias.is_testable(self.got, self.precision):
            return False
        first = np.arange(min(self.got.size, bias.SAMPLE))
        mean = self._outward_ulps(self.got, first).mean()
        return bool(abs(mean) > MOST_BIAS + 1 / math.sqrt(first.size))

    def _outward_ulps(self, values: Array, positions: Array, most: float = 1) -> Array:
        """How far `values` are from the correctly rounded results, once they are rounded too."""
        expected = self.expected.take(positions)
        stored = widen(_rounded(values.take(positions), self.got))
        errors = stored - widen(_rounded(expected, self.got))
        return np.nan_to_num(bias.outward_ulps(errors, expected, format_of(self.got), most))

    def test_bias(self, sampler: Sampler) -> None:
        """Allows for errors that many elements share, such as that of a rounded constant."""
        nearest = widen(_rounded(self.expected.flat[: bias.SAMPLE], self.got))
        positions = bias.independent(abs(nearest), format_of(self.got))
        if positions.size < bias.FEWEST:
            return
        samples = (sampler.sample((self.node,)).noisy[self.node] for _ in range(SAMPLES_FOR_BIAS))
        noise = np.array([self._outward_ulps(as_numpy(it), positions, math.inf) for it in samples])
        is_quiet = np.mean(noise**2, 0) < NOISY_ULPS**2
        if (positions := positions[is_quiet]).size < bias.FEWEST:
            return
        sigma = math.sqrt(np.mean(noise[:, is_quiet].clip(-1, 1).mean(1) ** 2))
        torchs = 0 if self.eager is None else abs(self._outward_ulps(self.eager, positions).mean())
        allowed = MOST_BIAS + max(BIAS_SIGMAS * sigma, torchs)
        self.bias = bias.significant_mean(self._outward_ulps(self.got, positions), allowed)

    def assessment(self) -> AccuracyResult:
        wrong = None
        if self.positions.size:
            wrong = np.zeros(self.got.shape, bool)
            wrong.flat[self.positions] = True
        found = AccuracyResult(self.got, self.expected, self.max_ulps, wrong, self.bias)
        found = replace(found, has_budget=not self.node.is_exact, untestable=self.untestable)
        if found.failed:
            return found
        return replace(found, staged=self.is_staged, vacuous=self.untestable > self.got.size / 2)


def _is_smooth(node: Node) -> bool:
    """Whether the node is a result of arithmetic, with no discontinuity after that."""
    pending, seen = [node], set()
    while pending:
        if (node := pending.pop()).rule.kind in (Kind.POINTWISE, Kind.SUM):
            return True
        if not (node.is_exact or node.is_discontinuous or node in seen):
            seen.add(node)
            pending += node.inputs
    return False


def _rounded(values: Array, like: Array) -> Array:
    return values if values.dtype == like.dtype else format_of(like).round(values)
