"""The codec for GPUs against the one for CPUs."""

from itertools import product

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from kernels.gpu.ahead_of_time import HOPPER, MI300, compiled, compiles, meta
from support import on_card

import kerncheck as kc
from kerncheck.formats import FORMATS, ROUNDING_MODES, as_numpy
from kerncheck.runners.devices.device import usable_gpus
from kerncheck.triton_utils import codec
from kerncheck.triton_utils.tensors import words

TILE = 1024
ENCODED = [it for it in FORMATS.values() if it.is_float or it.name in ("mxint8", "i8", "u8", "i16")]


@triton.jit
def decoding(out, codes, count, format: tl.constexpr, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + at, codec.decode(tl.load(codes + at, at < count, 0), format), at < count)


@triton.jit
def encoding(
    out, values, count, format: tl.constexpr, mode: tl.constexpr, saturate: tl.constexpr,
    TILE: tl.constexpr,
):  # fmt: skip
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    codes = codec.encode(tl.load(values + at, at < count, 0), format, mode, saturate)
    tl.store(out + at, codes, at < count)


@pytest.fixture(params=[HOPPER, MI300], ids=["with fp8 instructions", "without"])
def run(request):
    """Launches a kernel as the CPU executor's stand-in for a card, or on the card that there is."""
    tile = TILE if torch.cuda.is_available() else 64 * TILE

    def launch(kernel, source, dtype, *constants):
        out = on_card(np.zeros(source.size, dtype))
        with kc.as_if_cuda(None if usable_gpus() else request.param.name):
            kernel[triton.cdiv(source.size, tile),](
                out, on_card(source), source.size, *constants, tile
            )
        return as_numpy(out)

    with kc.as_if_cuda():
        yield launch


def word_of(format):
    return np.dtype("u1" if format.bits <= 8 else f"i{format.dtype.itemsize}")


def patterns(format):
    """Every one up to 16 bits. Beyond, each value of the top 16, over zeros or random bits."""
    top = np.arange(1 << min(format.bits, 16), dtype=np.uint64)
    if format.bits > 16:
        noise = np.random.default_rng(0).integers(1 << format.bits - 16, size=top.size, dtype="u8")
        top = np.concatenate([top << format.bits - 16, top << format.bits - 16 | noise])
    return top.astype(word_of(format))


def around_every_step(format, dtype):
    """Its values and the ties between them, with their neighbours, and the ends of `dtype`."""
    with np.errstate(all="ignore"):
        values = format.decode(patterns(format)[:: 1 if format.bits <= 16 else 9])
        values = np.concatenate([values, values + np.copysign(format.ulp(values), values) / 2])
        ends = [0, 1e-300, 1e-44, 1e30, np.finfo(dtype).max, np.inf, np.nan]
        values = np.concatenate([values, ends, np.negative(ends)]).astype(dtype)
        values = np.concatenate([values, *(np.nextafter(values, it) for it in (np.inf, -np.inf))])
    return values if format.has_nan else values[~np.isnan(values)]


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected)
    assert np.all((np.signbit(got) == np.signbit(expected)) | np.isnan(expected))


@pytest.mark.parametrize("format", FORMATS.values(), ids=str)
def test_every_pattern_decodes_as_on_the_cpu(run, format):
    codes = patterns(format)[: 2 if format.name == "bool" else None]
    got = run(decoding, codes, np.float64, codec.coding(format))
    assert_same(got, format.decode(codes.view(format.dtype)))


def test_bits_above_a_code_are_ignored(run):
    format, codes = FORMATS["e2m3"], np.arange(256, dtype=np.uint8)
    assert_same(run(decoding, codes, np.float64, codec.coding(format)), format.decode(codes & 63))


@pytest.mark.parametrize("format", ENCODED, ids=str)
def test_every_tie_and_its_neighbours_encode_as_on_the_cpu(run, format, is_full):
    rules = list(product((np.float32, np.float64), ROUNDING_MODES, (False, True)))
    if not is_full:  # The usual two, and one in turn.
        rules = [*rules[:2], rules[2 + ENCODED.index(format) * 5 % 18]]
    for dtype, mode, saturate in rules:
        values = around_every_step(format, dtype)
        got = run(encoding, values, word_of(format), codec.coding(format), mode, saturate)
        expected = format.round(values, mode, saturate)
        assert_same(format.decode(got.view(format.dtype)), format.decode(expected))
        assert format.bits >= 8 or got.max() < 1 << format.bits


@triton.jit
def round_trip(at, format: tl.constexpr):
    values = codec.decode(tl.load(at).to(format.word), format)
    tl.store(at, codec.encode(values * 3, format, "up"))
    tl.store(at + 128, codec.encode(values * 5, format, "nearest", saturate=True))


@triton.jit
def round_trips(codes, formats: tl.constexpr):
    for which in tl.static_range(len(formats)):
        round_trip(codes + tl.arange(0, 128), tl.constexpr(formats[which]))


@compiles
@pytest.mark.parametrize("target", [HOPPER, MI300], ids=["sm_90", "gfx942"])
def test_every_format_compiles_and_keeps_subnormals(target):
    formats = tuple(map(codec.coding, ENCODED))
    (kernel,) = compiled(target, round_trips[1,], words(meta(256, dtype=torch.float64)), formats)
    assert ".ftz" not in kernel.kernel.asm.get("ptx", "")
