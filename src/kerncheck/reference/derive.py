"""From a reference and a description of its inputs to an operator."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from kerncheck._compat.torch import tensor_version
from kerncheck.cases.cuts import LargeResults
from kerncheck.cases.dims import Dim
from kerncheck.cases.space import listed
from kerncheck.errors import UsageError, unknown
from kerncheck.formats import Array, as_numpy, as_torch, format_of, is_tensor, widen
from kerncheck.frozen import Frozen
from kerncheck.numerics.traced.operators import OVERWRITES
from kerncheck.numerics.traced.recorder import Remembered
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.roles import Convention
from kerncheck.reference import dimensions, domain, examples, flags, patterns
from kerncheck.reference.callee import Callee
from kerncheck.reference.inputs import Input
from kerncheck.reference.partial_op import PartialOp, Sizes

DEFAULT_FORMATS = ("f32", "f16", "bf16")
SHORT = 8


@dataclass(frozen=True)
class Derived:
    op: Op
    inputs: Mapping[str, Input]
    example: Mapping[str, Any] | None = None

    @property
    def attrs(self) -> dict[str, Any]:
        """The scalars that have one value, which a kernel may have built in."""
        return {n: it.choices[0] for n, it in self.inputs.items() if len(it.choices) == 1}


def derive(
    callee: Callee,
    inputs: Mapping[str, object] | None = None,
    example: object = None,
    attrs: Mapping[str, Any] | None = None,
    dims: Mapping[str, object] | None = None,
    dtypes: object = None,
) -> Derived:
    for name, value in {"dims": dims, "inputs": inputs, "attrs": attrs}.items():
        if not isinstance(value, Mapping | None):
            raise UsageError(f"{name} is {value!r}; expected a dict by name")
    if not inputs and example is None:
        raise UsageError("a reference needs inputs, as {'x': 'M N', 'w': 'N'}, or an example")
    given = {name: Input.of(name, it) for name, it in (inputs or {}).items()}
    given |= {name: Input(choices=(it,)) for name, it in (attrs or {}).items()}
    for name in (attrs or {}).keys() - callee.parameters.keys() - (inputs or {}).keys():
        raise unknown(f"parameter of {callee.name}", name, callee.parameters)
    sample = {} if example is None else examples.named(callee, example)
    guessed, hints, formats = examples.inputs_like(sample) if sample else ({}, {}, [])
    is_inferred = all(it.axes is None for it in given.values())
    if is_inferred:
        given = guessed | given
    elif sample:
        if not isinstance(example, Mapping):  # Its values come in the order of `inputs`.
            sample = dict(zip(given, sample.values(), strict=False))
        given = {n: it for n, it in guessed.items() if it.axes is None and n in sample} | given
    asked = [] if dtypes is None else [format_of(it).name for it in listed(dtypes)]
    partial = partial_op_of(callee, given, [*asked, *formats])
    own = {
        n: as_numpy(sample[n]) for n, it in partial.tensors.items() if n in sample and it.is_float
    }
    partial = replace(
        partial, example={name: widen(it.flat[: 1 << 16]) for name, it in own.items() if it.size}
    )
    if is_inferred:
        partial = _with_indices(partial, hints)
    else:
        hints = _sizes_of(partial, sample) if sample else _fixed(partial, dims or {})
    partial, sizes = domain.first_sizes(partial, hints, trusts_hints=bool(sample))
    if is_inferred:
        partial, sizes = dimensions.untied(partial, sizes)
    derived = finished(partial, sizes, is_inferred)
    return replace(derived, example=sample | state_values(partial) if sample else None)


def _with_indices(partial: PartialOp, sizes: Sizes) -> PartialOp:
    """A large example is tried short in the dimensions that its integers cannot point into."""
    ends = [it.range[1] for it in partial.tensors.values() if it.range and not it.is_float]
    count = sum(map(math.prod, partial.forms[0].shapes(sizes).values()))
    if ends and count > domain.MOST_GUESSED_ELEMENTS:
        short = {dim: min(size, SHORT) for dim, size in sizes.items() if size <= min(ends)}
        sizes = {**sizes, **short} if partial.trial({**sizes, **short}) else sizes
    return examples.with_indices(partial, sizes)


def partial_op_of(callee: Callee, inputs: Mapping[str, Input], formats: list[str]) -> PartialOp:
    if all(it.axes is None for it in inputs.values()):
        raise UsageError(f"inputs has only {', '.join(inputs)}; expected a tensor's axes, as '4 N'")
    order = list(callee.parameters)
    if inputs.keys() <= set(order):
        inputs = {name: inputs[name] for name in order if name in inputs}
    own = [format_of(it).name for it in callee.module_state.values() if it.is_floating_point()][:1]
    others = () if own and not callee.shares_state else DEFAULT_FORMATS
    fixed = [it.format or "" for it in inputs.values() if it.axes is not None]
    formats = fixed[:1] if all(fixed) and not own else [*formats, *own, *others]
    return PartialOp(callee, inputs, tuple(dict.fromkeys(formats)))


def state_values(partial: PartialOp) -> dict[str, Any]:
    return {name: partial.callee.weights[path] for name, path in partial.state_paths.items()}


def _fixed(partial: PartialOp, dims: Mapping[str, object]) -> Sizes:
    limits = {dim: Dim.of(dim, dims[dim]) for dim in partial.dims if dim in dims}
    return {dim: limit.nearest(8) for dim, limit in limits.items()}


def _sizes_of(partial: PartialOp, sample: Mapping[str, Any]) -> Sizes:
    arguments = {**sample, **state_values(partial)}
    shapes = {name: tuple(it.shape) for name, it in arguments.items() if is_tensor(it)}
    if (sizes := partial.forms[0].match(shapes)) is None:
        found = ", ".join(f"{name}{list(shape)}" for name, shape in shapes.items())
        wanted = ", ".join(f"{name}[{it.axes}]" for name, it in partial.tensors.items())
        raise UsageError(f"example has {found}; expected {wanted}")
    return sizes


def finished(partial: PartialOp, sizes: Sizes, is_inferred: bool = False) -> Derived:
    """The operator, given sizes that the reference takes."""
    declared, partial = partial, domain.with_ranges(partial, sizes)
    partial, sizes = dimensions.related(partial, sizes) if is_inferred else (partial, sizes)
    limits = domain.limits(partial, sizes)
    graph = partial.trial(sizes)
    if graph is None:
        raise partial.refusals[-1]
    partial = replace(
        partial,
        formats=tuple(
            it for it in partial.formats if it == partial.formats[0] or partial.trial(sizes, it)
        ),
        has_products=any(node.rule.is_product for node in graph.nodes) and not partial.state_paths,
        sensitive=patterns.sensitive(graph),
        largest_constant=patterns.largest_constant(graph),
        has_distinct_indices=bool(graph.called & OVERWRITES),
    )
    convention, outputs = _convention(partial, sizes)
    definition = Remembered(
        lambda **arguments: partial.callee.call(convention, arguments), partial.op.signature
    )
    varied = flags.other_values(partial, sizes, graph)
    optional = [
        name for name, it in partial.callee.parameters.items() if it.default is not it.empty
    ]
    large = LargeResults()

    def results(args: Mapping[str, Any]) -> list[Array]:
        return large.of(op, args) or definition.graph(args).eager

    op: Op = replace(
        partial.op,
        definition=definition,
        forms=flags.with_flags(partial.forms, varied),
        unvaried=tuple(name for name in optional if name not in {*partial.inputs, *varied}),
        outputs=outputs,
        convention=convention,
        shape=lambda **args: op.packed([it.shape for it in results(args)]),
        result_format=lambda **args: op.packed(results(args)),
        is_opaque=True,
        known_sizes=sizes,
        limits=limits,
        cost=domain.cost_model(partial, sizes, graph),
        patterns=patterns.patterns_for(partial, sizes, graph),
        notes=(*_notes_on_ranges(partial, declared), *partial.callee.notes),
    )
    return Derived(op, partial.inputs)


def _notes_on_ranges(partial: PartialOp, declared: PartialOp) -> Iterator[str]:
    for name, tensor in partial.tensors.items():
        if tensor.range and not declared.inputs[name].range:
            low, high = tensor.range
            yield f"{name} is drawn from {low}..{high}, as the reference is not defined everywhere"


@torch.inference_mode(False)
def _convention(partial: PartialOp, sizes: Sizes) -> tuple[Convention, tuple[str, ...]]:
    """Calls the reference, to see what it returns and what it writes to."""
    arguments = partial.arguments(sizes)
    tensors = {n: as_torch(it.copy()) for n, it in arguments.items() if is_tensor(it)}
    learnt = {
        n for n, path in partial.state_paths.items() if partial.callee.state[path].requires_grad
    }
    learnt |= {name for name, it in partial.tensors.items() if it.is_float and it.has_gradient}
    with torch.no_grad():
        results = partial.op.definition(**arguments | tensors)
    changed = {
        name
        for name, tensor in tensors.items()
        if tensor_version.of(tensor) or as_numpy(tensor).tobytes() != arguments[name].tobytes()
    }
    written = tuple(name for name in partial.tensors if name in changed)
    echoed = tuple(next((n for n in written if it is tensors[n]), "") for it in results)
    returned = echoed.count("")
    if not returned and not written:
        raise UsageError(f"{partial.callee.name} returns nothing and writes to no input")
    declared = (name for name, it in partial.tensors.items() if it.in_place)
    buffers = (name for name in partial.state_paths if name in changed or name not in learnt)
    convention = Convention(
        module_state=Frozen(partial.state_paths),
        in_place=tuple(dict.fromkeys([*written, *declared, *buffers])),
        written=written,
        returned=returned,
        echoed=echoed,
        keys=partial.callee.keys,
        without_gradient=frozenset(tensors.keys() - learnt),
    )
    names = ["out"] if returned == 1 else [f"out{at}" for at in range(returned)]
    return convention, (*names, *written)
