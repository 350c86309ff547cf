"""A test case: a small value from which every tensor is derived."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from kerncheck.frozen import Frozen
from kerncheck.ops.base.form import Attribute, Form, Shape
from kerncheck.ops.base.roles import GRAD_OUTPUT

SHAPE_ONLY = "blank"
"""In place of a pattern of values: the tensors are huge, and are neither filled nor judged. Reports
store it under this name."""
EXAMPLE = "values from the example"
AS_GIVEN = "the example's own values and strides"
"""In place of a pattern of values: the user's call as it is."""


@dataclass(frozen=True)
class Case:
    form: Form
    sizes: Frozen[int]
    format: str
    index_format: str = "i64"
    layouts: Frozen[str] = field(default_factory=Frozen)
    """Only the operands that are not plainly contiguous are listed."""
    values: str = "normal"
    config: int | None = 0
    """Which autotune config is forced. With `None`, the autotuner runs as it would on a GPU."""
    seed: int = 0
    before: "Case | None" = None
    """A call that is made just before this one."""
    multiprocessors: int | None = None
    """How many the emulated card reports, if fewer than it has."""
    is_sampled: bool = False
    """Whether a launch that is too large runs only some programs, whose elements are judged."""

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return self.form.shapes(self.sizes)

    @cached_property
    def attrs(self) -> Mapping[str, Attribute]:
        return self.form.attrs_at(self.sizes)

    @property
    def is_empty(self) -> bool:
        return 0 in self.sizes.values()

    def to_dict(self) -> dict[str, object]:
        return {
            "shapes": {name: list(shape) for name, shape in self.shapes.items()},
            "sizes": dict(self.sizes),
            "attrs": dict(self.attrs),
            "format": self.format,
            "index_format": self.index_format,
            "layouts": dict(self.layouts),
            "values": self.values,
            "config": self.config,
            "seed": self.seed,
            "before": self.before and self.before.to_dict(),
            "is_sampled": self.is_sampled,
        }

    def resized(self, sizes: Mapping[str, int]) -> "Case":
        """This case at other sizes. The call before it follows, in the dimensions that they
        share."""
        before = self.before
        if before:
            shared = {d: n for d, n in sizes.items() if before.sizes.get(d) == self.sizes[d]}
            before = before.resized(shared)
        return replace(self, sizes=Frozen({**self.sizes, **sizes}), before=before)

    def laid_out(self, layouts: Mapping[str, str]) -> "Case":
        merged = {**self.layouts, **layouts}
        kept = {name: layout for name, layout in merged.items() if layout != "contiguous"}
        return replace(self, layouts=Frozen(kept))

    def reformed(self, form: Form, sizes: Mapping[str, int]) -> "Case":
        """This case in another form, with the sizes and layouts that apply there."""
        operands = (*form.axes, "out", GRAD_OUTPUT)
        layouts = {name: layout for name, layout in self.layouts.items() if name in operands}
        kept = Frozen({dim: sizes[dim] for dim in form.dims})
        return replace(self, form=form, sizes=kept, layouts=Frozen(layouts))
