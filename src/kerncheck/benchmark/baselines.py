"""What a user's kernel is timed against."""

import inspect
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from kerncheck.benchmark.timing import Baseline
from kerncheck.kernels import KERNELS
from kerncheck.ops import is_built_in
from kerncheck.ops.base.op import Op


def baselines_of(op: Op) -> list[Baseline]:
    baselines = []
    if is_built_in(op) and op.name in KERNELS:
        baselines.append(Baseline("kc.kernels", KERNELS[op.name], takes_out=True))
    if find_spec("torch"):
        from kerncheck.benchmark.eager import EAGER

        own = op.torch_definition
        if function := EAGER.get(op.name, own) if is_built_in(op) else own:
            baselines.append(Baseline("torch", _declining(op, function), needs_torch=True))
    return baselines


def _declining(op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `function` to raise `NotImplementedError` for an argument that it cannot take."""
    takes = inspect.signature(function).parameters.keys()

    def call(**arguments: Any) -> Any:
        for name in arguments.keys() - takes:
            value, default = arguments.pop(name), op.defaults.get(name)
            if type(value) is not type(default) or value != default:
                raise NotImplementedError(name)
        return function(**arguments)

    return call
