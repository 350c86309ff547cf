"""Calls, which are inlined, and loops and branches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from kerncheck.emulation.machine import arithmetic, control, races
from kerncheck.emulation.machine.assembler import Assembler, Label, Tile
from kerncheck.emulation.triton.lowering import Lowering, Rule, Value
from kerncheck.emulation.triton.ttir import Block, Operation, Type

Leave = Callable[[Tile], None]


@contextmanager
def loop(asm: Assembler, is_counted: bool = True) -> Iterator[Leave]:
    """The block is the body. It gets a function that leaves the loop unless a condition holds."""
    head, done, counter = Label(), Label(), control.trip_counter(asm)
    kind = "loop" if is_counted else "lanes"
    with asm.nested():
        control.jump(asm, head)
        asm.place(head)
        with asm.nested():
            yield lambda condition: control.leave_loop_unless(asm, condition, done, counter, kind)
        control.jump(asm, head)
        asm.place(done)


class _Join:
    """Where several paths meet. Its variables are made when the first values arrive."""

    def __init__(self, lowering: Lowering, types: Sequence[Type]) -> None:
        self._lowering, self._types, self.label = lowering, types, Label()
        self.variables: list[Value] = []

    def assign(self, values: Sequence[Value]) -> None:
        pairs = zip(values, self._types, strict=True)
        self.variables = self.variables or [self._lowering.variable(*pair) for pair in pairs]
        self._lowering.assign(self.variables, values)

    def go(self, values: Sequence[Value]) -> None:
        self.assign(values)
        control.jump(self._lowering.asm, self.label)

    @property
    def values(self) -> list[Value]:
        return self._lowering.current(self.variables)


def inline(
    lowering: Lowering, region: list[Block], arguments: Sequence[Value], types: Sequence[Type]
) -> list[Value]:
    """A function's body, whose results have these types. Only early returns give it more blocks."""
    if not region[0].operations[-1].successors:
        return lowering.block(region[0], arguments)
    asm, site, end = lowering.asm, lowering.asm.site, _Join(lowering, types)
    joins = {it.label: _Join(lowering, [of for _, of in it.arguments]) for it in region}
    with asm.nested():
        for block in _in_order(region):
            asm.place(joins[block.label].label)
            with asm.nested():
                given = arguments if block is region[0] else joins[block.label].values
                operands = lowering.block(block, given)
            terminator = block.operations[-1]
            targets = [joins[label] for label in terminator.successors] or [end]
            asm.site = terminator.site or site
            with asm.nested():
                _leave_block(lowering, terminator, operands, targets)
            asm.site = site
        asm.place(end.label)
    return end.values


def _leave_block(
    lowering: Lowering, terminator: Operation, operands: list[Value], targets: list[_Join]
) -> None:
    if len(targets) == 2:
        otherwise, (_, count, _) = Label(), terminator.numbers("operandSegmentSizes")
        control.branch_unless(lowering.asm, operands[0], otherwise)
        targets[0].go(operands[1 : 1 + count])
        lowering.asm.place(otherwise)
        operands = operands[1 + count :]
    targets[-1].go(operands)


def _in_order(region: list[Block]) -> list[Block]:
    """The blocks that can be reached, each after all that lead to it."""
    unvisited, finished = {block.label: block for block in region}, []

    def visit(label: str) -> None:
        if block := unvisited.pop(label, None):
            for successor in reversed(block.operations[-1].successors):
                visit(successor)
            finished.append(block)

    visit(region[0].label)
    return finished[::-1]


def _call(lowering: Lowering, operation: Operation, *arguments: Value) -> list[Value]:
    callers = lowering.values, lowering.masked.guards
    lowering.values, lowering.masked.guards = {}, {}
    function = lowering.functions[operation.text("callee")]
    results = inline(lowering, function.regions[0], arguments, operation.types)
    lowering.values, lowering.masked.guards = callers
    return results


def _if(lowering: Lowering, operation: Operation, condition: Tile) -> list[Value]:
    asm, end, otherwise = lowering.asm, _Join(lowering, operation.types), Label()
    with asm.nested():
        control.branch_unless(asm, condition, otherwise)
        for region, following in zip(operation.regions, (otherwise, end.label), strict=True):
            with asm.nested():
                end.go(lowering.block(region[0], ()) if region else ())
            asm.place(following)
    return end.values


def _for(lowering: Lowering, operation: Operation, *operands: Value) -> list[Value]:
    asm, ((body,),) = lowering.asm, operation.regions
    start, stop, step = lowering.tiles(operands[:3])
    carried = _Join(lowering, [of for _, of in body.arguments])
    carried.assign([start, *operands[3:]])
    with loop(asm) as leave_unless:
        leave_unless(arithmetic.compare(asm, "lt", carried.values[0], stop))
        with asm.nested():
            results = lowering.block(body, carried.values)
            carried.assign([arithmetic.apply(asm, "add", carried.values[0], step), *results])
    return carried.values[1:]


def _while(lowering: Lowering, operation: Operation, *initial: Value) -> list[Value]:
    asm, ((test,), (body,)), polls = lowering.asm, operation.regions, lowering.asm.polls
    carried = _Join(lowering, operation.operand_types)
    carried.assign(initial)
    with loop(asm) as leave_unless:
        condition, *values = lowering.block(test, carried.values)
        leave_unless(condition)
        with asm.nested():
            carried.assign(lowering.block(body, lowering.current(values)))
            if asm.polls > polls:
                control.wait(asm)
    return lowering.current(values)


def _program_id(lowering: Lowering, operation: Operation) -> Tile:
    return control.program_id(lowering.asm, operation.number("axis"))


def _grid_size(lowering: Lowering, operation: Operation) -> Tile:
    return control.grid_size(lowering.asm, operation.number("axis"))


def _barrier(lowering: Lowering, operation: Operation) -> None:
    races.add_barrier(lowering.asm)


def _nothing(*arguments: object) -> None:
    pass


RULES: dict[str, Rule] = {
    "tt.call": _call,
    "scf.if": _if,
    "scf.for": _for,
    "scf.while": _while,
    "tt.get_program_id": _program_id,
    "tt.get_num_programs": _grid_size,
    # A check makes thousands of calls, and what they print would bury its report.
    "tt.print": _nothing,
    **dict.fromkeys(("gpu.barrier", "ttg.barrier"), _barrier),
    # Launches never overlap here.
    **dict.fromkeys(("tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents"), _nothing),
}
