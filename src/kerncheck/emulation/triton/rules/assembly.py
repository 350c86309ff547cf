"""Inline assembly that is PTX instructions on registers, with no branch, or a fence."""

import re
from textwrap import shorten

from kerncheck.emulation.machine import arithmetic, control, races, tiles
from kerncheck.emulation.machine.assembler import DTYPES, Assembler, Tile
from kerncheck.emulation.triton.lowering import Lowering, Rule, Unsupported
from kerncheck.emulation.triton.rules import libdevice
from kerncheck.emulation.triton.ttir import Operation

_TYPES = {
    **{name: name for name in ("f16", "bf16", "f32", "f64")},
    **{f"{kind}{bits}": f"i{bits}" for kind in "bsu" for bits in (16, 32, 64)},
}
_HARMLESS = {"approx", "full", "ftz", "rn", "lo"}
"""Modifiers that give the exact result, or one that differs from it only by rounding."""
_FENCES = "griddepcontrol", "fence", "membar", "bar", "barrier", "nanosleep", "prefetch"
_ACROSS_BLOCKS = re.compile(r"(fence|membar)\S*\.(gl|gpu|sys)\b")
_FUNCTIONS = {"tanh", "sin", "cos", "sqrt", "rsqrt", "rcp", "abs", "fma", "popc", "clz", "brev"}
_RENAMED = {"ex2": "exp2", "lg2": "log2", "prmt": "byte_perm"}
_OPERATORS = {
    "add",
    "sub",
    "mul",
    "div",
    "rem",
    "min",
    "max",
    "neg",
    "and",
    "or",
    "xor",
    "shl",
    "shr",
}
_UNSIGNED = {"div": "udiv", "rem": "urem", "min": "umin", "max": "umax", "shr": "ushr"}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_LONGEST_QUOTE = 60


Registers = dict[str, Tile]


def _inline(lowering: Lowering, operation: Operation, *operands: Tile) -> list[Tile]:
    text = " ".join(re.sub(r"//.*", "", operation.text("asm_string")).split())
    statements = list(filter(None, (it.strip("{} ") for it in text.split(";"))))
    if all(re.split(r"[. ]", it)[0] in _FENCES for it in statements):
        if any(map(_ACROSS_BLOCKS.match, statements)):
            races.add_fence(lowering.asm, races.Order(publishes=True, refreshes=True))
        return [tiles.from_bits(lowering.asm, 0, it.dtype) for it in operation.types]
    registers = {f"${at}": it for at, it in enumerate(operands, len(operation.types))}
    declared = [name for it in statements if it.startswith(".reg") for name in _names(it)]
    # A name that is declared twice may hide the outer one.
    if operation.number("packed_element") == 1 and len({*declared}) == len(declared):
        instructions = (it for it in statements if not it.startswith(".reg"))
        if all(_execute(lowering, it, registers) for it in instructions):
            each = [
                _source(lowering, f"${at}", registers, it.dtype)
                for at, it in enumerate(operation.types)
            ]
            if len(results := list(filter(None, each))) == len(each):
                return results
    quote = shorten(text.strip("{}; "), _LONGEST_QUOTE, placeholder=" …")
    raise Unsupported(f"the inline assembly `{quote}`")


def _names(declaration: str) -> list[str]:
    return re.findall(r"(?<![.\w])%?\w+", declaration)


def _execute(lowering: Lowering, statement: str, registers: Registers) -> bool:
    """Whether it is an instruction that is known here."""
    if not (found := re.fullmatch(r"(?:@(!?)(\S+) )?(\S+) (.+)", statement)):
        return False
    asm, (is_negated, guard, opcode, rest) = lowering.asm, found.groups()
    (name, *modifiers), (target, *words) = opcode.split("."), rest.replace(" ", "").split(",")
    if not (words and (types := [_TYPES[it] for it in modifiers if it in _TYPES])):
        return False
    each = [
        _source(lowering, word, registers, "i1" if (name, at) == ("selp", 2) else types[-1])
        for at, word in enumerate(words)
    ]
    sources = list(filter(None, each))
    result = len(sources) == len(words) and _instruction(asm, name, modifiers, sources)
    if result and guard:
        old = _source(lowering, target, registers, result.dtype) or result
        choices = (old, result) if is_negated else (result, old)
        result = guard in registers and arithmetic.select(asm, registers[guard], *choices)
    if result:
        registers[target] = result
    return bool(result)


def _source(lowering: Lowering, word: str, registers: Registers, dtype: str) -> Tile | None:
    asm = lowering.asm
    if given := registers.get(word):
        fits = given.itemsize == DTYPES[dtype].itemsize and given.dtype != "ptr"
        return given._replace(dtype=dtype) if fits else None
    if match := re.fullmatch(r"0[fdx]([0-9a-f]+)u?", word.lower()):
        return tiles.from_bits(asm, int(match[1], 16), dtype)
    if re.fullmatch(r"-?(0|[1-9]\d*)" if dtype[0] == "i" else r"-?\d+\.\d*", word):
        return tiles.constant(asm, int(word) if dtype[0] == "i" else float(word), dtype)
    if word == "%smid":
        count = tiles.constant(asm, lowering.target.multiprocessors, "i32")
        return arithmetic.apply(asm, "rem", control.program_id(asm, 0), count)
    return None


