"""The Triton quantisers: the references' bits, and the code that they compile to."""

import re
from itertools import product
from typing import get_args

import numpy as np
import pytest
import torch
from kernels.gpu.ahead_of_time import HOPPER, MI300, compiled, compiles, meta
from support import on_card

import kerncheck as kc
from kerncheck.formats import FORMATS, ROUNDING_MODES, as_numpy
from kerncheck.kernels import KERNELS
from kerncheck.kernels.triton.quantisation import IMPLEMENTATIONS
from kerncheck.ops.base.blocks import BLOCK, ELEMENTS
from kerncheck.ops.mx_quantize import Rule, thresholds

BF16, F64, U8, N = torch.bfloat16, torch.float64, torch.uint8, 8192
SOURCES = ["f32", "bf16", "f16", "f64", "e5m2", "e4m3fnuz"]
VIEWS = {
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "stepped": lambda x: x.repeat_interleave(2, -1)[..., 1::2],
    "padded": lambda x: torch.cat([x[..., :1], x], -1)[..., 1:],
    "repeated": lambda x: x[:1].expand(x.shape),
    "without rows": lambda x: x[:0],
    "without columns": lambda x: x[..., :0],
}


def on_device(name):
    """It raises where it would fall to the host."""
    return KERNELS[name].gpu.using(IMPLEMENTATIONS[name][0].__name__)


def assert_same_bits(name, *args, view=None, **attrs):
    """Even where the operator allows several answers. Only the bits of a wide NaN are free."""
    op, tensors = KERNELS[name].op, [on_card(it) for it in args]
    tensors = [view(it) if view and it.ndim > 1 else it for it in tensors]
    arrays = [as_numpy(it).view(array.dtype) for it, array in zip(tensors, args, strict=True)]
    results, references = on_device(name)(*tensors, **attrs), op.reference(*arrays, **attrs)
    for result, expected in zip(op.each(results), op.each(references), strict=True):
        got, word = as_numpy(result).view(expected.dtype), f"u{expected.itemsize}"
        are_nan = (got != got) & (expected != expected) & (expected.itemsize > 1)
        assert got.shape == expected.shape
        assert np.all((got.view(word) == expected.view(word)) | are_nan), attrs


def combinations(is_full, seed, *axes):
    """All of them, or the fewest in which each choice appears."""
    if is_full:
        return product(*axes)
    rng, count = np.random.default_rng(seed), max(map(len, axes))
    return zip(*([it[i % len(it)] for i in rng.permutation(count)] for it in axes), strict=True)


def hard_blocks(source, element):
    """Peaks at and beside each rule's threshold, at every size, above ties and tiny values."""
    rng = np.random.default_rng(0)
    low, high = np.log2([source.min_normal, source.max]).astype(int)
    powers = [*range(low - 4, low + 3), -127, -126, -119, -3, 0, 8, 127, high - 1, high]
    edges = np.array([1, *thresholds(element).values()])
    nudged = [edges + it * source.epsilon for it in (-1, 0, 1, 2, 5, 11, 23, 47)]
    with np.errstate(all="ignore"):
        sizes, peaks = (it.ravel() for it in np.meshgrid(np.exp2(powers), np.ravel(nudged)))
        shape = len(peaks), BLOCK
        blocks = (
            rng.integers(-256, 256, shape) / 256 * np.exp2(-(rng.integers(5, size=shape) ** 3.0))
        )
        blocks[:, 0] = peaks
        blocks *= sizes[:, None]
        blocks[:2], blocks[2:6, 1] = [[0.0], [-0.0]], [np.inf, -np.inf, np.nan, -np.nan]
        return rng.permuted(blocks, axis=1).astype(source.dtype).reshape(8, -1)


@pytest.mark.sample(1, pool="checks on a GPU")
@pytest.mark.parametrize("name", IMPLEMENTATIONS)
def test_it_passes_the_check(name, is_full):
    options = {} if is_full else {"effort": 0.05, "dtypes": KERNELS[name].op.formats[:1]}
    if not is_full and "format" in KERNELS[name].op.signature.parameters:
        options["attrs"] = {"format": "e4m3"}
    report = kc.check(on_device(name), name, arrays="torch", strict=True, **options)
    report.assert_passed()
    assert not report.notes


@pytest.mark.sample(2)
@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("format", ELEMENTS)
def test_mx_quantize_with_every_attribute(format, is_full):
    for source, rule, rounding, packed in combinations(
        is_full, ELEMENTS.index(format), SOURCES, get_args(Rule), ROUNDING_MODES, [False, True]
    ):
        x = hard_blocks(FORMATS[source], FORMATS[format])
        attrs = {"format": format, "rule": rule, "packed": packed, "rounding": rounding}
        assert_same_bits("mx_quantize", x, **attrs)


