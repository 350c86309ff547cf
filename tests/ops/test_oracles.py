"""The operators' references against independent implementations."""

import gfloat
import gfloat.formats
import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
import torch
from support import arguments, calls
from torch.nn import functional
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx

import kerncheck as kc
from kerncheck.formats import FORMATS, as_numpy, as_torch, widen
from kerncheck.ops import OPS
from kerncheck.ops.base.blocks import BLOCK
from kerncheck.ops.base.post_ops import BINARY, ELTWISE
from kerncheck.ops.mx_quantize import PATTERNS

rng = np.random.default_rng(0)

IN_TORCH = {
    "abs": lambda x: x.abs(),
    "index_select": lambda x, dim, index: x.index_select(dim, index),
    "gather": lambda x, dim, index: x.gather(dim, index),
    "scatter": lambda x, dim, index, src, order: x.scatter(dim, index, src),
    "index_add": lambda x, dim, index, src: x.index_add(dim, index, src),
    "addmm": lambda bias, a, b, beta, alpha: torch.addmm(bias, a, b, beta=beta, alpha=alpha),
}


def tensors(args):
    return {n: as_torch(it) if isinstance(it, np.ndarray) else it for n, it in args.items()}


@pytest.mark.parametrize("name", IN_TORCH)
def test_agrees_with_torch_in_every_form(name):
    op = OPS[name]
    for call in calls(op, format="f64"):
        args = tensors(arguments(op, call))
        if args.get("order") != "first":  # On the CPU, torch's last writer wins.
            torch.testing.assert_close(op.reference(**args), IN_TORCH[name](**args))


def test_matmul_agrees_with_torch_in_every_shape():
    op = OPS["matmul"]
    plain = [it for it in calls(op, format="f64") if it.operands.keys() <= {"a", "b", "bias"}]
    plain = [it for it in plain if not (it.attrs["post_ops"] or it.attrs["dtype"])]
    assert len(plain) > 20
    for call in plain:
        args = tensors(arguments(op, call))
        expected = args["a"] @ args["b"] + (0 if args["bias"] is None else args["bias"])
        torch.testing.assert_close(op.reference(**args), expected)


def test_quantised_matmul_agrees_with_torchs_dequantisation():
    a, b = rng.integers(256, size=(5, 64), dtype="u1"), rng.integers(-128, 128, (64, 3), "i1")
    b_scale, b_zero = rng.uniform(1, 2, (2, 3)), rng.integers(-5, 5, (2, 3), "i4")
    given = {"a_scale": np.array(0.5), "a_zero": np.array(7), "out_scale": np.array(400.0)}
    given |= {"b_scale": b_scale, "b_zero": b_zero, "out_zero": np.array(100)}
    groups = (torch.tensor(b).view(2, 32, 3) - torch.tensor(b_zero)[:, None]) * torch.tensor(
        b_scale
    )[:, None]
    product = (torch.tensor(a).double() - 7) * 0.5 @ groups.view(64, 3)
    expected = (product / 400 + 100).round().clamp(0, 255)
    assert kc.ops.matmul.reference(a, b, dtype="u8", **given).tolist() == expected.tolist()


ELTWISE_IN_TORCH = {
    "relu": (0.1, 0, lambda x: functional.leaky_relu(x, 0.1)),
    "linear": (3, -1, lambda x: 3 * x - 1),
    "clip": (-1, 2, lambda x: x.clamp(-1, 2)),
    "clip_v2": (-1, 2, lambda x: x.clamp(-1, 2)),
    "pow": (2, 3, lambda x: 2 * x**3),
    "logistic": (0, 0, torch.sigmoid),
    "elu": (0.5, 0, lambda x: functional.elu(x, 0.5)),
    "soft_relu": (2, 0, lambda x: functional.softplus(x, 2, threshold=99)),
    "hardsigmoid": (1 / 6, 0.5, functional.hardsigmoid),
    "hardswish": (1 / 6, 0.5, functional.hardswish),
    "swish": (1, 0, functional.silu),
    "mish": (0, 0, functional.mish),
    "gelu_erf": (0, 0, functional.gelu),
    "gelu_tanh": (0, 0, lambda x: functional.gelu(x, approximate="tanh")),
}


@pytest.mark.parametrize("kind", [*ELTWISE, *BINARY])
def test_post_ops_agree_with_torch(kind):
    x = torch.arange(-40, 41, dtype=torch.float64)[None] / 4
    other = x.flip(1).round() + 0.5
    if kind in BINARY:
        step = kc.PostOp(kind, other)
        name = {"min": "minimum", "max": "maximum"}.get(kind, kind)
        expected = getattr(torch, name)(x, other[0]).double()
    else:
        alpha, beta, function = ELTWISE_IN_TORCH.get(kind) or (0, 0, getattr(torch, kind))
        step, expected = kc.PostOp(kind, alpha=alpha, beta=beta), function(x)
    got = kc.ops.matmul.reference(x.new_ones(1, 1), x, None, [step])
    torch.testing.assert_close(got, expected, equal_nan=True)


