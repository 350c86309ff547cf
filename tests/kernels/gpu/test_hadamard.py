"""The Triton Hadamard transform: its results, and the code that it compiles to."""

import numpy as np
import pytest
import torch
from kernels.gpu.ahead_of_time import HOPPER, MI300, compiled, compiles, meta

import kerncheck as kc
from kerncheck.kernels.triton.hadamard.butterflies import bit_groups

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
hadamard = kc.kernels.hadamard.gpu


def normal(*shape, dtype=F32):
    values = np.random.default_rng(shape).standard_normal(shape)
    return torch.from_numpy(values).to(dtype).cuda()


def assert_right(x, scale=-1.7, out=None, *, by="in_registers"):
    before = x.cpu().clone()
    assert hadamard.explain(x, scale, out=out).name == by
    result = hadamard(x, scale, out=out)
    assert kc.verify(result.cpu(), "hadamard", args=(before, scale))


@pytest.mark.sample(1, pool="checks on a GPU")
@pytest.mark.parametrize("name", ["in_registers", "staged"])
def test_it_passes_the_check(name, is_full):
    options = {} if is_full else {"dtypes": ["bf16"], "effort": "quick"}
    report = kc.check(hadamard.using(name), "hadamard", arrays="torch", strict=True, **options)
    report.assert_passed()
    assert not report.notes


@pytest.mark.sample(4)
@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("bits", range(16))
def test_every_order_whole_and_padded(bits, is_full):
    formats = [F16, BF16, F32]
    for dtype in formats if is_full else [formats[bits % 3]]:
        assert_right(normal(3, 1 << bits, dtype=dtype))
        assert_right(normal(3, (3 << bits) // 4 + bits % 2, dtype=dtype), "orthonormal")


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.permute(2, 0, 1),
        lambda x: x[::2, 1:, 8:],
        lambda x: x[..., 1:65],
        lambda x: x[..., ::3],
        lambda x: x[..., :66],
    ],
    ids=["dense", "permuted", "sliced", "misaligned", "stepped", "half-vectors"],
)
def test_in_place_touches_only_the_view(view):
    whole = normal(5, 9, 136, dtype=F16)
    expected = whole.clone()
    assert_right(view(whole), out=view(whole))
    view(expected).copy_(view(whole))
    assert torch.equal(whole, expected)


@pytest.mark.usefixtures("card")
def test_programs_take_turns_at_the_longest_rows():
    rows = torch.cuda.get_device_properties(0).multi_processor_count + 3
    x = normal(rows, 20480, dtype=BF16)
    assert_right(x, out=x)


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize(("length", "dtype"), [(32769, F16), (131072, F32), (20000, F64)])
def test_longer_rows_are_staged(length, dtype):
    x = normal(2, length, dtype=dtype)
    assert_right(x, "orthonormal", out=x, by="staged")


@pytest.mark.usefixtures("card")
def test_a_scale_beyond_f32_is_kept_whole():
    assert_right(normal(3, 100, dtype=F64), 1e-50 / 3)
    assert_right(normal(3, 100) * 1e30, 1e-50 / 3, by="host")


def test_the_groups_hold_each_bit_once():
    for bits in range(16):
        for vector in (it for it in (1, 2, 4, 8) if it <= 1 << bits):
            groups = bit_groups(1 << bits, max(1 << bits, 4096), 64, vector)
            covered = [bit for low, width in groups for bit in range(low, low + width)]
            assert sorted(covered) == list(range(bits))


def trips(launch):
    return launch.kernel.asm["ttgir"].count("ttg.convert_layout")


def launches(target, x):
    # A kernel that is forced keeps no plan from another target.
    name = "staged" if x.shape[-1] > 32768 else "in_registers"
    return compiled(target, hadamard.using(name), x, 0.5)


@compiles
@pytest.mark.parametrize(("dtype", "sample"), [(F16, [13]), (BF16, [15]), (F32, [7, 15])], ids=str)
def test_dense_rows_compile_to_one_lean_pass(dtype, sample, is_full):
    for bits in range(3, 16) if is_full else sample:
        x = meta(4096, 1 << bits, dtype=dtype)
        [launch] = launches(HOPPER, x)
        assert launch.has_wide_loads and launch.has_wide_stores, bits
        assert not launch.spills, bits
        assert trips(launch) <= (3 if bits == 15 else 2), bits
        is_prefetched = "LDGSTS" in launch.sass
        assert is_prefetched == (bits == 15 and dtype != F32), bits
        assert len(launches(MI300, x)) == 1


@compiles
def test_other_rows_compile_without_spills(is_full):
    rows = {
        "odd": meta(4096, 32767, dtype=BF16),
        "transposed": meta(128, 4096).T,
        "padded": meta(4096, 20480, dtype=F16),
        "long and transposed": meta(32768, 4096, dtype=BF16).T,
        "past 2^31": meta(1 << 17, 32768, dtype=BF16),
        "f64": meta(4096, 16384, dtype=F64),
        "staged": meta(64, 1 << 20),
    }
    for name in rows if is_full else ["odd", "transposed"]:
        assert not any(it.spills for it in launches(HOPPER, rows[name])), name
        assert launches(MI300, rows[name]), name
