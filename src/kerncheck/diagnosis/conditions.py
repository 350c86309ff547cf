"""Conditions that a failure may depend on, as values. `reports/conditions.py` words them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from kerncheck.cases.call import result_size
from kerncheck.cases.case import Case
from kerncheck.cases.dims import is_pow2, next_pow2
from kerncheck.cases.values import INDEX_PATTERNS
from kerncheck.engine.results import Result
from kerncheck.frozen import Frozen
from kerncheck.ops.base.op import Op
from kerncheck.ops.base.structure import Fact

Subject = Literal[
    "state", "layout", "tuning", "values", "size", "format", "config", "form", "index"
]


@dataclass(frozen=True)
class Condition(ABC):
    contrast: Result | None = field(default=None, kw_only=True, compare=False, repr=False)
    """A passing case close to the smallest failure, of which the condition does not hold."""

    @property
    @abstractmethod
    def subject(self) -> Subject: ...

    @abstractmethod
    def holds(self, result: Result) -> bool: ...

    def undo(self, case: Case) -> Case | None:
        """The case, changed so that the condition no longer holds, or `None`."""
        return None

    @property
    def topic(self) -> Hashable:
        """Equal for two conditions on the same thing, such as one dimension."""
        return type(self)

    @property
    def edge(self) -> int:
        """The size at which the kernel's behaviour changes, or 0."""
        return 0

    @property
    def is_excludable(self) -> bool:
        """Whether an option can leave out the cases of which it holds."""
        return False


@dataclass(frozen=True)
class Stateful(Condition):
    """The failure depends on earlier calls. No case alone predicts it, so this holds of all."""

    needs: Literal["first call", "one earlier call", "several calls", "earlier calls or luck"]
    subject = "state"

    def holds(self, result: Result) -> bool:
        return True


@dataclass(frozen=True)
class Intermittent(Condition):
    """One case failed in only some of its runs."""

    failed: int
    runs: int
    subject = "state"

    def holds(self, result: Result) -> bool:
        return True


@dataclass(frozen=True)
class LaidOut(Condition):
    """One of the operands has one of the layouts. An empty tuple stands for any."""

    operands: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    subject = "layout"
    is_excludable = True

    def holds(self, result: Result) -> bool:
        return any(
            name in (self.operands or [name]) and layout in (self.layouts or [layout])
            for name, layout in result.case.layouts.items()
        )

    def undo(self, case: Case) -> Case:
        return replace(case, layouts=Frozen())


@dataclass(frozen=True)
class Strided(LaidOut):
    """As `LaidOut`, where the layout changes the strides at the case's sizes."""

    def holds(self, result: Result) -> bool:
        return not result.strided.isdisjoint(self.operands)


@dataclass(frozen=True)
class Autotuned(Condition):
    """The autotuner benchmarks its configs before the call, in place of being given one."""

    subject = "tuning"

    def holds(self, result: Result) -> bool:
        return result.case.config is None

    def undo(self, case: Case) -> Case:
        return replace(case, config=0)


@dataclass(frozen=True)
class ConfigIn(Condition):
    configs: tuple[int | None, ...]
    """That of the smallest failure comes first."""
    settings: Frozen[object]
    """Those in which the first differs from the contrast's config."""
    implementation: str = ""
    """The name of the first, if the configs are a library's implementations."""
    subject = "config"

    def holds(self, result: Result) -> bool:
        return result.case.config in self.configs

    def undo(self, case: Case) -> Case | None:
        return replace(case, config=self.contrast.case.config) if self.contrast else None


@dataclass(frozen=True)
class ValuesAre(Condition):
    pattern: str

    @property
    def subject(self) -> Subject:
        return "index" if self.pattern in INDEX_PATTERNS else "values"

    def holds(self, result: Result) -> bool:
        return result.case.values == self.pattern

    def undo(self, case: Case) -> Case:
        return replace(case, values="normal")


@dataclass(frozen=True)
class FormatIn(Condition):
    failing: tuple[str, ...]
    passing: tuple[str, ...] = ()
    subject = "format"

    def holds(self, result: Result) -> bool:
        return result.case.format in self.failing

    def undo(self, case: Case) -> Case | None:
        return replace(case, format=self.passing[0]) if self.passing else None

    @property
    def is_excludable(self) -> bool:
        return bool(self.passing)


@dataclass(frozen=True)
class IndexFormatIs(Condition):
    format: str
    subject = "index"

    def holds(self, result: Result) -> bool:
        return result.case.index_format == self.format

    def undo(self, case: Case) -> Case | None:
        other = self.contrast
        return replace(case, index_format=other.case.index_format) if other else None


@dataclass(frozen=True)
class IndicesAre(Condition):
    fact: Fact
    subject = "index"

    def holds(self, result: Result) -> bool:
        return self.fact in result.index_facts


