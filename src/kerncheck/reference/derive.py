"""From a reference and its inputs, at sizes that it takes, to an operator."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from kerncheck._compat.torch import tensor_version
from kerncheck.cases.cuts import LargeResults
from kerncheck.cases.structured import own_dims
from kerncheck.errors import UsageError
from kerncheck.formats import Array, as_numpy, as_torch, format_of, is_tensor, widen
from kerncheck.numerics.traced import black_boxes
from kerncheck.numerics.traced.operators import OVERWRITES
from kerncheck.numerics.traced.recorder import Remembered
from kerncheck.ops.base import form
from kerncheck.ops.base.op import FLOATS, Op
from kerncheck.ops.base.roles import Convention
from kerncheck.reference import dimensions, domain, flags, patterns, randomness
from kerncheck.reference.callee import Callee
from kerncheck.reference.inputs import Input
from kerncheck.reference.partial_op import PartialOp, Sizes
from kerncheck.reference.structures.counts import EMPTY, Counts
from kerncheck.reference.structures.parts import Parts


@dataclass(frozen=True)
class Derived:
    op: Op
    inputs: Mapping[str, Input]
    example: Mapping[str, Any] | None = None

    @property
    def attrs(self) -> dict[str, Any]:
        """The scalars that have one value, which a kernel may have built in."""
        single = {n: it.choices[0] for n, it in self.inputs.items() if len(it.choices) == 1}
        return {name: it for name, it in single.items() if not isinstance(it, form.Sizes)}


def partial_op_of(callee: Callee, inputs: Mapping[str, Input], formats: list[str]) -> PartialOp:
    if all(it.axes is None for it in inputs.values()):
        raise UsageError(f"inputs has only {', '.join(inputs)}; expected a tensor's axes, as '4 N'")
    order = list(callee.parameters)
    if all((it.in_list or name) in order for name, it in inputs.items()):
        inputs = dict(sorted(inputs.items(), key=lambda it: order.index(it[1].in_list or it[0])))
    own = [format_of(it).name for it in callee.module_state.values() if it.is_floating_point()][:1]
    others = () if own and not callee.shares_state else FLOATS
    fixed = [it.format or "" for it in inputs.values() if it.axes is not None]
    formats = fixed[:1] if all(fixed) and not own else [*formats, *own, *others]
    return PartialOp(callee, inputs, tuple(dict.fromkeys(formats)))


def state_values(partial: PartialOp) -> dict[str, Any]:
    return {name: partial.callee.weights[path] for name, path in partial.state_paths.items()}


def finished(partial: PartialOp, sizes: Sizes, is_inferred: bool = False) -> Derived:
    """The operator, given sizes that the reference takes."""
    declared, partial = partial, domain.with_ranges(partial, sizes)
    partial = _without_empty_sequences(partial, sizes)
    partial, sizes = dimensions.related(partial, sizes) if is_inferred else (partial, sizes)
    sizes = partial.case({**sizes, **partial.pinned}).sizes
    sizes = _with_two_parts(partial, sizes)
    limits = domain.limits(partial, sizes) | {dim: str(it) for dim, it in partial.pinned.items()}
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
    unequal = list(dimensions.larger_than_index(partial, sizes, graph)) if is_inferred else []
    optional = [
        name for name, it in partial.callee.parameters.items() if it.default is not it.empty
    ]
    large = LargeResults()

    def results(args: Mapping[str, Any]) -> list[Array]:
        return large.of(op, args) or definition.graph(args).eager

    op: Op = replace(
        partial.op,
        definition=definition,
        forms=(*flags.with_flags(partial.forms, varied), *unequal),
        unvaried=tuple(name for name in optional if name not in {*partial.inputs, *varied}),
        accuracy=randomness.accuracy_for(partial, sizes, convention),
        outputs=outputs,
        convention=convention,
        shape=lambda **args: op.packed([it.shape for it in results(args)]),
        result_format=lambda **args: op.packed(results(args)),
        is_opaque=True,
        known_sizes=sizes,
        limits=limits,
        cost=domain.cost_model(partial, sizes, graph, limits),
        patterns=patterns.patterns_for(partial, sizes, graph),
        notes=(
            *partial.notes,
            *_notes_on_ranges(partial, declared),
            *partial.callee.notes,
            *black_boxes.notes(graph),
        ),
        caveats=tuple(f"{n} as in the example" for n, it in partial.inputs.items() if it.is_fixed),
    )
    return Derived(op, partial.inputs)


def _without_empty_sequences(partial: PartialOp, sizes: Sizes) -> PartialOp:
    """If the reference is not defined for them, few cases with many sequences would be."""
    counted = {n: s for n, it in partial.tensors.items() if isinstance(s := it.structure, Counts)}
    filled = {name: replace(it, least=1) for name, it in counted.items() if not it.least}
    if not filled:
        return partial
    graph = partial.trial(sizes, values=EMPTY)
    if graph and not any(np.isnan(widen(it)).any() for it in graph.eager):
        return partial
    note = f"{', '.join(filled)} has no empty sequences, as the reference is not defined for them"
    return replace(partial.changed(filled, "structure"), notes=(*partial.notes, note))


def _with_two_parts(partial: PartialOp, sizes: Sizes) -> Sizes:
    """Costs are learnt at these sizes, and attention costs the most where sequences are few."""
    for name, structure in partial.op.structures.items():
        own = {*own_dims(partial.case(sizes), name)} - {*structure.axis.dims, *partial.pinned}
        fewer = partial.case({**sizes, **dict.fromkeys(own, 2)}).sizes
        if isinstance(structure, Parts) and partial.trial(fewer):
            sizes = fewer
    return sizes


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
    # Integers, such as a count of batches, are bookkeeping that kernels leave out.
    floats = [name for name in partial.state_paths if tensors[name].is_floating_point()]
    compared = [*partial.tensors, *(floats if partial.callee.compares_buffers else ())]
    written = tuple(name for name in compared if name in changed)
    echoed = tuple(next((n for n in written if it is tensors[n]), "") for it in results)
    returned = echoed.count("")
    if not returned and not written:
        raise UsageError(f"{partial.callee.name} returns nothing and writes to no input")
    declared = (name for name, it in partial.tensors.items() if it.in_place)
    buffers = (name for name in partial.state_paths if name in changed or name not in learnt)
    convention = replace(
        partial.convention,
        in_place=tuple(dict.fromkeys([*written, *declared, *buffers])),
        written=written,
        returned=returned,
        echoed=echoed,
        keys=partial.callee.keys,
        structured=frozenset(
            n
            for n, it in partial.tensors.items()
            if n in partial.op.structures or it.is_fixed or it.distribution or partial.make
        ),
        without_gradient=frozenset(tensors.keys() - learnt),
    )
    count = returned - len(convention.returned_draws)
    names = ["out"] if count == 1 else [f"out{at}" for at in range(count)]
    return convention, (*names, *convention.returned_draws, *written)
