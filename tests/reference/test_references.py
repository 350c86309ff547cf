"""Checks against a PyTorch reference: what is declared, inferred and refused."""

import functools
import math

import numpy as np
import pytest
import torch
from quality.references import REFERENCES
from torch import nn
from torch.nn import functional as F

import kerncheck as kc

check = functools.partial(kc.check, effort=0.05)
PLAIN = {"dtypes": "f32", "layouts": "contiguous"}


def calls_of(reference, **options):
    calls = []

    @functools.wraps(reference)
    def kernel(*args, **kwargs):
        calls.append(
            [it.clone() if torch.is_tensor(it) else it for it in (*args, *kwargs.values())]
        )
        return reference(*args, **kwargs)

    report = check(kernel, reference=reference, **options)
    report.assert_passed()
    return calls, report


def scaled(x, w):
    return x * w


@pytest.mark.sample(3)
@pytest.mark.parametrize("name", REFERENCES)
def test_eager_torch_raises_no_false_alarm(name, is_full):
    reference, inputs = REFERENCES[name]
    effort = 1 if is_full else 0.02
    report = kc.check(reference, reference=reference, inputs=inputs, effort=effort)
    report.assert_passed()
    assert report.domain[0] == "f32, f16, bf16"
    assert report.counts["outside"] < report.counts["passed"] / 4


def test_each_kind_of_input():
    def reference(x, rows, keep, p, scale, flag):
        return torch.where(keep, x[rows, : len(p)] * p, 0) * scale + flag

    inputs = {
        "x": "M 2*D",
        "rows": "K; index M",
        "keep": "K D; mask",
        "p": "D; f32; 0.25..0.5",
        "scale": "scalar; 1..2",
        "flag": [False, True],
    }
    calls, _ = calls_of(reference, inputs=inputs)
    for x, rows, keep, p, scale, _ in calls:
        assert x.shape[1] == 2 * len(p) and ((rows >= 0) & (rows < len(x))).all()
        assert (keep.dtype, p.dtype) == (torch.bool, torch.float32)
        assert ((p >= 0.25) & (p <= 0.5)).all() and 1 <= scale <= 2
    assert len({call[0].dtype for call in calls}) == 3
    assert {call[-1] for call in calls} == {False, True}


@pytest.mark.parametrize(
    ("reference", "example", "axes"),
    [
        (scaled, [(8, 64), (64,)], ["M N", "N"]),
        (scaled, [(1, 64), (1, 64)], ["M N", "M N"]),
        (scaled, [(64, 64), (64,)], ["M N", "N"]),
        (lambda a, b: a @ b, [(32, 32), (32, 32)], ["M N", "N K"]),
        (lambda x, w: x.chunk(2, -1)[0] * w, [(4, 48), (24,)], ["M 2*K", "K"]),
        (lambda x, rows: x[rows], [(9, 20), torch.tensor([8, 0, 3])], ["M N", "K"]),
    ],
)
def test_dimensions_are_inferred_from_an_example(reference, example, axes):
    example = [torch.randn(it) if isinstance(it, tuple) else it for it in example]
    options = {"reference": reference, "example": example, "fail_fast": True, "bundles": None}
    report = check(lambda x, y: reference(x, y) + 1, **options)
    assert [" ".join(it) for it in report.findings[0].case.form.axes.values()] == axes


def test_the_example_itself_is_a_case():
    calls, _ = calls_of(scaled, example=(torch.randn(77, 1234).half(), torch.randn(1234)))
    assert (calls[0][0].shape, calls[0][0].dtype) == ((77, 1234), torch.float16)
    assert {w.dtype for _, w in calls} == {torch.float32}


