"""An operand in guarded memory, and what a kernel did to it."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerncheck.cases.call import Call, Operand
from kerncheck.cases.memory import Arena, bits, is_skipped, poison
from kerncheck.formats import FORMATS, Array
from kerncheck.tracing.trace import Fault


@dataclass
class GuardedTensor:
    operand: Operand
    arena: Arena
    tensor: Any
    """What the kernel gets."""

    def fits(self, other: Operand) -> bool:
        mine = self.operand
        is_alike = (mine.format, mine.shape) == (other.format, other.shape)
        return is_alike and mine.geometry == other.geometry and other.values is not None

    def shares_memory(self, result: Any) -> bool:
        if isinstance(self.tensor, np.ndarray) or isinstance(result, np.ndarray | np.generic):
            return bool(np.may_share_memory(result, self.arena.storage))
        start = self.tensor.untyped_storage().data_ptr()
        return bool(0 <= result.data_ptr() - start < self.arena.storage.nbytes)

    @property
    def is_written(self) -> bool:
        """Whether any element differs from what the kernel was given."""
        if (values := self.operand.values) is None:
            return bool((bits(self.arena.array) != self.arena.filler).any())
        return bool(len(self.arena.changed(values)))

    def check(self, name: str, may_change: bool, has_marks: bool = False) -> list[Fault]:
        """What the kernel wrote that it should not have: in the red zones, or in an input."""
        faults = []
        if where := self.arena.red_zone_write():
            faults.append(Fault("out-of-bounds", f"writes {where} `{name}`"))
        values: Array | None = self.operand.values
        if values is None or may_change:
            return faults
        if tuple(self.tensor.shape) != values.shape:
            message = f"reshapes its input `{name}` to {list(self.tensor.shape)}"
            faults.append(Fault("input-modified", message))
        elif len(changed := self._changed(values, has_marks)):
            message = (
                f"changes {len(changed)} of the {values.size} elements of its input `{name}`, "
                f"first {name}{changed[0].tolist()}"
            )
            faults.append(Fault("input-modified", message))
        return faults

    def _changed(self, values: Array, has_marks: bool) -> Array:
        """A skipped program might have stored what was there already."""
        changed = self.arena.changed(values)
        if has_marks and changed.size:
            return changed[~is_skipped(self.arena.array[tuple(changed.T)])]
        return changed


def arena_for(operand: Operand, is_shape_only: bool = False) -> Arena:
    """Poisoned, with none of the operand's values in it yet."""
    fmt = FORMATS[operand.format]
    filler = poison(fmt, "unwritten" if operand.role == "out" else "padding")
    # An index that is read from the padding must give a wrong value, not a wild read.
    filler = 0 if operand.role == "index" else filler
    return Arena(fmt, operand.shape, operand.geometry, None if is_shape_only else filler)


def shared_arenas(call: Call) -> dict[str, Arena]:
    """For the operands that are views of one buffer."""
    arenas: dict[str, Arena] = {}
    for names in call.shared:
        views = [
            (FORMATS[it.format], it.shape, it.geometry)
            for it in map(call.operands.__getitem__, names)
        ]
        arenas |= zip(names, Arena.sharing(views, poison(views[0][0], "padding")), strict=True)
    return arenas


def may_change(call: Call, written: Collection[str]) -> set[str]:
    """The operands that a kernel may write to, and those that have elements in common with one."""
    pairs = (pair for names in call.shared for pair in itertools.permutations(names, 2))
    arenas = shared_arenas(call) if written else {}
    return {*written} | {
        name
        for name, other in pairs
        if other in written and np.shares_memory(arenas[name].array, arenas[other].array)
    }


def arena_holding(operand: Operand) -> Arena:
    arena = arena_for(operand)
    if operand.values is not None:
        arena.write(operand.values)
    return arena
