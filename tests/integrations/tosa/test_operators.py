"""What is particular to the `tosa` operators. The shared tests cover the rest."""

import numpy as np
import pytest

import kerncheck as kc
from kerncheck.formats import FORMATS, widen
from kerncheck.kernels import KERNELS
from kerncheck.kernels.cpu.tosa import products
from kerncheck.ops import OPS
from kerncheck.ops.tosa import data_sets
from kerncheck.ops.tosa.products import SCALED

E4M3, E8M0 = FORMATS["e4m3"], FORMATS["e8m0"]
ROWS = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
MATMUL, CAST = "tosa.matmul_t_block_scaled", "tosa.cast_to_block_scaled"

either = pytest.mark.parametrize(
    "find", [lambda name: OPS[name].reference, KERNELS.get], ids=["reference", "kernel"]
)


def blocks(*shape, value=1.0, exponent=0):
    scale = np.full((*shape, 1), exponent + 127, np.uint8).view(E8M0.dtype)
    return E4M3.round(np.full((*shape, 32), value)), scale


@either
@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("gather", (ROWS, [[0], [4]]), r"indices\[1, 0\] is 4; expected 0 <= indices < 4"),
        ("gather", (ROWS, [[-1], [0]]), r"indices\[0, 0\] is -1"),
        ("gather", (ROWS[..., :0], [[0], [4]]), r"indices\[1, 0\] is 4"),
        ("row_gather", (ROWS, [[2], [3]], 2), r"indices\[1, 0\] is 3; expected 0 <= indices < 3"),
        ("row_gather", (ROWS, [[0], [0]], 9), r"indices\[0, 0\] is 0"),
        ("row_gather_block_scaled", (*blocks(1, 4), [[0, 2]], 3), r"indices\[0, 1\] is 2"),
        ("scatter", (ROWS, [[0, 1], [3, 4]], ROWS[:, :2]), r"indices\[1, 1\] is 4"),
        ("scatter", (ROWS, [[0, 1], [1, 1]], ROWS[:, :2]), r"\[1, 1\] is 1, as indices\[1, 0\] is"),
    ],
)
def test_a_bad_index_is_named(find, name, args, message):
    with pytest.raises(IndexError, match=message):
        find(f"tosa.{name}")(*args)


@either
@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("gather", (ROWS, [[0.0], [1.0]]), "expected integers"),
        ("row_gather", (ROWS, [[0], [0]], 0), "row_count is 0; expected 1 or more"),
        ("row_gather", (ROWS, [[0], [0]], np.array([1])), "expected an int"),
        ("cast_to_block_scaled", (ROWS, "e2m1"), "is 3; expected a multiple of 32"),
        ("cast_from_block_scaled", (blocks(1)[0], ROWS[0, :1, :1]), "expected e8m0"),
        ("cast_from_block_scaled", (np.zeros(32, "u1"), blocks()[1]), "give the format"),
        (
            "matmul_t_block_scaled",
            (*blocks(1, 1), np.ones((1, 1, 32), "i1"), blocks(1, 1)[1]),
            "expected e4m3, as a_data is",
        ),
    ],
)
def test_bad_arguments_are_named(find, name, args, message):
    with pytest.raises(kc.UsageError, match=message):
        find(f"tosa.{name}")(*args)


@either
def test_factors_need_not_fit_f32(find):
    large, small = {"value": 448, "exponent": 127}, {"value": 2**-9, "exponent": -127}
    assert find(MATMUL)(*blocks(1, 1, **large), *blocks(1, 1, **small)).item() == 28
    pairs = *blocks(1, 1, 1, **large), *blocks(1, 1, 1, **small)
    out = find("tosa.conv2d_block_scaled")(*pairs, np.float32([1]), (0,) * 4, (1, 1), (1, 1))
    assert out.item() == 29


@either
def test_a_nan_scale_spoils_even_zeros_but_not_padding(find):
    assert np.isnan(find(MATMUL)(*blocks(1, 1, value=0, exponent=128), *blocks(1, 1, value=0)))
    pairs = *blocks(1, 1, 1), *blocks(1, 1, 1, exponent=128)
    out = find("tosa.conv2d_block_scaled")(*pairs, np.float32([5]), (0, 0, 1, 0), (1, 1), (1, 1))
    np.testing.assert_array_equal(out.ravel(), [5, np.nan])


