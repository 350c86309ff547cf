"""Makes calls that involve a module's state, in-place operands or a backward pass."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kerncheck.formats import as_pairs
from kerncheck.ops.base.roles import Convention
from kerncheck.runners.binding import Binding, Kernel, is_module
from kerncheck.runners.python.outputs import contents
from kerncheck.tracing.trace import Stop


def invoke(
    function: Kernel,
    binding: Binding,
    convention: Convention,
    arguments: Mapping[str, Any],
    notes: list[str],
    after_forward: Callable[[object], None] = lambda result: None,
    is_reference: bool = False,
) -> Any:
    """Gives the outputs in the operator's order: one by itself, several as a tuple."""

    def forward(arguments: Mapping[str, Any]) -> list[Any]:
        callee = function
        tensor = next((it for it in arguments.values() if hasattr(it, "data_ptr")), None)
        if is_module(function) and tensor is not None:
            from kerncheck.runners.python.modules import device_of, with_state

            given = {
                convention.module_state[name]: arguments[name] for name in binding.module_state
            }
            callee = with_state(function, given, device_of(tensor))
        after_forward(result := binding.call(callee, arguments))
        draws = [arguments[it].clone() for it in convention.returned_draws if is_reference]
        return _outputs(flattened(result, convention.keys) + draws, convention, arguments)

    if convention.gradients:
        from kerncheck.runners.python.backward import with_gradients

        outputs = with_gradients(forward, convention, arguments, notes)
    else:
        outputs = forward(arguments)
    return tuple(outputs) if len(outputs) > 1 else next(iter(outputs), None)


class WrongReturn(Stop):
    """The kernel returns something else in the place of an operand that it has written."""


def _outputs(results: list[Any], convention: Convention, arguments: Mapping[str, Any]) -> list[Any]:
    """The tensors that are new, and then the operands that had to be written."""
    written = [arguments[name] for name in convention.written]
    if any(convention.echoed) and len(results) == len(convention.echoed):
        pairs = list(zip(convention.echoed, results, strict=True))
        for name, result in ((name, it) for name, it in pairs if name):
            if result is not arguments[name] and contents([result]) != contents([arguments[name]]):
                raise WrongReturn(f"returns something other than what `{name}` holds")
        return [result for name, result in pairs if not name] + written
    fresh = [it for it in results if not any(it is operand for operand in written)]
    if len(fresh) > convention.returned and written:
        fresh = fresh[: convention.returned]
    # A kernel may leave in an operand what the reference returns.
    spare = [arguments[it] for it in convention.in_place if it not in convention.written]
    return (fresh or spare[: convention.returned]) + written


def flattened(result: object, keys: Sequence[object] = ()) -> list[Any]:
    """A dict that has just these `keys` is read in their order."""
    if isinstance(result, Mapping):
        result = [result[key] for key in (keys if result.keys() == {*keys} else result)]
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in flattened(item)]
    return [] if result is None else [as_pairs(result)]
