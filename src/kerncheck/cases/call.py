"""A case made concrete: the arguments of one call, and where each lies in memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from kerncheck.cases.case import AS_GIVEN, SHAPE_ONLY, Case
from kerncheck.cases.given import Places, places_of
from kerncheck.cases.layouts import ABSENT, Geometry, geometry, is_contiguous, layout_of
from kerncheck.cases.normals import normals
from kerncheck.cases.structured import all_fit
from kerncheck.cases.values import drawn_arguments, formats_of
from kerncheck.errors import UsageError
from kerncheck.formats import FORMATS, Array, placeholder
from kerncheck.frozen import Frozen
from kerncheck.ops.base.form import Form, Shape
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.roles import GRAD_OUTPUT
from kerncheck.tracing.inspection import Inspection

Role = Literal["data", "index", "out"]
ProbeDepth = Literal["launcher", "integers"]
Width = Literal["f32", "f64"]

SHAPE_ONLY_WORK = 20_000
TERMS_PER_ELEMENT = 32
"""One element, which is drawn and compared, costs as much as this many terms of a product."""
LARGE_WORK, SAMPLE_WORK = 72_000_000, 32_000_000
"""A case that the user asks for is sampled above the first. Judging a sample costs the second."""


@dataclass(frozen=True)
class Operand:
    role: Role
    format: str
    shape: Shape
    geometry: Geometry
    values: Array | None = None
    """The checker's own copy, which the kernel never sees. None for an output or a shape-only
    case."""

    @property
    def is_contiguous(self) -> bool:
        return is_contiguous(self.shape, self.geometry.strides)


@dataclass(frozen=True)
class Call:
    operands: Mapping[str, Operand]
    attrs: Mapping[str, Any]
    config: int | None
    measures_memory: bool = field(default=False, kw_only=True)
    """Whether the runner is to find how much memory the call takes."""
    multiprocessors: int | None = field(default=None, kw_only=True)
    is_sampled: bool = field(default=False, kw_only=True)
    width: Width | None = field(default=None, kw_only=True)
    """For a wide rerun: the format that stands in for every narrower float of 16 bits or more."""
    probe: ProbeDepth | None = field(default=None, kw_only=True)
    """For a shape-only call that is made to see its coverage: how much of it runs."""
    inspection: Inspection | None = field(default=None, kw_only=True)
    shared: tuple[tuple[str, ...], ...] = field(default=(), kw_only=True)
    """The groups of operands that are views of one buffer, from whose start their offsets count."""

    @property
    def is_shape_only(self) -> bool:
        """Whether its data has no values. Small tensors of integers may."""
        return any(it.values is None and it.role != "out" for it in self.operands.values())

    @property
    def is_far(self) -> bool:
        """Whether some stride is so large that offsets overflow 32 bits."""
        return any(max(it.geometry.strides, default=0) >= 1 << 30 for it in self.operands.values())

    @property
    def is_sparse(self) -> bool:
        """Whether it spans far more memory than it touches."""
        return self.is_shape_only or any(
            max(operand.geometry.strides, default=0)
            >= max(1 << 18, 4 * math.prod(filter(None, operand.shape)))
            for operand in self.operands.values()
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """The inputs and attributes by name, as the operator's definition takes them."""
        inputs = {
            name: _zeros(operand.shape, operand.format)
            if operand.values is None
            else operand.values
            for name, operand in self.operands.items()
            if operand.role != "out"
        }
        return {**self.attrs, **inputs}


def calls_of(op: Op, case: Case, with_out: bool) -> list[Call]:
    """The case's own call, after any that must come before it."""
    drawn, operands = drawn_arguments(op, case), {}
    places = Places({}, ())
    if case.values == AS_GIVEN:
        places = places_of({n: drawn[n] for n in case.shapes if n not in op.module_state})
    for name, fmt in formats_of(op, case).items():
        role: Role = "index" if name in op.indices or name in op.structures else "data"
        values = drawn.pop(name, None)
        shape = case.shapes[name] if values is None else values.shape
        if name in places.geometries:
            operands[name] = Operand(role, fmt, shape, places.geometries[name], values.copy())
        else:
            operands[name] = _operand(role, fmt, shape, case.layouts.get(name), values)
    arguments = op.complete(Call(operands, drawn, None).arguments)
    attrs = {name: value for name, value in arguments.items() if name not in operands}
    layout = case.layouts.get("out", "contiguous")
    for name, shape, result in op.results(arguments) if with_out and layout != ABSENT else ():
        operands[destination(name)] = Operand("out", result.name, shape, geometry(layout, shape))
    if op.forward and op.convention and case.values != SHAPE_ONLY:
        outputs = zip(op.convention.grad_outputs, op.forward.results(arguments), strict=True)
        for at, (name, (_, shape, result)) in enumerate(outputs):
            if name:
                values = normals(shape, result, ~(case.seed * 64 + at))
                layout = case.layouts.get(GRAD_OUTPUT, "contiguous")
                operands[name] = _operand("data", result.name, shape, layout, values)
    earlier = calls_of(op, case.before, with_out) if case.before else []
    call = Call(
        operands,
        attrs,
        case.config,
        multiprocessors=case.multiprocessors,
        is_sampled=case.is_sampled,
        shared=places.shared,
    )
    return [*earlier, call]


