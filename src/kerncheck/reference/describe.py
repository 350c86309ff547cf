"""From a reference and its inputs, given in words, by example or in code, to an operator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kerncheck.cases.case import AS_GIVEN
from kerncheck.cases.dims import Dim
from kerncheck.cases.given import places_of
from kerncheck.cases.layouts import layout_of
from kerncheck.cases.space import listed
from kerncheck.errors import OutsideDomain, UsageError, unknown
from kerncheck.formats import as_numpy, format_of, is_tensor, widen
from kerncheck.ops.base.op import FLOATS
from kerncheck.reference import dimensions, domain, examples, inference, relations
from kerncheck.reference.callee import Callee
from kerncheck.reference.derive import (
    Derived,
    finished,
    partial_op_of,
    state_values,
)
from kerncheck.reference.inputs import AS_SEEN, Input, parsed, written
from kerncheck.reference.made import MakeInputs
from kerncheck.reference.partial_op import PartialOp, Sizes
from kerncheck.reference.structures.counts import Counts

MOST_EXAMPLE_VALUES = 1 << 16
"""Of each float tensor, for cases of other sizes."""


def derive(
    callee: Callee,
    inputs: Mapping[str, object] | None = None,
    example: object = None,
    attrs: Mapping[str, Any] | None = None,
    dims: Mapping[str, object] | None = None,
    dtypes: object = None,
    make_inputs: Callable[..., Any] | None = None,
) -> Derived:
    for name, value in {"dims": dims, "inputs": inputs, "attrs": attrs}.items():
        if not isinstance(value, Mapping | None):
            raise UsageError(f"{name} is {value!r}; expected a dict by name")
    given = parsed(inputs or {}) | {n: Input.among(n, [it]) for n, it in (attrs or {}).items()}
    for name in (attrs or {}).keys() - callee.parameters.keys() - (inputs or {}).keys():
        raise unknown(f"parameter of {callee.name}", name, callee.parameters)
    formats = [] if dtypes is None else [format_of(it).name for it in listed(dtypes)]
    if make_inputs is not None:
        if example is not None:
            raise UsageError("example and make_inputs are both given; expected one of them")
        return _from_function(MakeInputs(make_inputs, callee, dims or {}), given, formats)
    if example is not None:
        return _from_example(callee, example, given, formats)
    if not inputs:
        ways = "inputs, as {'x': 'M N', 'w': 'N'}, an example, or make_inputs"
        raise UsageError(f"a reference needs {ways}")
    for name in (name for name, it in given.items() if it.is_fixed or it.axes == AS_SEEN):
        raise UsageError(f"input {name} is {str(given[name])!r}; expected an example with it")
    partial = _checked(partial_op_of(callee, given, formats))
    limits = {dim: Dim.of(dim, dims[dim]) for dim in partial.dims if dims and dim in dims}
    hints = {dim: limit.nearest(8) for dim, limit in limits.items()}
    return finished(*domain.first_sizes(partial, hints, trusts_hints=False))


def _checked(partial: PartialOp) -> PartialOp:
    counted = [n for n, it in partial.tensors.items() if isinstance(it.structure, Counts)]
    for name, it in partial.inputs.items():
        if it.longest and it.longest not in counted:
            raise unknown(f"offsets, parts or lengths for {name}:", it.longest, counted)
    return partial


def _from_example(
    callee: Callee, example: object, given: Mapping[str, Input], formats: Sequence[str]
) -> Derived:
    named = examples.named(callee, example)
    is_inferred = all(it.axes in (None, AS_SEEN) and not it.is_fixed for it in given.values())
    if not (is_inferred or isinstance(example, Mapping)):  # It is in the order of `inputs`.
        named = dict(zip(written(given), named.values(), strict=False))
    guessed, known, floats = examples.inputs_like(named)
    sample = {
        name: as_numpy(it) if is_tensor(it) else guessed[name].choices[0]
        for name, it in examples.flat(named).items()
    }
    if not is_inferred:
        shapes = {n: " ".join(map(str, it.shape)) for n, it in sample.items() if is_tensor(it)}
        guessed = {
            n: replace(it, axes=shapes.get(n))
            for n, it in guessed.items()
            if it.axes is None or n in given
        }
    partial = _checked(partial_op_of(callee, _merged(guessed, given), [*formats, *floats]))
    sample = {n: it for n, it in sample.items() if n in partial.inputs} | state_values(partial)
    partial = replace(partial, example=_kept_values(partial, sample))
    if is_inferred:
        stated = {name: it for name, it in sample.items() if name not in given or is_tensor(it)}
        partial, sizes = _inferred(partial, known, stated, sample | _first_choices(given))
    else:
        partial, sizes = domain.first_sizes(partial, _sizes_of(partial, sample), trusts_hints=True)
    return replace(finished(partial, sizes, is_inferred and not partial.pinned), example=sample)


def _first_choices(given: Mapping[str, Input]) -> dict[str, Any]:
    return {name: it.choices[0] for name, it in given.items() if it.choices}


def _merged(guessed: Mapping[str, Input], given: Mapping[str, Input]) -> dict[str, Input]:
    """An input whose axes are `...` is as it was seen, with the user's further words."""
    merged, plain = {**guessed, **given}, vars(Input(AS_SEEN))
    for name, stated in given.items():
        if stated.axes == AS_SEEN:
            if name not in guessed:
                raise unknown("argument", name, guessed)
            words = {key: it for key, it in vars(stated).items() if it != plain[key]}
            merged[name] = replace(guessed[name], **words)
    return merged