def test_what_the_reference_rejects_is_outside_the_domain():
    def blocks(x):
        assert len(x) > 2
        return x.view(len(x), x.shape[1] // 32, 32).amax(-1)

    def kernel(x):
        return blocks(x.contiguous()) if len(x) > 2 else x

    report = check(kernel, reference=blocks, inputs={"x": "M N"})
    assert report.headline.startswith("PASS for f32, f16, bf16, N a multiple of 32")
    assert report.counts["outside"] > 0


def test_values_are_kept_to_where_the_reference_is_defined():
    calls, report = calls_of(lambda x, y: x.log() * y, inputs={"x": "N", "y": "N"})
    assert all((x >= 0).all() for x, _ in calls) and any((y < 0).any() for _, y in calls)
    assert report.notes[-1].startswith("x is drawn from 0..4")


def attend(scores, values):
    return (scores.softmax(-1)[..., None] * values).sum(1)


def cross_entropy(x, labels):
    return F.cross_entropy(x, labels, reduction="none")


def running_norm(x, mean, var):
    return F.batch_norm(x, mean, var, training=True)


@pytest.mark.parametrize(
    ("kernel", "reference", "options"),
    [
        (
            lambda s, v: (F.normalize(s.exp(), 1, -1, 0)[..., None] * v).sum(1),
            attend,
            {"inputs": {"scores": "B T", "values": "B T D"}},
        ),
        (lambda x: x.log(), lambda x: (x + 1e-8).log(), {"inputs": {"x": "N"}}),
        (torch.clone, lambda x: x.clamp(-1e4, 1e4), {"inputs": {"x": "N"}}),
        (torch.clone, torch.nan_to_num, {"inputs": {"x": "N"}}),
        (lambda x: x.clamp(max=1e7), torch.clone, {"example": torch.full([8], 2e7)}),
        (
            lambda x, labels: cross_entropy(x, labels.clamp(min=0)),
            cross_entropy,
            {"example": (torch.randn(3, 10), torch.tensor([9, -100, 0]))},
        ),
        (
            lambda x, mean, var: running_norm(x, None, None),
            running_norm,
            {"inputs": {"x": "M N", "mean": "N", "var": "N"}},
        ),
    ],
)
def test_the_reference_says_which_values_tell(kernel, reference, options, is_full):
    options = options if is_full else options | PLAIN | {"dims": {"all": "..40"}}
    check(reference, reference=reference, **options).assert_passed()
    report = check(kernel, reference=reference, **options | {"dtypes": "f32"})
    assert {it.kind for it in report.findings} == {"wrong-value"}


def test_an_operand_may_change_only_if_that_is_declared():
    def kernel(x, w):
        x.mul_(w)

    assert check(kernel, reference=scaled, inputs={"x": "M N; inplace", "w": "N"})
    report = check(lambda x, w: x.mul_(w), reference=scaled, inputs={"x": "M N", "w": "N"}, **PLAIN)
    assert [it.kind for it in report.findings] == ["input-modified"]


def test_a_numpy_kernel_and_a_destination():
    def kernel(x, w, out):
        np.multiply(x, w, out=out)

    check(kernel, reference=scaled, inputs={"x": "M N", "w": "N"}, arrays="numpy").assert_passed()


class Norm(nn.Module):
    def __init__(self, has_bias=True):
        super().__init__()
        self.gamma, self.beta = nn.Parameter(torch.ones(48)), nn.Parameter(torch.zeros(48))
        self.has_bias = has_bias

    def forward(self, x):
        return F.layer_norm(x, [48], self.gamma, self.beta if self.has_bias else None)


def test_modules_share_their_parameters():
    options = {"reference": nn.LayerNorm(48), "inputs": {"x": "M N"}}
    report = check(Norm(), **options, backward=True)
    assert report.domain == ["f32, f16, bf16", "N=48", "up to 36,864 elements"]
    options |= {"layouts": "contiguous"}
    assert check(lambda x, w, b: F.layer_norm(x, [48], w, b), **options)
    assert check(lambda x: options["reference"](x.float()), **options)
    assert check(Norm(has_bias=False), fail_fast=True, **options).verdict == "fail"
    assert not options["reference"].bias.any()


def test_buffers_may_be_updated():
    def block():
        return nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.ReLU(inplace=True))

    check(block(), reference=block(), example=torch.randn(2, 3, 16)).assert_passed()


class RunningMean(nn.Module):
    def __init__(self, momentum, assigns=False):
        super().__init__()
        self.momentum, self.assigns = momentum, assigns
        self.register_buffer("mean", torch.arange(4.0))

    def forward(self, x):
        new = self.mean.lerp(x.mean(0), self.momentum)
        self.mean = new if self.assigns else self.mean.copy_(new)
        return x * 2


@pytest.mark.parametrize(
    ("kernel", "verdict"),
    [(RunningMean(0.1, True), "pass"), (RunningMean(0.9), "fail"), (RunningMean(0), "fail")],
    ids=["assigned", "wrong", "not updated"],
)
def test_updated_buffers_are_compared(kernel, verdict):
    options = {"inputs": {"x": "8 4"}, "dtypes": "f32", "fail_fast": True}
    assert check(kernel, reference=RunningMean(0.1), **options).verdict == verdict


def test_random_numbers_are_named():
    def reference(x):
        return F.dropout(x)

    report = check(reference, reference=reference, inputs={"x": "M N"})
    assert report.verdict == "inconclusive"
    assert "aten.bernoulli" in str(report)


def test_stages_pass_with_a_note_unless_they_are_forbidden():
    def reference(x, y):
        return (x.float() * y + 1).to(x.dtype)

    options = {"reference": reference, "inputs": {"x": "N", "y": "N"}, "layouts": "contiguous"}
    assert check(reference, **options, precision="single-rounding")
    assert check(reference, **options).notes == []
    assert "between stages" in check(lambda x, y: x * y + 1, **options).notes[0]
    assert check(lambda x, y: x * y + 1, **options, precision="single-rounding").verdict == "fail"


def test_a_backward_that_overwrites_its_input_gets_a_note():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x := x.contiguous())
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return ctx.saved_tensors[0].data.mul_(2).mul_(grad)

    report = check(Square.apply, reference=torch.square, inputs={"x": "M N"}, backward=True)
    report.assert_passed()
    assert "backward overwrites `x`" in report.notes


