"""The values that fill a case's tensors."""

import math
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from kerncheck.cases.case import AS_GIVEN, SHAPE_ONLY, Case
from kerncheck.cases.normals import normals
from kerncheck.errors import OutsideDomain
from kerncheck.formats import FORMATS, Array, Format, widen
from kerncheck.numerics.accuracy import PROBES, Arguments
from kerncheck.ops.base.edge_values import UNREAD, exact_probe
from kerncheck.ops.base.form import Form
from kerncheck.ops.base.op import Op, stored
from kerncheck.ops.base.roles import Draw, Made
from kerncheck.ops.base.structure import Structure

ORDINARY = ("normal", "positive", "distinct-indices", SHAPE_ONLY, *PROBES)
"""Patterns that only make a failure easier to see. Any other may be its cause."""

MOST_BLANK_INDICES = 1 << 16
"""In a shape-only case, a larger tensor of indices holds zeros."""
MOST_DESCRIBED, MOST_MADE_BLANK = 1 << 24, 1 << 20
"""The most elements that are drawn only to describe a case, and for a shape-only one."""

INDEX_PATTERNS = ("distinct-indices", "equal-indices", "consecutive-indices", "sorted-indices")
WORDING = {
    "zeros": "runs of zeros",
    "wide": "values from the whole range of the format",
    "overflow": "results that overflow",
    "inf": "infinities",
    "nan": "NaN",
    "equal-indices": "indices that are all the same",
    "signs": "values of +-1",
    "bits": "values that sum exactly",
    **{name: f"{name} values" for name in ("large", "small", "positive", "one-hot")},
    **{f"{name}-indices": f"{name} indices" for name in ("consecutive", "sorted", "distinct")},
}
"""How reports name each pattern. An operator's own patterns are phrases already."""


def patterns(op: Op, case: Case) -> list[str]:
    """The patterns of values that are worth trying for this operator, form and format."""
    fmt = FORMATS[case.format]
    found = [
        "normal",
        "positive",
        "zeros",
        *(it for it in op.patterns if getattr(fmt, f"has_{it}", True)),
        *op.accuracy.patterns(fmt, case.attrs),
    ]
    if UNREAD in found and any("expanded" in it for it in case.layouts.values()):
        found.remove(UNREAD)  # Repeating one row would move NaN to where it is read.
    if op.indices.keys() - op.structures.keys():
        found += INDEX_PATTERNS
    found += structure_patterns(op)
    return list(dict.fromkeys(found))


def structure_patterns(op: Op) -> list[str]:
    return [pattern for it in op.structures.values() for pattern in it.PATTERNS]


def formats_of(op: Op, case: Case) -> dict[str, str]:
    """The format of each operand."""
    attrs = {**op.defaults, **case.attrs}
    return {
        name: op.indices[name].format or case.index_format
        if name in op.indices
        else op.operand_format(name, case.format, attrs)
        if op.operand_format
        else case.format
        for name in case.form.axes
    }


def drawn_arguments(op: Op, case: Case) -> dict[str, Any]:
    """The attributes, and the operands' values. Of a shape-only case, only some have values."""
    if case.values == AS_GIVEN and not op.make:
        return {**op.example, **case.attrs}
    is_blank, given = case.values == SHAPE_ONLY, dict[str, Any]()
    if op.make:
        if is_blank and _elements(case) > MOST_MADE_BLANK:
            raise OutsideDomain("it is too large to make only for a look at its launches")
        made = op.make(case.sizes, case.format, case.seed)
        case, is_edge = _with_shapes(case, made), case.values not in ("normal", AS_GIVEN)
        given = {n: it for n, it in made.arguments.items() if not (is_edge and n in made.plain)}
    formats, attrs = formats_of(op, case), {**op.defaults, **case.attrs}
    attrs = op.compound.split(attrs) if op.compound else attrs
    rng = cache(lambda: np.random.default_rng(case.seed))

    def draw() -> Draw:
        known = case.sizes, case.seed, given
        return Draw(case.values, rng(), case.shapes, formats, attrs, usual, *known)

    def usual(name: str) -> Array:
        if name in op.structures:
            return _structured(op.structures[name], draw(), name)
        source = _Source(op, case, name, FORMATS[formats[name]], rng)
        return source.indices(attrs) if name in op.indices else source.data()

    own = op.values(draw()) if op.values and (op.is_opaque or not is_blank) else {}
    own = {n: _in_format(it, FORMATS[formats[n]]) if n in formats else it for n, it in own.items()}
    if is_blank:
        own |= {
            n: it for n, it in given.items() if n in formats and not FORMATS[formats[n]].is_float
        }
        return {**case.attrs, **_blank_integers(op, case, own), **own}
    return {**case.attrs, **own} | {n: own[n] if n in own else usual(n) for n in formats}


