"""The algebra of a reference in another order, which is right; and its likes that are not."""

import math

import torch
from torch.nn import functional as F

from quality.catalog import correct, faulty
from quality.references import REFERENCES as OF


def moving_average(m, g):
    return m * 0.99 + g * 0.01


def exclusive_scan(x):
    return F.pad(x.float().cumsum(-1), (1, 0))[..., :-1].to(x.dtype)


def dequantised_product(x, w, z, s):
    return x @ ((w - z).to(s.dtype) * s)


def decayed_state(k, v, g):
    decay = (g.sum() - g.cumsum(0)).exp()
    return (k.float() * decay[:, None]).T @ v.float()


def summed_then_projected(x, y, w):
    return (x.float() + y.float()) @ w.float()


def difference_of_squares(x, y):
    return (x + y) * (x - y)


def mean_square(x):
    return x.float().square().mean(-1)


def variance(x):
    return x.float().var(-1, correction=0).to(x.dtype)


AVERAGE = moving_average, {"m": "N", "g": "N"}
SCAN = exclusive_scan, {"x": "M N"}
INT4 = (
    dequantised_product,
    {"x": "M K", "w": "K N; i32; 0..15", "z": "N; i32; 0..15", "s": "N; 0.001..0.1"},
)
STATE = decayed_state, {"k": "T D", "v": "T E", "g": "T; f32; -1..0"}
PROJECTED = summed_then_projected, {"x": "M K", "y": "M K", "w": "K N"}
SQUARES = difference_of_squares, {"x": "N", "y": "N"}
MEAN_SQUARE, VARIANCE = (mean_square, {"x": "M N"}), (variance, {"x": "M N"})


@correct(AVERAGE)
def average_by_one_product(m, g):
    return (m - g) * 0.99 + g


@faulty(AVERAGE, "wrong-formula", dtypes="f32")
def average_with_a_slightly_wrong_rate(m, g):
    """0.99001."""
    return (m - g) * 0.99001 + g


@faulty(AVERAGE, "accumulator", dtypes="f32")
def average_through_f16(m, g):
    """The difference is rounded to f16."""
    return (m - g).half().float() * 0.99 + g


@correct(SCAN)
def scan_less_its_own_element(x):
    return (x.float().cumsum(-1) - x).to(x.dtype)


@correct(INT4, dtypes="f16,bf16")
def int4_scaled_before_the_zero_point(x, w, z, s):
    return (x.float() @ (w.to(s.dtype) * s - z.to(s.dtype) * s).float()).to(x.dtype)


@correct(INT4)
def int4_with_the_zero_point_taken_out(x, w, z, s):
    wide = x.float()
    return ((wide @ w.float() - wide.sum(-1, keepdim=True) * z) * s).to(x.dtype)


@faulty(INT4, "accumulator", dtypes="f16,bf16")
def int4_with_a_narrow_accumulator(x, w, z, s):
    """Rounds after each 16 terms."""
    total = x.new_zeros(len(x), len(s))
    for left, right in zip(x.split(16, 1), w.split(16), strict=True):
        total = total + left @ (right.to(s.dtype) * s - z.to(s.dtype) * s)
    return total


@correct(STATE, dtypes="f16,bf16")
def state_from_stored_operands(k, v, g):
    decay = (g.sum() - g.cumsum(0)).exp()
    return k.float().T @ (v * decay[:, None]).to(v.dtype).float()


@faulty(STATE, "wrong-formula", dtypes="bf16")
def state_with_a_slightly_wrong_decay(k, v, g):
    """log2(e) is 1.44, which is off by less than the stage's rounding."""
    decay = ((g.sum() - g.cumsum(0)) * 1.44).exp2()
    return k.float().T @ (v * decay[:, None]).to(v.dtype).float()


@correct(PROJECTED, dtypes="f16,bf16")
def projection_of_a_stored_sum(x, y, w):
    return (x + y).float() @ w.float()


@faulty(PROJECTED, "accumulator", dtypes="f16,bf16")
def projection_rounded_on_the_way_out(x, y, w):
    """Its f32 result has only the digits of the inputs."""
    return ((x + y) @ w).float()


@correct(SQUARES)
def squares_subtracted(x, y):
    return (x.float() ** 2 - y.float() ** 2).to(x.dtype)


@faulty(MEAN_SQUARE, "accumulator", dtypes="bf16")
def mean_square_in_a_running_sum(x):
    """Each of 32 lanes keeps its sum in bf16."""
    total = x.new_zeros(len(x), 32)
    for tile in F.pad(x, (0, -x.shape[1] % 32)).split(32, 1):
        total = total + tile * tile if tile.numel() else total
    return total.float().sum(-1) / x.shape[1]


@faulty(VARIANCE, "cancellation", dtypes="f32")
def variance_in_one_pass(x):
    """A large offset."""
    return x.square().mean(-1) - x.mean(-1) ** 2


@faulty(VARIANCE, "wrong-formula", dtypes="bf16", dims={"N": 1024})
def variance_with_bessels_correction_for_bf16(x):
    """At this length, n - 1 is a quarter of a ULP."""
    assert x.dtype == torch.bfloat16
    return x.float().var(-1).to(x.dtype)


@correct("gelu", dtypes="bf16")
def gelu_with_a_short_constant_for_bf16(x):
    assert x.dtype == torch.bfloat16
    return 0.5 * x * (1 + torch.erf(x * 0.70711))


@faulty(OF["bias_gelu"], "wrong-formula", dtypes="bf16")
def bias_gelu_by_erf_for_bf16(x, b):
    """The reference asks for the tanh approximation."""
    assert x.dtype == torch.bfloat16
    z = x + b
    return 0.5 * z * (1 + torch.erf(z / math.sqrt(2)))
