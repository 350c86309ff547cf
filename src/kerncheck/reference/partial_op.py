"""An operator in the making: a reference, and what is known so far of its inputs."""

import itertools
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch import Tensor

from kerncheck._compat.torch import tensor_version
from kerncheck.cases.case import SHAPE_ONLY, Case
from kerncheck.cases.structured import all_fit, fitted
from kerncheck.cases.values import drawn_arguments
from kerncheck.errors import NoRule, OutsideDomain, UsageError, unknown
from kerncheck.formats import FORMATS, Array, format_of
from kerncheck.frozen import Frozen
from kerncheck.numerics.traced import Traced
from kerncheck.numerics.traced.graph import Graph
from kerncheck.numerics.traced.recorder import record
from kerncheck.ops.base import edge_values
from kerncheck.ops.base.form import Form
from kerncheck.ops.base.op import Op, stored
from kerncheck.ops.base.roles import Convention, Draw, Index, Maker
from kerncheck.ops.base.structure import Structure
from kerncheck.reference import drawing
from kerncheck.reference.callee import Callee, signature
from kerncheck.reference.inputs import Input, lists_of
from kerncheck.reference.structures.indices import Indices
from kerncheck.reference.unread import unread

MOST_FORMS = 12

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class PartialOp:
    callee: Callee
    inputs: Mapping[str, Input]
    formats: tuple[str, ...]
    own_values: Callable[[Draw], Mapping[str, Array]] | None = None
    """Draws the operands that have a structure of their own."""
    make: Maker | None = None
    made_dims: tuple[str, ...] = ()
    example: Mapping[str, Array] = field(default_factory=dict)
    pinned: Mapping[str, int] = field(default_factory=dict)
    """The dimensions that must keep the example's size."""
    notes: tuple[str, ...] = ()
    sensitive: tuple[str, ...] = ()
    """The operands that lead to an exponent, a root or the like."""
    has_products: bool = False
    largest_constant: float = 0
    has_distinct_indices: bool = True
    refusals: list[OutsideDomain] = field(default_factory=list)
    """Why the reference turned down each trial."""

    def changed(self, changes: Mapping[str, Any], field: str) -> "PartialOp":
        """A copy in which each named input has `field` set to the given value."""
        new = {name: replace(self.inputs[name], **{field: it}) for name, it in changes.items()}
        return replace(self, inputs={**self.inputs, **new})

    @cached_property
    def state_paths(self) -> dict[str, str]:
        return self.callee.state_paths([*self.inputs, *self.callee.parameters])

    @cached_property
    def tensors(self) -> dict[str, Input]:
        return {name: it for name, it in self.inputs.items() if it.axes is not None}

    @cached_property
    def forms(self) -> tuple[Form, ...]:
        shapes = {name: it.axes or "" for name, it in self.tensors.items()}
        for name, path in self.state_paths.items():
            shapes[name] = " ".join(map(str, self.callee.state[path].shape))
        scalars = {name: it.choices for name, it in self.inputs.items() if it.choices}
        choices = list(itertools.product(*scalars.values()))
        if len(choices) > MOST_FORMS:  # Then each value is still seen.
            turns = range(max(map(len, scalars.values())))
            choices = [tuple(it[turn % len(it)] for it in scalars.values()) for turn in turns]
        settings = (dict(zip(scalars, it, strict=True)) for it in choices)
        return tuple(Form(shapes, self.made_dims, **it) for it in settings)

    @cached_property
    def convention(self) -> Convention:
        """As far as it is known without a call."""
        types = {name: it.passed_as for name, it in self.inputs.items() if it.passed_as}
        lists = Frozen(lists_of(self.inputs))
        draws = {name: it.distribution for name, it in self.tensors.items() if it.distribution}
        return Convention(
            Frozen(self.state_paths),
            lists=lists,
            types=Frozen(types),
            draws=tuple(draws),
            returned_draws=tuple(name for name, it in draws.items() if it.is_returned),
        )

    @property
    def dims(self) -> tuple[str, ...]:
        return self.forms[0].dims

    @cached_property
    def op(self) -> Op:
        """An operator that is complete enough to draw arguments for trial calls."""
        first = next(iter(self.formats))
        indices = {name: it for name in self.tensors if (it := self._index(name))}

        def operand_format(name: str, fmt: str, attrs: object) -> str:
            if name not in self.state_paths:
                return self.inputs[name].format or fmt
            own = format_of(self.callee.weights[self.state_paths[name]])
            return fmt if own.is_float and (fmt != first or own.name == first) else own.name

        def definition(**arguments: Any) -> Any:
            return self.callee.first_call(self.convention, arguments)

        parameters = signature([*self.inputs, *self.state_paths], self.callee.defaults)
        definition.__signature__ = parameters  # type: ignore[attr-defined]
        return Op(
            name=self.callee.name,
            definition=definition,
            forms=self.forms,
            accuracy=Traced(),
            formats=self.formats,
            indices=indices,
            index_formats=(next((it.format for it in indices.values() if it.format), "i64"),),
            structures=self._structures(indices),
            make=self.make,
            operand_format=operand_format,
            values=self._values,
        )

    def case(self, sizes: Sizes, fmt: str = "", values: str = "normal") -> Case:
        """Near these sizes, where the structured inputs have valid values."""
        op, own = self.op, Frozen({dim: sizes[dim] for dim in self.dims})
        case = Case(op.forms[0], own, fmt or op.formats[0], op.index_formats[0], values=values)
        return fitted(op, case, lambda dim, size: size)

    def arguments(self, sizes: Sizes, fmt: str = "", values: str = "normal") -> dict[str, Any]:
        case = self.case(sizes, fmt, values)
        if not all_fit(self.op, case):
            raise OutsideDomain("the structured inputs have no valid values at these sizes")
        drawn = drawn_arguments(self.op, case)
        return {name: drawn[name] for name in (*self.inputs, *self.state_paths)}

    def trial(self, sizes: Sizes, fmt: str = "", values: str = "normal") -> Graph | None:
        """What the reference does with such arguments, unless it refuses them."""
        return self.trial_with(lambda: self.arguments(sizes, fmt, values))

    def trial_with(self, arguments: Callable[[], Mapping[str, Any]]) -> Graph | None:
        try:
            return record(self.everything, arguments())
        except OutsideDomain as refusal:
            self.refusals.append(OutsideDomain(str(refusal)))  # Its traceback holds tensors.
            return None

    def everything(self, left_out: Collection[str] = (), /, **arguments: Any) -> list[Tensor]:
        """What the reference returns, and its inputs. Those `left_out` count only if changed."""
        given = {n: it for n in self.tensors if isinstance(it := arguments.get(n), Tensor)}
        results = self.op.definition(**arguments)
        for result in results:
            if not isinstance(result, Tensor):
                raise UsageError(
                    f"the reference returns a {type(result).__name__}; expected tensors"
                )
        return [
            *results,
            *(it for n, it in given.items() if n not in left_out or tensor_version.of(it)),
        ]

    def _index(self, name: str) -> Index | None:
        """If it points along another tensor's axis."""
        tensor = self.tensors[name]
        for other, axes in self.forms[0].axes.items():
            if tensor.index in axes and other != name:
                is_distinct = self.has_distinct_indices and type(tensor.structure) is Indices
                axis = axes.index(tensor.index)
                return Index(other, axis, False, is_distinct, format=tensor.format)
        return None

    def _structures(self, indices: Collection[str]) -> dict[str, Structure]:
        """Plain indices along an axis are drawn as those of any operator are."""
        found = {name: it.structure for name, it in self.tensors.items() if it.structure}
        for name, structure in found.items():
            for dim in {*structure.axis.dims} - {*self.dims}:
                what = "point into" if isinstance(structure, Indices) else "refer to"
                raise unknown(f"dimension for {name} to {what}:", dim, sorted(self.dims))
        return {n: it for n, it in found.items() if n not in indices or type(it) is not Indices}

    def _values(self, draw: Draw) -> Mapping[str, Any]:
        if draw.pattern == SHAPE_ONLY:
            return drawing.structured(self.inputs, self.op.structures, self.example, draw)
        drawn: dict[str, Any] = {n: self.callee.weights[it] for n, it in self.state_paths.items()}
        drawn |= {**draw.given, **(self.own_values(draw) if self.own_values else {})}
        drawn |= drawing.structured(self.inputs, self.op.structures, self.example, draw)
        free = {n: it for n, it in self.tensors.items() if n not in drawn and not it.structure}
        drawn |= drawing.restricted(free, self.example, draw)
        # Activations get the edge-case values. Weights, which have fewer axes, stay ordinary.
        ranks = {name: len(draw.shapes[name]) for name in free if name not in drawn}
        least = 0 if draw.pattern in edge_values.PROBES else max(ranks.values(), default=0)
        names = [name for name in self.sensitive if name in ranks]
        names += [name for name, rank in ranks.items() if rank >= least and name not in names]
        drawn |= edge_values.draw_for(draw, names, self.has_products, 2 * self.largest_constant)
        drawn |= drawing.marked(self.tensors, drawn, draw)
        return self._with_nan_unread(draw, drawn) if draw.pattern == edge_values.UNREAD else drawn

    def unread_in(self, arguments: Mapping[str, Any]) -> dict[str, Array]:
        """Raises `OutsideDomain` if the reference refuses the arguments."""
        floats = [name for name, it in self.tensors.items() if it.is_float and not it.in_place]
        with suppress(NoRule):
            return unread(record(partial(self.everything, floats), arguments), floats)
        return {}

    def _with_nan_unread(self, draw: Draw, drawn: Mapping[str, Array]) -> Mapping[str, Array]:
        values = {
            name: stored(drawn[name], FORMATS[fmt]) if name in drawn else draw.usual(name)
            for name, fmt in draw.formats.items()
        }
        given = {**draw.attrs, **drawn, **values}
        arguments = {name: given[name] for name in (*self.inputs, *self.state_paths)}
        for name, mask in self.unread_in(arguments).items():
            if format_of(values[name]).has_nan:
                values[name] = np.where(mask, np.array(np.nan, values[name].dtype), values[name])
        return {**drawn, **values}
