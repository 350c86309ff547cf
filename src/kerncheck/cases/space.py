"""Which cases a check may try: the operator's, narrowed by the user and the kernel's signature."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kerncheck.cases.call import is_valid
from kerncheck.cases.case import AS_GIVEN, SHAPE_ONLY, Case
from kerncheck.cases.dims import Dim
from kerncheck.cases.forms import (
    example_case,
    plain_attrs,
    refusal,
    takes,
    with_attrs,
    with_example,
    with_shapes,
)
from kerncheck.cases.layouts import LAYOUTS
from kerncheck.cases.structured import fitted
from kerncheck.cases.values import formats_of, patterns
from kerncheck.errors import UsageError, require_known
from kerncheck.formats import FORMATS, format_of
from kerncheck.ops.base.form import Attribute, Form
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.roles import parameter_of

EFFORTS = {"quick": 0.25, "normal": 1.0, "thorough": 4.0}
ALL_DIMS, ANY_SIZE = "all", Dim()


@dataclass(frozen=True)
class SearchSpace:
    op: Op
    forms: tuple[Form, ...]
    formats: tuple[str, ...]
    layouts: tuple[str, ...] = LAYOUTS
    dims: Mapping[str, Dim] = field(default_factory=dict)
    attrs: Mapping[str, Attribute] = field(default_factory=dict)
    example: Case | None = None
    asked: frozenset[str] = frozenset()
    """Which of "dtypes", "ranks" and "layouts" the user gave. Each of their values must pass."""
    seed: int = 0
    effort: float = 1.0
    shapes: Mapping[str, str] = field(default_factory=dict)
    """The operands that the user fixed to one shape."""
    ambiguous_formats: frozenset[str] = frozenset()
    """Formats that cannot be read from a tensor's dtype. They are tried only where an attribute
    names them."""

    @classmethod
    def of(
        cls,
        op: Op,
        *,
        dtypes: object = None,
        layouts: str | Iterable[str] | None = None,
        ranks: int | str | Iterable[int] | None = None,
        dims: Mapping[str, object] | None = None,
        inputs: Mapping[str, str] | None = None,
        example: Sequence[Any] | Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
        seed: int = 0,
        effort: str | float = "normal",
    ) -> "SearchSpace":
        for name, value in {"dims": dims, "inputs": inputs, "attrs": attrs}.items():
            if not isinstance(value, Mapping | None):
                raise UsageError(f"{name} is {value!r}; expected a dict by name")
        if not isinstance(seed, int) or seed < 0:
            raise UsageError(f"seed is {seed!r}; expected an integer that is 0 or more")
        layouts = None if listed(layouts) == ["all"] else layouts
        given = {"dtypes": dtypes, "ranks": ranks, "layouts": layouts}
        attrs = plain_attrs(op, attrs or {})
        forms = with_shapes(op, with_attrs(op, attrs, _formats(op, dtypes, None)), inputs or {})
        op = op if example is None else with_example(op, example, attrs)
        sample = example_case(op, forms, attrs) if example is not None else None
        if sample:
            forms = tuple(dict.fromkeys([sample.form, *forms]))
            ranks = sample.form.rank if ranks is None else ranks
        formats = _formats(op, dtypes, sample)
        if sample and dtypes is not None and sample.format not in formats:
            sample = replace(sample, format=formats[0], values="normal")
        return cls(
            op,
            _with_ranks(forms, ranks),
            formats,
            _layouts(layouts),
            _dims(forms, {**op.limits, **(dims or {})}),
            attrs,
            sample,
            frozenset(name for name, value in given.items() if value is not None),
            seed,
            _effort(effort),
            inputs or {},
        )

    def for_kernel(
        self, named: Collection[str], demanded: Collection[str], arrays: str
    ) -> "SearchSpace":
        """Keeps the forms that a kernel can take: it has parameters `named`, and needs
        `demanded`."""

        def suits(form: Form) -> bool:
            needed = set(demanded).intersection(self.op.operands)
            tensors = set(map(parameter_of, form.axes)) - {*self.op.draws}
            return needed <= tensors <= set(named) and form.attrs.keys() <= {*named, *self.attrs}

        forms = tuple(filter(suits, self.forms))
        if not forms:
            raise UsageError(
                f"no form of {self.op.name} suits both the options and the kernel's parameters "
                f"({', '.join(named)})"
            )
        # With one format asked for, the kernel is known to be written for it.
        is_known = "dtypes" in self.asked and len(self.formats) == 1
        ambiguous = [
            name
            for name, fmt in FORMATS.items()
            if format_of(fmt.type_name) is not fmt or (arrays == "torch" and fmt.bits < 8)
        ]
        return replace(
            self, forms=forms, ambiguous_formats=frozenset(() if is_known else ambiguous)
        )

    def without_lists_of_axes(self) -> "SearchSpace":
        """For a program that reads its attributes as text, and would take only the first axis."""
        forms = tuple(it for it in self.forms if not isinstance(it.attrs.get("dim"), tuple))
        return replace(self, forms=forms or self.forms)

    def dim(self, name: str, form: Form | None = None) -> Dim:
        limit = self.dims.get(name) or self.dims.get(ALL_DIMS) or ANY_SIZE
        step = form.multiples[name] if form else 1
        return limit if step == 1 else replace(limit, multiple=math.lcm(limit.multiple, step))

    def fit(self, case: Case) -> Case:
        """The nearest case whose sizes are within the limits, in a format that its form takes."""
        sizes = {dim: self.dim(dim, case.form).nearest(n) for dim, n in case.sizes.items()}
        case = case if sizes == case.sizes else case.resized(sizes)
        case = fitted(self.op, case, lambda dim, size: self.dim(dim, case.form).nearest(size))
        formats = (it for it in (case.format, *self.formats) if takes(self.op, case.form, it))
        fmt = next(formats, case.format)
        return case if fmt == case.format else replace(case, format=fmt)

    def admits(self, case: Case) -> bool:
        return (
            all(self.dim(dim).admits(size) for dim, size in case.sizes.items())
            and case.values in (SHAPE_ONLY, AS_GIVEN, *patterns(self.op, case))
            and all(map(self.varies, case.layouts, case.layouts.values()))
            and is_valid(self.op, case)
            and (case.format not in self.ambiguous_formats or self._names_its_format(case))
            and (not case.before or self.admits(case.before))
        )

    def varies(self, operand: str, layout: str) -> bool:
        """Whether to try that layout. A module's tensors keep theirs, and outputs cannot
        overlap."""
        index = self.op.indices.get(operand)
        if index and index.is_distinct and "expanded" in layout:
            return False
        if not (convention := self.op.convention):
            return True
        overlaps = (
            operand in (*convention.in_place, *convention.structured) and "expanded" in layout
        )
        return not overlaps and operand not in (*convention.module_state, *convention.draws)

    def _names_its_format(self, case: Case) -> bool:
        is_carried = case.format in formats_of(self.op, case).values()
        return not is_carried or "format" in case.attrs


def listed(value: object) -> list[Any]:
    """As a flat list: one value, a collection of them, or names separated by commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    if isinstance(value, list | tuple | set | frozenset | range):
        return [part for item in value for part in listed(item)]
    return [value]


