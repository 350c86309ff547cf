"""A first pass that finds what the kernel accepts, so that the plan is not spent on refusals."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from kerncheck.cases.call import sampled_if_large, work
from kerncheck.cases.case import Case
from kerncheck.cases.dims import Dim, is_pow2
from kerncheck.cases.layouts import layout_of
from kerncheck.cases.plan import Supported, inner_dims, is_free
from kerncheck.cases.space import SearchSpace
from kerncheck.engine.budget import BYTES_PER_ELEMENT
from kerncheck.engine.case_run import tiles_of
from kerncheck.engine.case_runner import CaseRunner
from kerncheck.engine.results import Result
from kerncheck.frozen import Frozen
from kerncheck.ops.base.form import Form
from kerncheck.runners.runner import BatchRunner, KernelSignature

SMALL = (3, 5, 7, 2, 3)
"""Unlike each other, so that swapped axes show, and no multiple of any tile."""
ALIGNED = (16, 64, 128, 256)
WIDE = (1024, 4096)
HEAD_SIZES = (64, 128, 32, 16, 256, 96, 80, 512)
DOUBLINGS = 4
"""A kernel that takes a size doubled so often is taken to have no largest."""
MOST_CONFIGS = 64
GROWTH_SIZES, MOST_MEMORY = (4096, 8192, 16384, 32768), 200 << 20
"""Each size is tried while the memory beyond the tensors' own looks quadratic, up to the most."""
_RULED_OUT = "skipped", "declined"
"""A config may be too large for the target, or fail one of the kernel's static assertions."""

Sizings = Callable[[Case], Iterator[Case]]
"""From a form's small case, the cases to try."""


def discover(
    space: SearchSpace, kernel: KernelSignature, run: Callable[[Case], Result]
) -> Supported:
    return _Discovery(space, cache(run)).supported(kernel)


def memory_limits(space: SearchSpace, supported: Supported, runner: CaseRunner) -> dict[str, int]:
    """The sizes past which a kernel's memory soars, as it does with a dense N by N matrix."""
    longest: dict[str, int] = {}
    bases = {dim: base for base in reversed(supported.bases) for dim in base.sizes}
    is_remote = runner.runner.device != "cpu" or isinstance(runner.runner, BatchRunner)
    if is_remote or runner.budget.is_sampled:
        return longest
    for dim, base in bases.items():
        for size in GROWTH_SIZES:
            case = space.fit(base.resized({dim: size}))
            if runner.budget.objection(case) or not space.admits(case) or case.sizes[dim] < size:
                break
            extra = runner.memory_of(case) - 4 * BYTES_PER_ELEMENT * work(space.op, case)
            if extra > MOST_MEMORY:
                longest[dim] = case.sizes[dim]
            if not size * size // 2 < extra <= MOST_MEMORY:
                break
    return longest


def small_case(space: SearchSpace, form: Form) -> Case:
    dims = list(dict.fromkeys(dim for it in space.forms for dim in it.dims))
    sizes = {dim: SMALL[min(dims.index(dim), len(SMALL) - 1)] for dim in form.dims}
    case = Case(form, Frozen(sizes), space.formats[0], space.op.index_formats[0], seed=space.seed)
    return sampled_if_large(space.op, space.fit(case))


