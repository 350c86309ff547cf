"""The comparator on a GPU finds exactly what the CPU's does."""

import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from kernels.gpu.ahead_of_time import HOPPER, MI300, compiled, compiles, meta
from support import on_card

import kerncheck as kc
from kerncheck.formats import FORMATS, as_numpy, as_torch, widen
from kerncheck.numerics.compare import gpu
from kerncheck.numerics.compare.comparison import mismatch_mask
from kerncheck.numerics.compare.gpu import UNFUSED, kernels, rule
from kerncheck.numerics.compare.gpu.plan import LARGEST_TILE, plan_for
from kerncheck.triton_utils.codec import coding
from kerncheck.triton_utils.tensors import words

inf, nan = np.inf, np.nan

NAMES = [name for name, it in FORMATS.items() if it.bits >= 8 and name != "mxint8"]
"""The formats that torch has."""
BYTES = [name for name in NAMES if FORMATS[name].bits == 8]
USUAL_PAIRS = [("bf16", "f32"), ("f16", "f32"), ("f32", "f64"), ("i64", "f64"), ("e8m0", "u64")]


@pytest.fixture
def scans(card, monkeypatch):
    """The operands of each comparison that has run on the card."""
    seen, scan = [], gpu.scan
    monkeypatch.setattr(gpu, "scan", lambda *args: seen.append(args[0]) or scan(*args))
    return seen


@pytest.fixture
def agree(scans):
    """Compares on both sides. Unlike ==, repr tells 1 from 1.0 and finds NaN equal to itself."""

    def check(actual, expected, ulps=1, atol=0):
        pair = [it if torch.is_tensor(it) else on_card(np.asarray(it)) for it in (actual, expected)]
        scans.clear()
        found = kc.compare(*pair, ulps, atol)
        assert len(scans) == 1
        assert repr(found) == repr(kc.compare(*map(as_numpy, pair), ulps, atol)), (ulps, atol)
        return found

    return check


def patterns(format, size, rng):
    codes = rng.integers(0, 2 if format.name == "bool" else 256, size * format.dtype.itemsize)
    return codes.astype(np.uint8).view(format.dtype)


def rounded(format, values):
    return format.round(values if format.has_nan else np.nan_to_num(values))


def adversaries(format, other, size, rng):
    """Pairs of arbitrary bits, of near values, and of the edges of both formats."""
    with np.errstate(all="ignore"):
        limits = [float(it) for f in (format, other) for it in (f.max, f.min_normal)]
        edges = np.array([0, 1, 2.0**53, format.min_normal * format.epsilon, inf, nan, *limits])
        values = widen(patterns(format, size, rng)).copy()
        values[::2] = (rng.choice(edges, size) * rng.choice([-1, 1], size))[::2]
        nudged = values + rng.integers(-6, 7, size) / 4 * format.ulp(np.nan_to_num(values))
        actual, expected = rounded(format, values), rounded(other, nudged)
        actual[::5] = rounded(format, nudged)[::5]
    actual[::7], expected[::11] = patterns(format, size, rng)[::7], patterns(other, size, rng)[::11]
    return actual, expected


@pytest.mark.sample(6)
@pytest.mark.parametrize("name", NAMES)
def test_pairs_of_formats(name, agree, is_full):
    rng = np.random.default_rng(NAMES.index(name))
    usual = [other for first, other in USUAL_PAIRS if first == name] + [name]
    for other in NAMES if is_full else usual:
        actual, expected = adversaries(FORMATS[name], FORMATS[other], 1000, rng)
        for ulps, atol in [(1, 0), (0.3, 2.5), (0, 1e-40), (inf, inf)][: 4 if is_full else 2]:
            agree(actual, expected, ulps, atol)
        # One wild element would hide the errors of the rest, and keep them from the screen.
        with np.errstate(all="ignore"):
            tame = ~mismatch_mask(actual, expected, 1.5, 1) & np.isfinite(widen(actual))
        agree(*(np.resize(it[tame], LARGEST_TILE) for it in (actual, expected)), 1.5, 1)


