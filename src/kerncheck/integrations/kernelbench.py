"""KernelBench's problems: a `Model`, with `get_inputs` and `get_init_inputs`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kerncheck._compat.torch import EagerMode, op_schema, tree_leaves, tree_map_only
from kerncheck.errors import OutsideDomain, UsageError
from kerncheck.formats import Array, as_numpy, is_tensor
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.roles import Draw
from kerncheck.reference import dimensions, domain, examples
from kerncheck.reference.callee import Callee
from kerncheck.reference.derive import Derived, finished, partial_op_of
from kerncheck.reference.partial_op import PartialOp, Sizes
from kerncheck.runners.python.as_if_cuda import as_if_cuda
from kerncheck.runners.python.loading import construct
from kerncheck.runners.python.trusted import load_trusted, running
from kerncheck.tracing.blame import blame

MOST_WEIGHTS, LEAST_SIZE = 1 << 17, 32
MOST_FULL_SIZE_WORK = 1 << 24
"""Of the case that is nearest to the problem's own shapes."""

Mapped = Mapping[int, int]
"""From a size in the problem to the one that stands for it."""


class Problem(NamedTuple):
    derived: Derived
    init: list[Any]
    """The arguments with which to construct a solution."""
    is_training: bool


def read_problem(path: str, full_size: bool) -> Problem:
    model, get_inputs, get_init_inputs = (
        load_trusted(f"{path}:{name}") for name in ("Model", "get_inputs", "get_init_inputs")
    )
    init = list(_ask(get_init_inputs, {}))
    refusal = None
    for mapped in [{}] if full_size else _reductions(model, init):
        scaled = _resized(init, mapped)
        try:
            with running("the problem's Model"):
                module = construct(model, scaled)
                # As in KernelBench it is in training mode, unless dropout would make it random.
                module.train(
                    not any("Dropout" in type(it).__name__ and it.p for it in module.modules())
                )
            return Problem(_derived(module, get_inputs, mapped), scaled, module.training)
        except UsageError as error:
            refusal = error
    raise UsageError(f"{path}: {refusal}")


def _reductions(model: type, init: list[Any]) -> Iterator[Mapped]:
    """Ways to scale the model down, from the one that is just small enough back to none."""
    steps: list[Mapped] = [{}]
    sizes = {it for it in tree_leaves(init) if type(it) is int and it >= 2 * LEAST_SIZE}
    while True:
        mapped = steps[-1]
        try:
            with running("the problem's Model"), torch.device("meta"):
                module = model(*_resized(init, mapped))
            if sum(it.numel() for it in module.parameters()) <= MOST_WEIGHTS:
                break
        except Exception:  # It is told, if it matters, when the model is made in earnest.
            pass
        smaller = {size: _halved(mapped.get(size, size)) for size in sizes}
        if all(mapped.get(size, size) == it for size, it in smaller.items()):
            break
        steps.append(smaller)
    return reversed(steps)


def _resized(values: Any, mapped: Mapped) -> Any:
    return tree_map_only(int, lambda size: mapped.get(size, size), values)


def _halved(size: int) -> int:
    """A size that is odd stays so, as a kernel's tail depends on that."""
    if size < 2 * LEAST_SIZE or (size % 2 and size < 8 * LEAST_SIZE):
        return size
    return size // 2 | size % 2


