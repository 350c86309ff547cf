"""The conversion and pointwise kernels against their references, bit for bit."""

import tracemalloc
from typing import get_args

import numpy as np
import pytest

from kerncheck import simd
from kerncheck.formats import FORMATS, ROUNDING_MODES, format_of, widen
from kerncheck.kernels import KERNELS
from kerncheck.ops.base.blocks import BLOCK, ELEMENTS
from kerncheck.ops.mx_quantize import Rule, thresholds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LAYOUTS = {
    "padded": lambda x: np.concatenate([x, x[..., :3]], -1)[..., :-3],
    "misaligned": lambda x: np.frombuffer(bytearray(1) + x.tobytes(), x.dtype, offset=1).reshape(
        x.shape
    ),
    "upside down": lambda x: x[::-1].copy()[::-1],
    "transposed": np.asfortranarray,
    "stepped": lambda x: x.repeat(2, -1)[..., ::2],
    "reversed": lambda x: x[..., ::-1].copy()[..., ::-1],
}
DENSE = ("padded", "misaligned", "upside down")


def codes(array):
    return array.view(simd.unsigned(array.dtype))


def assert_agrees(name, implementation, *args, out=None, **attrs):
    """Only a NaN may have other bits than the reference's, and only in a format with several."""
    kernel = KERNELS[name]
    expected = kernel.op.each(kernel.op.reference(*args, **attrs))
    assert kernel.explain(*args, out=out, **attrs).name == implementation
    for got, wanted in zip(kernel.op.each(kernel(*args, out=out, **attrs)), expected, strict=True):
        assert got.shape == wanted.shape
        assert got.dtype == wanted.dtype or out is not None
        differs = codes(got) != codes(wanted)
        if format_of(wanted).bits > 8:
            differs &= ~(np.isnan(widen(got)) & np.isnan(widen(wanted)))
        assert not differs.any(), (attrs, np.argwhere(differs)[0], got[differs], wanted[differs])


def normals(shape, format="f32", seed=0):
    return FORMATS[format].round(np.random.default_rng(seed).normal(0, 3, shape))


def patterns(name):
    """Every value of a short format. Of a long one, ties of shorter ones and their neighbours."""
    format = FORMATS[name]
    storage = simd.unsigned(format.dtype)
    if format.bits <= 16:
        every = np.arange(2 if name == "bool" else 1 << format.bits)
        return np.resize(every, max(every.size, 64)).astype(storage).view(format.dtype)
    heads = np.arange(1 << 16, dtype=storage) << format.bits - 16
    centres = [heads, heads | 1 << format.bits - 17, heads | 1 << format.bits - 20]
    if not format.is_float:
        ties = np.array([1, 2**8 + 1, 2**11 + 3, 2**24 + 1, 2**24 + 3], storage)
        centres = [np.arange(70000, dtype=storage), *(ties << it for it in range(format.bits))]
        centres += [-it for it in centres]
    centres = np.concatenate(centres)
    return np.concatenate([centres - 1, centres, centres + 1]).view(format.dtype)


def hard_blocks(source, element):
    """In every binade, maxima around each rule's threshold; then blocks of arbitrary bits."""
    source, rng = FORMATS[source], np.random.default_rng(1)
    edges = [1, *thresholds(FORMATS[element]).values()]
    peaks = source.round(np.outer(np.exp2(np.arange(-150.0, 130)), edges), saturate=True)
    nudges = np.array([-1, 0, 1, 2, 3, 5, 6, 11, 12, 19, 20, 22, 23, 39, 45])
    peaks = (codes(peaks).reshape(-1, 1) + nudges.astype(codes(peaks).dtype)).view(source.dtype)
    shares = rng.integers(-64, 65, (peaks.size, BLOCK)) / 64
    shares *= np.exp2(-rng.integers(0, 2, shares.shape) * rng.integers(0, 34, shares.shape))
    shares[:, 0] = 1
    blocks = source.round(rng.permuted(shares, axis=1) * widen(peaks).reshape(-1, 1))
    bits = np.frombuffer(rng.bytes(500 * blocks[0].nbytes), codes(blocks).dtype)
    special = rng.choice(
        [0, -0.0, 1, np.inf, -np.inf, np.nan], (60, BLOCK), p=[0.47] * 2 + [0.015] * 4
    )
    arbitrary = (bits & np.iinfo(bits.dtype).max >> 8 * bits.itemsize - source.bits).view(
        source.dtype
    )
    return np.concatenate([blocks, arbitrary.reshape(-1, BLOCK), source.round(special)])


