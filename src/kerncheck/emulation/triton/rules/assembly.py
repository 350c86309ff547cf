"""Inline assembly that is PTX instructions on registers, with no branch, or a fence."""

import re
from contextlib import suppress
from textwrap import shorten

from kerncheck.emulation.machine import arithmetic, control, races, tiles
from kerncheck.emulation.machine.assembler import Tile
from kerncheck.emulation.triton.lowering import Lowering, Rule, Unsupported
from kerncheck.emulation.triton.ttir import Operation

_FENCES = "griddepcontrol", "fence", "membar", "bar", "barrier", "nanosleep", "prefetch"
_ACROSS_BLOCKS = re.compile(r"(fence|membar)\S*\.(gl|gpu|sys)\b")
_LONGEST_QUOTE = 60


def _inline(lowering: Lowering, operation: Operation, *operands: Tile) -> list[Tile]:
    from kerncheck.emulation.ptx import instructions, lanewise  # Most kernels have no assembly.

    asm, text = lowering.asm, " ".join(re.sub(r"//.*", "", operation.text("asm_string")).split())
    statements = list(filter(None, (it.strip("{} ") for it in text.split(";"))))
    if all(re.split(r"[. ]", it)[0] in _FENCES for it in statements):
        if any(map(_ACROSS_BLOCKS.match, statements)):
            races.add_fence(asm, races.Order(publishes=True, refreshes=True))
        return [tiles.from_bits(asm, 0, it.dtype) for it in operation.types]
    wanted = {f"${at}": it.dtype for at, it in enumerate(operation.types)}
    given = {f"${at}": it for at, it in enumerate(operands, len(wanted))}
    given["%nsmid"] = tiles.constant(asm, lowering.target.multiprocessors, "i32")
    given["%smid"] = arithmetic.apply(asm, "rem", control.program_id(asm, 0), given["%nsmid"])
    with suppress(instructions.Unsupported):
        if operation.number("packed_element") == 1 and "ptr" not in wanted.values():
            return lanewise.run(asm, f"{text};", given, wanted)
    quote = shorten(text.strip("{}; "), _LONGEST_QUOTE, placeholder=" …")
    raise Unsupported(f"the inline assembly `{quote}`")


RULES: dict[str, Rule] = {"tt.elementwise_inline_asm": _inline}