def _derived(module: Any, get_inputs: Callable[[], Any], mapped: Mapped) -> Derived:
    callee, maker = Callee(module, shares_state=True), _Maker(mapped={}, device="meta")
    meta_inputs = examples.named(callee, list(_ask(get_inputs, maker)))
    inputs, sizes, formats = examples.inputs_like(meta_inputs)
    plain = {name for name, it in meta_inputs.items() if any(it is drawn for drawn in maker.plain)}
    partial = partial_op_of(callee, inputs, formats)
    built = frozenset(partial.tensors.keys() - plain)

    def resized(case: Sizes) -> list[Any]:
        return list(_ask(get_inputs, _Maker({**mapped, **{sizes[d]: case[d] for d in sizes}})))

    def own_values(draw: Draw) -> Mapping[str, Array]:
        """An input that the problem builds, such as a triangular one, is built as it says."""
        if not built:
            return {}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(draw.rng.integers(1 << 31))
            made = dict(
                zip(meta_inputs, resized(partial.forms[0].match(draw.shapes) or {}), strict=True)
            )
        if any(made[name].shape != draw.shapes[name] for name in built):
            raise OutsideDomain("get_inputs cannot make these shapes")
        return {name: as_numpy(made[name]) for name in built}

    hints: Sizes = {dim: mapped.get(size, size) for dim, size in sizes.items()}
    partial = replace(partial, formats=partial.formats[:1], own_values=own_values)
    partial, hints = (partial, hints) if built else dimensions.with_own_batch(partial, hints)
    derived = finished(*domain.first_sizes(partial, hints, trusts_hints=False))
    largest = _affordable(partial, derived.op, hints)
    example = partial.arguments(largest) if largest else None
    notes = [
        f"the model's size {old} is scaled down to {new}"
        for old, new in mapped.items()
        if old != new
    ]
    if notes:
        notes.append("a solution that has those sizes built in needs --full-size")
    if largest != hints or notes:
        shapes = (f"{name}{list(it.shape)}" for name, it in meta_inputs.items() if is_tensor(it))
        notes.append(f"the problem's own shapes are too large to try: {', '.join(shapes)}")
    assert derived.op.convention
    convention = replace(derived.op.convention, structured=built)
    op = replace(derived.op, convention=convention, notes=(*derived.op.notes, *notes))
    caveats = {"a scaled-down model": mapped, "eval mode": not module.training}
    op = replace(op, real_sizes=hints, caveats=tuple(it for it in caveats if caveats[it]))
    return replace(derived, op=op, example=example)


def _affordable(partial: PartialOp, op: Op, sizes: Sizes) -> Sizes | None:
    """The nearest sizes that can be run: the batch gives way first, and then the longest axis."""
    assert op.cost
    first = next(iter(partial.forms[0].dims_of.values()))
    while op.cost(sizes) > MOST_FULL_SIZE_WORK:
        free = [dim for dim in sizes if sizes[dim] > 3 and not op.limits.get(dim, "").isdecimal()]
        if not free:
            return None
        dim = first[0] if first[:1] and first[0] in free else max(free, key=sizes.__getitem__)
        sizes = {**sizes, dim: sizes[dim] // 2}
    return sizes if partial.trial(sizes) else None


def _ask(function: Callable[[], Any], maker: Any) -> Any:
    with running(f"the problem's {function.__name__}"):
        try:
            with as_if_cuda(), maker or _Maker({}):
                return function()
        except Exception as error:
            raise OutsideDomain(f"{function.__name__} raises {blame(error)}") from None


class _Maker(EagerMode):
    """Makes a problem's tensors at other sizes, or with no data."""

    def __init__(self, mapped: Mapped, device: str = "cpu") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.mapped, self.device = mapped, torch.device(device)
        self.plain: list[Tensor] = []
        """Those that are just random floats, for which any other values will do."""

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = dict(kwargs or {}), func.overloadpacket.__name__
        args = [
            _resized(arg, self.mapped)
            if parameter.name in ("size", "high", "n", "m", "end")
            else arg
            for arg, parameter in zip(args, op_schema.of(func).arguments, strict=False)
        ]
        if "device" in kwargs:
            kwargs["device"] = self.device
        result = func(*args, **kwargs)
        is_copy = name in ("_to_copy", "detach") and any(args[0] is it for it in self.plain)
        if op_schema.of(func).is_mutable:
            self.plain = [it for it in self.plain if it is not args[0]]
        elif (name in ("rand", "randn") or is_copy) and result.is_floating_point():
            self.plain.append(result)
        return result