@pytest.mark.parametrize("format", [it for it in FORMATS if it != "mxint8"])
def test_abs_of_every_format(format):
    assert_agrees("abs", "dense_rows", patterns(format))


CASTS = [
    *(("f32", it) for it in FORMATS),
    *((it, "f32") for it in FORMATS if it not in ("f32", "mxint8")),
    *(("f16", it) for it in ("bf16", "e4m3", "i8", "i32")),
    *(("bf16", it) for it in ("f16", "e5m2", "e2m1", "u8")),
    *(("f64", it) for it in ("bf16", "e4m3", "i16", "i64")),
    *(("i64", it) for it in ("bf16", "f64", "i32", "bool")),
    *[("e4m3", "bf16"), ("e5m2", "e4m3"), ("i32", "f16"), ("i8", "u64"), ("u64", "bf16")],
    *[("bool", "i32"), ("i8", "mxint8"), ("i16", "e4m3")],
]


@pytest.mark.sample(16)
@pytest.mark.parametrize(("source", "target"), CASTS)
def test_cast(source, target):
    assert_agrees("cast", "dense_rows", patterns(source), target)


@pytest.mark.parametrize(
    "pair",
    ["f32 e4m3", "bf16 e5m2", "f32 f16", "f32 f64", "i32 i8", "i8 u32", "u64 i64", "i32 f16"],
)
def test_saturating_cast(pair):
    source, target = pair.split()
    assert_agrees("cast", "dense_rows", patterns(source), target, saturate=True)


@pytest.mark.parametrize("rounding", ROUNDING_MODES[1:])
@pytest.mark.parametrize("pair", ["f32 bf16", "f16 e4m3", "f32 i32", "i64 f32"])
def test_cast_in_other_rounding_modes(pair, rounding):
    source, target = pair.split()
    assert_agrees("cast", "dense_rows", patterns(source), target, rounding=rounding)


@pytest.mark.sample(8)
@pytest.mark.parametrize("rule", get_args(Rule))
@pytest.mark.parametrize("element", ELEMENTS)
def test_mx_scale_rules(element, rule):
    assert_agrees("mx_quantize", "dense_rows", hard_blocks("f32", element), element, rule)


@pytest.mark.parametrize(
    ("source", "element", "attrs"),
    [
        *(("f32", it, {"packed": True}) for it in ("e2m1", "e2m3", "e3m2", "e4m3")),
        *(("f32", "e4m3", {"rounding": it}) for it in ROUNDING_MODES[1:]),
        ("bf16", "e4m3", {}),
        ("bf16", "e2m1", {"packed": True, "rule": "even"}),
        ("bf16", "mxint8", {"rounding": "up"}),
        ("f16", "e5m2", {"rule": "rceil"}),
        ("f64", "e4m3", {"rule": "tosa"}),
        ("f64", "mxint8", {"rule": "rceil"}),
        ("e5m2", "e2m1", {}),
    ],
)
def test_mx_quantize(source, element, attrs):
    assert_agrees("mx_quantize", "dense_rows", hard_blocks(source, element), element, **attrs)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16", "f64"])