def _kept_values(partial: PartialOp, sample: Mapping[str, Any]) -> dict[str, Any]:
    tensors = {name: it for name, it in partial.tensors.items() if name in sample}
    floats = {n: sample[n] for n, it in tensors.items() if it.is_float and sample[n].size}
    some = {name: widen(it.flat[:MOST_EXAMPLE_VALUES]) for name, it in floats.items()}
    return some | {name: sample[name] for name, it in tensors.items() if it.is_fixed}


def _inferred(
    partial: PartialOp, known: Sizes, stated: Mapping[str, Any], arguments: Mapping[str, Any]
) -> tuple[PartialOp, Sizes]:
    """`known` are the example's sizes, and `stated` what it has that the user has not replaced."""
    partial, known = inference.with_structures(partial, known, arguments)
    if partial.pinned:
        return partial, known
    partial = relations.with_longest(partial, known, stated)
    partial, sizes = dimensions.untied(*domain.first_sizes(partial, known, trusts_hints=True))
    known = _sizes_of(partial, arguments)
    partial = relations.settled(partial, sizes, known)
    partial = relations.with_sized_scalars(partial, sizes, known, stated)
    partial, sizes = relations.with_groups(partial, sizes, known)
    structured = {n: it for n, it in partial.tensors.items() if n in partial.op.structures}
    if structured:
        words = ", ".join(f"'{name}: {it}'" for name, it in structured.items())
        partial = replace(partial, notes=(*partial.notes, f"from the example: {words}"))
    return partial, sizes


def _sizes_of(partial: PartialOp, sample: Mapping[str, Any]) -> Sizes:
    shapes = {name: tuple(it.shape) for name, it in sample.items() if is_tensor(it)}
    if (sizes := partial.forms[0].match(shapes, sample)) is None:
        found = ", ".join(f"{name}{list(shape)}" for name, shape in shapes.items())
        wanted = ", ".join(f"{name}[{it.axes}]" for name, it in partial.tensors.items())
        raise UsageError(f"example has {found}; expected {wanted}")
    for name, tensor in partial.tensors.items():
        if (structure := tensor.structure) and name in partial.op.structures:
            values = sample[name]
            live = values[values != tensor.also] if tensor.also in values else values
            if not structure.holds(live, structure.axis.size(sizes)):
                found = f"{name} = {values.tolist()!r:.80}"
                raise UsageError(f"example has {found}; expected {structure}, with {sizes}")
    return sizes


def _from_function(make: MakeInputs, given: Mapping[str, Input], formats: list[str]) -> Derived:
    for name in (name for name, it in given.items() if it.axes != AS_SEEN):
        expected = (
            "expected make_inputs to give it, and inputs only to add words, as '...; inplace'"
        )
        raise UsageError(f"{name} is given with make_inputs; {expected}")
    formats = formats or (list(FLOATS) if make.takes_dtype else [])
    # In f32, the tensors that follow `dtype` could not be told from those that are always f32.
    probed, refusals = next((it for it in formats if it != "f32"), "f32"), []
    for sizes in make.candidates():
        try:
            inputs, pinned, floats = make.described(sizes, probed)
        except OutsideDomain as refusal:
            refusals.append(refusal)
            continue
        partial = partial_op_of(make.callee, _merged(inputs, given), formats or floats)
        own = tuple(formats or floats) or partial.formats[:1]
        partial = replace(partial, formats=own, make=make, made_dims=make.dims, pinned=pinned)
        if fmt := next((it for it in own if partial.trial(sizes, it)), None):
            partial = replace(partial, formats=tuple(dict.fromkeys([fmt, *own])))
            return _with_own_strides(finished(partial, sizes), make)
        refusals += partial.refusals[:1]
    advice = "give sizes that work with dims"
    raise UsageError(f"none of the sizes tried for {make.name} works: {refusals[0]}; {advice}")


def _with_own_strides(derived: Derived, make: MakeInputs) -> Derived:
    """If the function returns views, some cases have them as they are."""
    op = derived.op
    made = make(op.known_sizes, op.formats[0], 0).arguments
    arrays = {name: it for name, it in made.items() if is_tensor(it)}
    if places_of(arrays).shared or any(layout_of(it) != "contiguous" for it in arrays.values()):
        op = replace(op, patterns=(*op.patterns, AS_GIVEN), example=made)
    # A replay needs no function, as it has the arguments of its call.
    kept = {
        name: it if it.choices else replace(it, axes=AS_SEEN, is_fixed=it.axes is not None)
        for name, it in derived.inputs.items()
    }
    return Derived(op, kept)
