"""Makes a `CheckSpec` ready to run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kerncheck.cases.call import calls_of, work
from kerncheck.cases.plan import MODEST_WORK
from kerncheck.cases.space import SearchSpace
from kerncheck.emulation.targets import targeting
from kerncheck.engine.check import Check
from kerncheck.engine.discovery import small_case
from kerncheck.errors import UsageError, is_installed, require_extra
from kerncheck.numerics.compare.comparison import compare
from kerncheck.ops import OPS, is_built_in
from kerncheck.ops.base.assessment import assess
from kerncheck.runners.binding import OpSignature
from kerncheck.runners.runner import CallOptions
from kerncheck.spec.check_spec import CheckSpec
from kerncheck.spec.stored import subject_of
from kerncheck.spec.user_files import UserFiles


def resolve(spec: CheckSpec, saved_attrs: Mapping[str, Any] | None = None) -> Check:
    """Loads the oracle and the example, and builds the search space. The kernel is left unopened.

    A replay plans nothing, and gives the attributes that its saved call has fixed.
    """
    if len(targets := spec.by_target) > 1:
        raise UsageError(f"target has {len(targets)} names; expected one")
    (target,) = targets
    options, files = spec.options, UserFiles(spec.options.timeout, target)
    warm_up(with_torch=needs_torch(spec))
    with targeting(target):  # These files may hold the kernel too.
        narrowing = options.narrowing | {"example": files.example(options.example)}
        oracle = spec.oracle.load(narrowing | {"backward": options.backward}, spec.kernel, files)
    op = oracle.op
    if options.backward:
        require_extra("torch")
        from kerncheck.reference.gradients import with_backward

        op = with_backward(op)
    if saved_attrs is None:
        space = spec.kernel.search_space(op, {**narrowing, **oracle.narrowing})
    else:
        space = SearchSpace(op, op.forms, (), attrs=saved_attrs)
    signature = OpSignature.of(op, frozenset(space.attrs))
    calling = CallOptions.of(signature, options.arrays, "cpu" if target else options.device)
    calling = replace(calling, init=oracle.init, is_training=oracle.is_training, target=target)
    if calling.arrays == "torch":
        require_extra("torch")
    return Check(
        space,
        options,
        partial(spec.kernel.open, space, calling, options.timeout),
        subject_of(spec, space, oracle.source, files.locate(spec["kernel"])),
        spec.kernel.groups,
        frozenset(files.imported),
    )


def needs_torch(spec: CheckSpec) -> bool:
    """For judging, whatever the kernel uses."""
    op = OPS.get(spec["op"]) if isinstance(spec["op"], str) else None
    is_traced = op is not None and op.accuracy.takes_torch
    return spec.oracle.NEEDS_TORCH or spec.options.backward or is_traced


def warm_up(with_torch: bool) -> None:
    """Loads what judging needs while the fork server is loading too, rather than after it."""
    if with_torch and is_installed("torch"):
        import kerncheck.reference.describe  # noqa: F401
    compare(np.zeros(1, np.float32), np.zeros(1))


def warm_up_formats(check: Check) -> None:
    """Judges a built-in operator's own results, which loads the code for each format.

    The fork server is still loading then, and every job gets what is loaded by now.
    """
    space, op = check.space, check.space.op
    if not is_built_in(op):
        return
    with suppress(UsageError):  # The kernel may never be given this form.
        small = small_case(space, space.forms[0])
        for case in filter(space.admits, (replace(small, format=it) for it in space.formats)):
            if work(op, case) < MODEST_WORK:
                arguments = calls_of(op, case, with_out=False)[-1].arguments
                assess(op, op.evaluate(arguments), arguments, check.precision)
