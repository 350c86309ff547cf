"""The Triton matmul: what it computes, and the code that it compiles to."""

import re

import numpy as np
import pytest
import torch
import triton.language as tl
from kernels.gpu.ahead_of_time import HOPPER, MI300, compiled, compiles, meta
from support import on_card

import kerncheck as kc
from kerncheck.cases.normals import normals
from kerncheck.kernels.triton.matmul import tiles
from kerncheck.ops.base.post_ops import BINARY, ELTWISE

HAS_CARD = torch.cuda.is_available()
TYPES = {"bf16": tl.bfloat16, "i8": tl.int8, "f32": tl.float32, "f64": tl.float64}
CONFIGS = [
    pytest.param(format, tile, id=f"{format}-{tile.rows}x{tile.columns}")
    for format, multiplied in TYPES.items()
    for tile in tiles.TILES[multiplied]
]


def matmul(*args, **kwargs):
    """Plans anew, since a plan is for one card and one table of tiles."""
    return kc.kernels.matmul.gpu.using("fused")(*args, **kwargs)


def addmm(*args, **kwargs):
    return kc.kernels.addmm.gpu.using("fused")(*args, **kwargs)


def drawn(format, *shape):
    if format[0] in "iu":
        limits = np.iinfo({"i8": np.int8, "u8": np.uint8}[format])
        return on_card(
            np.random.default_rng(shape).integers(limits.min, 1 + limits.max, shape, limits.dtype)
        )
    return on_card(normals(shape, format, sum(shape)))


def hollow(format, *shape):
    names = {"bf16": "bfloat16", "i8": "int8", "u8": "uint8", "e4m3": "float8_e4m3fn"}
    return meta(*shape, dtype=getattr(torch, names.get(format, f"float{format[1:]}")))


def layer(make, format, m, k, n):
    """Bias, add and relu. Weights of i8 lie along K, as tensor cores need them."""
    b, dtype = (make(format, n, k).T, "bf16") if format == "i8" else (make(format, k, n), format)
    a, bias = make(format, m, k), make(dtype, n)
    chain = [kc.PostOp("add", make(dtype, m, n)), kc.PostOp("relu")]
    return {"a": a, "b": b, "bias": bias, "post_ops": chain, "dtype": dtype}


def assert_right(out=None, **arguments):
    verdict = kc.verify(matmul(**arguments, out=out), "matmul", kwargs=arguments)
    assert verdict, str(verdict)


@pytest.mark.long
@pytest.mark.skipif(HAS_CARD, reason="a card would compile anew for most of thousands of cases")
@pytest.mark.parametrize("name", ["matmul", "addmm"])
def test_the_whole_check(name):
    kernel = kc.kernels.KERNELS[name].gpu.using("fused")
    kc.check(kernel, name, arrays="torch", strict=True, bundles=None).assert_passed()


@pytest.mark.sample(1, pool="checks on a GPU")
@pytest.mark.parametrize(
    "format", [pytest.param(it, marks=[pytest.mark.long] * (it != "bf16")) for it in TYPES]
)
def test_a_check_of_every_config(format, is_full, monkeypatch):
    monkeypatch.setattr(tiles, "candidates", lambda multiplied, *_: tiles.TILES[multiplied])
    report = kc.check(
        lambda a, b: matmul(a, b),
        "matmul",
        dtypes=format,
        ranks=2,
        layouts="contiguous",
        dims={"all": "%16"},
        arrays="torch",
        strict=True,
        bundles=None,
        effort="normal" if is_full else 0.02,
    )
    report.assert_passed()