def tensors(op: Op, case: Case) -> dict[str, Array]:
    return {name: it for name, it in drawn_arguments(op, case).items() if name in case.form.axes}


def as_made(op: Op, case: Case) -> Case:
    """With the shapes and attributes that the user's function gives, in place of estimates."""
    if op.make and is_describable(case):
        with suppress(OutsideDomain):
            return _with_shapes(case, op.make(case.sizes, case.format, case.seed))
    return case


def is_describable(case: Case) -> bool:
    return _elements(case) <= MOST_DESCRIBED


def _elements(case: Case) -> int:
    return sum(map(math.prod, case.shapes.values()))


def _with_shapes(case: Case, made: Made) -> Case:
    shapes = case.shapes | {n: it.shape for n, it in made.arguments.items() if n in case.shapes}
    attrs = {name: it for name, it in made.arguments.items() if name not in shapes}
    axes = {name: " ".join(map(str, shape)) for name, shape in shapes.items()}
    return replace(case, form=Form(axes, case.form.dims, **{**case.attrs, **attrs}))


def _structured(structure: Structure, draw: Draw, name: str) -> Array:
    shape, dtype = draw.shapes[name], FORMATS[draw.formats[name]].dtype
    if not math.prod(shape):
        return np.zeros(shape, dtype)
    # With a generator of its own, it stays the same when other operands are shrunk.
    own = replace(draw, rng=np.random.default_rng([draw.seed, zlib.crc32(name.encode())]))
    return structure.draw(own, name).reshape(shape).astype(dtype)


def _blank_integers(op: Op, case: Case, known: Collection[str]) -> dict[str, Array]:
    """For a shape-only case: indices that end at the last entry, whose offset is the largest.

    A reference's other integers are drawn too, as a length of zero would skip those accesses.
    """
    attrs, drawn = {**op.defaults, **case.attrs}, {}
    for name, fmt in formats_of(op, case).items():
        is_small = 0 < math.prod(case.shapes[name]) <= MOST_BLANK_INDICES
        if name in known or FORMATS[fmt].is_float or not is_small:
            continue
        if role := op.indices.get(name):
            index = drawn[name] = np.empty(case.shapes[name], FORMATS[fmt].dtype)
            bound = min(role.bound(case.shapes, attrs), int(np.iinfo(index.dtype).max))
            _fill_with_last(role.lines(index, attrs), bound)
        elif op.is_opaque and fmt != case.format:
            small = replace(case.resized(op.known_sizes), values="normal")
            drawn[name] = np.full(case.shapes[name], tensors(op, small)[name].max())
    return drawn


def _fill_with_last(lines: Array, bound: int) -> None:
    count = lines.shape[-1]
    lines[...] = (np.arange(count) + max(bound - count, 0)) % bound


def _in_format(values: Array, fmt: Format) -> Array:
    is_whole = values.dtype.kind in "iu" and not fmt.is_float
    return values.astype(fmt.dtype) if is_whole else stored(values, fmt)