def destination(output: str) -> str:
    """The name of the operand that an output is written to."""
    return output if output == "out" else f"out.{output}"


def _operand(
    role: Role, fmt: str, shape: Shape, layout: str | None, values: Array | None
) -> Operand:
    place = geometry(layout or "contiguous", shape)
    if values is not None and 0 in place.strides:
        first = tuple(slice(None if stride else 1) for stride in place.strides)
        values = np.broadcast_to(values[first], shape).copy()
    return Operand(role, fmt, shape, place, values)


def is_valid(op: Op, case: Case) -> bool:
    """Whether the operator takes such arguments. No index can point into an empty axis."""
    multiples = case.form.multiples.items()
    return (
        all(case.sizes[dim] % step == 0 for dim, step in multiples)
        and _counted(op, case).is_valid
        and (case.values != AS_GIVEN or _is_the_example(op, case))
    )


def _is_the_example(op: Op, case: Case) -> bool:
    """Any change of its shapes, formats or layouts makes it another call."""
    if case.before:
        return False
    if op.make:
        return not case.layouts
    formats, shapes = formats_of(op, case), case.shapes
    return all(
        isinstance(given := op.example.get(name), np.ndarray)
        and (given.shape, given.dtype) == (shapes[name], FORMATS[formats[name]].dtype)
        and (name in op.module_state or layout_of(given) == case.layouts.get(name, "contiguous"))
        for name in shapes
    )


def strided_operands(case: Case) -> frozenset[str]:
    """The inputs that are not contiguous."""
    shapes = {name: case.shapes[name] for name in case.layouts.keys() & case.shapes.keys()}
    strides = {name: geometry(case.layouts[name], shape).strides for name, shape in shapes.items()}
    return frozenset(name for name in shapes if not is_contiguous(shapes[name], strides[name]))


def largest_tensor(op: Op, case: Case) -> int:
    """The size of a case's largest operand or result, not counting a module's parameters."""
    sizes = (math.prod(shape) for name, shape in case.shapes.items() if name not in op.module_state)
    return max(result_size(op, case), *sizes)


def result_size(op: Op, case: Case) -> int:
    return _counted(op, case).result


def footprint(op: Op, case: Case) -> int:
    """The elements of a case's operands and result."""
    counts = _counted(op, case)
    return counts.operands + counts.result + counts.between // 4


def elements(op: Op, case: Case) -> int:
    """The same, without what the definition computes on the way."""
    counts = _counted(op, case)
    return counts.operands + counts.result


def terms(op: Op, case: Case) -> int:
    """The products in each element of the result, if it is a product of tensors."""
    return _counted(op, case).terms


def work(op: Op, case: Case) -> int:
    """What a case costs, in elements."""
    if case.values == SHAPE_ONLY:
        return SHAPE_ONLY_WORK
    operands, result, between, terms, _ = _counted(op, case)
    own = operands + result + between // 2 + result * terms // TERMS_PER_ELEMENT
    if case.is_sampled:  # Elements that are not judged are only drawn and copied.
        own = min(own, SAMPLE_WORK + (operands + result) // 4)
    return own + (work(op, case.before) if case.before else 0)


def sampled_if_large(op: Op, case: Case) -> Case:
    """A KernelBench problem is run whole. So is a random kernel, whose draws have no parts."""
    whole = replace(case, is_sampled=False)
    is_large = work(op, whole) > LARGE_WORK and not (op.real_sizes or op.draws)
    return replace(case, is_sampled=True) if is_large else whole


def result_shape(op: Op, case: Case) -> Shape:
    """The first result's shape, from placeholders. Raises `UsageError` if the operator refuses."""
    placeholders = {
        name: _zeros(case.shapes[name], it) for name, it in formats_of(op, case).items()
    }
    return op.results(op.complete({**case.attrs, **placeholders}))[0].shape


class _Counts(NamedTuple):
    operands: int
    result: int
    between: int
    """The intermediate elements that the definition computes."""
    terms: int
    """The products in each element of the result."""
    is_valid: bool


def _counted(op: Op, case: Case) -> _Counts:
    return _count(op, case.form, case.sizes, case.format)


@lru_cache(maxsize=1 << 14)
def _count(op: Op, form: Form, sizes: Frozen[int], fmt: str) -> _Counts:
    case = Case(form, sizes, fmt)
    shapes, attrs = case.shapes, {**op.defaults, **case.attrs}
    # `op.cost` counts a module's own tensors.
    counts = [math.prod(shape) for name, shape in shapes.items() if name not in op.module_state]
    result = max(counts)
    try:
        if op.shape and not op.is_opaque and math.prod(sizes.values()) < 1 << 56:
            result = math.prod(result_shape(op, case))
        indices = [(it, shapes[name]) for name, it in op.indices.items() if name in shapes]
        is_valid = all(0 in shape or it.bound(shapes, attrs) for it, shape in indices)
        is_valid = is_valid and all_fit(op, case)
    except UsageError:
        is_valid = False
    terms = op.accuracy.term_count(shapes) if len(op.accuracy.factors) > 1 else 0
    return _Counts(sum(counts), result, op.cost(sizes) if op.cost else 0, terms, is_valid)


def _zeros(shape: Shape, fmt: str) -> Array:
    return placeholder(shape, FORMATS[fmt].dtype)