@pytest.mark.usefixtures("card")
class TestResults:
    @pytest.mark.sample(4)
    @pytest.mark.parametrize(("format", "tile"), CONFIGS)
    def test_every_config_past_its_edges(self, format, tile, monkeypatch):
        monkeypatch.setitem(tiles.TILES, TYPES[format], [tile])
        m, k, n = tile.rows + 3, 2 * tile.terms + 16, tile.columns + 16
        assert_right(**layer(drawn, format, m, k, n))

    def test_tiles_in_a_last_band_that_is_short(self):
        assert_right(a=drawn("f16", 2, 10 * 16 + 1, 5), b=drawn("f16", 5, 33))

    @pytest.mark.sample(12)
    @pytest.mark.parametrize("format", ["f32", "f64"])
    @pytest.mark.parametrize("kind", [*ELTWISE, *BINARY])
    def test_every_post_op(self, kind, format):
        """Factors of one term give a product with hardly any error to hide behind."""
        a = drawn(format, 16, 1) * torch.logspace(-3, 1.5, 16, device="cuda")[:, None]
        numbers = {"alpha": 0.3, "beta": 3, "scale": -1.1}
        given = {"operand": drawn(format, 32)} if kind in BINARY else numbers
        assert_right(a=a, b=drawn(format, 1, 32), post_ops=[kc.PostOp(kind, **given)])

    @pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 1, 0, 2)], ids=str)
    def test_each_operand_has_its_own_strides(self, order):
        def stepped(*shape):
            wide = drawn("f32", *(2 * shape[axis] for axis in order))
            return wide[::2, ::2, ::2, 1::2].permute(*np.argsort(order).tolist())

        shapes = (2, 1, 17, 1), (1, 3, 1, 35), (2, 3, 17, 35), (2, 3, 1, 1)
        chain = map(kc.PostOp, ("add", "mul", "sum", "max"), (stepped(*it) for it in shapes))
        a, b, out = stepped(2, 1, 17, 9), stepped(1, 3, 9, 35), stepped(2, 3, 17, 35)
        assert_right(out, a=a, b=b, bias=drawn("f32", 1).expand(35), post_ops=list(chain))

    @pytest.mark.parametrize(
        ("a", "b", "others", "dtype"),
        [
            ("i8", "i8", {}, None),
            ("u8", "i8", {}, "i16"),
            ("u8", "u8", {"a_zero": ("i8", 17, 1), "b_zero": ("u8", 1, 35)}, None),
            ("i8", "u8", {"b_zero": ("i8", 5, 35)}, None),
            ("i8", "i8", {"a_scale": ("f32", 17, 1), "out_zero": ("i8", 1)}, "u8"),
            ("bf16", "i8", {"b_scale": ("f32", 35)}, None),
            ("f16", "u8", {"b_scale": ("f16", 5, 35), "b_zero": ("u8", 2, 1)}, None),
            ("e4m3", "e5m2", {"a_scale": ("f32", 17, 160)}, "bf16"),
            ("e4m3", "e4m3", {"out_scale": ("f32", 1)}, None),
            ("f16", "bf16", {}, "f32"),
            ("f32", "f64", {}, "f16"),
        ],
    )
    def test_formats_scales_and_zero_points(self, a, b, others, dtype):
        given = {name: drawn(*it) for name, it in others.items()}
        assert_right(a=drawn(a, 17, 160), b=drawn(b, 160, 35), dtype=dtype, **given)

    def test_integers_are_exact_past_f32_and_saturate(self):
        a = torch.full((1, 1001), 255, dtype=torch.uint8, device="cuda")
        zeros = torch.tensor([[0, 2, -9000, 9000]], dtype=torch.int32, device="cuda")
        got = matmul(a, a.T.expand(1001, 4), b_zero=zeros)
        assert got.tolist() == [[1001 * 255 * 255, 1001 * 255 * 253, 2**31 - 1, -(2**31)]]

    @pytest.mark.parametrize("sizes", [(0, 3, 2), (2, 0, 3), (3, 2, 0)], ids=str)
    def test_empty_axes(self, sizes):
        assert_right(**layer(drawn, "bf16", *sizes))

    def test_the_old_destination_is_added_once_where_there_is_tuning(self, monkeypatch):
        monkeypatch.setattr(tiles, "candidates", lambda multiplied, *_: tiles.TILES[multiplied][2:])
        x, out = torch.ones(2, 16, 16, dtype=torch.bfloat16, device="cuda")
        matmul(x, x, post_ops=[kc.PostOp("sum", out, scale=2)], out=out)
        assert out.unique().tolist() == [18]
        addmm(out, x, x, beta=0.5, alpha=3, out=out)
        assert out.unique().tolist() == [57]

    def test_addmm_with_no_beta_ignores_its_bias(self):
        x = torch.ones(3, 3, device="cuda")
        assert addmm(x * torch.nan, x, x, beta=0).unique().tolist() == [3]

    def test_results_of_64_bit_integers_go_to_the_host(self):
        x = drawn("i8", 2, 2)
        assert kc.kernels.matmul.explain(x, x).name == "fused"
        assert kc.kernels.matmul.explain(x, x, dtype="i64").name == "host"


