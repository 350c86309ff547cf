"""The functions that users call."""

import inspect
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kerncheck.errors import UsageError, require_extra
from kerncheck.formats import as_numpy
from kerncheck.numerics.precision import Precision
from kerncheck.ops import find
from kerncheck.ops.base import verification
from kerncheck.ops.base.op import Op
from kerncheck.reports.report import Report
from kerncheck.runners.binding import Kernel
from kerncheck.runners.python.conventions import flattened
from kerncheck.spec.check_spec import OPTIONS, CheckSpec
from kerncheck.spec.perform import report_of


def check(kernel: Kernel | str | None = None, op: Op | str | None = None, **options: Any) -> Report:
    """Find the smallest inputs on which a kernel departs from an operator or a reference.

        kc.check(my_softmax, op="softmax", dtypes="f16", dims={"N": "pow2"}).assert_passed()
        kc.check("fused.py:swiglu", reference=swiglu, inputs={"gate": "M N", "up": "M N"})
        kc.check(command="./board {case}", op="abs", ssh="board")

    A function runs in this process, and one that is given by name in a worker. Wherever an option
    takes `FILE.py:NAME`, it takes the object itself too. A mistake raises `UsageError`.

    Args:
    """
    first, *others = CheckSpec.of({"kernel": kernel, "op": op, **options}).builds
    if others:
        raise UsageError(f"build has {len(others) + 1} commands; expected one, for one report")
    report = report_of(first)
    if report.interrupted:
        print(report)
        raise KeyboardInterrupt
    return report


def _describe_options() -> None:
    """For `help(kc.check)`, and for completion in a notebook."""
    *leading, _ = inspect.signature(check).parameters.values()
    others = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, (_, default) in OPTIONS.items()
        if name not in ("kernel", "op")
    ]
    check.__signature__ = inspect.Signature([*leading, *others])  # type: ignore[attr-defined]
    lines = (f"{name}: {option.help}" for name, (option, _) in OPTIONS.items())
    wrapped = (
        textwrap.fill(it, 92, initial_indent=" " * 4, subsequent_indent=" " * 8) for it in lines
    )
    check.__doc__ = "\n".join([inspect.cleandoc(check.__doc__ or ""), *wrapped])


_describe_options()


def verify(
    out: object,
    op: Op | str | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    reference: Kernel | None = None,
    precision: str | Iterable[str] | None = None,
    slack: float | Mapping[str, float] | None = None,
) -> verification.Verification:
    """Judge an output that you already have, within the budget that its arguments give.

        assert kc.verify(my_hadamard(x, 0.5), op="hadamard", args=(x,), kwargs={"scale": 0.5})

    Args:
        out: The output, or a tuple of them, as NumPy arrays or torch tensors.
        op: The operator that it is a result of.
        args: The positional arguments of the call that gave it.
        kwargs: Its keyword arguments.
        reference: In place of `op`, PyTorch code that says what is right.
        precision: Declares looser arithmetic, such as "tf32".
        slack: Multiplies the rounding budget of every output, or of those named.
    """
    if (op is None) == (reference is None):
        found = "there is nothing to check against" if op is None else "op and reference are given"
        raise UsageError(f"{found}; expected one of op, reference")
    args = args if isinstance(args, tuple | list) else [args]
    if reference is None:
        op = find(op)
        arguments = op.bind(args, kwargs or {})
    else:
        require_extra("torch")
        from kerncheck.reference.single import of_call

        op, arguments = of_call(reference, args, kwargs or {})
        out = op.packed(flattened(out, op.convention.keys if op.convention else ()) or [None])
    is_several = len(op.outputs) > 1
    if is_several and not (isinstance(out, tuple | list) and len(out) == len(op.outputs)):
        raise UsageError(f"out is a {type(out).__name__}; expected ({', '.join(op.outputs)})")
    return verification.verify(
        list(map(as_numpy, op.each(out))), op, arguments, Precision.of(precision, slack)
    )
