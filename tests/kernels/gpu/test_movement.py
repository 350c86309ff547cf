"""The gathers and the scatter on a GPU. Without one, they run on the CPU executor."""

import numpy as np
import pytest
import torch
from kernels.gpu.ahead_of_time import HOPPER, MI300, compiled, compiles, meta
from support import arguments, calls, on_card

import kerncheck as kc
from kerncheck.formats import as_numpy
from kerncheck.kernels import KERNELS
from kerncheck.kernels.triton.movement import IMPLEMENTATIONS

index_select, gather, scatter = kc.kernels.index_select, kc.kernels.gather, kc.kernels.scatter
scaled_gather = kc.kernels.tosa.row_gather_block_scaled

EACH = [(name, it.__name__) for name, each in IMPLEMENTATIONS.items() for it in each]
INDEX_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FORMATS = ["f64", "f32", "f16", "bf16", "e4m3", "e5m2", "i8", "u16", "i32", "i64", "bool"]
WORDS = ["uint8", "int16", "float32", "float64"]


def noise(shape, dtype="float32"):
    """Any bits, so floats include NaNs with payloads."""
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(count).integers(0, 256, count, np.uint8).view(dtype).reshape(shape)


def picks(bound, shape, dtype="int64"):
    return np.random.default_rng(bound).integers(0, bound, shape).astype(dtype)


def assert_as_defined(kernel, *args, using=None):
    """Gives the bits of the reference, without help from the host."""
    tensors = [on_card(it) if isinstance(it, np.ndarray) else it for it in args]
    arrays = [as_numpy(it) if isinstance(it, torch.Tensor) else it for it in args]
    assert kernel.explain(*tensors).name in ([using] if using else kernel.gpu.implementations[:-1])
    op = kernel.op
    for got, expected in zip(
        op.each(kernel(*tensors)), op.each(op.reference(*arrays)), strict=True
    ):
        assert got.shape == expected.shape
        assert as_numpy(got).tobytes() == expected.tobytes()


@pytest.mark.sample(1, pool="checks on a GPU")
@pytest.mark.parametrize(("name", "implementation"), EACH)
def test_each_implementation_passes_the_check(name, implementation, is_full):
    kernel = KERNELS[name]
    brief = {"effort": 0.01, "dtypes": kernel.op.formats[0]}
    brief |= {} if name.startswith("tosa.") else {"ranks": [2]}
    full = {} if name.endswith("block_scaled") else {"dtypes": FORMATS}
    options = full if is_full else brief
    forced = kernel.gpu.using(implementation)
    report = kc.check(forced, name, arrays="torch", strict=True, **options)
    report.assert_passed()
    assert report.counts["passed"] > 50


@pytest.mark.parametrize("name", IMPLEMENTATIONS)
def test_the_host_serves_no_form(card, name):
    for call in calls(KERNELS[name].op):
        given = arguments(KERNELS[name].op, call)
        tensors = {n: on_card(it) if isinstance(it, np.ndarray) else it for n, it in given.items()}
        assert KERNELS[name].explain(**tensors).name != "host"


@pytest.mark.sample(8)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float32", "uint64"])
@pytest.mark.parametrize("length", [2, 4, 16, 24, 257, 1026])
def test_rows_of_any_width_keep_their_bits(card, dtype, length):
    x = noise((9, length), "uint8") > 127 if dtype == "bool" else noise((9, length), dtype)
    assert_as_defined(index_select, x, 0, picks(9, 70))


@pytest.mark.parametrize("length", [32, 544])
@pytest.mark.parametrize("start", [1, 2, 4, 8])
def test_a_misaligned_row_moves_in_narrower_units(card, start, length):
    x = on_card(noise((9, length + 16), "uint8"))[:, start : start + length]
    assert_as_defined(index_select, x, 0, picks(9, 20))
    spread = on_card(np.array([[4], [0], [7]])).expand(3, length)
    assert_as_defined(scatter, x, 0, spread, x[2:5])


@pytest.mark.sample(4)
@pytest.mark.parametrize("dtype", WORDS)
@pytest.mark.parametrize(
    ("rows", "entries", "length"), [(150, 64, 40), (6, 1000, 2500), (5, 8192, 8200), (3, 1, 5)]
)
def test_the_last_axis_goes_through_shared_memory(card, dtype, rows, entries, length):
    x = noise((rows, entries), dtype)
    assert_as_defined(index_select, x, 1, picks(entries, length), using="staged")
    assert_as_defined(gather, x, 1, picks(entries, (rows - 1, length)), using="staged")


