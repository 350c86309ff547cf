"""KernelBench's problems: a `Model`, with `get_inputs` and `get_init_inputs`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from kerncheck._compat.torch import EagerMode, op_schema, tree_leaves, tree_map_only
from kerncheck.errors import OutsideDomain, UsageError
from kerncheck.formats import Array, as_numpy, is_tensor
from kerncheck.frozen import Frozen
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.roles import Draw
from kerncheck.reference import dimensions, domain, examples
from kerncheck.reference.callee import Callee
from kerncheck.reference.derive import Derived, finished, partial_op_of
from kerncheck.reference.partial_op import PartialOp, Sizes
from kerncheck.reference.trials import bounded_trial
from kerncheck.runners.python.as_if_cuda import as_if_cuda
from kerncheck.runners.python.loading import seed_weights
from kerncheck.runners.python.sparse_weights import is_sparse
from kerncheck.runners.python.trusted import load_trusted, running
from kerncheck.runners.python.weights import Weights, built, lent
from kerncheck.tracing.blame import blame

MOST_WEIGHTS, LEAST_SIZE = 1 << 17, 32
"""Of a model that is scaled down."""
MOST_FULL_SIZE_WORK = 1 << 24
"""Of the case that is nearest to the problem's own shapes, beyond what a small one costs."""
TRIAL_BATCH = 2
MOST_NAMED = 4

Mapped = Mapping[int, int]
"""From a size in the problem to the one that stands for it."""


class Problem(NamedTuple):
    derived: Derived
    init: list[Any]
    """The arguments with which to construct a solution."""
    is_training: bool


@dataclass
class _Model(Callee):
    lent: Mapping[str, str] = field(default_factory=dict)
    """The weights that are operands, each with its path in the solution."""

    @property
    def state(self) -> dict[str, Tensor]:
        return {path: it for path, it in self.module_state.items() if path in self.lent}


def read_problem(
    path: str, solution: Callable[[list[Any]], Weights], scales: bool, backward: bool
) -> Problem:
    """`solution` gives the weights of one that is constructed with the given arguments."""
    model, get_inputs, get_init_inputs = (
        load_trusted(f"{path}:{name}") for name in ("Model", "get_inputs", "get_init_inputs")
    )
    seed_weights()
    init = list(_ask(get_init_inputs, {}))
    refusal = None
    for mapped in _reductions(model, init) if scales else [{}]:
        scaled = _resized(init, mapped)
        try:
            with running("the problem's Model"):
                module, weights = built(model, scaled)
                # As in KernelBench it is in training mode, unless dropout would make it random.
                module.train(
                    not any("Dropout" in type(it).__name__ and it.p for it in module.modules())
                )
        except UsageError as error:
            refusal = error
            continue
        own = solution(scaled)
        callee = _Model(
            module, shares_state=True, compares_buffers=False, lent=lent(weights, own, backward)
        )
        try:
            derived = _derived(callee, get_inputs, scaled, mapped)
        except UsageError as error:
            refusal = error
            continue
        op = replace(derived.op, notes=(*derived.op.notes, *_unlent(weights, own, callee.lent)))
        return Problem(replace(derived, op=op), scaled, module.training)
    raise UsageError(f"{path}: {refusal}")


def _unlent(weights: Weights, solution: Weights, lent: Mapping[str, str]) -> Iterator[str]:
    paths = [path for path, it in weights.items() if path not in lent and it != solution.get(path)]
    if paths := [path for path in paths if weights[path].is_parameter]:
        named = ", ".join(paths[:MOST_NAMED]) + " and others" * (len(paths) > MOST_NAMED)
        yield f"not lent, so the solution must build them alike from the same seed: {named}"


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


