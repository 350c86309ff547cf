"""Inline assembly. Every test here also runs on a GPU."""

import pytest
import torch
import triton
import triton.language as tl
from emulation.triton_executor.support import assert_same

pytestmark = pytest.mark.usefixtures("device")


@triton.jit
def kernel(x, y, out, TEXT: tl.constexpr):
    i = tl.arange(0, 8)
    operands = [tl.load(x + i), tl.load(y + i)]
    result = tl.inline_asm_elementwise(TEXT, "=r,r,r", operands, out.dtype.element_ty, True, 1)
    tl.store(out + i, result)


def run(text, x, y, dtype):
    kernel[(1,)](x, y, out := torch.zeros(8, dtype=dtype), text)
    return out


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("tanh.approx.f32 $0, $1;", lambda x, y: x.tanh()),
        ("ex2.approx.ftz.f32 $0, $1; // Fast.", lambda x, y: x.exp2()),
        ("{ lg2.approx.f32 $0,$2; }", lambda x, y: y.log2()),
        ("rcp.approx.ftz.f32 $0, $1;", lambda x, y: 1 / x),
        ("div.full.f32 $0, $1, $2;", lambda x, y: x / y),
        ("fma.rn.f32 $0, $1, $2, 0f3F800000;", lambda x, y: x * y + 1),
        ("max.NaN.f32 $0, $1, 1.5;", lambda x, y: x.clamp(min=1.5)),
        ("cvt.rni.f32.f32 $0, $1;", lambda x, y: x.round()),
        ("cvt.rna.tf32.f32 $0, $1;", lambda x, y: x.half().float()),
        (
            "{ .reg .pred p; .reg .f32 t; setp.gt.f32 p, $1, 0.; mul.f32 t, $2, 2.0; "
            "selp.f32 $0, $1, t, p; }",
            lambda x, y: torch.where(x > 0, x, 2 * y),
        ),
        (
            "{ .reg .pred p; setp.lt.f32 p, $1, -1.; @p mov.f32 $0, $2; @!p neg.f32 $0, $1; }",
            lambda x, y: torch.where(x < -1, y, -x),
        ),
        ("cvt.rmi.s32.f32 $0, $1;", lambda x, y: x.floor().int()),
    ],
)
def test_floats(text, function):
    x, y = torch.randn(8) * 3, torch.rand(8) + 2
    expected = function(x, y)
    torch.testing.assert_close(run(text, x, y, expected.dtype), expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("mov.b32 $0, $2;", lambda x, y: y),
        ("shr.u32 $0, $1, 4;", lambda x, y: (x & 0xFFFFFFFF) >> 4),
        ("shr.s32 $0, $1, 4;", lambda x, y: x >> 4),
        ("mad.lo.s32 $0, $1, 3, $2;", lambda x, y: x * 3 + y),
        ("mul.hi.u32 $0, $1, 0x10000;", lambda x, y: x >> 16 & 0xFFFF),
        ("lop3.b32 $0, $1, 0x0f0f, $2, 0xea;", lambda x, y: x & 0x0F0F | y),
        ("bfe.u32 $0, $1, 4, 8;", lambda x, y: x >> 4 & 0xFF),
        (
            "{ .reg .b16 t<2>; mov.b32 {t0, t1}, $1; { .reg .b16 t0; mov.b16 t0, 0; } "
            "mov.b32 $0, {t1, t0}; }",
            lambda x, y: x << 16 | x >> 16 & 0xFFFF,
        ),
        ("prmt.b32 $0, $1, $2, 0x7610;", lambda x, y: x & 0xFFFF | y & ~0xFFFF),
    ],
)
def test_integers(text, function):
    x, y = torch.randint(-(2**31), 2**31, (2, 8))
    assert_same(run(text, x.int(), y.int(), torch.int32), function(x, y).int())


def test_a_quotient_that_is_rounded_toward_zero():
    @triton.jit
    def third(x, out):
        tl.store(out, tl.extra.libdevice.div_rz(tl.load(x), 3.0))

    third[(1,)](torch.ones(1), out := torch.zeros(1))
    assert out == torch.nextafter(torch.tensor(1 / 3), torch.tensor(0.0))