def test_pairs_go_through_shared_memory_as_one_unit(card):
    assert_as_defined(index_select, noise((70, 40, 2)), 1, picks(40, 50), using="staged")


@pytest.mark.parametrize(("entries", "length"), [(20_000, 20_000), (1000, 10)])
def test_long_or_sparsely_named_rows_do_not(card, entries, length):
    assert_as_defined(index_select, noise((2, entries)), 1, picks(entries, length), using="direct")


@pytest.mark.parametrize("dtype", INDEX_TYPES)
def test_every_index_type_reaches_its_largest_value(card, dtype):
    entries = min(np.iinfo(dtype).max + 1, 1 << 16)
    index = np.array([entries - 1, 0, entries // 2], dtype)
    assert_as_defined(index_select, noise((entries, 4)), 0, index)


BAD = [(-1, "int8"), (255, "uint8"), (300, "int32"), (-(2**31), "int32"), (2**32 - 1, "uint32")]
BAD += [(2**32 + 1, "int64"), (1 - 2**32, "int64"), (2**63 + 1, "uint64")]


@pytest.mark.parametrize(("value", "dtype"), BAD)
def test_a_bad_index_is_reported(card, value, dtype):
    entries = 300 if dtype != "uint8" else 255
    line = picks(100, 1100, dtype)
    line[1030] = value
    x, index = on_card(noise((entries, 4))), on_card(line)
    spread, src = index[:, None].expand(-1, 4), on_card(noise((1100, 4)))
    for call in (
        lambda: index_select(x, 0, index),
        lambda: index_select(x[:, :0], 0, index),
        lambda: index_select.gpu.using("staged")(x.T.contiguous(), 1, index),
        lambda: gather(x, 0, spread),
        lambda: scatter(x, 0, spread, src),
        lambda: scatter(x, 0, spread, src, "first"),
    ):
        with pytest.raises(IndexError, match=rf"index\[1030(, 0)?\] is {value}; expected 0 <="):
            call()


def test_no_index_fits_an_empty_axis(card):
    x, index = torch.ones(0, 4, device="cuda"), on_card(np.zeros(3, np.int64))
    with pytest.raises(IndexError, match="expected 0 <= index < 0"):
        index_select(x, 0, index)
    assert index_select(x, 0, index[:0]).shape == (0, 4)


def test_a_bad_call_does_not_taint_the_next(card):
    x = on_card(noise((5, 4)))
    with pytest.raises(IndexError):
        index_select(x, 0, on_card(np.array([5])))
    assert_as_defined(index_select, x, 0, np.array([4]))


@pytest.mark.parametrize("order", ["first", "last"])
@pytest.mark.parametrize("dim", [0, -1])
@pytest.mark.parametrize("is_broadcast", [False, True])
def test_rivals_in_different_programs_keep_their_order(card, order, dim, is_broadcast):
    index = on_card(picks(7, (2500, 1 if is_broadcast else 4))).expand(-1, 4)
    x, src = on_card(noise((9, 5))), on_card(noise((2501, 6)))
    x, index, src = (it.T if dim else it for it in (x, index, src))
    assert_as_defined(scatter, x, dim, index, src, order)


@pytest.mark.parametrize("order", ["any", "first", "last"])
def test_a_scatter_in_place_writes_all_or_nothing(card, order):
    old, src, index = noise(3000), noise(2500), np.arange(2500)[::-1].copy()
    x, bad = on_card(old), np.append(index[:-1], 3000)
    with pytest.raises(IndexError, match=r"index\[2499\] is 3000"):
        scatter(x, 0, on_card(bad), on_card(src), order, out=x)
    assert as_numpy(x).tobytes() == old.tobytes()
    assert scatter(x, 0, on_card(index), on_card(src), order, out=x) is x
    assert as_numpy(x).tobytes() == scatter.op.reference(old, 0, index, src).tobytes()


@pytest.mark.parametrize("channels", [32, 128, 8224])
def test_a_window_may_end_with_the_table_but_not_after_it(card, channels):
    data, scale = noise((2, 9, channels), "int8"), noise((2, 9, channels // 32), "uint8")
    indices = np.array([[6, 0, 3], [1, 6, 6]], np.int32)
    assert_as_defined(scaled_gather, data, scale, indices, 3)
    with pytest.raises(IndexError, match=r"indices\[0, 0\] is 6; expected 0 <= indices < 6"):
        scaled_gather(on_card(data), on_card(scale), on_card(indices), 4)


@pytest.mark.parametrize("stride", [2**30 + 16, 2**31 + 1])
@pytest.mark.parametrize("length", [48, 300])
def test_offsets_may_pass_32_bits(card, stride, length):
    """Only the rows are touched, so on the CPU the gaps between them take no memory."""
    memory = torch.empty(2 * stride + length, dtype=torch.uint8, device="cuda")
    far, rows = memory.as_strided((3, length), (stride, 1)), noise((3, length), "uint8")
    order, columns = np.array([2, 0, 1]), picks(length, length)
    index_select(on_card(rows), 0, on_card(order), out=far)
    spread = on_card(order[:, None]).expand(3, length)
    assert np.array_equal(as_numpy(gather(far, 0, spread)), rows[order][order])
    assert np.array_equal(as_numpy(index_select(far, 1, on_card(columns))), rows[order][:, columns])
    scatter(far, 0, spread, on_card(rows[order]), "first", out=far)
    assert np.array_equal(as_numpy(far.contiguous()), rows)


def longs(*shape):
    return meta(*shape, dtype=torch.int64)


def octets(*shape):
    return meta(*shape, dtype=torch.uint8)


MANY = 1 << 16
VECTORISED = {
    "rows": (index_select, meta(MANY, 1040, dtype=torch.bfloat16), 0, longs(MANY)),
    "short rows of bytes": (index_select, octets(MANY, 16), 0, longs(MANY)),
    "rows past 2^31": (index_select, meta(8, MANY, 8192), 1, longs(MANY)),
    "columns": (index_select, meta(MANY, 4096, dtype=torch.bfloat16), 1, longs(4096)),
    "columns of bytes": (index_select, octets(MANY, 1008), 1, longs(1008)),
    "columns of the longest rows": (index_select, meta(MANY, 16384), 1, longs(16384)),
    "elements": (gather, meta(MANY, 1000), 1, longs(MANY, 1000)),
    "scatter": (scatter, meta(MANY, 64), 0, longs(MANY, 1).expand(-1, 64), meta(MANY, 64)),
    "scaled": (scaled_gather, octets(8, MANY, 128), octets(8, MANY, 4), longs(8, MANY), 2),
}
SCALAR = {
    "odd rows": (index_select, meta(MANY, 1001, dtype=torch.float16), 0, longs(MANY)),
    "odd columns past 2^31": (gather, meta(9, MANY, 16383), 2, longs(9, MANY - 1, 16381)),
    "middle axis past 2^31": (gather, meta(999, 701, 63, 99), 1, longs(999, 600, 62, 98)),
    "first wins": (scatter, meta(MANY, 64), 0, longs(MANY, 64), meta(MANY, 64), "first"),
    "last wins": (scatter, meta(MANY, 64), 0, longs(MANY, 64), meta(MANY, 64), "last"),
}


@compiles
@pytest.mark.parametrize("name", VECTORISED | SCALAR)
def test_it_compiles_without_spills(name):
    call = (VECTORISED | SCALAR)[name]
    assert compiled(MI300, *call)
    assert not any(it.spills for it in compiled(HOPPER, *call))


@compiles
@pytest.mark.parametrize("name", VECTORISED)
def test_large_inputs_move_as_vectors(name):
    *checks, move = compiled(HOPPER, *VECTORISED[name])
    assert move.has_wide_loads and move.has_wide_stores
    assert all(it.has_wide_loads for it in checks)


def test_data_and_scales_share_a_launch():
    assert len(compiled(HOPPER, *VECTORISED["scaled"])) == 1


def test_other_sizes_and_strides_need_no_other_compilation():
    tables = meta(64, 64), meta(7, 12), meta(5, 100)[:, :20]
    launches = [compiled(HOPPER, index_select, it, 0, longs(len(it))) for it in tables]
    assert len({it.kernel.hash for (it,) in launches}) == 1