def _derived(
    callee: _Model, get_inputs: Callable[[], Any], init: list[Any], mapped: Mapped
) -> Derived:
    maker = _Maker(mapped={}, device="meta")
    meta_inputs = examples.named(callee, list(_ask(get_inputs, maker)))
    inputs, sizes, formats = examples.inputs_like(meta_inputs)
    plain = {name for name, it in meta_inputs.items() if any(it is drawn for drawn in maker.plain)}
    partial = partial_op_of(callee, inputs, formats)
    structured = frozenset(partial.tensors.keys() - plain)

    def resized(case: Sizes) -> list[Any]:
        return list(_ask(get_inputs, _Maker({**mapped, **{sizes[d]: case[d] for d in sizes}})))

    def own_values(draw: Draw) -> Mapping[str, Array]:
        """An input that the problem builds, such as a triangular one, is built as it says."""
        if not structured:
            return {}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(draw.rng.integers(1 << 31))
            made = dict(
                zip(meta_inputs, resized(partial.forms[0].match(draw.shapes) or {}), strict=True)
            )
        if any(made[name].shape != draw.shapes[name] for name in structured):
            raise OutsideDomain("get_inputs cannot make these shapes")
        return {name: as_numpy(made[name]) for name in structured}

    hints: Sizes = {dim: mapped.get(size, size) for dim, size in sizes.items()}
    partial = replace(partial, formats=partial.formats[:1], own_values=own_values)
    if structured:
        partial, small = _small_sizes(partial, hints)
    else:
        partial, hints = dimensions.with_own_batch(partial, hints)
        own = {size for it in callee.module_state.values() for size in it.shape}
        own |= {it for it in tree_leaves(init) if type(it) is int}
        suspects = [dim for dim, size in hints.items() if size in own]
        partial, hints, small = dimensions.with_fixed_apart(partial, hints, suspects, _small_sizes)
    derived = finished(partial, small)
    op = replace(derived.op, limits={**_bounds(partial, derived.op, hints), **derived.op.limits})
    largest = _affordable(partial, op, hints)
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
    assert op.convention
    paths = {name: callee.lent[path] for name, path in op.module_state.items()}
    caveats = {
        "a scaled-down model": mapped,
        "sparse weights": any(map(is_sparse, callee.module_state.values())),
        "eval mode": not cast(Any, callee.function).training,
    }
    op = replace(
        op,
        convention=replace(op.convention, structured=structured, module_state=Frozen(paths)),
        notes=(*op.notes, *notes),
        real_sizes=hints,
        caveats=tuple(it for it in caveats if caveats[it]),
    )
    return replace(derived, op=op, example=partial.arguments(largest))


def _small_sizes(partial: PartialOp, hints: Sizes) -> tuple[PartialOp, Sizes]:
    """A small batch is tried first, so that other axes can keep the size that they need."""
    if batch := _batch(partial):
        with suppress(UsageError):
            small = {**hints, batch: min(hints[batch], TRIAL_BATCH)}
            return domain.first_sizes(partial, small, trusts_hints=False)
    return domain.first_sizes(partial, hints, trusts_hints=False)


def _bounds(partial: PartialOp, op: Op, own: Sizes) -> dict[str, str]:
    """The least sizes that windows and strides leave, so that no case is spent below them."""
    small, bounds = op.known_sizes, {}
    for dim in (it for it in small if it not in op.limits):
        # A network that ends in a linear layer takes its own image, and few others.
        if small[dim] == own[dim] > LEAST_SIZE and not dimensions.can_double(partial, small, dim):
            bounds[dim] = str(own[dim])
        elif (least := domain.least_size(partial, small, dim)) > 1:
            bounds[dim] = f"{least}.."
    return bounds


def _batch(partial: PartialOp) -> str:
    return next(iter(next(iter(partial.forms[0].dims_of.values()))), "")


def _affordable(partial: PartialOp, op: Op, sizes: Sizes) -> Sizes:
    """The nearest sizes that can be run: the batch gives way first, and then the longest axis."""
    assert op.cost
    small, batch = op.known_sizes, _batch(partial)
    while op.cost(sizes) > MOST_FULL_SIZE_WORK + op.cost(small):
        free = [
            d for d, n in sizes.items() if n > small[d] and not op.limits.get(d, "").isdecimal()
        ]
        if not free:
            return small
        dim = batch if batch in free else max(free, key=sizes.__getitem__)
        sizes = {**sizes, dim: max(sizes[dim] // 2, small[dim])}
    return sizes if sizes == small or bounded_trial(partial, sizes) else small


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