@pytest.mark.parametrize("name", BYTES)
def test_every_pair_of_bytes(name, agree, is_full):
    codes = np.arange(256, dtype=np.uint8)
    for other in BYTES if is_full else [name] * (name in ("e4m3", "e5m2")):
        agree(*np.meshgrid(codes.view(FORMATS[name].dtype), codes.view(FORMATS[other].dtype)))
    values = codes.view(FORMATS[name].dtype)
    if name != "bool":
        assert agree(values, widen(values), ulps=0).passed


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_every_half(name, agree, is_full):
    codes = np.arange(1 << 16, dtype=np.uint16)
    values = codes.view(FORMATS[name].dtype)
    for step in (1, -1, 2, -3, 1 << 15) if is_full else (-2,):
        agree(values, np.roll(values, step), ulps=2)
    assert agree(values, widen(values), ulps=0).passed


@pytest.mark.parametrize(
    ("name", "actual", "other", "expected", "ulps", "atol", "passes"),
    [
        ("f32", nan, "f32", nan, 1, 0, True),
        ("f32", 1, "f32", nan, inf, inf, False),
        ("f32", -0.0, "f32", 0, 0, 0, True),
        ("bf16", -inf, "bf16", -inf, 0, 0, True),
        ("bf16", inf, "bf16", -inf, 1, inf, False),
        ("f16", 65504, "f32", inf, inf, 0, False),
        ("f16", inf, "f32", 65519, 100, 0, False),
        ("f16", inf, "f32", 65520, 1, 0, True),
        ("f16", -inf, "f32", -65510, 1, 10, True),
        ("f32", inf, "f64", 2.0**128 - 2.0**103, 1, 0, True),
        ("f32", inf, "f64", 2.0**128 - 2.0**103 - 2.0**75, 1, 0, False),
        ("f64", 1.7e308, "f64", -1.7e308, inf, inf, False),
        ("f64", 5e-324, "f64", 0, 0.25, 0, False),
        # What f32 would get wrong: a rounded or overflowing difference, and an overflowing error.
        ("f32", 1, "f32", -(2.0**-40), 0, 1, False),
        ("f32", -(2.0**-40), "f32", 1, 2.0**23, 0, False),
        ("f32", 1, "f32", 2.0**-30, 0, 2, True),
        ("f32", 3e38, "f32", -3e38, 0, 1e39, True),
        ("f32", 3e38, "f32", 0, 0, inf, True),
        # Tolerances that would round up to f32, alone or in their sum.
        ("f32", 1 + 2**-23, "f32", 1, 1 - 2**-40, 0, False),
        ("f32", 1 + 2**-23, "f32", 1, 1, 0, True),
        ("f32", 2.0**-149, "f32", 0, 0, 0.75 * 2.0**-149, False),
        ("f32", 2.0**-149, "f32", 0, 0, 2.0**-149, True),
        ("f32", 3, "f32", 1, 0.75, 2 - 2**-23, False),
        ("f32", 2.5, "f32", 1, 0.75, 1.5 - 2**-23, False),
        ("f32", 2.5, "f32", 1, 1, 1.5 - 2**-23, True),
        ("i16", 7, "i16", 4, 9, 3 - 2**-40, False),
        ("i16", 7, "i16", 4, 0, 3, True),
    ],
)
def test_the_screen_hides_no_lone_edge(name, actual, other, expected, ulps, atol, passes, agree):
    pair = [np.zeros(LARGEST_TILE, FORMATS[it].dtype) for it in (name, other)]
    pair[0][77], pair[1][77] = actual, expected
    assert agree(*pair, ulps, atol).passed is passes


@pytest.mark.parametrize(
    ("actual", "expected", "distance"),
    [
        (np.int64(2**53), np.int64(2**53 + 1), 1),
        (np.int64(2**63 - 1), np.uint64(2**63), 1),
        (np.int64(-1), np.uint64(2**64 - 1), 2.0**64),
        (np.int64(2**60 + 3), np.float64(2**60), 3),
        (np.uint32(2**32 - 1), np.int32(-1), 2**32),
    ],
)
def test_integers_are_exact(actual, expected, distance, agree):
    assert agree(actual, expected).max_ulps == distance
    assert agree(np.full(1024, actual), np.full(1024, expected), atol=distance).passed


