"""From the text of Triton's IR to a program of the machine."""

import zlib
from typing import NamedTuple

from kerncheck._compat.triton import LIBRARY_FOLDER
from kerncheck.emulation.machine import arithmetic, checks, tiles
from kerncheck.emulation.machine.assembler import Assembler
from kerncheck.emulation.machine.encoding import encode
from kerncheck.emulation.machine.program import Program
from kerncheck.emulation.targets import Target
from kerncheck.emulation.triton import ttir
from kerncheck.emulation.triton.lowering import Lowering, Value
from kerncheck.emulation.triton.rules import RULES, control, descriptors
from kerncheck.emulation.triton.wide import WideLowering
from kerncheck.emulation.triton.wrapping import WrapWatcher
from kerncheck.tracing.sites import Site


class Translation(NamedTuple):
    program: Program
    scratch_bytes: int
    """What a card wants from `triton.set_allocator` for each program."""


class Variant(NamedTuple):
    watches_wraps: bool = False
    width: str = ""
    """For a wide rerun, its format."""
    follows_poison: bool = False


def translate(text: str, target: Target, site: Site, variant: Variant) -> Translation:
    """`site` is the kernel's own, for whatever has no line."""
    functions = ttir.read(text, LIBRARY_FOLDER)
    if variant.width:
        return lowered(WideLowering(functions, target, variant.width), site)
    lowering = (WrapWatcher if variant.watches_wraps else Lowering)(functions, RULES, target)
    lowering.asm.follows_poison = variant.follows_poison
    translation = lowered(lowering, site)
    translation.program.origin = zlib.compress(text.encode(), 1)
    return translation


def read(origin: bytes) -> dict[str, ttir.Operation]:
    """The functions from which a program was translated."""
    return ttir.read(zlib.decompress(origin).decode(), LIBRARY_FOLDER)


def lowered(lowering: Lowering, site: Site) -> Translation:
    (body,) = next(iter(lowering.functions.values())).regions
    lowering.asm.site = site
    control.inline(lowering, body, [_argument(lowering.asm, of) for _, of in body[0].arguments], ())
    for undefined in lowering.masked.harmless:
        checks.dismiss(undefined)
    return Translation(encode(lowering.asm), lowering.descriptors * descriptors.BYTES)


def _argument(asm: Assembler, of: ttir.Type) -> Value:
    if of.dtype == "block":
        return descriptors.argument(asm, of)
    if of.dtype[0] in "ip":
        return tiles.argument(asm, of.dtype)
    return arithmetic.convert(asm, tiles.argument(asm, "f64"), of.dtype)
