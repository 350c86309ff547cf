"""Loads, stores and atomics through pointers."""

from kerncheck.emulation.machine import accesses, arithmetic, races, tiles
from kerncheck.emulation.machine import control as machine_control
from kerncheck.emulation.machine.assembler import Tile
from kerncheck.emulation.triton.lowering import Lowering, Rule, Value
from kerncheck.emulation.triton.rules import control, descriptors
from kerncheck.emulation.triton.rules.elementwise import to_addresses, to_pointers
from kerncheck.emulation.triton.ttir import Operation

_UPDATES = dict(enumerate(("and", "or", "xor", "add", "add", "max", "min", "umax", "umin"), 1))
_ORDERS = {
    2: races.Order(refreshes=True),
    3: races.Order(publishes=True),
    4: races.Order(True, True),
}
"""By `sem`: acquire, release, and both."""
_CTA = 2
_CACHE_MODIFIERS = {3: "cg", 6: "wt", 7: "cv"}
"""Triton 3.6 numbers them."""


def mask_of(operation: Operation, operands: list[Value]) -> Tile | None:
    position = {"tt.load": 1, "tt.atomic_load": 1, "tt.atomic_cas": 3, "tt.atomic_poll": 3}
    mask: list[Tile] = operands[position.get(operation.name, 2) :]
    return mask[0] if mask else None


def _order(operation: Operation) -> races.Order:
    """An atomic of one block's scope is relaxed, as far as other programs can tell."""
    is_shared = operation.number("scope") != _CTA
    return _ORDERS.get(operation.number("sem") * is_shared, races.Order())


def _cache_modifier(operation: Operation) -> str | None:
    return operation.attribute("cache_modifier") or _CACHE_MODIFIERS.get(operation.number("cache"))


def _load(lowering: Lowering, operation: Operation, pointers: Value, *rest: Tile) -> Tile:
    asm, (of,) = lowering.asm, operation.types
    mask, other = (*rest, None, None)[:2]
    if type(pointers) is not Tile:
        pointers, mask, other = descriptors.lanes_of_block_pointer(lowering, operation, pointers)
    is_volatile = operation.attribute("isVolatile") == "true"
    if is_volatile or _cache_modifier(operation) in ("cg", "cv"):  # It goes past the cache.
        races.add_fence(asm, races.Order(refreshes=True))
    if of.dtype == "ptr":  # Memory holds addresses, without tags.
        loaded = accesses.load(asm, pointers, mask, other and to_addresses(asm, other), "i64")
        return to_pointers(asm, loaded)
    if operation.name == "tt.atomic_load" or is_volatile:
        return accesses.poll(asm, pointers, mask, other, of.dtype, of.bits, _order(operation))
    return accesses.load(asm, pointers, mask, other, of.dtype)


def _store(
    lowering: Lowering, operation: Operation, pointers: Value, value: Tile, mask: Tile | None = None
) -> None:
    if type(pointers) is not Tile:
        pointers, mask, _ = descriptors.lanes_of_block_pointer(lowering, operation, pointers)
    value = to_addresses(lowering.asm, value) if value.dtype == "ptr" else value
    accesses.store(lowering.asm, pointers, value, mask)
    if _cache_modifier(operation) == "wt":
        races.add_fence(lowering.asm, races.Order(publishes=True))


def _update(
    lowering: Lowering, operation: Operation, pointers: Tile, value: Tile, mask: Tile | None = None
) -> Tile | None:
    name = _UPDATES.get(operation.number("atomic_rmw_op"), "exchange")
    bits, order = operation.operand_types[0].bits, _order(operation)
    found = accesses.update(lowering.asm, name, pointers, mask, value.dtype, bits, order, value)
    return found if operation.results else None


def _compare_and_swap(
    lowering: Lowering, operation: Operation, pointers: Tile, *values: Tile
) -> Tile:
    (of,), name = operation.types, "compare_and_swap"
    return accesses.update(
        lowering.asm, name, pointers, None, of.dtype, of.bits, _order(operation), *values
    )


def _poll(
    lowering: Lowering,
    operation: Operation,
    pointers: Tile,
    expected: Tile,
    timeout: Tile | None = None,
) -> Tile:
    """With a timeout, it gives up at the first try."""
    asm, bits = lowering.asm, operation.types[0].bits

    def matches() -> Tile:
        found = accesses.poll(asm, pointers, None, None, expected.dtype, bits, _order(operation))
        return arithmetic.compare(asm, "eq", found, expected)

    if timeout:
        return matches()
    with control.loop(asm, is_counted=False) as leave_unless:
        every = matches()
        for bit in range(bits):
            every = arithmetic.apply(
                asm, "and", *(tiles.fix(asm, every, {bit: it}) for it in (0, 1))
            )
        leave_unless(arithmetic.compare(asm, "eq", every, tiles.constant(asm, 0, "i1")))
        machine_control.wait(asm)
    return tiles.constant(asm, 1, "i1")


RULES: dict[str, Rule] = {
    "tt.load": _load,
    "tt.atomic_load": _load,
    "tt.store": _store,
    "tt.atomic_rmw": _update,
    "tt.atomic_store": _update,
    "tt.atomic_cas": _compare_and_swap,
    "tt.atomic_poll": _poll,
}