LAYOUTS = {
    "contiguous": lambda x: x,
    "column-major": lambda x: x.permute(2, 1, 0).contiguous().permute(2, 1, 0),
    "permuted": lambda x: x.permute(1, 2, 0).contiguous().permute(2, 0, 1),
    "stepped": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "padded": lambda x: torch.nn.functional.pad(x, (1,) * 6)[1:-1, 1:-1, 1:-1],
    "offset": lambda x: torch.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape),
    "broadcast": lambda x: x[:, :1].expand(x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout, agree, is_full):
    """The mismatches tie, so the worst is the first in the caller's order and not in memory's."""
    rng = np.random.default_rng(0)
    for shape in [(3, 11, 67), (70, 37, 3), (2, 3, 5), (2, 2, 600)][: 4 if is_full else 1]:
        expected = np.broadcast_to(1 + rng.integers(0, 64, (shape[0], 1, shape[2])) / 64, shape)
        actual = expected + (rng.random(shape) < 0.01) + 2.0**-23
        a, e = (on_card(it.astype(np.float32)) for it in (actual, expected))
        arrange = LAYOUTS[layout]
        for other in LAYOUTS.values() if is_full else [arrange, LAYOUTS["contiguous"]]:
            agree(arrange(a), other(e))
        agree(a, arrange(e), atol=arrange(on_card(rng.random(shape) * 2)))
        assert agree(arrange(a), e, atol=1).passed


@pytest.mark.parametrize("is_on_card", [False, True])
@pytest.mark.parametrize("name", ["f64", "f32", "bf16", "e4m3", "i64", "bool"])
def test_a_tolerance_for_each_element(name, is_on_card, agree, is_full):
    rng = np.random.default_rng(1)
    actual, expected = FORMATS["bf16"].round(rng.normal(size=(2, 8, 256)))
    for shape in [(8, 1), (), (256,), (8, 256)][: 4 if is_full else 2]:
        atol = FORMATS[name].round(np.asarray(rng.random(shape) * 16))
        agree(actual, expected, atol=on_card(atol) if is_on_card else atol)


def test_programs_take_several_tiles(agree, monkeypatch):
    monkeypatch.setattr(gpu, "MOST_PROGRAMS", 2)
    expected = np.ones(5 * 2048 + 3, np.float32)
    actual = expected + np.float32(2**-23)
    actual[[2100, 4100, 6200, 8200, -1]] = 2, 3, 3, 2, 3
    found = agree(actual, expected)
    assert (found.mismatches, found.first, found.worst) == (5, (2100,), (4100,))


@triton.jit
def screened(a, e, out, ulps, atol, format: tl.constexpr, other: tl.constexpr):
    lanes = tl.arange(0, 1024)
    codes, others = tl.load(a + lanes), tl.load(e + lanes)
    ulps, atol = ulps.to(tl.float64), atol.to(tl.float64)
    tl.store(out, rule.screen(codes, others, atol, ulps, None, format, other, other.bits < 64))


@pytest.mark.parametrize(("ulps", "atol"), [(1.0, 0.0), (0.0, 0.1)])
@pytest.mark.parametrize("names", ["bf16 bf16", "bf16 f32", "f32 f32", "f32 f64"])
def test_ordinary_matches_need_no_second_look(names, ulps, atol, card):
    format, other = (FORMATS[name] for name in names.split())
    expected = other.round(np.random.default_rng(2).normal(size=1024))
    actual = format.round(widen(expected) + format.ulp(expected) * 0.5)
    pair = [words(on_card(it)) for it in (actual, expected)]
    out = torch.empty(1, dtype=torch.float64, device="cuda")
    screened[(1,)](*pair, out, ulps, atol, coding(format), coding(other))
    assert out.item() == kc.compare(actual, expected).max_ulps == pytest.approx(1, abs=0.01)


