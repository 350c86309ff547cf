"""Matches an operator's arguments to a kernel's parameters."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter
from types import CodeType, ModuleType
from typing import Any

from kerncheck.errors import UsageError
from kerncheck.formats import format_of, torch_dtype
from kerncheck.frozen import Frozen
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.roles import Compound, Convention

Kernel = Callable[..., Any]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class OpSignature:
    """The names of the arguments that an operator has for a kernel."""

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    attributes: frozenset[str]
    fixed: frozenset[str]
    """Attributes that the user gave one value, so that the kernel may have it built in."""
    outputs: tuple[str, ...]
    compound: Compound | None
    convention: Convention | None = None

    @classmethod
    def of(cls, op: Op, fixed: frozenset[str] = frozenset()) -> "OpSignature":
        names = tuple(name for name in op.signature.parameters if name not in op.draws)
        required = tuple(name for name in names if name not in op.defaults)
        attributes = frozenset(names) - {*op.operands}
        details = op.outputs, op.compound, op.convention
        return cls(op.name, required, tuple(op.defaults), attributes, fixed, *details)

    def arguments(self, attrs: Mapping[str, Any], tensors: Mapping[str, Any]) -> dict[str, Any]:
        """The kernel's arguments: `out.values` and `out.indices` become one `out`, and so on."""
        arguments = {**attrs, **tensors}
        if several := [it for name in self.outputs if (it := f"out.{name}") in tensors]:
            arguments["out"] = tuple(map(arguments.pop, several))
        return self.compound.join(arguments) if self.compound else arguments


@dataclass(frozen=True)
class Binding:
    """Which of the operator's arguments the kernel takes, and how."""

    positional: tuple[str, ...]
    keywords: tuple[str, ...]
    without_default: frozenset[str]
    """The optional arguments, `out` among them, for which the kernel has no default."""
    module_state: tuple[str, ...] = ()
    """Operands that a module gets as its state."""
    takes_out: bool = False
    """Whether it has a parameter for a destination, which is none of the operator's."""
    convention: Convention | None = None
    """If some of the kernel's parameters take lists or types."""

    @property
    def names(self) -> tuple[str, ...]:
        lists = self.convention.lists if self.convention else Frozen[tuple[str, ...]]()
        own = (*self.positional, *self.keywords, *self.module_state)
        return tuple(it for name in own for it in lists.get(name, (name,)))

    def call(self, kernel: Kernel, arguments: Mapping[str, Any]) -> Any:
        return self.applied(kernel, arguments)()

    def applied(self, kernel: Kernel, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        arguments = as_passed(arguments, self.convention) if self.convention else arguments
        keywords = {
            name: arguments.get(name)
            for name in self.keywords
            if arguments.get(name) is not None or name in self.without_default
        }
        return functools.partial(kernel, *map(arguments.get, self.positional), **keywords)


def as_passed(arguments: Mapping[str, Any], convention: Convention) -> dict[str, Any]:
    """With new lists, which the callee may change, and torch's types in place of their names."""

    def as_list(value: object) -> object:
        return list(map(as_list, value)) if isinstance(value, tuple) else value

    passed = dict(arguments)
    for name, items in convention.lists.items():
        passed[name] = [passed.pop(it) for it in items]
    for name, kind in convention.types.items():
        if kind == "list":
            passed[name] = as_list(passed[name])
        elif isinstance(passed[name], str):
            passed[name] = torch_dtype(format_of(passed[name]))
    return passed


def bind(kernel: Kernel, op: OpSignature) -> Binding:
    """Matches by name where the names agree, and the rest by position."""
    if not (op.convention and (op.convention.lists or op.convention.types)):
        return _bind(kernel, op)
    owners = {item: name for name, items in op.convention.lists.items() for item in items}
    required = tuple(dict.fromkeys(owners.get(name, name) for name in op.required))
    return replace(_bind(kernel, replace(op, required=required)), convention=op.convention)


def _bind(kernel: Kernel, op: OpSignature) -> Binding:
    _refuse_bare_triton(kernel, op)
    if isinstance(kernel, type) and hasattr(kernel, "forward"):
        expected = ".apply" if hasattr(kernel, "backward") else "(...)"
        raise UsageError(f"the kernel is a class; expected {kernel.__name__}{expected}")
    if not callable(kernel):
        raise UsageError(f"the kernel is {kernel!r:.60}; expected a function")
    module_state = tuple(op.convention.module_state) if op.convention and is_module(kernel) else ()
    if module_state:
        required = tuple(name for name in op.required if name not in module_state)
        return replace(
            _bind(kernel, replace(op, required=required, convention=None)),
            module_state=module_state,
        )
    if not (signature := _signature(kernel)):
        # Another built-in may have a fixed attribute built in. torch's own never do.
        is_torchs = str(_origin(kernel)).partition(".")[0] == "torch"
        fixed = tuple(name for name in op.optional if name in op.fixed and is_torchs)
        return Binding(op.required, fixed, frozenset())
    parameters = parameters_of(kernel)
    slots = [name for name, p in parameters.items() if p.kind in _POSITIONAL]
    has_rest = any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values())

    takes_out = "out" not in op.required and not (op.convention and op.convention.gradients)
    optional = (*op.optional, "out") if takes_out else op.optional
    given = {name: name for name in optional if name in parameters}
    tensors = [name for name in op.required if name not in op.attributes]
    tensors_match = all(name in parameters for name in tensors)
    for name in op.required:
        if name in parameters and (tensors_match or name in op.attributes):
            given[name] = name
    unmatched = [name for name in op.required if name not in given]
    free = [name for name in slots if name not in given]
    if not has_rest and sum(parameters[n].default is Parameter.empty for n in free) < len(
        unmatched
    ):
        unmatched = [name for name in unmatched if name not in op.fixed]
    given.update(zip(free, unmatched, strict=False))
    rest = unmatched[len(free) :]

    problem = f"{name_of(kernel)}{_plain(signature)} cannot take the arguments of {_usage(op)}"
    if rest and not has_rest:
        hint = "; fix it with attrs if it is built in" if op.attributes & {*unmatched} else ""
        raise UsageError(f"{problem}: it has too few parameters for {', '.join(unmatched)}{hint}")
    for name, parameter in parameters.items():
        if name not in given and parameter.default is Parameter.empty:
            raise UsageError(f"{problem}: nothing would fill {name!r}")
    # Whatever could be passed by position under the kernel's own name for it, is.
    by_position = [
        n for n in slots if n in given and (given[n] != n or rest or _only(n, signature))
    ]
    leading = slots[: slots.index(by_position[-1]) + 1] if by_position else []
    without_default = {
        n for n in given if n not in op.required and parameters[n].default is Parameter.empty
    }
    return Binding(
        (*(given.get(name, name) for name in leading), *rest),
        tuple(name for name in given if name not in leading),
        frozenset(without_default),
        takes_out=takes_out and "out" in given,
    )


