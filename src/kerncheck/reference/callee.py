"""A user's reference, called as an operator's definition is."""

import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from kerncheck._compat.torch import no_dispatch_modes, no_function_modes
from kerncheck.emulation.fake_cuda.activation import fake_cuda
from kerncheck.emulation.fake_cuda.skip_reasons import skip_reason_for
from kerncheck.errors import UsageError
from kerncheck.formats import Array, as_numpy
from kerncheck.numerics.traced.recorder import escape
from kerncheck.ops.base.roles import Convention
from kerncheck.reference.in_numpy import InNumpy, as_tensors
from kerncheck.runners.binding import (
    Binding,
    Kernel,
    OpSignature,
    bind,
    is_module,
    name_of,
    parameters_of,
)
from kerncheck.runners.python.conventions import flattened, invoke
from kerncheck.runners.python.modules import CONSTANT_NOISE, state_of
from kerncheck.runners.python.trusted import running

MISUSE = TypeError, AttributeError
"""What comes of taking a tensor for an array, or an array for a tensor."""
RUNNING_STATISTICS = ("running_mean", "running_var")
"""The buffers of torch's norms, which training sets as it does parameters."""


@dataclass
class Callee:
    function: Kernel
    shares_state: bool = False
    """Whether a module's parameters and buffers are operands, for the kernel to get too."""
    compares_buffers: bool = True
    """Whether the buffers that it updates are outputs too."""
    needs_cuda: bool = False
    keys: tuple[object, ...] = ()
    """The keys of the dict that it last returned, if it returns one."""
    leaves_torch: bool = False
    """Whether its floats go to NumPy or into Python's lists."""
    _in_numpy: InNumpy | None = None
    _has_returned: bool = False
    _bindings: dict[tuple[str, ...], Binding] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            expected = "expected a function of tensors, or an instance of an nn.Module"
            raise UsageError(f"the reference is {self.function!r:.60}; {expected}")
        self.name = name_of(self.function).strip("<>").replace("lambda", "reference")
        self.parameters = parameters_of(self.function)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The reference's scalar defaults, which the kernel is given too."""
        values = {name: it.default for name, it in self.parameters.items()}
        return {name: it for name, it in values.items() if isinstance(it, int | float | str)}

    def state_paths(self, taken: Collection[str]) -> dict[str, str]:
        """An operand's name for each tensor of the module's state, with its path there."""
        names: dict[str, str] = {}
        for path in self.state:
            name = re.sub(r"\W|^(?=\d)", "_", path)
            while name in names or name in taken:
                name += "_"
            names[name] = path
        return names

    @cached_property
    def module_state(self) -> dict[str, Tensor]:
        return state_of(self.function) if isinstance(self.function, torch.nn.Module) else {}

    @property
    def state(self) -> dict[str, Tensor]:
        return self.module_state if self.shares_state else {}

    @cached_property
    def constant(self) -> list[str]:
        """Parameters that are all ones or zeros, which would hide a kernel that ignores them."""
        learnt = {
            path: tensor
            for path, tensor in self.state.items()
            if isinstance(tensor, torch.nn.Parameter) or path.endswith(RUNNING_STATISTICS)
        }
        return [
            path
            for path, tensor in learnt.items()
            if tensor.is_floating_point() and tensor.numel() > 1 and tensor.min() == tensor.max()
        ]

    @cached_property
    def weights(self) -> dict[str, Array]:
        random, weights = torch.Generator().manual_seed(0), {}
        for path, tensor in self.state.items():
            values = tensor.detach().cpu()
            if path in self.constant:
                noise = torch.rand(values.shape, generator=random, device="cpu") - CONSTANT_NOISE
                values = values + noise.to(values)
            weights[path] = as_numpy(values).copy()
        return weights

    @property
    def notes(self) -> tuple[str, ...]:
        paths = ", ".join(self.constant[:4]) + (" and others" if self.constant[4:] else "")
        return (f"constant parameters are given other values: {paths}",) if paths else ()

    def call(self, convention: Convention, arguments: Mapping[str, Any]) -> Any:
        with running(f"the reference {self.name}", arguments), self._setting():
            binding = self._binding(convention, arguments)
            if self.leaves_torch:
                escape()
            function = self._in_numpy or self.function
            results = invoke(function, binding, convention, arguments, [], self._keep_keys, True)
            return as_tensors(results) if self.leaves_torch else results

    def _keep_keys(self, result: object) -> None:
        self.keys = tuple(result) if isinstance(result, Mapping) else ()

    def first_call(self, convention: Convention, arguments: Mapping[str, Any]) -> list[Any]:
        """A first call, which learns what the reference needs and gives all that it returns."""
        call = self._watched if self._has_returned else self._in_either_library
        try:
            results = call(convention, arguments)
            self._has_returned = True
            return flattened(results)
        except Exception as error:
            if (
                self.needs_cuda
                or isinstance(error, UsageError)
                or not skip_reason_for(error, False)
            ):
                raise
        self.needs_cuda = True
        return self.first_call(convention, arguments)

    def _watched(self, convention: Convention, arguments: Mapping[str, Any]) -> Any:
        with _Escapes(self):
            results = self.call(convention, arguments)
        return as_tensors(results) if self.leaves_torch else results

    def _in_either_library(self, convention: Convention, arguments: Mapping[str, Any]) -> Any:
        """Tensors come first. Arrays follow if it hands tensors to NumPy, or misuses them."""
        if is_module(self.function):
            return self._watched(convention, arguments)
        with no_dispatch_modes(), no_function_modes():
            views = [as_numpy(it) for it in arguments.values() if isinstance(it, Tensor)]
        saved = [it.copy() for it in views]

        def again(in_numpy: InNumpy | None) -> Any:
            for view, values in zip(views, saved, strict=True):
                view[...] = values
            self._in_numpy, self.leaves_torch = in_numpy, True
            return self._watched(convention, arguments)

        try:
            results = self._watched(convention, arguments)
        except Exception as error:
            is_misuse = isinstance(error, (*MISUSE, ValueError))
            if isinstance(error, UsageError) or not (is_misuse or self.leaves_torch):
                raise
            left_before = self.leaves_torch
            try:
                return again(InNumpy(self.function))
            except Exception as other:
                self._in_numpy, self.leaves_torch = None, left_before
                raise (error if isinstance(other, MISUSE) else other) from None
        if not self.leaves_torch:
            return results
        with suppress(Exception):
            return again(InNumpy(self.function))
        return again(None)

    def _binding(self, convention: Convention, arguments: Mapping[str, Any]) -> Binding:
        names = tuple(name for name in arguments if "." not in name)
        if names not in self._bindings:
            scalars = frozenset(n for n in names if not isinstance(arguments[n], Tensor))
            op_signature = OpSignature(
                "the inputs", names, (), scalars, frozenset(), (), None, convention
            )
            self._bindings[names] = bind(self.function, op_signature)
        return self._bindings[names]

    @contextmanager
    def _setting(self) -> Iterator[None]:
        """New tensors must be on the CPU, and attention must go by steps that can be recorded."""
        with ExitStack() as stack:
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            fast_path = torch.backends.mha
            stack.callback(fast_path.set_fastpath_enabled, fast_path.get_fastpath_enabled())
            fast_path.set_fastpath_enabled(False)
            if self.needs_cuda:
                stack.enter_context(fake_cuda())
            yield


class _Escapes(TorchFunctionMode):
    def __init__(self, callee: Callee) -> None:
        self._callee = callee

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.__array__, Tensor.tolist) and args[0].is_floating_point():
            self._callee.leaves_torch = True
            escape()
        return func(*args, **(kwargs or {}))


def signature(required: Collection[str], defaults: Mapping[str, Any]) -> inspect.Signature:
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    values = dict.fromkeys(required, empty) | {
        n: v for n, v in defaults.items() if n not in required
    }
    return inspect.Signature([inspect.Parameter(n, kind, default=it) for n, it in values.items()])