@pytest.mark.parametrize("element", ELEMENTS)
def test_mx_dequantize_of_every_byte_under_every_scale(element, dtype):
    data = np.tile(np.arange(256, dtype=np.uint8), (256, 1))
    scale = data.T[:, : 256 // BLOCK].copy()
    assert_agrees("mx_dequantize", "dense_rows", data, scale, dtype, element, packed=False)


@pytest.mark.parametrize("element", ["e2m1", "e2m3", "e3m2"])
def test_mx_dequantize_of_packed_codes(element):
    data, scale = KERNELS["mx_quantize"].op.reference(normals((9, 96)), element, packed=True)
    assert_agrees("mx_dequantize", "dense_rows", data, scale, format=element)


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize(
    ("source", "per_row", "rounding"),
    [
        ("f32", "f32", "nearest"),
        ("f16", "f64", "nearest"),
        ("bf16", "bf16", "nearest-away"),
        ("f64", "f32", "down"),
    ],
)
def test_quantize_rows(source, per_row, rounding, has_offset):
    x, rng = patterns(source).reshape(64, -1), np.random.default_rng(0)
    scale = FORMATS[per_row].round(rng.choice([0, 1, -2, 0.3, 17, np.inf], 64))
    offset = FORMATS[per_row].round(rng.integers(0, 512, (64, 1)) / 2) if has_offset else None
    assert_agrees("quantize_rows", "dense_rows", x, scale, offset, rounding)


@pytest.mark.parametrize("scale_shape", [(), (1,), (5,), (3, 1), (3, 5), (3, 1, 1), (1, 5, 1)])
@pytest.mark.parametrize(("length", "implementation"), [(1, "staged"), (40, "dense_rows")])
def test_scales_broadcast(scale_shape, length, implementation):
    assert_agrees("quantize_rows", implementation, normals((3, 5, length)), normals(scale_shape))


def calls(shape):
    """Each operator's name, tensors and attributes, for elements of this shape."""
    x, per_row = normals(shape), normals(shape[:-1], seed=1)
    yield "abs", [x], {}
    yield "cast", [x], {"dtype": "bf16"}
    yield "quantize_rows", [x, per_row, per_row + 100], {}
    if shape[-1] % BLOCK == 0:
        attrs = {"format": "e2m3", "packed": True}
        yield "mx_quantize", [x], attrs
        yield "mx_dequantize", KERNELS["mx_quantize"](x, **attrs), attrs


def blank_results(name, tensors, attrs, layout=np.asarray):
    op = KERNELS[name].op
    outputs = op.results(op.bind(tensors, attrs))
    return op.packed([layout(np.ones(it.shape, it.format.dtype)) for it in outputs])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(37, 96), (3, 5, 77), (1101, 1056), (7, 401, 515)], ids=str)
def test_layouts_of_inputs_and_of_out(shape, layout):
    """The large shapes take several threads and several slabs."""
    implementation = "dense_rows" if layout in DENSE else "staged"
    for name, (first, *others), attrs in calls(shape):
        out = blank_results(name, [first, *others], attrs)
        reader = "dense_rows" if layout == "stepped" and name in ("abs", "cast") else implementation
        assert_agrees(name, reader, LAYOUTS[layout](first), *others, out=out, **attrs)
        out = blank_results(name, [first, *others], attrs, LAYOUTS[layout])
        assert_agrees(name, implementation, first, *others, out=out, **attrs)


@pytest.mark.parametrize("shape", [(50, 3), (200_001, 7)], ids=str)
def test_short_rows(shape):
    for name, (x, *others), attrs in calls(shape):
        assert_agrees(name, "staged", LAYOUTS["padded"](x), *others, **attrs)
        assert_agrees(name, "staged" if others else "dense_rows", x, *others, **attrs)


def test_a_transposed_input_is_read_in_memory_order():
    x = normals((40, 3, 50)).transpose(2, 0, 1)
    for name, (_, *others), attrs in calls(x.shape):
        x = np.asfortranarray(x) if others else x
        assert_agrees(name, "dense_rows", x, *map(np.asfortranarray, others), **attrs)
        assert (
            np.argsort(KERNELS[name](x, *others, **attrs).strides).tolist()
            == np.argsort(x.strides).tolist()
        )