def _signature(kernel: Kernel) -> inspect.Signature | None:
    try:
        # A module's `__call__` takes anything; its `forward` has the real parameters.
        return inspect.signature(getattr(kernel, "forward", kernel))
    except ValueError:  # A built-in, such as `torch.matmul`.
        return None


def parameters_of(kernel: Kernel) -> dict[str, Parameter]:
    parameters = signature.parameters.values() if (signature := _signature(kernel)) else ()
    return {p.name: p for p in parameters if p.kind not in _VARIADIC}


def is_module(thing: object) -> bool:
    return hasattr(thing, "named_parameters") and not isinstance(thing, type)


def arity(function: Kernel) -> int:
    """How many of its parameters have no default."""
    return sum(it.default is it.empty for it in parameters_of(function).values())


def takes_state(kernel: Kernel, inputs: int) -> bool:
    """Whether a kernel gets the parameters of a reference that is a module with so many inputs."""
    return is_module(kernel) or arity(kernel) > inputs


def _only(name: str, signature: inspect.Signature) -> bool:
    return signature.parameters[name].kind is Parameter.POSITIONAL_ONLY


def _plain(signature: inspect.Signature) -> str:
    return f"({', '.join(signature.parameters)})"


def _usage(op: OpSignature) -> str:
    return f"{op.name}({', '.join([*op.required, *(f'[{name}]' for name in op.optional)])})"


def name_of(kernel: object) -> str:
    inner = kernel.func if isinstance(kernel, functools.partial) else kernel
    return str(getattr(inner, "__name__", type(inner).__name__))


def is_triton_kernel(thing: object) -> bool:
    return any(base.__name__ == "KernelInterface" for base in type(thing).__mro__)


def _refuse_bare_triton(kernel: object, op: OpSignature) -> None:
    if not is_triton_kernel(kernel):
        return
    while not inspect.isfunction(kernel) and hasattr(kernel, "fn"):
        kernel = kernel.fn
    name, first = name_of(kernel), op.required[0]
    raise UsageError(
        f"{name} is a bare @triton.jit function; check a launcher instead, such as: "
        f"def launch({', '.join(op.required)}): out = {first}.new_empty(...); "
        f"{name}[grid]({first}, out, ...); return out"
    )


def uses_torch(kernel: object) -> bool:
    """Whether the kernel, its closure or its module refers to torch or Triton."""
    inner: Any = kernel.func if isinstance(kernel, functools.partial) else kernel
    function = inspect.unwrap(inner if hasattr(inner, "__name__") else type(inner).__call__)
    cells = getattr(function, "__closure__", None) or ()
    things = [inner, function, *getattr(function, "__globals__", {}).values()]
    things += [cell.cell_contents for cell in cells if cell != type(cell)()]
    code = getattr(function, "__code__", None)
    imported = code.co_names if isinstance(code, CodeType) else ()
    packages = {str(origin).partition(".")[0] for origin in (*map(_origin, things), *imported)}
    return bool(packages & {"torch", "triton"})


def _origin(thing: object) -> object:
    if isinstance(thing, ModuleType):
        return thing.__name__
    return (
        thing.__module__
        if inspect.isroutine(thing) and hasattr(thing, "__module__")
        else type(thing).__module__
    )
