"""Instructions that only compute on registers, and the special registers."""

from collections.abc import Iterable
from typing import Any

from kerncheck import simd
from kerncheck.emulation.machine.instruction import Handler, Row, address_of
from kerncheck.emulation.machine.state import Cause
from kerncheck.emulation.ptx import collectives, floats, integers, matrices
from kerncheck.emulation.ptx.code import Code, Output, ParameterBytes, Uniform
from kerncheck.emulation.ptx.frame import (
    ALL_LANES,
    Guard,
    Slot,
    block_of,
    lane_numbers,
    thread_numbers,
)
from kerncheck.emulation.ptx.instructions import (
    PREDICATE,
    WARP,
    Instruction,
    Negated,
    Register,
    Unsupported,
    Window,
    listed,
)
from kerncheck.emulation.ptx.opcodes import Opcode, require
from kerncheck.simd import Value, f32, i32, u32

TF32 = "tf32"
"""The kind of the probe of a product in that format."""

_OF_ANY_TYPE = floats.OF_ANY_TYPE | integers.OF_ANY_TYPE | collectives.MEANINGS | matrices.MEANINGS
_TICKS = {
    **dict.fromkeys(("div", "rem", "sqrt", "rcp", "ex2", "prmt", "lop3", "shfl", "ldmatrix"), 12),
    **dict.fromkeys(("rsqrt", "lg2", "tanh", "sin", "cos", "match", "redux"), 40),
    "mma": 100,
    "wmma": 200,
}
"""For a warp. Any other takes `_PLAIN_TICKS`."""
_PLAIN_TICKS = 2
_PREDICATES = {("vote", 0), ("selp", 2), ("setp", 2), ("set", 2)}
_OF_LAUNCH = {*Window, "%nsmid", "%dynamic_smem_size", "%total_smem_size", "%envreg1", "%envreg2"}
"""The last two are the halves of the address at which a cooperative grid synchronises."""


def compute(code: Code, instruction: Instruction) -> None:
    if not instruction.operands:
        raise Unsupported
    outputs = [code.output(it, instruction) for it in listed(instruction.operands[0])]
    inputs = [source(code, instruction, *it) for it in sized_inputs(instruction)]
    sizes = tuple(it.register.size for it in outputs), tuple(it.size for it in inputs)
    constants = instruction.opcode, *sizes
    require_handler(_compute, constants)
    code.emit(_compute, constants, *code.guard(instruction.guard), *outputs, *inputs, twin=_compute)
    code.ticks += _TICKS.get(instruction.name, _PLAIN_TICKS)
    if instruction.has("tf32") and instruction.name in ("mma", "wmma"):
        code.emit(_cover, (), probe=code.probe(TF32))


def sized_inputs(instruction: Instruction) -> list[tuple[Any, int]]:
    """Each with the size that it has if it is a constant."""
    return [
        (it, _size_of(instruction, at, len(listed(operand))))
        for at, operand in enumerate(instruction.operands[1:])
        for it in listed(operand)
    ]


def require_handler(handler: Handler, constants: tuple[Any, ...]) -> None:
    try:
        address_of(handler, constants)
    except (TypeError, LookupError, ValueError) as error:  # Its operands are of another form.
        raise Unsupported from error


def evaluate(op: Opcode, words: Iterable[Value]) -> list[Value]:
    meaning = _OF_ANY_TYPE.get(op.name) or (floats if op.is_float else integers).MEANINGS[op.name]
    values = listed(meaning(op, *words))
    require(not op.unread and len(values) == op.output_count)
    return values


def permute(code: Code, instruction: Instruction) -> None:
    """The second half of a shuffle, once each lane knows which it reads."""
    out, value, lanes = instruction.operands
    operands = code.output(out, instruction), source(code, instruction, value, 4), lanes
    probe, twin = code.probe(Cause.ABSENT.name), collectives.twin_shuffle
    code.emit(collectives.shuffle, (), *code.guard(None), *operands, twin=twin, probe=probe)
    code.ticks += _TICKS["shfl"]


def _cover(row: Row) -> None:
    row.cover(simd.constant(0, i32))