@pytest.mark.parametrize("room", [1, 3000, 20000])
def test_a_convolution_is_the_same_in_bands(room, monkeypatch):
    monkeypatch.setattr(products, "MOST_UNFOLDED", room)
    rng, kernel = np.random.default_rng(0), KERNELS["tosa.conv2d_block_scaled"].using("unfolded")
    x, w = (KERNELS[CAST](rng.normal(size=it), "e2m1") for it in ((3, 7, 4, 32), (2, 3, 3, 32)))
    args = *x, *w, np.float32([1, 2]), (1, 1, 1, 1), (1, 1), (1, 1)
    assert kc.verify(kernel(*args), kernel.op, args)


def test_a_stream_follows_its_recurrence():
    multiplier = 25 * 0x705A5E75 % 2**32
    state = multiplier + 1
    for value in data_sets.stream(3, 50):
        assert value == (-1) ** (state >> 31) * (state % 2**31) / (2**31 - 1)
        state = (state * multiplier + 1) % 2**32


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", [it for it in KERNELS if it.startswith("tosa.")])
def test_each_kernel_meets_the_specification(name):
    options = {"dtypes": OPS[name].formats[0], "effort": 0.05, "layouts": "contiguous"}
    kc.check(KERNELS[name], name, arrays="numpy", precision="tosa", **options).assert_passed()


def test_the_rules_are_refused_where_there_are_none():
    with pytest.raises(kc.UsageError, match="precision is 'tosa', which has no rules for abs"):
        kc.check(np.abs, "abs", precision="tosa")
    with pytest.raises(kc.UsageError, match="no rules for abs"):
        kc.verify(ROWS, "abs", (ROWS,), precision="tosa")
    with pytest.raises(kc.UsageError, match="expected 'tosa' on its own"):
        kc.verify(ROWS, "abs", (ROWS,), precision="tosa,ftz")


@pytest.mark.parametrize(
    ("exponent", "value", "passes"),
    [(0, 288, True), (1, 144, True), (0, 352, True), (0, 384, False), (2, 72, False)],
)
def test_a_cast_may_be_off_by_a_scale_and_two_ulps(exponent, value, passes):
    args, out = (
        (np.full((1, 32), 288, np.float32), "e4m3"),
        blocks(1, value=value, exponent=exponent),
    )
    assert kc.verify(out, CAST, args, precision="tosa").passed == passes
    assert kc.verify(out, CAST, args).passed == (value == 288)


@pytest.mark.parametrize(("ulps", "passes"), [(1, True), (2, False)])
def test_a_cast_back_may_be_off_by_one_ulp(ulps, passes):
    out = np.full((1, 32), 8 * (1 + ulps * 2.0**-23), np.float32)
    found = kc.verify(out, "tosa.cast_from_block_scaled", blocks(1, exponent=3), precision="tosa")
    assert found.passed == passes


@pytest.mark.parametrize(
    ("number", "rows", "error", "reason"),
    [
        (5, 4, 120_000, ""),
        (5, 4, 140_000, "expected"),
        (2, 32, 10_000, ""),
        (2, 32, 11_000, "the mean square error is"),
        (5, 32, 900, ""),
        (5, 32, 1100, "the mean error is"),
    ],
)
def test_the_three_bounds_on_a_dot_product(number, rows, error, reason):
    """For 64 terms they are 131072, 10362² and, over 1024 results, 1024."""
    shapes = {"data": (1, rows, 64), "scale": (1, rows, 2)}
    shapes = {f"{side}_{part}": it for side in "ab" for part, it in shapes.items()}
    args = data_sets.operands(number, SCALED, shapes, E4M3)
    a, b = SCALED.restate(**args, format=None).values()
    out = (widen(OPS[MATMUL].reference(**args)) + abs(a) @ abs(b).mT * error * 2.0**-24).astype(
        "f4"
    )
    found = kc.verify(out, MATMUL, kwargs=args, precision="tosa")
    assert (found.passed, reason in found.reason) == (not reason, True)
    assert not kc.verify(out, MATMUL, kwargs=args)
