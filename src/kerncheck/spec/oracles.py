"""The kinds of oracle, which says what a kernel should compute. Imports wait for `load`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from kerncheck.errors import UsageError, require_extra
from kerncheck.options import option

if TYPE_CHECKING:
    from kerncheck.ops.base.op import Op
    from kerncheck.reference.derive import Derived
    from kerncheck.spec.kernels import Kernel
    from kerncheck.spec.user_files import UserFiles
    from kerncheck.storage.bundle import Reference


@dataclass(frozen=True)
class Loaded:
    """An oracle as an operator."""

    op: Op
    source: str | Reference | None
    """Where a replay finds it again, unless it is built in."""
    narrowing: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of `SearchSpace.of` that it settles itself."""
    init: Sequence[object] | None = None
    """If the kernel is a module's class, the arguments with which to construct it."""
    is_training: bool = True


@dataclass(frozen=True, kw_only=True)
class Oracle:
    """A subclass is chosen by giving the option that its `KEY` names."""

    KEY: ClassVar[str]
    NEEDS_TORCH: ClassVar[bool] = False

    def load(self, narrowing: Mapping[str, Any], kernel: Kernel, files: UserFiles) -> Loaded:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Operator(Oracle):
    KEY = "op"

    op: str | Op = option(
        None,
        "One of `kerncheck ops`, or your own as FILE.py:NAME.",
        "NAME",
        expected='one operator, such as "softmax"',
        see="operators.md",
    )

    def load(self, narrowing: Mapping[str, Any], kernel: Kernel, files: UserFiles) -> Loaded:
        from kerncheck.ops import OPS

        op = files.op(self.op)
        return Loaded(op, None if OPS.get(op.name) is op else files.locate(self.op))


@dataclass(frozen=True, kw_only=True)
class TorchReference(Oracle):
    KEY, NEEDS_TORCH = "reference", True

    reference: str | Callable[..., Any] = option(
        None, "Or PyTorch code that says what is right.", "FILE.py:FUNC", see="references.md"
    )
    make_inputs: str | Callable[..., Any] | None = option(
        None,
        "A function whose parameters are the dimensions, and which returns the arguments.",
        "FILE.py:FUNC",
        see="structured.md#any-other-inputs",
    )
    shares_state: bool | None = None
    """Whether the kernel gets a module's parameters. By default, the kernel's own tell."""

    def load(self, narrowing: Mapping[str, Any], kernel: Kernel, files: UserFiles) -> Loaded:
        require_extra("torch")
        from kerncheck.reference.callee import Callee
        from kerncheck.reference.describe import derive

        function, shares_state = files.reference(self.reference), self.shares_state
        if shares_state is None:
            shares_state = files.takes_state(getattr(kernel, "kernel", None), function)
        used = {it: narrowing.get(it) for it in ("inputs", "example", "attrs", "dims", "dtypes")}
        make = files.reference(self.make_inputs)
        derived = derive(Callee(function, shares_state), make_inputs=make, **used)
        stored = _stored(derived, files.locate(self.reference), shares_state=shares_state)
        return Loaded(derived.op, stored, _narrowing(derived))


@dataclass(frozen=True, kw_only=True)
class KernelBench(Oracle):
    KEY, NEEDS_TORCH = "kernelbench", True

    kernelbench: str = option(
        None,
        "Or a KernelBench problem, whose solution is FILE.py.",
        "PROBLEM.py",
        see="kernelbench.md",
    )
    full_size: bool = option(False, "Keep the model's own sizes with `backward` too.")
    is_scaled: bool = False
    """Whether the model is scaled down in any case, as it was for a finding that is replayed."""

    def load(self, narrowing: Mapping[str, Any], kernel: Kernel, files: UserFiles) -> Loaded:
        require_extra("torch")
        from kerncheck.integrations.kernelbench import read_problem

        files.reference(f"{self.kernelbench}:Model")
        if own := [it for it in ("inputs", "example", "attrs") if narrowing.get(it)]:
            raise UsageError(f"{own[0]} is given, but a KernelBench problem has its own")
        path = str(Path(self.kernelbench).resolve())
        scales = self.is_scaled or (narrowing["backward"] and not self.full_size)
        solution = partial(files.weights, getattr(kernel, "kernel", None))
        derived, init, is_training = read_problem(path, solution, scales, narrowing["backward"])
        stored = _stored(derived, path, is_kernelbench=True, is_full_size=not scales)
        return Loaded(derived.op, stored, _narrowing(derived), init, is_training)


@dataclass(frozen=True, kw_only=True)
class TosaFunction(Oracle):
    KEY = "mlir"

    mlir: str = option(
        None,
        "Or a TOSA function, at its shapes.",
        "FILE.mlir[:NAME]",
        see="tosa.md#checking-a-kernel",
    )

    @property
    def file(self) -> str:
        return re.sub(r":@?[\w.$]+\Z", "", str(self.mlir))

    def load(self, narrowing: Mapping[str, Any], kernel: Kernel, files: UserFiles) -> Loaded:
        from kerncheck.integrations.tosa.api import runnable
        from kerncheck.integrations.tosa.operator import operator_of

        name = str(self.mlir).removeprefix(self.file)[1:] or None
        op = operator_of(*runnable(Path(self.file).absolute(), name))
        if narrowing.get("dtypes") is not None:
            raise UsageError(f"dtypes is given, but the types of @{op.name} are fixed")
        return Loaded(op, str(Path(self.mlir).absolute()), {"dtypes": op.formats})


ORACLES: tuple[type[Oracle], ...] = (Operator, TorchReference, KernelBench, TosaFunction)


def _narrowing(derived: Derived) -> dict[str, Any]:
    return {"inputs": None, "example": derived.example, "attrs": derived.attrs}


def _stored(derived: Derived, source: str | None, **kind: bool) -> Reference:
    from kerncheck.reference.inputs import written
    from kerncheck.storage.bundle import Reference

    op, inputs = derived.op, written(derived.inputs)
    return Reference(source, inputs, dict(op.known_sizes), list(op.formats), **kind)
