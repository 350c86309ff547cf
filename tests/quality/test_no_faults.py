"""Two specimens look faulty, but err only where and as much as a plainly right kernel does."""

import torch

from quality.kernels import fused_chains, torch_layers
from quality.references import quantise


def test_padding_with_minus_1e9_errs_only_where_a_log_sum_loses_every_digit():
    def error(kernel, level):
        x = torch.full((2,), level)
        return (kernel(x) - 0.5).abs().max()

    padded, right = torch_layers.softmax_padded_with_minus_1e9, torch_layers.softmax_by_its_log_sum
    for level in [*(-torch.logspace(0, 38, 400)).tolist(), -1e9, -1e9 + 64]:
        assert error(padded, level) < 1e-7 or error(right, level) == 0.5 >= error(padded, level)
    assert error(padded, -2e9) == 0.5


def test_ties_after_a_division_go_either_way_in_a_right_kernel():
    peaks = torch.linspace(1, 2, 500)[:, None]
    x = torch.cat([(torch.arange(127) + 0.5) * (peaks / 127), peaks], 1)
    expected, scale = quantise(x)
    is_tie = x / scale % 1 == 0.5
    away = fused_chains.quantise_with_ties_away(x)[0] - expected
    right = fused_chains.quantise_by_the_reciprocal(x)[0] - expected
    assert away[is_tie].max() == right[is_tie].max() == 1
    near = (x / scale % 1 - 0.5).abs() <= 2.0**-23 * x / scale
    assert not away[~near].any()