def _size_of(instruction: Instruction, position: int, count: int) -> int:
    """Of a constant among the inputs, in a list of `count`."""
    name, size = instruction.name, instruction.size
    if (name, position) in _PREDICATES:
        return PREDICATE
    if name in ("mma", "wmma", "vote"):
        return max(size, 4)
    if name in ("shl", "shr") and position:
        return 4
    if position == 2 and instruction.has("wide"):
        return 2 * size
    return size // count if name == "mov" and not instruction.has("v2", "v4") else size


def source(code: Code, instruction: Instruction, operand: Any, size: int) -> Register | Uniform:
    """As `Code.source`, but it may also be a special register or a negated predicate."""
    if isinstance(operand, Negated):
        compute(code, instruction.step("not.pred", result := Register(PREDICATE), operand.register))
        return result
    if operand == "%smid":
        compute(code, instruction.step("rem.u32", result := Register(4), "%block", "%nsmid"))
        return result
    if isinstance(operand, ParameterBytes) or (isinstance(operand, str) and operand in _OF_LAUNCH):
        return Uniform(size, 0, code.argument(operand))
    if not (isinstance(operand, str) and operand.startswith("%")):
        return code.source(operand, size)
    try:
        address_of(_read_special, constants := (operand, 8 if size == 8 else 4))
    except KeyError:
        raise Unsupported(f"the register `{operand}`") from None
    result = Register(constants[1])
    code.emit(_read_special, constants, *code.guard(None), Output(result), twin=_read_special)
    code.ticks += _PLAIN_TICKS
    return result


def _compute(
    opcode: tuple[str, ...], outputs: tuple[int, ...], inputs: tuple[int, ...], row: Row
) -> None:
    guard = Guard(row)
    results, operands = ([Slot.next_of(row, size) for size in it] for it in (outputs, inputs))
    for warp, lanes in guard:
        values = evaluate(Opcode(opcode, len(results), lanes), (it[warp] for it in operands))
        for result, value in zip(results, values, strict=True):
            result.store(warp, value, lanes)


def _read_special(name: str, size: int, row: Row) -> None:
    guard, out = Guard(row), Slot.next_of(row, size)
    block, state = block_of(row), row.state
    threads = {"x": block.threads_x, "y": block.threads_y, "z": block.threads_z}
    blocks = {"x": state.grid_x, "y": state.grid_y, "z": state.grid_z}
    own = simd.constant(1, u32) << lane_numbers()
    constants = {
        **{f"%ntid.{axis}": it for axis, it in threads.items()},
        **{f"%nctaid.{axis}": it for axis, it in blocks.items()},
        "%ctaid.x": state.program % state.grid_x,
        "%ctaid.y": state.program // state.grid_x % state.grid_y,
        "%ctaid.z": state.program // (state.grid_x * state.grid_y),
        "%laneid": lane_numbers(),
        "%lanemask_eq": own,
        "%lanemask_lt": own - 1,
        "%lanemask_le": own - 1 | own,
        "%lanemask_gt": ~(own - 1 | own),
        "%lanemask_ge": ~(own - 1),
        "%block": state.program,
        "%nwarpid": simd.constant(2 * WARP, u32),
        **dict.fromkeys(("%clock", "%clock64", "%globaltimer"), state.spent),
    }
    for warp, lanes in guard:
        thread = thread_numbers(warp)
        rows = _quotient(thread, threads["x"])
        planes = _quotient(rows, threads["y"])
        of_warp = {
            "%tid.x": thread - rows * threads["x"].to(u32),
            "%tid.y": rows - planes * threads["y"].to(u32),
            "%tid.z": planes,
            "%warpid": warp,
        }
        out.store(warp, (constants | of_warp)[name], lanes)


def _quotient(number: Value, divisor: Value) -> Value:
    """Exact for the numbers of a block's threads."""
    inverse = simd.constant(1, f32) / divisor.to(f32)
    return ((number.bits().to(f32) + 0.5) * inverse).to(i32).view(u32)


def spread(size: int, row: Row) -> None:
    """Makes a `Uniform`, before a launch's first block."""
    out, argument = Slot.next_of(row, size), row.number()
    value = row.state.arguments.load(simd.i64, argument) + row.numbers(2).load(simd.i64)
    lanes, warp = simd.constant(ALL_LANES, u32), simd.constant(0, simd.i64)
    out.store(warp, (value != 0).spread(WARP) if size == PREDICATE else value, lanes)
