"""Lowers a kernel with one wide format in place of every narrower float of 16 bits or more."""

from collections.abc import Mapping
from dataclasses import replace

from kerncheck.emulation.machine import arithmetic, checks, tiles
from kerncheck.emulation.machine.assembler import Tile
from kerncheck.emulation.targets import Target
from kerncheck.emulation.triton.lowering import Lowering, Unsupported, Value
from kerncheck.emulation.triton.rules import RULES, products
from kerncheck.emulation.triton.ttir import Block, Operation, Type

ROUNDED = "rounded"
"""The kind of the probe which logs that a value was needed in its own format."""

_FLOATS = "f16", "bf16", "f32"
_ON_BITS = "arith.bitcast", "tt.bitcast", "tt.elementwise_inline_asm", "tt.dot_scaled"
_OF_THE_MACHINE = {f"math.{it}": it for it in ("exp", "exp2", "log", "log2")}
"""Its own functions are right to a few bits of f64, and far faster than NumPy's."""


class WideLowering(Lowering):
    """Pointers to those floats must be given wide copies of their tensors."""

    def __init__(self, functions: Mapping[str, Operation], target: Target, width: str) -> None:
        self._width, self._declared = width, dict[int, Operation]()
        super().__init__({name: self._widened(it) for name, it in functions.items()}, RULES, target)

    def operation(self, operation: Operation, operands: list[Value]) -> list[Value]:
        name, declared = operation.name, self._declared[id(operation)]
        if name in ("tt.bitcast", "tt.int_to_ptr", "tt.load") and declared.types[0].pointee:
            ends = [it.pointee for it in (declared.operand_types[0], declared.types[0])]
            if ends[0] != ends[1] and any(it and it != self._type(it) for it in ends):
                raise Unsupported("a pointer that changes its type")
        elif (
            name in _ON_BITS
            or "_as_" in operation.text("symbol")
            or (name == "arith.constant" and declared.types[0].dtype in _FLOATS)
        ):
            return self._as_declared(declared, operands)
        elif name == "tt.dot":
            return [products.exact_dot(self.asm, operation, *operands)]
        elif name in _OF_THE_MACHINE:
            return [arithmetic.apply(self.asm, _OF_THE_MACHINE[name], *operands)]
        elif name == "tt.fp_to_fp" and declared.types[0].dtype in _FLOATS:
            return [arithmetic.convert(self.asm, operands[0], self._width)]
        return super().operation(operation, operands)

    def _as_declared(self, declared: Operation, operands: list[Tile]) -> list[Value]:
        """What works on bits needs the kernel's own formats."""
        asm, types = self.asm, [it.dtype for it in declared.operand_types]
        if any(it in _FLOATS for it in types):
            checks.log_unless(asm, tiles.constant(asm, 0, "i1"), ROUNDED)
        narrowed = [arithmetic.convert(asm, *it) for it in zip(operands, types, strict=True)]
        results = super().operation(declared, narrowed)
        return [
            arithmetic.convert(asm, it, self._width) if it.dtype in _FLOATS else it
            for it in results
        ]

    def _widened(self, operation: Operation) -> Operation:
        wide = replace(
            operation,
            regions=[list(map(self._widened_block, it)) for it in operation.regions],
            operand_types=tuple(map(self._type, operation.operand_types)),
            types=tuple(map(self._type, operation.types)),
        )
        self._declared[id(wide)] = operation
        return wide

    def _widened_block(self, block: Block) -> Block:
        arguments = [(name, self._type(of)) for name, of in block.arguments]
        return Block(block.label, arguments, list(map(self._widened, block.operations)))

    def _type(self, of: Type) -> Type:
        dtype = self._width if of.dtype in _FLOATS else of.dtype
        return of._replace(dtype=dtype, pointee=of.pointee and self._type(of.pointee))
