"""Runs the kernels that a program registers for torch's own operators on CUDA, as FlagGems does."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from kerncheck._compat.arguments import tensors_among
from kerncheck._compat.torch import op_overload, op_schema
from kerncheck.emulation.fake_cuda.streams import DEVICE
from kerncheck.emulation.fake_cuda.tensors import CudaTensors
from kerncheck.tracing.patches import Patches


class Overrides(threading.local):
    """Each is registered for the CPU too, where it serves the calls that a card would have run."""

    are_any = False
    _is_on_gpu = False

    def install(self, patches: Patches, tensors: CudaTensors) -> None:
        register: Callable[..., None] = torch.library.Library.impl
        fall_back = op_overload.value.redispatch

        def impl(
            library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any
        ) -> None:
            register(library, op_name, fn, dispatch_key, **options)
            if library.ns == "aten" and (dispatch_key or library.dispatch_key) == "CUDA":
                name = op_name if isinstance(op_name, str) else op_name.name()
                body = tensors.resumed()(fn)
                self._add(library, name.removeprefix("aten::"), body, options.get("with_keyset"))

        def redispatch(op: Any, /, *args: Any, **kwargs: Any) -> Any:
            """With this, such a kernel falls back on torch's own. No mode sees the call."""
            on_cpu = {"device": torch.device("cpu")} if kwargs.get("device") == DEVICE else {}
            return fall_back(op, *args, **kwargs | on_cpu)

        patches.set(torch.library.Library, "impl", impl)
        patches.set(op_overload.value, "redispatch", redispatch)

    @contextmanager
    def running(self, is_on_gpu: bool) -> Iterator[None]:
        """Around a call of torch's, for the operators that it leads to."""
        outer, self._is_on_gpu = self._is_on_gpu, is_on_gpu
        try:
            yield
        finally:
            self._is_on_gpu = outer

    def _add(self, library: Any, name: str, body: Callable[..., Any], takes_keys: object) -> None:
        try:
            usual = torch.library.get_kernel(f"aten::{name}", "CPU")
        except RuntimeError:  # Only CUDA has the operator, or this torch lacks it.
            usual = None

        def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
            if usual and not self._is_on_gpu:
                return usual.call_boxed(keys, *_with_tensors(name, args), **kwargs)
            # A factory has nothing else to go by.
            if "device" in kwargs and not tensors_among(args):
                kwargs["device"] = DEVICE
            with self.running(False):
                return body(*[keys] * bool(takes_keys), *args, **kwargs)

        Overrides.are_any = True
        with warnings.catch_warnings(action="ignore"):
            library.m.impl(name, "CPU", kernel, True)


def _with_tensors(name: str, args: Sequence[Any]) -> list[Any]:
    """In `x / 2`, a Python kernel gets the 2 as a number, and torch's own needs a tensor."""
    operator, _, overload = name.partition(".")
    schema = op_schema.of(getattr(getattr(torch.ops.aten, operator), overload or "default"))
    other = next(iter(tensors_among(args)), 0)

    def as_tensor(number: complex) -> torch.Tensor:
        exact, result = torch.from_numpy(np.array(number)), torch.result_type(other, number)
        return exact if torch.result_type(other, exact) == result else exact.to(result)

    return [
        as_tensor(it) if isinstance(it, int | float | complex) and str(to.type) == "Tensor" else it
        for it, to in zip(args, schema.arguments, strict=False)
    ]