@triton.jit
def in_f32(a, e, slack, errors, ulps: tl.float64, format: tl.constexpr, size: tl.constexpr):
    at = tl.arange(0, size)
    least = rule._f32_below(tl.load(slack + at))
    error, sure = rule._measure_in_f32(
        tl.load(a + at), tl.load(e + at), least, rule._f32_below(ulps), format
    )
    tl.store(errors + at, tl.where(sure, error, float("inf")))


@pytest.mark.parametrize("name", ["f32", "bf16", "f16", "e4m3"])
def test_f32_is_sure_of_nothing_false(name, card, is_full):
    """Each element's tolerance lies within a few roundings of what would just excuse it."""
    format, rng, size = FORMATS[name], np.random.default_rng(3), 1 << 13
    for ulps in [0.0, 0.3, 1.0, 2.0**20 + 0.1] * (16 if is_full else 1):
        actual, expected = adversaries(format, FORMATS["f32"], size, rng)
        with np.errstate(all="ignore"):
            distance, ulp = abs(widen(actual) - widen(expected)), format.ulp(expected)
            nudge = rng.choice([-1, 1], size) * 2.0 ** -rng.integers(10, 40, size)
            slack = np.fmax((distance - ulps * ulp) * (1 + nudge), 0)
            exact = distance / ulp
        a, e = (on_card(widen(it).astype(np.float32)) for it in (actual, expected))
        errors = torch.empty_like(a)
        in_f32[(1,)](a, e, on_card(slack), errors, ulps, coding(format), size, **UNFUSED)
        sure = np.isfinite(as_numpy(errors))
        assert sure.mean() > 0.1
        assert not mismatch_mask(actual, expected, ulps, slack)[sure].any()
        assert np.array_equal(as_numpy(errors)[sure], exact[sure])


def test_offsets_past_2_31(agree):
    memory = torch.empty(2**31 + 64, dtype=torch.uint8, device="cuda")
    actual = memory.as_strided((3, 40), (2**30, 1)).fill_(5)
    actual[2, 39] = 6
    assert agree(actual, np.full((3, 40), 5, np.uint8)).first == (2, 39)


def test_positions_past_2_32(card):
    """One program visits the first tile and the last, as if others had those between."""
    side = 2**16 + 1
    down, across = torch.zeros(2, side, dtype=torch.uint8, device="cuda")
    down[-1], across[-1] = 3, 9
    operands = down[:, None].expand(side, side), across.expand(side, side)
    plan, record = plan_for(operands), torch.empty(6, dtype=torch.int64, device="cuda")
    kernels.scan_tiles[(1,)](*operands, None, record, 0.0, 0.0, plan.tiles - 1, *plan)
    last = side * side - 1
    assert gpu.RECORD.unpack(as_numpy(record).tobytes()) == (1, 6, last, last, 6, 0)


def test_a_row_past_2_31(card, pytestconfig):
    """The executor would take too long over more than the two ends."""
    size = 2**31 + 5
    actual = torch.empty(size, dtype=torch.uint8, device="cuda")
    expected = actual.new_zeros(1).expand(size)
    actual[:LARGEST_TILE], actual[-5:], actual[-2] = 0, 0, 7
    plan, record = plan_for([actual, expected]), torch.empty(6, dtype=torch.int64, device="cuda")
    kernels.scan_tiles[(1,)](actual, expected, None, record, 0.0, 0.0, plan.tiles - 1, *plan)
    assert gpu.RECORD.unpack(as_numpy(record).tobytes()) == (1, 7, size - 2, size - 2, 7, 0)
    if pytestconfig.getoption("--gpu"):
        found = kc.compare(actual.fill_(1), expected)
        assert (found.mismatches, found.first, found.worst) == (size, (0,), (0,))


def test_empty_tensors_and_views_with_baggage(agree):
    empty = torch.ones(3, 0, device="cuda")
    assert repr(kc.compare(empty, empty, atol=empty)) == repr(kc.compare(*[np.ones((3, 0))] * 2))
    x = torch.arange(5.0, device="cuda")
    assert agree(torch.nn.Parameter(x.bfloat16()), x).passed
    assert agree(torch._neg_view(x), x).worst_values == (-3, 3)


