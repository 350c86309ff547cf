"""Keeps a case's sizes to those at which its structured operands have valid values."""

from collections.abc import Callable, Iterator

from kerncheck.cases.case import Case
from kerncheck.ops.base.form import Axis
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.structure import Structure

DOUBLINGS = 24

Nearest = Callable[[str, int], int]
"""Gives the size of a dimension that is allowed in place of another."""


def all_fit(op: Op, case: Case) -> bool:
    return all(it.fits(case.shapes[name], case.sizes) for name, it in op.structures.items())


def fitted(op: Op, case: Case, nearest: Nearest) -> Case:
    """With one dimension changed for each operand that needs it, as K distinct slots need K."""
    for name, structure in op.structures.items():
        if not structure.fits(case.shapes[name], case.sizes):
            changes = _changes(structure, name, case)
            cases = (case.resized({dim: nearest(dim, size)}) for dim, size in changes)
            case = next((it for it in cases if structure.fits(it.shapes[name], it.sizes)), case)
    return case


def _changes(structure: Structure, name: str, case: Case) -> Iterator[tuple[str, int]]:
    """Growth comes first, since a long axis is what a case was planned for."""
    bound, sizes = structure.axis, case.sizes
    least, most = structure.sizes_for(case.shapes[name])
    own = own_dims(case, name)
    if bound.size(sizes) < least:
        yield from ((dim, bound.solved(dim, int(least), sizes)) for dim in bound.dims)
        yield from ((dim, sizes[dim] >> it) for it in range(1, DOUBLINGS) for dim in own)
    elif most == 0:
        yield from ((dim, 0) for dim in bound.dims)
    else:
        yield from ((dim, sizes[dim] << it) for it in range(1, DOUBLINGS) for dim in own)
        yield from ((dim, sizes[dim] >> it) for it in range(1, DOUBLINGS) for dim in bound.dims)


def own_dims(case: Case, operand: str) -> list[str]:
    return [dim for text in case.form.axes[operand] for dim in Axis.parse(text).dims]


def shrunk(op: Op, case: Case) -> Iterator[Case]:
    """Cases in which a structured operand refers to less."""
    for name, structure in op.structures.items():
        bound = structure.axis
        for size in structure.shrunk(case.shapes[name], bound.size(case.sizes)):
            for dim in bound.dims:
                if 0 < (smaller := bound.solved(dim, size, case.sizes)) < case.sizes[dim]:
                    yield case.resized({dim: smaller})