@pytest.mark.sample(2)
@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("format", ELEMENTS)
def test_mx_dequantize_of_every_code_with_every_scale(format, is_full):
    scale, codes = np.mgrid[:256, :256].astype(np.uint8)
    packed = FORMATS[format].pack(codes.view(FORMATS[format].dtype))
    for dtype, data in combinations(is_full, ELEMENTS.index(format), SOURCES[:4], [codes, packed]):
        assert_same_bits("mx_dequantize", data, scale[:, ::BLOCK], dtype=dtype, format=format)


@pytest.mark.usefixtures("card")
def test_quantize_rows_with_every_attribute(is_full):
    values = np.tile([*np.arange(-300, 300) / 4, np.nan, np.inf, -np.inf, 1e-40, 1e300], (2, 3, 1))
    scale = np.array([[1, -2, 0.1], [0, -1e-3, np.inf]])
    terms = [scale.astype(np.float16)], [scale[..., None], np.arange(3) * 63], [np.array(0.3)] * 2
    for source, rounding, per_row in combinations(is_full, 0, SOURCES, ROUNDING_MODES, terms):
        with np.errstate(over="ignore"):
            x = values.astype(FORMATS[source].dtype)
        assert_same_bits("quantize_rows", x, *per_row, rounding=rounding)


@pytest.mark.sample(2)
@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_strides(view):
    x = np.random.default_rng(0).standard_normal((5, 7, 160), np.float32)
    assert_same_bits("quantize_rows", x, x[0, :, 0] * 40, view=view)
    for format in ("e5m2", "e2m1", "e3m2"):
        assert_same_bits("mx_quantize", x, view=view, format=format, packed=True)
        data, scale = kc.ops.mx_quantize.reference(x, format, packed=True)
        assert_same_bits("mx_dequantize", data, scale.view("u1"), view=view, format=format)


def test_the_product_is_rounded_before_the_offset_is_added():
    x = np.full((1, 16), 1 + 2.0**-12, np.float32)
    with kc.as_if_cuda():
        assert_same_bits("quantize_rows", x, x[:, 0] * 2**30, np.float32([-(2**30) - 2**19]))
    (kernel,) = compiled(HOPPER, on_device("quantize_rows"), *DENSE["columns"][1])
    assert "FFMA" not in kernel.sass


def quantising(format, dtype=BF16, **attrs):
    return "mx_quantize", (meta(N, N, dtype=dtype), format), attrs


def dequantising(format, bits, dtype):
    data, scale = meta(N, N * bits // 8, dtype=U8), meta(N, N // BLOCK, dtype=U8)
    return "mx_dequantize", (data, scale, dtype, format), {}


DENSE = {
    "to e4m3": quantising("e4m3"),
    "f32 to e5m2": quantising("e5m2", torch.float32, rule="rceil"),
    "to packed e2m1": quantising("e2m1", packed=True),
    "to mxint8": quantising("mxint8", torch.float16, rule="tosa"),
    "from e4m3": dequantising("e4m3", 8, "f32"),
    "from packed e2m1": dequantising("e2m1", 4, "bf16"),
    "rows": ("quantize_rows", (meta(N, N, dtype=BF16), meta(N)), {}),
    "columns": ("quantize_rows", (meta(N, N).T, meta(N), meta(N)), {}),
}
HUGE = meta(3, 8 * N, 8 * N, dtype=F64)[:, 1:, ::2]
OTHERS = {
    "huge blocks": ("mx_quantize", (HUGE, "e3m2", "tosa", True, "up"), {}),
    "huge rows": ("quantize_rows", (HUGE, meta(3, 1), meta(), "down"), {}),
    "from packed e2m3": dequantising("e2m3", 6, "f64"),
    "one element": ("quantize_rows", (meta(1), meta()), {}),
    "one block": ("mx_quantize", (meta(BLOCK), "e2m3"), {}),
}


@compiles
@pytest.mark.parametrize(
    "title",
    [pytest.param(it, marks=[pytest.mark.long] * it.startswith("huge")) for it in DENSE | OTHERS],
)
def test_it_compiles_for_both_cards(title):
    name, args, attrs = (DENSE | OTHERS)[title]
    compiled(MI300, on_device(name), *args, **attrs)
    (kernel,) = compiled(HOPPER, on_device(name), *args, **attrs)
    assert not kernel.spills
    assert ".ftz" not in kernel.kernel.asm["ptx"]
    if title in DENSE:
        assert kernel.has_wide_loads and kernel.has_wide_stores


@compiles
@pytest.mark.parametrize("title", ["to e4m3", "to packed e2m1", "rows"])
def test_a_thread_issues_all_its_loads_before_it_uses_any(title):
    name, args, attrs = DENSE[title]
    (kernel,) = compiled(HOPPER, on_device(name), *args, **attrs)
    assert re.findall(r"LDG\.E\.128|FMNMX", kernel.sass)[:4] == ["LDG.E.128"] * 4