def test_only_a_summary_is_fetched(card, monkeypatch):
    fetched = []
    for name in ("cpu", "numpy"):
        method = getattr(torch.Tensor, name)

        def spy(tensor, method=method, **options):
            fetched.append(tensor.numel())
            return method(tensor, **options)

        monkeypatch.setattr(torch.Tensor, name, spy)
    x = torch.ones(3000, device="cuda")
    with pytest.raises(AssertionError, match=r"3,000 of 3,000 .* got 1\.0, expected 2\.0"):
        kc.assert_close(x, x + 1, atol=x / 2)
    assert max(fetched) == 6


def test_the_cpu_takes_what_is_not_all_on_the_card(scans, monkeypatch):
    x = torch.ones(3, device="cuda")
    assert kc.compare(x, np.ones(3)) and kc.compare(torch.ones(3), x)
    monkeypatch.setitem(sys.modules, "triton", None)
    assert kc.compare(x, x) and not scans


def test_arrays_need_neither_torch_nor_triton():
    script = "import sys, kerncheck as kc; assert kc.compare([1.0], [1.0]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "triton"} & set(loaded)


@pytest.mark.parametrize(
    ("expected", "ulps", "atol", "message"),
    [
        (np.ones(1), 1, 0, r"shape \[2048\] and expected has shape \[1\]"),
        (np.ones(2048, complex), 1, 0, "complex128"),
        (np.ones(2048), -1, 0, "ulps is -1"),
        (np.ones(2048), 1, None, "atol is None"),
        (np.ones(2048), 1, np.ones(1, complex), "expected a number or an array of numbers"),
        (np.ones(2048), 1, np.zeros((2, 1)), "broadcasts"),
        (np.ones(2048), 1, np.array([nan]), "atol is nan"),
        (np.ones(2048, np.float32), 1, np.float32([0] * 2047 + [-(2**-30)]), "atol is -9.3"),
    ],
)
def test_bad_input(expected, ulps, atol, message, card):
    atol = on_card(atol) if isinstance(atol, np.ndarray) else atol
    with pytest.raises(kc.UsageError, match=message):
        kc.compare(torch.ones(2048, device="cuda"), on_card(expected), ulps, atol)


def large(name, *shape):
    return meta(*shape or (2**28 + 1,), dtype=as_torch(np.empty(0, FORMATS[name].dtype)).dtype)


CALLS = {
    "bf16": lambda: [large("bf16")] * 2,
    "f32 and f64 past 2^31": lambda: [large("f32", 2**31 + 1), large("f64", 2**31 + 1)],
    "transposed, with atols": lambda: [
        large("f32", 8192, 8192),
        large("f32", 8192, 8192).T,
        large("f32", 8192).expand(8192, 8192),
    ],
    "0-d": lambda: [meta(), meta(dtype=torch.int64), meta(dtype=torch.float64)],
    "ragged": lambda: [large("f16", 99, 99, 1001)[:, :97, :999], large("f32", 99, 97, 999)],
    **{
        f"{name} and {other}": lambda pair=(name, other): list(map(large, pair))
        for name, other in itertools.chain(zip(NAMES, NAMES, strict=True), USUAL_PAIRS)
    },
}


@compiles
@pytest.mark.parametrize("target", [HOPPER, MI300], ids=["sm_90", "gfx942"])
def test_compiled_code(target, is_full):
    for name in list(CALLS)[: None if is_full else 5 if target == HOPPER else 2]:
        scan, *rest = compiled(target, gpu.scan, CALLS[name](), 1.0, 0.0)
        if target == HOPPER:
            assert not any(it.spills for it in (scan, *rest)), name
            assert scan.has_wide_loads or name in ("0-d", "ragged"), name
            assert not re.search(r"\.ftz|\bfma\.|\.approx", scan.kernel.asm["ptx"]), name
