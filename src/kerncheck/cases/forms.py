"""Which of an operator's forms suit a user's formats, shapes, attributes and example."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from kerncheck.cases.call import is_valid, result_shape
from kerncheck.cases.case import AS_GIVEN, Case
from kerncheck.cases.layouts import layout_of
from kerncheck.errors import UsageError, require_known, unknown
from kerncheck.formats import format_of
from kerncheck.frozen import Frozen
from kerncheck.ops.base.form import Attribute, Form, Shape, Sizes, parse_axes
from kerncheck.ops.base.op import FORMAT_ATTRIBUTES, Op


@lru_cache(maxsize=1 << 12)
def takes(op: Op, form: Form, fmt: str) -> bool:
    return not op.shape or refusal(op, form, fmt) is None


def refusal(op: Op, form: Form, fmt: str) -> UsageError | None:
    """The error with which the operator rejects this form in this format, if it does.

    Sizes are tried in two orders, so that no rule holds only because one is the larger.
    """
    if op.is_opaque:
        return None
    step = math.lcm(*form.multiples.values(), 64 if op.shape else 1)
    sizes = range(2 * step, (2 + len(form.dims)) * step, step)
    try:
        for order in (sizes, sizes[::-1]):
            result_shape(op, Case(form, Frozen(dict(zip(form.dims, order, strict=True))), fmt))
    except UsageError as error:
        return error
    return None


def with_shapes(op: Op, forms: Sequence[Form], inputs: Mapping[str, str]) -> tuple[Form, ...]:
    for name, text in inputs.items():
        require_known(f"operand of {op.name}", op.operands, name)
        known = dict.fromkeys(" ".join(form.axes[name]) for form in forms if name in form.axes)
        axes = parse_axes(name, text)
        if " ".join(axes) not in known:
            raise unknown(f"shape of {name}", text, known)
        forms = [form for form in forms if form.axes.get(name, axes) == axes]
    return tuple(forms)


def plain_attrs(op: Op, attrs: Mapping[str, Any]) -> dict[str, Attribute]:
    known = [name for name in op.signature.parameters if name not in op.operands]
    plain = {}
    for name, value in attrs.items():
        require_known(f"attribute of {op.name}", known, name)
        if name in FORMAT_ATTRIBUTES and not isinstance(value, str | None):
            value = format_of(value).name
        elif op.compound and name == op.compound.name:
            value = op.compound.split({name: value})[name]
        plain[name] = hashable(name, value)
    return plain


def hashable(name: str, value: Any) -> Attribute:
    if isinstance(value, tuple | list):
        return tuple(hashable(name, it) for it in value)
    if not isinstance(value, int | float | str | None):
        expected = "expected a number, a word, or a list of those"
        raise UsageError(f"attribute {name} is {value!r:.60}; {expected}")
    return value


def with_attrs(op: Op, attrs: Mapping[str, Attribute], formats: Sequence[str]) -> list[Form]:
    """The forms that still make sense with these attributes, in one of these formats."""
    forms = [form.extended({}, **attrs) for form in op.forms]
    if op.compound and (name := op.compound.name) in attrs:
        forms = [it for form in forms for it in op.compound.forms(form, str(attrs[name]))]
    kept = [
        form for form in dict.fromkeys(forms) if not all(refusal(op, form, fmt) for fmt in formats)
    ]
    if not kept:
        raise refusal(op, forms[0], formats[0]) or UsageError("no form is left")
    return kept


def with_example(
    op: Op, example: Sequence[Any] | Mapping[str, Any], fixed: Mapping[str, Attribute]
) -> Op:
    if isinstance(example, Mapping):
        arguments = op.bind((), {**fixed, **example})
    else:
        arguments = op.bind(example if isinstance(example, tuple | list) else [example], {})
    (op.forward or op).check(arguments)
    return replace(op, example={name: it for name, it in arguments.items() if it is not None})


def example_case(op: Op, forms: Sequence[Form], fixed: Mapping[str, Attribute]) -> Case:
    """The case with the shapes, formats, attributes and layouts of the operator's example.

    It has the example's values too, unless its tensors are not in formats that a case would have.
    """
    given = {name: it for name, it in op.example.items() if op.is_operand(name)}
    form, sizes = _form_like(op, forms, {name: it.shape for name, it in given.items()}, fixed)
    index_format = next((format_of(given[name]).name for name in op.indices), "i64")
    own = [format_of(it).name for name, it in given.items() if name not in op.indices]
    own = [it for it in own if it in op.formats or not op.is_opaque][:1]
    layouts = {name: layout_of(it) for name, it in given.items() if name not in op.module_state}
    cases = (
        Case(form, Frozen(sizes), fmt, index_format, values=values).laid_out(layouts)
        for values in (AS_GIVEN, "normal")
        for fmt in (*own, *op.formats)
    )
    return next(case for case in cases if is_valid(op, case))


def _form_like(
    op: Op, forms: Sequence[Form], shapes: Mapping[str, Shape], fixed: Mapping[str, Attribute]
) -> tuple[Form, Mapping[str, int]]:
    defaults = op.compound.split(op.defaults) if op.compound else op.defaults
    values = {name: op.example.get(name) for name in op.signature.parameters}
    attrs = {
        n: it
        for n, it in values.items()
        if not op.is_operand(n) and (n, it) not in defaults.items()
    }
    # A rank that the operator does not list gets a form of its own, with the sizes written in.
    literal = Form({name: " ".join(map(str, shape)) for name, shape in shapes.items()})
    matches = ((form, form.match(shapes, attrs)) for form in (*forms, literal))
    form, sizes = next((form, sizes) for form, sizes in matches if sizes is not None)
    plain: dict[str, Attribute | Sizes] = {**plain_attrs(op, {**attrs, **fixed})}
    if op.is_opaque:  # Its other attributes are drawn with the values.
        plain = {n: it for n, it in plain.items() if n in form.attrs or n in op.defaults}
    sized = {name: it for name, it in form.attrs.items() if isinstance(it, Sizes)}
    plain |= {name: it for name, it in sized.items() if it.at(sizes) == plain.get(name)}
    axes = {name: " ".join(axes) for name, axes in form.axes.items()}
    return Form(axes, form.hidden, **plain), sizes
