"""matmul and the Hadamard transform, on the paths that a check's small cases do not reach."""

import tracemalloc

import numpy as np
import pytest

import kerncheck as kc
from kerncheck.cases.normals import normals
from kerncheck.formats import FORMATS
from kerncheck.ops.base.post_ops import BINARY, ELTWISE

rng = np.random.default_rng(0)


def tagged(shape, tag, seed=0):
    """With its axes in memory in the order of a oneDNN tag, the slowest first."""
    order = [ord(letter) - ord("a") for letter in tag]
    return normals(tuple(shape[axis] for axis in order), "f32", seed).transpose(np.argsort(order))


@pytest.mark.parametrize(("destination", "implementation"), [("abc", "direct"), ("acb", "swapped")])
@pytest.mark.parametrize(("mask", "tag"), [(3, "bac"), (5, "cba")])
def test_permuted_broadcast_operands(mask, tag, destination, implementation):
    """`2x3x4:2x4x5` with `add:f32:MASK:TAG`."""
    a, b, out = tagged((2, 3, 4), "abc"), tagged((2, 4, 5), "abc"), tagged((2, 3, 5), destination)
    addend = tagged([size if mask >> at & 1 else 1 for at, size in enumerate(out.shape)], tag, 1)
    args = a, b, None, [kc.PostOp("add", addend)]
    assert kc.kernels.matmul.explain(*args, out=out).name == implementation
    np.testing.assert_allclose(kc.kernels.matmul(*args, out=out), a @ b + addend, atol=1e-5)


@pytest.mark.sample(10)
@pytest.mark.parametrize("kind", [*ELTWISE, *BINARY])
def test_every_post_op(kind):
    a, b, operand = normals((9, 4), "f32", 1), normals((4, 70), "f32", 2), normals(70, "f32", 3)
    step = kc.PostOp(kind, operand) if kind in BINARY else kc.PostOp(kind, alpha=0.5, beta=2)
    assert kc.verify(kc.kernels.matmul(a, b, None, [step]), "matmul", (a, b, None, [step]))


def test_a_sum_with_no_operand_adds_the_old_destination():
    a, b, out = np.ones((2, 3), "f4"), np.ones((3, 2), "f4"), np.full((2, 2), 10, "f4")
    kc.kernels.matmul(a, b, post_ops=[kc.PostOp("sum", scale=0.5)], out=out)
    assert (out == 8).all()


@pytest.mark.sample(6)
@pytest.mark.parametrize("format", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1031, 67), (67, 1033)),
        ((259, 3001), (3001, 263)),
        ((3, 2053), (2053, 515)),
        ((515, 2053), (2053, 3)),
        ((1031, 1), (1, 1033)),
        ((259, 9, 67), (67, 131)),
        ((40001, 3, 5), (40001, 5, 7)),
        ((70, 1, 16, 4), (3, 4, 1)),
        ((33, 1, 65, 17), (5, 17, 67)),
    ],
    ids=str,
)
def test_products_of_many_tiles(a, b, format):
    a, b = normals(a, format, 1), normals(b, format, 2)
    result = kc.ops.matmul.reference(a, b)
    chain = [kc.PostOp("add", np.asfortranarray(result)), kc.PostOp("relu")]
    transposed = np.empty_like(result.mT, order="C").mT
    for args in (a, b), (a, np.asfortranarray(b), result[..., :1, :], chain):
        for out in None, transposed:
            assert kc.verify(kc.kernels.matmul(*args, out=out), "matmul", args)


def test_integer_products_are_exact_past_f32():
    a, b = rng.integers(200, 256, (5, 20001), "u1"), rng.integers(-128, -100, (20001, 7), "i1")
    for zero in 0, -9, 300:
        got = kc.kernels.matmul(a, b, a_zero=np.array(zero, "i4"))
        assert got.dtype == np.int32
        assert np.array_equal(got, (a.astype(int) - zero) @ b.astype(int))


@pytest.mark.sample(3)
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("types", [("i1", "i1"), ("u1", "i1"), ("i1", "u1"), ("u1", "u1")])
def test_products_of_bytes_are_exact_at_every_edge(types, order):
    for *batch, m, k, n in (
        (1, 17, 9),
        (2, 301, 70),
        (7, 2051, 65),
        (205, 66, 531),
        (3, 2, 13, 35, 79),
    ):
        a = rng.integers(256, size=(*batch, m, k), dtype="u1").view(types[0])
        b = np.asarray(rng.integers(256, size=(k, n), dtype="u1").view(types[1]), order=order)
        assert np.array_equal(kc.kernels.matmul(a, b), a.astype(float) @ b.astype(float))


def test_a_sum_of_bytes_may_pass_i32():
    a, b = np.full((2, 40_000), 255, "u1"), np.full((40_000, 9), 255, "u1")
    assert (kc.kernels.matmul(a, b, dtype="f64") == 40_000 * 255**2).all()


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize(("small", "large"), [(-130, 100), (100, -130), (-70, -70)])
def test_a_product_of_bf16_loses_no_subnormal(small, large, rows):
    """A dot instruction would read such a factor, or write such a product, as zero."""
    bf16 = FORMATS["bf16"].dtype
    a, b = np.zeros((rows, 135), bf16), np.zeros((135, 70), bf16, order="F")
    a[-1, -1], b[-1, -1] = 2.0**small, 2.0**large
    assert np.array_equal(kc.kernels.matmul(a, b, dtype="f32"), a.astype(float) @ b.astype(float))


def test_narrow_factors_are_not_widened_whole():
    a = normals((4096, 2048), "bf16", 0)
    kc.kernels.matmul(a, a[:64].T)
    tracemalloc.start()
    kc.kernels.matmul(a, a[:64].T)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < a.nbytes / 2


@pytest.mark.parametrize("format", ["f32", "f16"])
def test_hadamard_of_every_power_of_two(format):
    for power in range(22):
        x = normals((max((1 << 17) >> power, 1), 1 << power), format, power)
        assert kc.kernels.hadamard.explain(x).name == "dense"
        got = kc.kernels.hadamard(x, "orthonormal")
        assert kc.verify(got, "hadamard", (x, "orthonormal")), power
        assert np.array_equal(kc.kernels.hadamard(x, "orthonormal", out=x), got), power


@pytest.mark.parametrize("shape", [(1031, 100), (3, 70001), (5, 131, 256)], ids=str)
def test_hadamard_of_awkward_rows(shape):
    x = np.asfortranarray(normals(shape, "bf16", 0))
    assert kc.kernels.hadamard.explain(x).name == "staged"
    assert kc.verify(kc.kernels.hadamard(x), "hadamard", [x])