@dataclass(frozen=True)
class Dim:
    name: str

    def of(self, result: Result) -> int:
        return result.case.sizes.get(self.name, 1)


@dataclass(frozen=True)
class AxisLength:
    """As `x.shape[dim]`: one size to the kernel, though its dimension varies with the form."""

    operand: str
    attribute: str
    """If it is empty, the axis is `default`."""
    default: object

    def of(self, result: Result) -> int:
        shape = result.case.shapes.get(self.operand)
        axis = result.case.attrs.get(self.attribute, self.default)
        return shape[axis % len(shape)] if shape and isinstance(axis, int) else 1


@dataclass(frozen=True)
class OutputSize:
    op: Op = field(compare=False, repr=False)

    def of(self, result: Result) -> int:
        return result_size(self.op, result.case)


@dataclass(frozen=True)
class Rows:
    """The product of all of an operand's axes but the last, as a row-wise kernel's grid is."""

    operand: str

    def of(self, result: Result) -> int:
        return math.prod(result.case.shapes.get(self.operand, ())[:-1])


Size = Dim | AxisLength | OutputSize | Rows


@dataclass(frozen=True)
class SizeCondition(Condition):
    size: Size
    subject = "size"

    @property
    def topic(self) -> Hashable:
        return self.size


@dataclass(frozen=True)
class Above(SizeCondition):
    bound: int

    def holds(self, result: Result) -> bool:
        return self.size.of(result) > self.bound

    @property
    def edge(self) -> int:
        return self.bound


@dataclass(frozen=True)
class Exceeds(SizeCondition):
    """As when a mask is made from the wrong size."""

    other: Size

    def holds(self, result: Result) -> bool:
        return self.size.of(result) > self.other.of(result)

    def undo(self, case: Case) -> Case:
        return levelled(case)


@dataclass(frozen=True)
class Equals(SizeCondition):
    """The size is `value`, or leaves that remainder if `modulo` is given."""

    value: int
    undone_by: str
    """The dimension that `undo` lengthens."""
    modulo: int = 0

    def holds(self, result: Result) -> bool:
        size = self.size.of(result)
        return (size % self.modulo if self.modulo else size) == self.value

    def undo(self, case: Case) -> Case:
        return lengthened(case, self.undone_by)


@dataclass(frozen=True)
class NotMultiple(Condition):
    """One of the sizes is not a multiple of its step."""

    steps: tuple[tuple[Size, int], ...]
    subject = "size"

    def holds(self, result: Result) -> bool:
        return any(size.of(result) % step for size, step in self.steps)

    def undo(self, case: Case) -> Case:
        steps = {size.name: step for size, step in self.steps if isinstance(size, Dim)}
        # A size that is no dimension is rounded by rounding all those that it may come from.
        dims = self.contrast.case.sizes if self.contrast else case.sizes
        return rounded_up(case, steps or dict.fromkeys(dims, self.steps[0][1]))

    @property
    def topic(self) -> Hashable:
        return self.steps[0][0]

    @property
    def edge(self) -> int:
        """Without a contrast, a step only happens to divide the sizes that passed."""
        return max(step for _, step in self.steps) if self.contrast else 0

    @property
    def is_excludable(self) -> bool:
        return all(isinstance(size, Dim) for size, _ in self.steps)


@dataclass(frozen=True)
class NotPowerOfTwo(Condition):
    """One of the dimensions is not a power of two."""

    dims: tuple[str, ...]
    subject = "size"
    is_excludable = True

    def holds(self, result: Result) -> bool:
        return not all(is_pow2(Dim(dim).of(result)) for dim in self.dims)

    def undo(self, case: Case) -> Case:
        return case.resized(
            {dim: next_pow2(n) for dim, n in case.sizes.items() if dim in self.dims}
        )

    @property
    def topic(self) -> Hashable:
        return Dim(self.dims[0]) if len(self.dims) == 1 else self.dims


@dataclass(frozen=True)
class ForSomeValues(Condition):
    """A size at which rare values first turned up. It marks no edge in the kernel."""

    condition: Condition
    subject = "size"

    def holds(self, result: Result) -> bool:
        return self.condition.holds(result)

    def undo(self, case: Case) -> Case | None:
        return self.condition.undo(case)

    @property
    def topic(self) -> Hashable:
        return self.condition.topic


def levelled(case: Case) -> Case:
    """With every dimension as long as the longest."""
    return case.resized(dict.fromkeys(case.sizes, max(case.sizes.values(), default=1)))


def lengthened(case: Case, dim: str) -> Case:
    if dim not in case.sizes:
        return case
    return case.resized({dim: case.sizes[dim] + case.form.multiples[dim]})


def rounded_up(case: Case, steps: Mapping[str, int]) -> Case:
    sizes = case.sizes.items()
    return case.resized({dim: n + -n % steps[dim] for dim, n in sizes if dim in steps})
