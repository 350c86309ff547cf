"""NumPy has no hook for its operations, so a kernel is simply given wider arrays."""

from dataclasses import replace

from kerncheck.cases.call import Call, Operand
from kerncheck.formats import FORMATS


def with_wide_operands(call: Call) -> Call:
    assert call.width
    wide = FORMATS[call.width]

    def widened(operand: Operand) -> Operand:
        fmt = FORMATS[operand.format]
        if not (fmt.is_float and 16 <= fmt.bits < wide.bits):
            return operand
        values = None if operand.values is None else operand.values.astype(wide.dtype)
        return replace(operand, format=wide.name, values=values)

    return replace(call, operands={name: widened(it) for name, it in call.operands.items()})