class _Discovery:
    def __init__(self, space: SearchSpace, run: Callable[[Case], Result]) -> None:
        self.space, self.run_as_given = space, run
        self.index_formats = space.op.index_formats[: None if space.op.indices else 1]

    def run(self, case: Case) -> Result:
        """With the first config that an autotuner would not skip."""
        if not self.space.admits(case):
            return Result(case, "untested")
        first = self.run_as_given(case)
        if first.outcome not in _RULED_OUT:
            return first
        tries = (self.run_as_given(replace(case, config=it)) for it in range(first.configs))
        return next((result for result in tries if result.outcome not in _RULED_OUT), first)

    def supported(self, kernel: KernelSignature) -> Supported:
        if self.space.example and not self.space.example.is_sampled:  # The plan has that one.
            self.run_as_given(self.space.example)
        found = self.anchor()
        if found is None:
            return Supported([], [], [], [])
        anchor = self.relax(found)
        bases = [base for form in self.space.forms if (base := self.base(form, anchor, found))]
        # A form in which the kernel is right makes the better guide.
        bases.sort(key=lambda base: base.form != anchor.form)
        configs = range(min(self.run(anchor).configs, MOST_CONFIGS))
        indexed = (replace(anchor, index_format=it) for it in self.index_formats)
        return Supported(
            bases,
            [it for it in self.space.formats if self.takes(it, [anchor, *bases])],
            [it.index_format for it in indexed if self.run(it).accepted],
            [tiles_of(self.run_as_given(replace(anchor, config=it)).settings) for it in configs],
            [it for it in self.space.layouts[1:] if it != "flipped" or kernel.arrays == "numpy"],
            out=kernel.binding.takes_out,
            out_is_optional=kernel.binding.takes_out
            and "out" not in kernel.binding.without_default,
            limits=self.limits(anchor),
        )

    def takes(self, fmt: str, bases: list[Case]) -> bool:
        """Judged by the first form that can have this format."""
        cases = filter(self.space.admits, (replace(base, format=fmt) for base in bases))
        return any(self.run(case).accepted for case in itertools.islice(cases, 1))

    def anchor(self) -> Case | None:
        """The first case that passes, or failing that the first that is accepted."""
        forms = self.space.forms
        searches = (forms, self.usual), (forms[:2], self.restricted), (forms, self.trivial)
        return next(filter(None, itertools.starmap(self.search, searches)), None)

    def search(self, forms: Sequence[Form], sizings: Sizings) -> Case | None:
        accepted: Case | None = None
        sized = cache(lambda form: list(sizings(small_case(self.space, form))))
        for attempt in range(len(sized(forms[0]))):
            for form in [accepted.form] if accepted else forms:
                cases = sized(form)[attempt : attempt + 1]
                formats = self.space.formats, self.index_formats
                for case, fmt, index in itertools.product(cases, *formats):
                    result = self.run(replace(case, format=fmt, index_format=index))
                    if result.passed or result.faults.keys() & {"timeout", "crash"}:
                        return result.case
                    accepted = accepted or (result.case if result.accepted else None)
                if accepted:
                    break
        return accepted

    def usual(self, small: Case) -> Iterator[Case]:
        yield small
        yield from self.known(small)
        inner = inner_dims(small)
        for size in ALIGNED:
            yield self.space.fit(small.resized(dict.fromkeys(inner, size)))
        for size in WIDE:
            wide = {**dict.fromkeys(inner, 16), **dict.fromkeys(self.last_dims(small), size)}
            yield self.space.fit(small.resized(wide))

    def known(self, small: Case) -> Iterator[Case]:
        example = self.space.example
        for known in self.space.op.known_sizes, example.sizes if example else {}:
            yield self.resized(small, {d: n for d, n in known.items() if d in small.sizes})

    def restricted(self, small: Case) -> Iterator[Case]:
        """For a kernel that needs the example's layouts, a certain head size, or pages of 16."""
        given = {n: it for n, it in self.space.op.example.items() if n in small.shapes}
        layouts = {n: layout_of(it) for n, it in given.items() if it.ndim == len(small.shapes[n])}
        small = small.laid_out(layouts)
        yield from self.known(small)
        last = self.last_dims(small)
        others = [dim for dim in small.sizes if dim not in last]
        for size, at_16 in itertools.product(HEAD_SIZES, ([], *([it] for it in others), others)):
            sizes = dict.fromkeys(others, 2) | dict.fromkeys(at_16, 16) | dict.fromkeys(last, size)
            yield self.space.fit(small.resized(sizes))

    def trivial(self, small: Case) -> Iterator[Case]:
        """The last resort: many a wrong kernel is right on one element."""
        yield self.space.fit(small.resized(dict.fromkeys(small.sizes, 1)))

    def last_dims(self, case: Case) -> list[str]:
        axes = (it for n, it in case.form.dims_of.items() if n not in self.space.op.structures)
        return [it[-1] for it in axes if it and it[-1] in case.sizes]

    def limits(self, anchor: Case) -> dict[str, Dim]:
        """For each dimension of which the kernel declines most sizes, those that it takes."""
        found = {}
        for dim, size in anchor.sizes.items():

            def declines(other: int, dim: str = dim) -> bool:
                return self.run(anchor.resized({dim: other})).outcome == "declined"

            if not is_free(size) and is_pow2(size) and declines(size + 1):
                steps = (1 << it for it in range(1, size.bit_length()))
                step = next((it for it in steps if not declines(size + it)), size)
                doubled = (size << it for it in range(DOUBLINGS))
                most = next((it for it in doubled if declines(2 * it)), None)
                found[dim] = Dim(size, most, step, pow2=step == size and declines(3 * size))
        return found

    def relax(self, case: Case) -> Case:
        """As small and as contiguous as it can be without the kernel doing worse."""
        merit = self.merit(case)
        for name in case.layouts:
            plainer = case.laid_out({name: "contiguous"})
            case = plainer if self.merit(plainer) >= merit else case
        for dim, small in small_case(self.space, case.form).sizes.items():
            for size in (small, *(4 << power for power in range(11))):
                smaller = self.resized(case, {dim: size})
                if smaller.sizes[dim] >= case.sizes[dim]:
                    break
                if self.merit(smaller) >= merit:
                    case = smaller
                    break
        return case

    def base(self, form: Form, anchor: Case, aligned: Case) -> Case | None:
        small = small_case(self.space, form)
        case = self.space.fit(anchor.reformed(form, {**small.sizes, **anchor.sizes}))
        if self.merit(case) < self.merit(anchor):
            # Another dimension may play the constrained part in this form.
            size = max(aligned.sizes.values(), default=1)
            roomy = self.space.fit(case.resized(dict.fromkeys(inner_dims(case), size)))
            is_constrained = anchor.sizes != small_case(self.space, anchor.form).sizes
            if is_constrained and self.merit(roomy) > self.merit(case):
                case = self.relax(roomy)
        return case if self.merit(case) else None

    def resized(self, case: Case, sizes: Mapping[str, int]) -> Case:
        return sampled_if_large(self.space.op, self.space.fit(case.resized(sizes)))

    def merit(self, case: Case) -> int:
        result = self.run(case)
        return result.accepted + result.passed
