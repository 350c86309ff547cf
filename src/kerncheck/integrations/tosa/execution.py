"""Runs a verified function on arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerncheck import ops
from kerncheck.errors import OutOfRange, UsageError
from kerncheck.formats import Array, Format, format_of, widen
from kerncheck.integrations.tosa.mlir import Type
from kerncheck.integrations.tosa.program import Function, Program
from kerncheck.integrations.tosa.steps import Definition, Step
from kerncheck.ops.base.blocks import BLOCK
from kerncheck.ops.tosa.support import COMPOUND, MXINT8

Tensor = Array | tuple[Array, Array]
"""An array, or for a block-scaled type, its elements and their scales."""

Apply = Callable[..., Any]
"""Takes the name of one of kerncheck's operators, and its arguments."""


class Call(NamedTuple):
    op: str
    arguments: dict[str, Any]


def format_of_element(element: str) -> Format:
    element = COMPOUND.get(element, element)
    return format_of({MXINT8: "mxint8", "i1": "bool", "index": "i64"}.get(element, element))


def by_reference(op: str, arguments: Mapping[str, Any]) -> Any:
    return ops.find(op).reference(**arguments)


def by_kernel(op: str, arguments: Mapping[str, Any]) -> Any:
    from kerncheck.kernels import KERNELS

    return KERNELS[op](**arguments)


def execute(
    program: Program, function: Function, inputs: Sequence[Tensor], apply: Apply = by_kernel
) -> dict[Definition, Tensor]:
    """Runs the steps in order. The result has at least every value that the function returns."""
    values = dict(zip(function.arguments, inputs, strict=True))
    for at, (argument, given) in enumerate(values.items()):
        require_fit(f"input {at}", given, argument.type)
    last_reader = {it: step for step in function.steps for it in step.operands.values()}
    for step in function.steps:
        try:
            results = _results(step, values, apply)
            for (role, value), result in zip(step.results.items(), results, strict=True):
                require_fit(role, result, value.type)
                values[value] = result
        except UsageError as error:
            kind = OutOfRange if isinstance(error, IndexError) else UsageError
            place = program.diagnostic_at(step.operation, "")
            raise kind(
                f"{program.source.name}:{place.line}: {step.operation.name}: {error}"
            ) from None
        for value in {*step.operands.values()} if apply is by_kernel else ():
            if last_reader[value] is step and value not in function.returned:
                del values[value]
    return values


def require_fit(name: str, tensor: Tensor, type: Type | None) -> None:
    if type is None or not type.is_tensor:
        return
    if isinstance(tensor, tuple) != (type.element in COMPOUND):
        expected = "its elements and their scales" if type.element in COMPOUND else "one array"
        raise UsageError(f"{name} is {type}; expected {expected}")
    array = tensor[0] if isinstance(tensor, tuple) else tensor
    shape = array.shape if type.shape is None else type.shape
    fits = len(shape) == array.ndim and all(
        it in (None, n) for it, n in zip(shape, array.shape, strict=True)
    )
    if not fits or array.dtype != format_of_element(type.element).dtype:
        raise UsageError(f"{name} is {format_of(array)}{list(array.shape)}; expected {type}")


def _results(step: Step, values: Mapping[Definition, Tensor], apply: Apply) -> Sequence[Tensor]:
    if dense := step.results.get("out", Definition(None, None)).constant:
        scales = dense.scales()
        return [
            dense.array() if scales is None else (dense.array(), _shaped(scales, dense.array()))
        ]
    call = call_of(step, values, apply)
    result = apply(*call)
    has_scales = isinstance(values[next(iter(step.operands.values()))], tuple)
    if step.name == "matmul_t" or (step.name == "cast" and has_scales):
        return [format_of_element(step.types["out"].element).round(result)]
    if step.name in ("gather", "scatter") and has_scales:
        return [(result, apply(*call_of(step, values, apply, part=1)))]
    return result if len(step.results) > 1 else [result]


def _shaped(scales: Array, elements: Array) -> Array:
    shape = (*elements.shape[:-1], elements.shape[-1] // BLOCK)
    return scales.reshape(shape) if scales.size > 1 else np.broadcast_to(scales.ravel()[0], shape)


def call_of(step: Step, values: Mapping[Definition, Tensor], apply: Apply, part: int = 0) -> Call:
    """The kerncheck operator that does a step's work, with its arguments.

    On block-scaled types, `cast` and `matmul_t` map to the older `*_block_scaled` operators.
    """
    given: dict[str, Any] = {role: values[it] for role, it in step.operands.items()}
    for role in step.spelling.signature.constants if step.spelling else ():
        numbers = given[role].ravel().tolist()
        given[role] = numbers[0] if role == "row_count" and len(numbers) == 1 else tuple(numbers)
    name, out = step.name, format_of_element(next(iter(step.results.values())).type.element)  # type: ignore[union-attr]
    if name == "row_gather_block_scaled" and "values" in given:
        name = "row_gather"
    if name == "row_gather" and isinstance(given["values"], tuple):
        data, scale = given.pop("values")
        name, given = "row_gather_block_scaled", {"data": data, "scale": scale, **given}
    elif name in ("gather", "scatter"):
        given = {role: it[part] if isinstance(it, tuple) else it for role, it in given.items()}
    elif name == "cast" and isinstance(given["input"], tuple):
        (data, scale), wide = given["input"], out.name if out.bits > 8 else "f32"
        name, given = "cast_from_block_scaled", {"data": data, "scale": scale, "dtype": wide}
    elif name in ("cast", "cast_to_block_scaled"):
        name, given = "cast_to_block_scaled", given | {"format": out.name}
    elif name == "cast_from_block_scaled":
        given["dtype"] = out.name
    elif name == "matmul_t":
        return _product(given["a"], given["b"], apply)
    return Call(f"tosa.{name}", given)


def _product(a: Tensor, b: Tensor, apply: Apply) -> Call:
    if isinstance(a, tuple) and isinstance(b, tuple) and a[0].dtype == b[0].dtype:
        names = ("a_data", "a_scale", "b_data", "b_scale")
        return Call("tosa.matmul_t_block_scaled", dict(zip(names, (*a, *b), strict=True)))
    left, right = (
        apply("mx_dequantize", {"data": factor[0], "scale": factor[1], "dtype": "f64"})
        if isinstance(factor, tuple)
        else widen(factor)
        for factor in (a, b)
    )
    return Call("matmul", {"a": left, "b": right.mT, "dtype": "f32"})