def test_a_custom_operators_gradient():
    @torch.library.custom_op("tests::magnitude", mutates_args=())
    def magnitude(x: torch.Tensor) -> torch.Tensor:
        return x.abs()

    assert "not attached" in str(check(lambda x: x.detach().abs(), "abs", backward=True, **PLAIN))
    magnitude.register_autograd(lambda ctx, grad: grad.clone())
    (finding,) = check(lambda x: magnitude(x), "abs", backward=True, **PLAIN).findings
    assert "x.grad[0] is" in finding.pattern


def test_verify():
    x, w = torch.randn(300, 700).half(), torch.randn(700).half()

    def reference(x, weight, eps=0.0):
        return F.rms_norm(x, weight.shape, weight, eps), x.argmax(-1)

    out, peaks = reference(x.float(), w.float(), 0.5)
    given = {"reference": reference, "args": (x, w), "kwargs": {"eps": 0.5}}
    assert kc.verify((out.half(), peaks), **given)
    assert kc.verify(out.half(), "rms_norm", (x, w, 0.5))
    out[200, 5] *= 1.02
    for result in (
        kc.verify((out.half(), peaks), **given),
        kc.verify(out.half(), "rms_norm", (x, w, 0.5)),
    ):
        assert result.mismatches == 1 and "[200, 5] is" in result.reason
    by_noise = {"reference": torch.special.airy_ai, "args": [out]}
    result = kc.verify(torch.special.airy_ai(out), **by_noise)
    assert result.passed and "aten.special_airy_ai" in result.note
    assert not kc.verify(out, **by_noise)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("values", [[1, 1, 0, 1], [50, 10, 30, 20]], ids=["small", "large"])
@pytest.mark.parametrize(
    "reference", [lambda x: x.max(), lambda x: x.max(0).values, lambda x: x.sort().values]
)
def test_integers_that_are_selected_are_not_taken_for_positions(reference, values, dtype):
    x = torch.tensor(values, dtype=dtype)
    assert kc.verify(reference(x), reference=reference, args=(x,))
    assert kc.verify(reference(x * 0), reference=reference, args=(x,)).mismatches


@pytest.mark.parametrize(("position", "is_right"), [(0, True), (1, True), (2, False)])
def test_any_true_element_is_the_largest_of_a_mask(position, is_right):
    mask = torch.tensor([True, True, False])
    found = kc.verify(torch.tensor(position), reference=lambda x: x.max(0).indices, args=(mask,))
    assert found.passed is is_right


def test_the_default_device_may_be_another():
    """As after `torch.set_default_device("cuda")`, since judging stays on the CPU."""

    def with_positions(x):
        y = x.clone()
        y[:, 0] *= 3
        return y + torch.arange(x.shape[-1])

    def kernel(x):
        with torch.device(x.device):
            return with_positions(x)

    tied, second, norm = torch.tensor([[1.0, 1, 0]]), torch.tensor([1]), nn.LayerNorm(4)
    brief = {"effort": 0.02, "dtypes": "f32"}
    with torch.device("meta"):
        assert kc.verify(second, "argmax", (tied, 1))
        kc.check(kernel, reference=with_positions, inputs={"x": "M 4"}, **brief).assert_passed()
        kc.check(norm, reference=norm, inputs={"x": "M 4"}, **brief).assert_passed()


@torch.inference_mode()
def test_in_inference_mode():
    def doubled(x):
        x.mul_(2)

    assert kc.verify(torch.full((3,), 2.0), reference=doubled, args=(torch.ones(3),))
    kc.check(doubled, reference=doubled, inputs={"x": "N"}, effort=0.02).assert_passed()


def test_writes_through_views_are_followed():
    def reference(x):
        y = x * 2
        row = y[1]
        y[:, ::2].exp_()
        torch.add(row, 1, out=y[0])
        y.t_()[0] = math.pi
        return y

    x = torch.randn(3, 6)
    assert kc.verify(reference(x.double()).float(), reference=reference, args=[x])
    assert kc.verify(reference(x) * 1.0001, reference=reference, args=[x]).mismatches == 18


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "a reference needs inputs"),
        ({"op": "abs", "inputs": {"x": "N"}}, "op and reference are given"),
        ({"inputs": {"x": "M N"}}, "nothing would fill 'w'"),
        ({"inputs": {"x": "M N; f33", "w": "N"}}, "input x has 'f33'; expected a format"),
        ({"inputs": {"x": "M N; 2..1", "w": "N"}}, "expected the lower end first"),
        ({"inputs": {"x": "M N", "w": "N; index K"}}, "dimension for w to point into: 'K'"),
        ({"inputs": {"x": "M 3", "w": "5"}}, "takes none of the sizes .* must match the size"),
        ({"inputs": {"x": "N", "w": "N"}, "example": [np.ones(2), np.ones(3)]}, "example has x"),
        ({"inputs": {"x": "N", "w": "N"}, "attrs": {"v": 1}}, "unknown parameter of scaled 'v'"),
        ({"inputs": {"x": "N"}, "reference": nn.ReLU}, "an instance of an nn.Module"),
    ],
)
def test_mistakes_in_the_call_are_named(options, message):
    with pytest.raises(kc.UsageError, match=message):
        kc.check(scaled, **{"reference": scaled, **options})
