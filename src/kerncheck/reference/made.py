"""Inputs from a user's function, whose parameters are the dimensions."""

import inspect
import math
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kerncheck._compat.torch import tree_leaves
from kerncheck.cases.dims import Dim
from kerncheck.errors import OutsideDomain, UsageError
from kerncheck.formats import as_numpy, format_of, is_tensor, torch_dtype
from kerncheck.frozen import Frozen
from kerncheck.ops.base.roles import Made
from kerncheck.reference import examples
from kerncheck.reference.callee import Callee
from kerncheck.reference.inputs import Input
from kerncheck.reference.partial_op import Sizes
from kerncheck.runners.binding import name_of, parameters_of
from kerncheck.runners.python.as_if_cuda import as_if_cuda
from kerncheck.runners.python.trusted import running
from kerncheck.tracing.blame import blame

SIDES = 8, 4, 16, 32, 64, 128, 2, 1
GROWTH, SEEDS = 4, range(3)
_QUERIES = {"__get__", "size", "dim", "numel", "stride", "__len__"}
_CASTS = {"to", "cuda", "cpu", "half", "bfloat16", "float", "contiguous", "requires_grad_"}


@dataclass
class MakeInputs:
    function: Callable[..., Any]
    callee: Callee
    limits: Mapping[str, object]
    """The user's, by dimension."""
    kinds: dict[str, int | None] = field(default_factory=dict)
    """The arguments that every call must give, each with its rank if it is a tensor."""

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(f"make_inputs is {self.function!r:.60}; expected a function of sizes")
        self.name, parameters = name_of(self.function), parameters_of(self.function)
        self.takes_dtype = "dtype" in parameters
        self.dims = tuple(
            name
            for name, it in parameters.items()
            if name != "dtype" and (it.default is inspect.Parameter.empty or name in self.limits)
        )
        self._cached = lru_cache(maxsize=2)(self._made)

    def __call__(self, sizes: Sizes, fmt: str, seed: int) -> Made:
        made = self._cached(Frozen(sizes), fmt, seed)
        if self.kinds and _kinds(made.arguments) != self.kinds:
            raise OutsideDomain(f"{self.name} gives other arguments or ranks than it first did")
        return made

    def call(self, sizes: Sizes, fmt: str, seed: int) -> tuple[dict[str, Any], list[Tensor]]:
        """The arguments as they are returned, and the tensors that are plain normal samples."""
        typed = {"dtype": torch_dtype(format_of(fmt))} if self.takes_dtype else {}
        with (
            running(f"make_inputs {self.name}"),
            _seeded(seed),
            as_if_cuda(),
            _Normals() as normals,
        ):
            try:
                result = self.function(**sizes, **typed)
            except Exception as error:
                raise OutsideDomain(f"{self.name} raises {blame(error)}") from None
        return examples.named(self.callee, result), normals.plain

    def _made(self, sizes: Sizes, fmt: str, seed: int) -> Made:
        named, plain = self.call(sizes, fmt, seed)
        flat = examples.flat(named)
        names = [name for name, it in flat.items() if any(it is other for other in plain)]
        alone = frozenset(n for n in names if sum(it is flat[n] for it in flat.values()) == 1)
        return Made(
            {
                n: as_numpy(it) if is_tensor(it) else Input.among(n, [it]).choices[0]
                for n, it in flat.items()
            },
            alone,
        )

    def candidates(self) -> Iterator[Sizes]:
        limits = {
            it: Dim.of(it, self.limits.get(it, self.limits.get("all", Dim()))) for it in self.dims
        }
        return ({dim: limits[dim].nearest(side) for dim in self.dims} for side in SIDES)

    def described(self, sizes: Sizes, fmt: str) -> tuple[dict[str, Input], Sizes, list[str]]:
        """The inputs with estimates for axes, the dimensions that must stay, and their format."""
        self.kinds = {}
        inputs, _, floats = examples.inputs_like(self.call(sizes, fmt, 0)[0])
        floats = [fmt] if self.takes_dtype else floats
        first = self(sizes, fmt, 0).arguments
        self.kinds, pinned = _kinds(first), {}
        usual, grown = self._samples(sizes, fmt), {}
        for dim, size in sizes.items():
            grown[dim] = self._samples({**sizes, dim: GROWTH * size}, fmt)
            with suppress(OutsideDomain):
                larger = self._cached(Frozen({**sizes, dim: GROWTH * size}), fmt, 0)
                if _kinds(larger.arguments) != self.kinds:
                    pinned[dim] = size
        for name, rank in self.kinds.items():
            if rank is not None:
                axes = " ".join(_estimate(name, at, sizes, usual, grown) for at in range(rank))
                own = format_of(first[name]).name
                changes = {"axes": axes, "format": None if own in floats else own}
                inputs[name] = replace(inputs[name], **changes, range=None, also=None)  # type: ignore[arg-type]
            elif any(it[name] != first[name] for some in (usual, *grown.values()) for it in some):
                inputs[name] = replace(inputs[name], choices=())
        return inputs, pinned, floats

    def _samples(self, sizes: Sizes, fmt: str) -> list[Mapping[str, Any]]:
        """With shapes in place of tensors."""
        samples: list[Mapping[str, Any]] = []
        for seed in SEEDS:
            with suppress(OutsideDomain):
                made = self(sizes, fmt, seed).arguments
                samples.append({n: it.shape if is_tensor(it) else it for n, it in made.items()})
        return samples


def _kinds(arguments: Mapping[str, Any]) -> dict[str, int | None]:
    return {name: it.ndim if is_tensor(it) else None for name, it in arguments.items()}


def _estimate(
    name: str,
    axis: int,
    sizes: Sizes,
    usual: list[Mapping[str, Any]],
    grown: Mapping[str, list[Mapping[str, Any]]],
) -> str:
    """The axis as a multiple of a product of dimensions, by how it grows with each."""

    def mean(samples: list[Mapping[str, Any]]) -> float:
        return max(sum(it[name][axis] for it in samples) / len(samples), 1)

    growths = {dim: mean(it) / mean(usual) for dim, it in grown.items() if it}
    powers = {dim: round(math.log(it, GROWTH) + 0.01) for dim, it in growths.items()}
    dims = [dim for dim, power in powers.items() for _ in range(power)]
    if not dims:
        return str(math.ceil(mean(usual)))
    factor = mean(usual) / math.prod(sizes[dim] for dim in dims)
    return "*".join(dims if 1 <= factor < 1.5 else [f"{factor:.6f}", *dims])


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The generators of Python, NumPy and torch, whose states are put back afterwards."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


class _Normals(TorchFunctionMode):
    """Keeps the results of `randn` from which nothing else is computed."""

    def __init__(self) -> None:
        super().__init__()
        self.plain: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if name in _QUERIES and not is_tensor(result):
            return result
        used = {id(it) for it in tree_leaves((args, kwargs))} if name != "randn_like" else set()
        is_cast = name in _CASTS and any(it is args[0] for it in self.plain)
        self.plain = [it for it in self.plain if id(it) not in used]
        if (name in ("randn", "randn_like") or is_cast) and result.is_floating_point():
            self.plain.append(result)
        return result
