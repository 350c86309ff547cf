"""Mathematical functions: Triton's own, and those of NVIDIA's libdevice and AMD's OCML."""

import re
from functools import partial

from kerncheck.emulation.machine import arithmetic
from kerncheck.emulation.machine.assembler import Assembler, Tile
from kerncheck.emulation.triton import libdevice_functions
from kerncheck.emulation.triton.lowering import Lowering, Rule, Unsupported
from kerncheck.emulation.triton.ttir import Operation

_SAME = "add", "sub", "mul", "div", "fma", "sqrt", "rsqrt", "floor", "ceil", "rint", "abs", "umulhi"
_EXACT = {name: name for name in _SAME} | {
    "fabs": "abs",
    "llabs": "abs",
    "fdivide": "div",
    "fmod": "rem",
    "fmax": "max",
    "fmin": "min",
    "nearbyint": "rint",
    "umul64hi": "umulhi",
}
"""By libdevice's name, the machine's operation."""
_UP_TO_F32 = "exp", "exp2", "log", "log2", "tanh"
"""The machine has these too, but its last bits would show in f64."""
_TO_WHOLE = {"n": "rint", "z": "trunc", "u": "ceil", "d": "floor"}
"""By the letter of a rounding mode."""


def function(asm: Assembler, name: str, *operands: Tile, to: str) -> Tile:
    if name in _EXACT or (name in _UP_TO_F32 and to != "f64"):
        return arithmetic.apply(asm, _EXACT.get(name, name), *operands, to=to)
    return arithmetic.call(asm, partial(libdevice_functions.evaluate, name), *operands, to=to)


def _math(name: str, lowering: Lowering, operation: Operation, tile: Tile) -> Tile:
    return function(lowering.asm, name, tile, to=tile.dtype)


def _external(lowering: Lowering, operation: Operation, *operands: Tile) -> Tile:
    asm, symbol, to = lowering.asm, operation.text("symbol"), operation.types[0].dtype
    name, count = re.subn(r"^__(nv|ocml|triton_hip)_(fast_)?|_f(16|32|64)$", "", symbol)
    first = operands[0] if operands else None
    if count and first:
        if match := re.fullmatch(r"(?:float|double)2(u?)(?:int|ll)_r([nzud])", name):
            whole = (
                first
                if match[2] == "z"
                else function(asm, _TO_WHOLE[match[2]], first, to=first.dtype)
            )
            return arithmetic.apply(asm, "to_unsigned" if match[1] else "convert", whole, to=to)
        if match := re.fullmatch(r"(u?)(?:int|ll|double)2(?:float|double)_rn", name):
            return arithmetic.apply(asm, "from_unsigned" if match[1] else "convert", first, to=to)
        if match := re.fullmatch(r"(?:ll(rint|round)|(ilogb))f?", name):
            return arithmetic.convert(
                asm, function(asm, match[1] or match[2], first, to=first.dtype), to
            )
        if match := re.fullmatch(r"f(mul|div)_rz", name):  # In f64 no result crosses an f32.
            wide = arithmetic.apply(
                asm, match[1], *(arithmetic.convert(asm, it, "f64") for it in operands)
            )
            return arithmetic.apply(asm, "convert_toward_zero", wide, to=to)
        if "_as_" in name:
            return first._replace(dtype=to)
        name = re.sub(r"^[fd](add|sub|mul|div|rcp|sqrt|rsqrt)_rn$|^(fma)f?_rn$", r"\1\2", name)
        for stem in (name, name[:-1] if name[-1] in "fd" else name.removesuffix("ll")):
            if stem in _EXACT or stem in libdevice_functions.NAMES:
                return function(asm, stem, *operands, to=to)
    raise Unsupported(f"the external function {symbol}")


RULES: dict[str, Rule] = {
    **{f"math.{it}": partial(_math, it) for it in (*_UP_TO_F32, "sin", "cos", "erf")},
    "tt.extern_elementwise": _external,
}