@pytest.mark.parametrize("length", [1, 2, 3, 8, 17, 100, 512, 1024])
def test_hadamard_is_the_sylvester_matrix_padded_and_cropped(length):
    x = rng.normal(size=(3, length))
    order = 1 << (length - 1).bit_length()
    expected = x @ scipy.linalg.hadamard(order)[:length, :length]
    np.testing.assert_allclose(kc.ops.hadamard.reference(x, 0.5), expected / 2, atol=1e-12)
    orthonormal = kc.ops.hadamard.reference(x, "orthonormal")
    np.testing.assert_allclose(orthonormal, expected / order**0.5, atol=1e-12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("target", ["f16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m3", "e2m1"])
def test_cast_of_every_bf16_agrees_with_ml_dtypes(target):
    x = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    x = x[~np.isnan(x)]
    expected = x.astype(np.float32).astype(FORMATS[target].dtype)
    np.testing.assert_array_equal(widen(kc.ops.cast.reference(x, target)), widen(expected))


def test_quantize_rows_agrees_with_torch():
    x, scale = torch.arange(-600, 600).view(3, -1) / 4, torch.tensor([0.5, 2, 4])
    zeros = torch.tensor([128, 0, 30])
    for offset, low, high in (None, -128, 127), (zeros.float(), 0, 255):
        shift = zeros.int() * (offset is not None)
        snapped = torch.fake_quantize_per_channel_affine(x, 1 / scale, shift, 0, low, high)
        expected = snapped * scale[:, None] + shift[:, None]
        assert kc.ops.quantize_rows.reference(x, scale, offset).tolist() == expected.tolist()


def telling_blocks(element, storage):
    """Finite blocks of every pattern."""
    op = OPS["mx_quantize"]
    drawn = [
        call.arguments["x"]
        for values in ("normal", *PATTERNS)
        for call in calls(op, size=32, format=storage, values=values)
        if (call.attrs["format"], call.attrs["rule"], call.attrs["packed"])
        == (element, "ocp", False)
    ]
    return np.concatenate([it.reshape(-1, BLOCK) for it in drawn if it.ndim == 2])


IN_TORCHAO = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e2m3": "fp6_e2m3",
    "e3m2": "fp6_e3m2",
    "e2m1": torch.float4_e2m1fn_x2,
}
MODES = {"ocp": "FLOOR", "rceil": "RCEIL", "ceil": "CEIL", "even": "EVEN"}


def codes(tensor):
    return as_numpy(tensor).view(np.uint8)


@pytest.mark.sample(8)
@pytest.mark.parametrize("storage", ["f32", "bf16"])
@pytest.mark.parametrize("rule", MODES)
@pytest.mark.parametrize("element", IN_TORCHAO)
def test_mx_agrees_with_torchao_bit_for_bit(element, rule, storage):
    x, packed = as_torch(telling_blocks(element, storage)), element == "e2m1"
    scale, data = to_mx(x, IN_TORCHAO[element], BLOCK, ScaleCalculationMode[MODES[rule]])
    own_data, own_scale = kc.ops.mx_quantize.reference(x, element, rule, packed)
    np.testing.assert_array_equal(codes(own_scale), codes(scale))
    # Under the least scale, 2^-127, torchao divides by 2^-126. The operator allows both.
    usual = codes(scale)[:, 0] > 0
    np.testing.assert_array_equal(codes(own_data)[usual], codes(data)[usual])
    given = {"format": element, "rule": rule, "packed": packed}
    assert kc.verify((data.view(torch.uint8), scale), "mx_quantize", [x], given)

    restored = kc.ops.mx_dequantize.reference(data.view(torch.uint8), scale, format=element)
    expected = to_dtype(data, scale, IN_TORCHAO[element], BLOCK, torch.float32)
    assert torch.equal(restored[usual], expected[usual])


@pytest.mark.parametrize("element", ["e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "mxint8"])
def test_mx_agrees_with_gfloat(element):
    bits = FORMATS[element].bits
    name = "format_info_mxint8" if element == "mxint8" else f"format_info_mxfp{bits}_{element}"
    x = telling_blocks(element, "f32")[::3]
    data, scale = kc.ops.mx_quantize.reference(x, element)
    expected = [
        gfloat.quantize_block(getattr(gfloat.formats, name), block, gfloat.compute_scale_amax)
        for block in widen(x)
    ]
    np.testing.assert_array_equal(kc.ops.mx_dequantize.reference(data, scale, "f64"), expected)