class TestCode:
    @compiles
    @pytest.mark.parametrize(("format", "tile"), CONFIGS)
    def test_every_config(self, format, tile, monkeypatch):
        monkeypatch.setitem(tiles.TILES, TYPES[format], [tile])
        arguments = layer(hollow, format, 4096, 4096, 4096)
        [code] = compiled(HOPPER, matmul, **arguments)
        assert not code.spills and (code.has_wide_stores or tile.sums_per_thread < 8)
        assert set(re.findall(r"\bLDGSTS\S*", code.sass)) == {"LDGSTS.E.BYPASS.128"}
        is_wgmma = format in ("bf16", "i8") and tile.rows >= 64
        assert bool(re.search(r"\b[HI]GMMA\b", code.sass)) == is_wgmma
        assert bool(re.search(r"\b[DHI]G?MMA\b", code.sass)) == (
            format != "f32"
        )  # Which would be TF32.
        assert compiled(MI300, matmul, **arguments)

    def test_vectors_are_as_wide_as_rows_allow_and_no_wider(self):
        """Rows of the bias are aligned to 16 bytes, but end after a multiple of 8."""
        a, b = hollow("f16", 64, 40), hollow("f16", 40, 8200)
        code = compiled(HOPPER, matmul, a, b, hollow("i8", 64, 8208)[:, :8200])[0]
        moves = set(re.findall(r"\b(?:LDG|LDGSTS|STG)\.\S*", code.sass))
        assert moves == {"LDGSTS.E.BYPASS.128", "LDG.E.64", "STG.E.128"}

    @compiles
    def test_shallow_products_leave_room_for_two_programs(self):
        for code in compiled(HOPPER, matmul, **layer(hollow, "bf16", 8192, 64, 8192)):
            assert not code.spills and code.has_wide_stores and "LDG.E.128" in code.sass
            assert 2 * code.kernel.metadata.shared < 227 * 1024

    @pytest.mark.long
    @pytest.mark.parametrize(
        "arguments",
        [
            layer(hollow, "bf16", 4097, 4097, 4097),
            layer(hollow, "f16", 4001, 1000, 1000),
            layer(hollow, "bf16", 1 << 16, 4096, 1 << 16),
            layer(hollow, "i8", 1, 1, 1),
            {"a": hollow("u8", 4096, 4096), "b": hollow("u8", 4096, 4096)},
            {"a": hollow("i8", 64, 1 << 17), "b": hollow("i8", 1 << 17, 64)},
            {"a": hollow("e4m3", 4096, 4096), "b": hollow("e4m3", 4096, 4096).T},
            {
                "a": hollow("f16", 4096, 4096),
                "b": hollow("i8", 4096, 4096),
                "b_scale": hollow("f32", 128, 4096),
            },
            *(
                layer(hollow, format, 16, 16, 16)
                | {"post_ops": [kc.PostOp(kind, alpha=0.5, beta=2) for kind in ELTWISE]}
                for format in ("f32", "f64")
            ),
        ],
        ids=["odd", "eights", "huge", "ones", "unsigned", "long", "fp8", "groups", "f32", "f64"],
    )
    def test_other_products(self, arguments):
        assert not any(code.spills for code in compiled(HOPPER, matmul, **arguments))
        assert compiled(MI300, matmul, **arguments)