def _formats(op: Op, dtypes: object, example: Case | None) -> tuple[str, ...]:
    spellings = [example.format, *op.formats] if example else op.formats
    names = [format_of(it).name for it in (spellings if dtypes is None else listed(dtypes))]
    if not names:
        raise UsageError(f"dtypes is {dtypes!r}; expected at least one format")
    for name in names if dtypes is not None else ():
        if op.accuracy.factors and not (FORMATS[name].is_float or op.operand_format):
            raise UsageError(f"dtypes holds {name}; {op.name} takes floating-point formats")
        if not any(takes(op, form, name) for form in op.forms):
            raise UsageError(f"dtypes holds {name}, but then {refusal(op, op.forms[0], name)}")
    return tuple(dict.fromkeys(names))


def _layouts(layouts: str | Iterable[str] | None) -> tuple[str, ...]:
    chosen = LAYOUTS if layouts is None else listed(layouts)
    require_known("layout", LAYOUTS, *chosen)
    return tuple(name for name in LAYOUTS if name in chosen or name == "contiguous")


def _dims(forms: Sequence[Form], dims: Mapping[str, object]) -> dict[str, Dim]:
    known = [*dict.fromkeys(dim for form in forms for dim in form.dims), ALL_DIMS]
    require_known("dimension", known, *dims)
    return {name: Dim.of(name, limit) for name, limit in dims.items()}


def _effort(effort: str | float) -> float:
    if isinstance(effort, int | float) and 0 < effort < math.inf:
        return effort
    require_known("effort", list(EFFORTS), effort)
    return EFFORTS[str(effort)]


def _with_ranks(forms: Sequence[Form], ranks: int | str | Iterable[int] | None) -> tuple[Form, ...]:
    known = sorted({form.rank for form in forms})
    chosen = (
        known if ranks is None else [int(r) if str(r).isdecimal() else r for r in listed(ranks)]
    )
    if not chosen or any(rank not in known for rank in chosen):
        raise UsageError(f"ranks is {ranks!r}; expected some of {', '.join(map(str, known))}")
    return tuple(form for form in forms if form.rank in chosen)
