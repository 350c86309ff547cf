"""Formats, against ml_dtypes and gfloat over every bit pattern and every midpoint."""

import pickle
import subprocess
import sys

import gfloat
import gfloat.formats
import ml_dtypes
import numpy as np
import pytest
import torch

from kerncheck.errors import UsageError
from kerncheck.formats import FORMATS, as_numpy, as_torch, format_of, torch_dtype, widen

GFLOAT = {
    "f32": gfloat.formats.format_info_binary32,
    "f16": gfloat.formats.format_info_binary16,
    "bf16": gfloat.formats.format_info_bfloat16,
    "e4m3": gfloat.formats.format_info_ocp_e4m3,
    "e5m2": gfloat.formats.format_info_ocp_e5m2,
    "e2m3": gfloat.formats.format_info_ocp_e2m3,
    "e3m2": gfloat.formats.format_info_ocp_e3m2,
    "e2m1": gfloat.formats.format_info_ocp_e2m1,
    "e8m0": gfloat.formats.format_info_ocp_e8m0,
    "mxint8": gfloat.formats.format_info_ocp_int8,
}
MODES = {
    "nearest": gfloat.RoundMode.TiesToEven,
    "nearest-away": gfloat.RoundMode.TiesToAway,
    "toward-zero": gfloat.RoundMode.TowardZero,
    "up": gfloat.RoundMode.TowardPositive,
    "down": gfloat.RoundMode.TowardNegative,
}
SMALL_FLOATS = [name for name, format in FORMATS.items() if format.is_float and format.bits <= 16]


def patterns(format):
    """Every bit pattern; for f32, the ends of each binade."""
    if format.bits == 32:
        return (np.arange(0, 1 << 32, 1 << 23)[:, None] + np.arange(-2, 3)).astype("u4").ravel()
    return np.arange(1 << format.bits).astype(f"u{format.dtype.itemsize}")


def finite_values(format):
    values = format.decode(patterns(format))
    return np.unique(values[np.isfinite(values)])


def hard_values(format, dtype=np.float64):
    """Each value and each midpoint with their neighbours, and what lies beyond the range."""
    values = finite_values(format)
    beyond = format.max + format.ulp(format.max)
    values = np.unique(np.concatenate([values, [-beyond, beyond]]))
    with np.errstate(over="ignore"):
        points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [1e300, -1e300, -0.0]])
        points = points.astype(dtype)
        return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_decoding_agrees_with_ml_dtypes(name):
    format = FORMATS[name]
    codes = patterns(format).view(format.dtype)
    with np.errstate(invalid="ignore"):
        expected = codes.astype(np.float64)
    assert_same(widen(codes), expected)
    assert (format.has_nan, format.has_inf) == (np.isnan(expected).any(), np.isinf(expected).any())
    assert (format.min, format.max) == tuple(finite_values(format)[[0, -1]])


@pytest.mark.parametrize("name", GFLOAT)
def test_decoding_agrees_with_gfloat(name):
    codes = patterns(FORMATS[name])
    expected = gfloat.decode_ndarray(GFLOAT[name], codes.astype(np.int64))
    np.testing.assert_array_equal(FORMATS[name].decode(codes), expected)


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_rounding_agrees_with_ml_dtypes_from_f32(name):
    format = FORMATS[name]
    values = hard_values(format, np.float32)
    if name == "e8m0":  # ml_dtypes rounds every f32 subnormal above the lowest code upward.
        values = values[(values <= format.min) | (values >= 2 * format.min)]
    with np.errstate(all="ignore"):
        expected = values.astype(format.dtype)
    assert_same(widen(format.round(values)), widen(expected))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", [name for name in GFLOAT if name != "e8m0"])
def test_rounding_agrees_with_gfloat(name, mode):
    format = FORMATS[name]
    values = np.append(hard_values(format), [np.inf, -np.inf])
    with np.errstate(all="ignore"):
        expected = gfloat.round_ndarray(GFLOAT[name], values, MODES[mode], sat=not format.has_nan)
    if name == "mxint8":  # gfloat saturates it symmetrically, and keeps the sign of zero.
        expected = np.where(values <= -2, -2, expected) + 0.0
    assert_same(format.decode(format.round(values, mode)), expected)


@pytest.mark.parametrize("name", ["e4m3fnuz", "e5m2fnuz", "e8m0"])
def test_directed_rounding_picks_a_neighbour(name):
    format = FORMATS[name]
    grid, values = finite_values(format), hard_values(format)
    values = values[(values >= format.min) & (values <= format.max)]
    assert (widen(format.round(values, "up")) == grid[np.searchsorted(grid, values)]).all()
    below = grid[np.searchsorted(grid, values, "right") - 1]
    assert (widen(format.round(values, "down")) == below).all()


@pytest.mark.parametrize("name", ["f32", "f16", "bf16", "e4m3", "e5m2fnuz", "e8m0"])
def test_saturation_keeps_only_nan(name):
    format = FORMATS[name]
    rounded = format.round([np.inf, 1e300, -np.inf, np.nan], saturate=True)
    assert_same(widen(rounded), np.array([format.max, format.max, format.min, np.nan]))


def test_rounding_happens_once():
    just_above_a_tie = 1 + 2**-8 + 2**-40
    assert widen(FORMATS["bf16"].round(just_above_a_tie)) == 1 + 2**-7


def test_rounding_a_large_strided_array():
    values = np.random.default_rng(0).standard_normal((1031, 1033)).T
    assert (FORMATS["f16"].round(values) == values.astype(np.float16)).all()


