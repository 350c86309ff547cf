"""Between a `CheckSpec` and the way in which a finding's bundle records one."""

from pathlib import Path
from typing import Any

from kerncheck.cases.call import Call
from kerncheck.cases.space import SearchSpace
from kerncheck.errors import UsageError, require_extra
from kerncheck.numerics.precision import Precision
from kerncheck.options import Options, slack_factors
from kerncheck.spec.check_spec import CheckSpec, part_of
from kerncheck.spec.kernels import KERNELS, SharedLibrary
from kerncheck.spec.oracles import KernelBench, Operator, Oracle, TorchReference, TosaFunction
from kerncheck.storage.bundle import Bundle, Reference, Subject
from kerncheck.storage.commands import with_values


def subject_of(
    spec: CheckSpec, space: SearchSpace, oracle: str | Reference | None, kernel: str | None
) -> Subject:
    """All but what was found. `oracle` and `kernel` say where a replay finds those."""
    launch = spec.kernel.to_stored()
    if isinstance(spec.kernel, SharedLibrary):
        launch["device"] = str(spec.options.device or "cpu")
    return Subject(
        op=oracle if isinstance(oracle, str) else space.op.name,
        kernel=kernel,
        arrays="numpy",
        precision=str(Precision.of(spec.options.precision)),
        fixed_attrs=list(space.attrs),
        probe=None,
        kind="",
        summary="",
        reference=oracle if isinstance(oracle, Reference) else None,
        backward=spec.options.backward,
        launch=launch,
        slack=slack_factors(spec.options.slack),
    )


def spec_of(saved: Bundle, bundle: Path, changes: dict[str, Any]) -> CheckSpec:
    """`changes` may name another kernel, op, reference, device or target, and gives the timeout."""
    subject, changes = saved.subject, {n: it for n, it in changes.items() if it is not None}
    launch = dict(subject.launch)
    target = launch.pop("target", None)
    if changes.get("device", "cpu") == "cpu":
        changes.setdefault("target", target)
    elif "target" in changes:
        raise UsageError(f"--target is given with --device {changes['device']}; expected one")
    if other := changes.get("kernel"):  # It is called as it is: as Python, or by that prototype.
        is_native = "signature" in launch and not other.rpartition(":")[0].endswith(".py")
        launch = {key: it for key, it in launch.items() if is_native and key != "build"}
    values: dict[str, Any] = {"kernel": subject.kernel, **with_values(launch), **changes}
    kind = next((it for it in KERNELS if values.get(it.KEY)), None)
    if kind is None or (kind is SharedLibrary and not values["kernel"]):
        raise UsageError(f"{bundle} does not say where its kernel is; add --kernel FILE.py:FUNC")
    values |= {"backward": subject.backward, "arrays": None if other or launch else subject.arrays}
    if (known := subject.reference) and not known.is_kernelbench:
        values |= {"inputs": known.inputs, "dims": known.sizes, "dtypes": known.formats}
        values["example"] = _example(known, saved.calls[-1])
    oracle = _oracle(subject, bundle, changes)
    return CheckSpec(part_of(kind, values), oracle, part_of(Options, values))


def _example(known: Reference, call: Call) -> dict[str, Any] | None:
    """Inputs that were fixed, or came from a function, are described by the call alone."""
    require_extra("torch")
    from kerncheck.reference.inputs import parsed

    inputs = parsed(known.inputs)
    if any(it.is_fixed for it in inputs.values()):
        return {name: it for name, it in call.arguments.items() if name in inputs}
    return None


def _oracle(subject: Subject, bundle: Path, changes: dict[str, Any]) -> Oracle:
    op = changes.get("op", subject.op)
    if ".mlir" in Path(op).name:
        return TosaFunction(mlir=op)
    if (known := subject.reference) is None:
        return Operator(op=op)
    if (source := changes.get("reference", known.source)) is None:
        advice = "add --reference FILE.py:FUNC"
        raise UsageError(f"{bundle} does not say where its reference is; {advice}")
    if known.is_kernelbench:
        is_full = known.is_full_size
        return KernelBench(kernelbench=source, full_size=is_full, is_scaled=not is_full)
    return TorchReference(reference=source, shares_state=known.shares_state)
