import numpy as np
import pytest

from kerncheck.numerics.sensitivity import pooled, sigmas

U = 2.0**-24
UNIFORM = U / 3**0.5


def test_the_noise_of_a_sum_grows_with_the_root_of_its_terms():
    args = {"x": np.ones((64, 400))}
    (sigma,) = sigmas(lambda it: [it["x"].sum(-1)], args, {"x": U})
    assert sigma.mean() == pytest.approx(20 * UNIFORM, rel=0.1)


def test_only_the_named_inputs_move():
    args = {"x": np.full(256, 3.0), "y": np.full(256, 1e6), "scale": 2.0}
    (sigma,) = sigmas(lambda it: [it["x"] * it["scale"] + it["y"]], args, {"x": U})
    assert sigma.mean() == pytest.approx(6 * UNIFORM, rel=0.1)


def test_infinities_have_no_noise():
    args = {"x": np.array([np.inf, np.nan, 1.0])}
    (sigma,) = sigmas(lambda it: [it["x"]], args, {"x": U})
    assert (sigma > 0).tolist() == [False, False, True]


def test_a_state_of_zeros_is_as_noisy_as_its_peer():
    args = {"state": np.zeros(256), "x": np.full(256, 5.0)}
    (sigma,) = sigmas(lambda it: [it["state"]], args, {"state": U})
    assert sigma.mean() == pytest.approx(5 * UNIFORM, rel=0.1)


def test_rows_of_different_scales_do_not_excuse_each_other():
    scales = np.ones((2, 128)) * [[1.0], [1e6]]
    scales[0, 0] = 0
    assert pooled(scales, scales.size)[0].tolist() == [2.0] * 128


def test_long_sums_stand_alone():
    scales = np.array([1.0, 1e6])
    assert pooled(scales, inputs=256, terms=128)[0] == 2


def test_few_values_say_little_of_their_scale():
    assert pooled(np.array([1.0]), inputs=1).tolist() == [1024]
    assert pooled(np.ones((4096, 2)), inputs=8192).max() < 1.1