def test_zero_strides():
    for name, (first, *others), attrs in calls((40, 64)):
        assert_agrees(name, "dense_rows", np.broadcast_to(first[:1], first.shape), *others, **attrs)
        assert_agrees(name, "staged", np.broadcast_to(first[:, :1], first.shape), *others, **attrs)


def test_every_short_length_stays_inside_out():
    for length in range(100):
        room = np.full(length + 2 * BLOCK, -1, np.float32)
        implementation = "staged" if 0 < length < BLOCK else "dense_rows"
        assert_agrees("abs", implementation, normals(length), out=room[BLOCK:-BLOCK])
        assert (room < 0).sum() == 2 * BLOCK


def test_empty_arrays_and_scalars():
    for shape in (0, 64), (3, 0):
        for name, tensors, attrs in calls(shape):
            assert_agrees(name, "dense_rows", *tensors, **attrs)
    assert_agrees("cast", "staged", np.array(-2.7, np.float32), "e4m3")


@pytest.mark.parametrize("layout", ["padded", "stepped"])
def test_abs_in_place(layout):
    x = LAYOUTS[layout](normals((1100, 1001)))
    assert_agrees("abs", "dense_rows" if layout in DENSE else "staged", x, out=x)


def test_out_may_hold_codes():
    x, (data, scale) = normals((4, 64)), (np.empty((4, it), np.uint8) for it in (64, 2))
    assert_agrees("cast", "dense_rows", x, "e4m3", out=data)
    assert_agrees("mx_quantize", "dense_rows", x, "e2m1", out=(data, scale))


def test_staging_does_not_copy_the_whole_input():
    x = np.broadcast_to(normals((8192, 1)), (8192, 8192))
    out = blank_results("mx_quantize", [x], {"format": "e4m3"})
    assert KERNELS["mx_quantize"].explain(x, "e4m3", out=out).name == "staged"
    tracemalloc.start()
    KERNELS["mx_quantize"](x, "e4m3", out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 3


REGIONS = {
    None: "dense_rows",
    (7, 45): "dense_rows",
    (0, 9): "dense_rows",
    (9, 5): "staged",
    (2, 3): "staged",
}


@pytest.mark.parametrize("valid", REGIONS, ids=str)
def test_tiles_are_zero_outside_the_valid_region(valid):
    src, scale = normals((9, 64)), normals(9, seed=1)
    for name, tensors, attrs in [
        ("pto.tabs", [src], {}),
        ("pto.tquant", [src, scale], {}),
        ("pto.tquant", [src, scale, scale + 99], {"formula": "divide"}),
    ]:
        out = blank_results(name, tensors, attrs)
        assert_agrees(name, REGIONS[valid], *tensors, out=out, valid=valid, **attrs)
    assert_agrees("pto.tabs", REGIONS[valid], src, out=src, valid=valid)


@pytest.mark.parametrize("ties", ["src0", "src1"])
@pytest.mark.parametrize("name", ["pto.partargmax", "pto.partargmin"])
@pytest.mark.parametrize(("format", "index_type"), [("f32", "i4"), ("f16", "u2")])
def test_partarg(format, index_type, name, ties):
    rng = np.random.default_rng(0)
    sources = FORMATS[format].round(rng.choice([-1, 0, -0.0, 2, np.inf, np.nan], (2, 10, 64)))
    tensors = [*sources, *rng.integers(1, 9999, sources.shape).astype(index_type)]
    for inner, implementation in REGIONS.items():
        outer = inner and (9, 50)
        for valid0, valid1 in (inner, outer), (outer, inner):
            attrs = {"ties": ties, "valid0": valid0, "valid1": valid1}
            out = blank_results(name, tensors, attrs)
            assert_agrees(name, implementation, *tensors, out=out, **attrs)