@pytest.mark.parametrize("name", ["i8", "u16", "i32", "u32", "i64", "u64", "bool"])
def test_integers_round_and_saturate(name):
    format = FORMATS[name]
    rounded = format.round([0.5, 0.75, 1e30, -np.inf, -1.5])
    assert rounded.tolist() == [0, 1, format.max, format.min, max(-2, format.min)]


def test_large_integers_stay_exact():
    assert FORMATS["u64"].round(np.array([2**62 + 1, -5])).tolist() == [2**62 + 1, 0]


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_ulp_is_the_gap_to_the_next_value(name):
    format = FORMATS[name]
    values = finite_values(format)
    values = values[values >= 0]
    gaps = np.diff(values)
    assert (format.ulp(values[:-1]) == gaps).all()
    assert (format.ulp(-np.nextafter(values[1:], 0)) == gaps).all()


def test_ulp_at_the_ends():
    assert FORMATS["f64"].ulp([0, 1, np.inf, np.nan]).tolist() == [5e-324, 2**-52, np.inf, np.inf]
    assert FORMATS["i32"].ulp([1e9]).tolist() == [1]


@pytest.mark.parametrize("length", [0, 1, 2, 3, 4, 5, 32])
@pytest.mark.parametrize("name", ["e2m1", "e2m3", "e4m3", "f16"])
def test_packing_is_a_little_endian_bit_stream(name, length):
    format = FORMATS[name]
    codes = np.random.default_rng(0).choice(patterns(format), (length, 2)).T
    packed = format.pack(codes.view(format.dtype))
    for row, stream in zip(codes.tolist(), packed, strict=True):
        number = sum(code << format.bits * at for at, code in enumerate(row))
        assert stream.tobytes() == number.to_bytes(-(-length * format.bits // 8), "little")
    assert format.unpack(packed, length).tobytes() == codes.tobytes()


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("f32", ["float32", "torch.float32", "FP32", np.float32, np.dtype(">f4"), torch.float]),
        ("bf16", ["bfloat16", "tl.bfloat16", ml_dtypes.bfloat16, torch.ones(1).bfloat16()]),
        ("e4m3", ["f8E4M3FN", "float8_e4m3fn", torch.float8_e4m3fn]),
        ("e8m0", ["f8E8M0FNU", torch.float8_e8m0fnu]),
        ("i8", ["int8", "si8", np.zeros(1, np.int8), np.int8(1)]),
        ("i64", [np.longlong, int, torch.long]),
        ("bool", ["i1", bool, torch.bool]),
    ],
)
def test_spellings(name, spellings):
    assert {format_of(spelling) for spelling in spellings} == {FORMATS[name]}


def test_a_format_survives_pickling_as_itself():
    assert all(pickle.loads(pickle.dumps(format)) is format for format in FORMATS.values())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: format_of("bf61"), "did you mean 'bf16'"),
        (lambda: format_of(np.zeros(1, complex)), "complex128"),
        (lambda: format_of(None), "NoneType"),
        (lambda: FORMATS["f16"].round([1], "even"), "rounding mode 'even'"),
        (lambda: FORMATS["e2m1"].round([np.nan]), "NaN"),
        (lambda: FORMATS["e2m1"].decode([16]), "code 16"),
        (lambda: FORMATS["f16"].decode([1.5]), "float64"),
        (lambda: FORMATS["e2m1"].pack(np.zeros(2)), "float64"),
        (lambda: FORMATS["e2m1"].unpack(np.zeros(2, np.uint8), 5), "length is 5"),
        (lambda: torch_dtype("e2m3"), "torch has no"),
        (lambda: as_numpy(torch.ones(2).to_sparse()), "dense"),
        (lambda: as_numpy(torch.ones(2, device="meta")), "meta"),
        (lambda: as_numpy([[1], [1, 2]]), "not an array"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(UsageError, match=message):
        call()


@pytest.mark.parametrize("name", ["f32", "f16", "bf16", "e4m3", "e5m2fnuz", "e8m0", "u16", "bool"])
def test_views_share_memory_and_strides(name):
    base = torch.arange(1, 25).reshape(4, 6).to(torch_dtype(name))
    for tensor in (base, base.T, base[1:, ::2], base[:1].expand(3, 6), base[1, 1]):
        array = as_numpy(tensor)
        assert format_of(array) is FORMATS[name]
        assert (widen(array) == tensor.double().numpy()).all()
        back = as_torch(array)
        assert back.dtype == tensor.dtype
        assert (back.data_ptr(), back.stride()) == (tensor.data_ptr(), tensor.stride())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_lazy_and_differentiable_tensors_are_resolved(dtype):
    tensor = torch.ones(2, dtype=dtype, requires_grad=True)
    assert widen(tensor).tolist() == [1, 1]
    assert widen(torch._neg_view(tensor)).tolist() == [-1, -1]


@pytest.mark.filterwarnings("error")
def test_a_read_only_array_keeps_its_layout():
    assert as_torch(np.broadcast_to(np.ones(3), (2, 3))).stride() == (0, 1)


def test_torch_gets_a_copy_of_what_it_cannot_view():
    assert as_torch(np.arange(3)[::-1]).tolist() == [2, 1, 0]
    assert as_torch(np.arange(3, dtype=">f4")).tolist() == [0, 1, 2]


def test_importing_is_light():
    code = (
        "import sys, kerncheck.formats, kerncheck.numerics.compare.comparison;"
        "import kerncheck.simd.threads;"
        "assert not {'llvmlite.binding', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
