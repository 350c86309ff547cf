"""An operator together with its backward pass."""

import inspect
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from kerncheck.cases.case import Case
from kerncheck.cases.values import drawn_arguments
from kerncheck.errors import UsageError
from kerncheck.formats import as_torch, format_of
from kerncheck.frozen import Frozen
from kerncheck.numerics.traced import Traced
from kerncheck.numerics.traced.recorder import Remembered
from kerncheck.ops import OPS
from kerncheck.ops.base import edge_values
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.roles import Convention
from kerncheck.runners.python.backward import with_gradients
from kerncheck.runners.python.conventions import flattened
from kerncheck.runners.python.trusted import running

COST = 4
"""The cost of a forward and a backward pass, in forward passes."""


def with_backward(op: Op) -> Op:
    function = op.torch_definition
    if function is None:
        able = (name for name, it in OPS.items() if it.torch_definition)
        raise UsageError(f"backward takes a reference, or one of: {', '.join(able)}; not {op.name}")
    takes = inspect.signature(function).parameters.keys()
    forms = tuple(form for form in op.forms if {*form.axes, *form.attrs} <= takes)

    def forward(arguments: Any) -> list[Any]:
        return flattened(function(**{name: arguments[name] for name in takes}))

    def both_passes(**args: Any) -> list[Any]:
        with running(what, args):
            return with_gradients(forward, convention, args, [])

    what = f"the backward pass of {op.name}"
    with running(what):
        convention = _convention(replace(op, forms=forms), forward)
    # A gradient is an output, so every form must have the operands that get one.
    forms = tuple(form for form in forms if form.axes.keys() >= {*convention.gradients})
    definition = Remembered(both_passes, op.signature)
    traced = op.accuracy if isinstance(op.accuracy, Traced) else Traced()

    def results(**args: Any) -> list[Any]:
        outputs = op.results(
            {name: it for name, it in args.items() if name not in convention.grad_outputs}
        )
        return [*outputs, *(args[name] for name in convention.gradients)]

    return replace(
        op,
        definition=definition,
        forms=forms,
        accuracy=replace(traced, gradients=len(convention.gradients)),
        outputs=(*op.outputs, *(f"{name}.grad" for name in convention.gradients)),
        shape=lambda **args: [it.shape for it in results(**args)],
        result_format=lambda **args: [getattr(it, "format", it) for it in results(**args)],
        convention=convention,
        forward=op,
        cost=lambda sizes: COST * op.cost(sizes) if op.cost else 0,
        patterns=tuple(it for it in op.patterns if it not in ("nan", *edge_values.PROBES)),
        parts=None,
        allows=None,
        mistakes={},
    )


@torch.inference_mode(False)
def _convention(op: Op, forward: Any) -> Convention:
    """One small call shows which operands and outputs have gradients."""
    form, known = op.forms[0], op.convention or Convention()
    sizes = Frozen({dim: op.known_sizes.get(dim, 2) for dim in form.dims})
    case = Case(form, sizes, op.formats[0], op.index_formats[0])
    arguments = drawn_arguments(op, case)
    drawn = {name: arguments[name] for name in form.axes}
    floats = [n for n, it in drawn.items() if format_of(it).is_float and format_of(it).bits > 8]

    def differentiated(names: list[str]) -> tuple[list[str], list[bool]]:
        given = {
            name: as_torch(it.copy()).requires_grad_(name in names) for name, it in drawn.items()
        }
        with torch.enable_grad():
            outputs = forward(
                {**op.defaults, **arguments, **{n: it.clone() for n, it in given.items()}}
            )
            if graded := [it for it in outputs if it.requires_grad]:
                torch.autograd.backward(graded, list(map(torch.ones_like, graded)))
        return [n for n in names if given[n].grad is not None], [it.requires_grad for it in outputs]

    def allows_a_gradient(name: str) -> bool:
        with suppress(RuntimeError):  # As for the running mean of a batch norm.
            return bool(differentiated([name])[0])
        return False

    candidates = [name for name in floats if name not in known.without_gradient]
    try:
        gradients, are_graded = differentiated(
            [n for n in candidates if n in known.module_state or allows_a_gradient(n)]
        )
    except RuntimeError as error:
        raise UsageError(f"torch cannot differentiate {op.name}: {error}") from None
    if not gradients:
        raise UsageError(f"backward is asked for, but torch finds no gradient in {op.name}")
    names = (f"new {name}.grad" if name in drawn else f"{name}.grad" for name in op.outputs)
    pairs = zip(names, are_graded, strict=True)
    grad_outputs = tuple(name if is_graded else "" for name, is_graded in pairs)
    return replace(known, gradients=tuple(gradients), grad_outputs=grad_outputs)