def _instruction(
    asm: Assembler, name: str, modifiers: list[str], sources: list[Tile]
) -> Tile | None:
    others = {it for it in modifiers if it not in _TYPES} - _HARMLESS
    is_unsigned, first = modifiers[-1][0] in "ub" and modifiers[-1] != "bf16", sources[0]
    if name == "cvt":
        return _convert(asm, modifiers, others, first) if len(sources) == 1 else None
    if name == "mul" and others == {"hi"} and is_unsigned:
        return arithmetic.apply(asm, "umulhi", *sources)
    if name in ("min", "max") and others == {"NaN"} and len(sources) == 2:
        return arithmetic.apply(asm, f"{name}_or_nan", *sources)
    if name == "setp" and len(sources) == 2 and len(others) == 1 and others <= _COMPARISONS:
        return _compare(asm, others.pop(), is_unsigned, *sources)
    if others:
        return None
    if name == "selp" and len(sources) == 3:
        return arithmetic.select(asm, sources[2], *sources[:2])
    if name == "mov":
        return first
    if name == "not":
        return arithmetic.apply(asm, "xor", first, tiles.constant(asm, -1, first.dtype))
    if name == "mad" and first.dtype[0] == "i":
        return arithmetic.apply(asm, "add", arithmetic.apply(asm, "mul", *sources[:2]), sources[2])
    if name == "lop3":
        return _truth_table(asm, *sources)
    if name in _FUNCTIONS or name in _RENAMED:
        return libdevice.function(asm, _RENAMED.get(name, name), *sources, to=first.dtype)
    if name in _OPERATORS and len(sources) <= 2:
        return arithmetic.apply(asm, _UNSIGNED.get(name, name) if is_unsigned else name, *sources)
    return None


def _compare(asm: Assembler, name: str, is_unsigned: bool, left: Tile, right: Tile) -> Tile:
    if name == "ne" and left.dtype[0] != "i":  # In PTX, that is false for a NaN.
        less, more = (arithmetic.compare(asm, it, left, right) for it in ("lt", "gt"))
        return arithmetic.apply(asm, "or", less, more)
    is_signless = name in ("eq", "ne") or not is_unsigned
    return arithmetic.compare(asm, name if is_signless else f"u{name}", left, right)


def _convert(asm: Assembler, modifiers: list[str], others: set[str], source: Tile) -> Tile | None:
    if others == {"rna", "tf32"}:  # To nearest, with ties away from zero.
        half, kept = (tiles.constant(asm, it, "i32") for it in (0x1000, ~0x1FFF))
        bits = source._replace(dtype="i32")
        rounded = arithmetic.apply(asm, "and", arithmetic.apply(asm, "add", bits, half), kept)
        return arithmetic.select(asm, arithmetic.compare(asm, "eq", source, source), rounded, bits)
    to, of = modifiers[-2:]
    if whole := next((it for it in others if re.fullmatch("r[nzmp]i", it)), None):
        name = libdevice.TO_WHOLE[{"m": "d", "p": "u"}.get(whole[1], whole[1])]
        source = libdevice.function(asm, name, source, to=source.dtype)
    if to not in _TYPES or others - {whole, "rz"} or ("rz" in others and source.dtype[0] == "i"):
        return None
    name = "convert_toward_zero" if "rz" in others else "convert"
    name = "from_unsigned" if of[0] == "u" else "to_unsigned" if to[0] == "u" else name
    return arithmetic.apply(asm, name, source, to=_TYPES[to])


def _truth_table(asm: Assembler, a: Tile, b: Tile, c: Tile, table: Tile) -> Tile:
    """`lop3`: each bit of the result is the table's entry at the three operands' bits."""

    def choose(by: Tile, if_set: Tile, if_clear: Tile) -> Tile:
        differing = arithmetic.apply(asm, "xor", if_set, if_clear)
        return arithmetic.apply(asm, "xor", if_clear, arithmetic.apply(asm, "and", by, differing))

    entries = []
    for index in range(8):  # Each bit of the table, spread over a word.
        at_top = arithmetic.apply(asm, "shl", table, tiles.constant(asm, 31 - index, "i32"))
        entries.append(arithmetic.apply(asm, "shr", at_top, tiles.constant(asm, 31, "i32")))
    for operand in (c, b, a):
        entries = [choose(operand, *it) for it in zip(entries[1::2], entries[::2], strict=True)]
    return entries[0]


RULES: dict[str, Rule] = {"tt.elementwise_inline_asm": _inline}