@dataclass
class _Source:
    """Draws the values of one operand."""

    op: Op
    case: Case
    name: str
    fmt: Format
    generator: Callable[[], np.random.Generator]
    """Called only if it is needed, as making one costs more than a small case's values."""

    def __post_init__(self) -> None:
        self.shape, self.pattern = self.case.shapes[self.name], self.case.values
        self.factors = self.op.accuracy.factors
        self.terms = max(self.op.accuracy.term_count(self.case.shapes), 1)

    @property
    def rng(self) -> np.random.Generator:
        return self.generator()

    def indices(self, attrs: Arguments) -> Array:
        role, index = self.op.indices[self.name], np.zeros(self.shape, self.fmt.dtype)
        if index.size == 0:
            return index
        bound, lines = role.bound(self.case.shapes, attrs), role.lines(index, attrs)
        count = lines.shape[-1]
        if self.pattern == "consecutive-indices":
            _fill_with_last(lines, bound)
        elif self.pattern == "distinct-indices" or role.is_distinct:
            distinct = np.resize(self.rng.choice(bound, min(count, bound), replace=False), count)
            lines[...] = (distinct + self.rng.integers(bound, size=(*lines.shape[:-1], 1))) % bound
        elif self.pattern == "equal-indices":
            lines[...] = self.rng.integers(bound)
        else:
            index[...] = self.rng.integers(bound, size=self.shape)
            ends = self.rng.choice(index.size, min(index.size, 2), replace=False)
            index.flat[ends] = (bound - 1, 0)[: index.size]
            if self.pattern == "sorted-indices":
                lines.sort()
        return index

    def data(self) -> Array:
        shape, fmt = self.shape, self.fmt
        if not fmt.is_float:
            return self._integers()
        if self.pattern in PROBES and self.factors:
            return fmt.round(self._probe())
        if self.pattern == "wide":
            return self._wide()
        values = self._normals()
        if self.pattern == "positive":
            return np.abs(values, out=values)
        flat = values.reshape(-1)
        if self.pattern == "zeros":
            run = self.rng.choice([1, max((*shape[-1:], 1)), 64])
            flat[self.rng.random(flat.size // run + 1).repeat(run)[: flat.size] < 0.5] = 0
        if self.pattern in ("inf", "nan") and flat.size:
            # In a sum or a block one special value spreads far, so a few are enough.
            count = 1 if self.factors else 1 + flat.size // self.rng.choice([4, 100])
            specials = self.rng.choice([-1.0, 1.0], count) * np.inf
            flat[self.rng.integers(flat.size, size=count)] = (
                specials if self.pattern == "inf" else np.nan
            )
        return values

    def _normals(self) -> Array:
        seed = self.case.seed * 64 + list(self.case.shapes).index(self.name)
        return normals(self.shape, self.fmt, seed, self._scale())

    def _scale(self) -> float:
        """The standard deviation that gives the result the size which the pattern asks for."""
        if not self.factors:
            return 1.0
        growth = math.log2(self.terms) / (1 if self.pattern == "positive" else 2)
        headroom = math.log2(self.fmt.max) - 5 - growth
        exponent = {
            "large": min(headroom, 40),
            "small": max(math.log2(self.fmt.min_normal) - 2, -40),
            "overflow": headroom + 5,
        }.get(self.pattern, min(headroom, 0))
        if self.name in self.factors:
            return float(2 ** (exponent / len(self.factors)))
        return 0.0 if self.pattern == "overflow" else float(2**exponent)

    def _probe(self) -> Array:
        if self.pattern != "one-hot":
            sum_bits, factors = (self.terms - 1).bit_length(), len(self.factors)
            return exact_probe(self.pattern, self.rng, self.shape, self.fmt, sum_bits, factors)
        self.rng.integers(2, size=self.shape)  # Unused, but a seed's values must not change.
        values = widen(self._normals())
        if self.name != list(self.factors)[-1] or values.size == 0:
            return values
        axis = self.factors[self.name]
        draws = self.rng.random(self.shape)
        hot = np.zeros(self.shape)
        np.put_along_axis(hot, draws.argmax(axis, keepdims=True), 1.0, axis)
        return hot * values

    def _wide(self) -> Array:
        fmt = self.fmt
        # Flushing is allowed in the formats that are wider than f16, so they get no subnormals.
        least = fmt.min_normal * (fmt.epsilon if fmt.max < 2**17 else 1)
        exponents = self.rng.uniform(math.log2(least), math.log2(fmt.max), self.shape)
        edges = self.rng.choice([fmt.max, least, 0.0], self.shape)
        sizes = np.where(self.rng.random(self.shape) < 0.25, edges, np.exp2(exponents))
        signs = self.rng.choice([-1.0, 1.0], self.shape) if fmt.min < 0 else 1
        return fmt.round(sizes * signs, saturate=True)

    def _integers(self) -> Array:
        fmt: Format = self.fmt
        if fmt.name == "bool":
            return np.asarray(self.rng.random(self.shape) < 0.5)
        limits = np.iinfo(fmt.dtype)
        low = 0 if self.pattern == "positive" else limits.min + (limits.min < 0)
        return np.asarray(self.rng.integers(low, limits.max, self.shape, fmt.dtype, endpoint=True))
