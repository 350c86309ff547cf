"""The inputs of a reference that the kernel draws for itself."""

import numpy as np

from kerncheck.errors import UsageError, require_known
from kerncheck.frozen import Frozen
from kerncheck.numerics.traced import Traced
from kerncheck.numerics.traced.with_draws import WithDraws, with_mask
from kerncheck.ops.base.roles import Convention
from kerncheck.reference.partial_op import PartialOp, Sizes


def accuracy_for(partial: PartialOp, sizes: Sizes, convention: Convention) -> Traced:
    draws = {name: it.distribution for name, it in partial.tensors.items() if it.distribution}
    if not draws:
        return Traced()
    scalars = [*(partial.inputs.keys() - partial.tensors.keys()), *partial.callee.defaults]
    for name, it in draws.items():
        require_known(f"rate of {name}:", sorted(scalars), *filter(None, [it.scalar]))
    returned = convention.returned_draws
    for place, name in enumerate(it for it in draws if it not in returned):
        if place or not _shows_in_the_result(partial, sizes, name):
            raise UsageError(
                f"{name} cannot be read from the first result, element by element; expected the "
                f"kernel to return it last, and the input to say so with '; returned'"
            )
    positions = {name: at for at, name in enumerate(returned, convention.returned - len(returned))}
    return WithDraws(draws=Frozen(draws), positions=Frozen(positions))


def _shows_in_the_result(partial: PartialOp, sizes: Sizes, name: str) -> bool:
    args = partial.arguments(sizes)
    mask = np.random.default_rng(0).random(args[name].shape) < 0.5
    kept, dropped, mixed = (
        with_mask(partial.everything, args, name, it)[0] for it in (True, False, mask)
    )
    is_alike = kept.shape == dropped.shape == mixed.shape == mask.shape
    return is_alike and np.allclose(mixed, np.where(mask, kept, dropped), equal_nan=True)
