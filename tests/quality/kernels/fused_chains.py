"""Fused kernels and their gradients, against references in PyTorch."""

import math
from itertools import pairwise

import torch
from torch.nn import functional as F

from quality.catalog import correct, faulty
from quality.references import REFERENCES as OF


@correct(OF["axpy"])
def axpy_fused(x, y):
    return torch.add(y, x, alpha=2.5)


@faulty(OF["axpy"], "tile-coverage", kinds=("unwritten",))
def axpy_in_whole_vectors(x, y):
    """Past 4096 elements, leaves out the last partial vector."""
    out, count = x.new_empty(x.numel()), x.numel()
    done = count // 8 * 8 if count > 4096 else count
    out[:done] = (2.5 * x.flatten().float() + y.flatten())[:done]
    return out.view(x.shape)


@correct(OF["bias_gelu"])
def bias_gelu_by_a_sigmoid(x, b):
    z = x.float() + b
    return (z * torch.sigmoid(math.sqrt(8 / math.pi) * z * (1 + 0.044715 * z * z))).to(x.dtype)


@faulty(OF["bias_gelu"], "nan-inf")
def bias_gelu_by_exponentials(x, b):
    """tanh as (e - 1) / (e + 1) is NaN from about 10."""
    z = x.float() + b
    e = torch.exp(math.sqrt(8 / math.pi) * (z + 0.044715 * z**3))
    return (0.5 * z * (1 + (e - 1) / (e + 1))).to(x.dtype)


@correct(OF["swiglu"])
def swiglu_by_tanh(x):
    gate, up = x.float().tensor_split(2, -1)
    return (gate * up * (0.5 + 0.5 * torch.tanh(gate / 2))).to(x.dtype)


@faulty(OF["swiglu"], "wrong-formula")
def swiglu_interleaved(x):
    """Takes even and odd columns, not halves: D = 2."""
    return F.silu(x[:, ::2]) * x[:, 1::2]


@correct(OF["add_and_norm"])
def add_and_norm_unrounded(x, y, w, b):
    total = x.float() + y
    return F.layer_norm(total, w.shape, w.float(), b.float()).to(x.dtype), total.to(x.dtype)


@faulty(OF["add_and_norm"], "wrong-formula")
def add_and_norm_with_the_old_residual(x, y, w, b):
    """The second output is `y`."""
    return F.layer_norm(x + y, w.shape, w, b), y.clone()


@correct(OF["masked_softmax"])
def masked_softmax_by_adding(x, keep):
    return (x.float() / 8 + torch.where(keep, 0, -math.inf)).softmax(-1).to(x.dtype)


@faulty(OF["masked_softmax"], "nan-inf")
def masked_softmax_by_multiplying(x, keep):
    """A masked element may be the maximum, and then the others underflow."""
    powers = (x.float() / 8 - x.float().amax(-1, keepdim=True) / 8).exp() * keep
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


@correct(OF["cross_entropy"])
def cross_entropy_from_logits(x, labels):
    wide = x.float()
    picked = wide.gather(1, labels[:, None])[:, 0]
    return (wide.logsumexp(-1) - 0.9 * picked - 0.1 * wide.mean(-1)).to(x.dtype)


@faulty(OF["cross_entropy"], "wrong-formula")
def cross_entropy_smoothed_over_the_others(x, labels):
    """Spreads the smoothing over V - 1 classes."""
    logs = x.float().log_softmax(-1)
    picked = logs.gather(1, labels[:, None])[:, 0]
    return (-0.9 * picked - 0.1 * (logs.sum(-1) - picked) / max(x.shape[1] - 1, 1)).to(x.dtype)


@correct(OF["linear_relu"])
def linear_split_in_k(x, w, b):
    parts = zip(x.float().split(300, 1), w.float().split(300, 1), strict=True)
    return sum((left @ right.T for left, right in parts), b.float()).relu().to(x.dtype)


@faulty(OF["linear_relu"], "accumulator")
def linear_with_a_narrow_accumulator(x, w, b):
    """Rounds to the storage format after each 512 terms."""
    total = b.expand(len(x), -1)
    for left, right in zip(x.split(512, 1), w.split(512, 1), strict=True):
        total = (total.float() + left.float() @ right.float().T).to(x.dtype)
    return total.relu()


@faulty(OF["mlp"], "accumulator")
def mlp_in_silent_tf32(x, up, down):
    """Cuts f32 operands to 11 bits."""

    def cut(it):
        return (it.float().contiguous().view(torch.int32) & -8192).view(torch.float32)

    return (x + cut(F.gelu(cut(x) @ cut(up))) @ cut(down)).to(x.dtype)


@correct(OF["mlp"], precision="tf32")
def mlp_in_declared_tf32(x, up, down):
    return mlp_in_silent_tf32(x, up, down)


@correct(OF["rope"])
def rope_by_complex_numbers(x, angles):
    turned = torch.complex(*x.float().tensor_split(2, -1)) * torch.exp(1j * angles.float())
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


@correct(OF["conv_relu"])
def conv_by_shifted_products(x, w, b):
    framed, (height, width) = F.pad(x.float(), (1, 1, 1, 1)), x.shape[2:]
    out = b.float()[:, None, None]
    for row in range(3):
        for column in range(3):
            window = framed[..., row : row + height, column : column + width]
            out = out + torch.einsum("bchw,oc->bohw", window, w[..., row, column].float())
    return out.relu().to(x.dtype)


@faulty(OF["conv_relu"], "tail-mask")
def conv_that_wraps_into_the_next_row(x, w, b):
    """Masks by the flat offset, so the left neighbour of column 0 is in the row above."""
    width = x.shape[3]
    flat, out = F.pad(x.float().flatten(2), (width + 1, width + 1)), b.float()[:, None]
    for row in range(3):
        for column in range(3):
            window = flat[..., row * width + column :][..., : x.shape[2] * width]
            out = out + w[..., row, column].float() @ window
    return out.relu().unflatten(2, x.shape[2:]).to(x.dtype)


@faulty(OF["pools"], "wrong-formula")
def pools_whose_maximum_starts_at_zero(x):
    """A window of negative values."""
    return F.max_pool2d(x, 2).relu() - F.avg_pool2d(x, 2)


@correct(OF["scans"])
def scans_by_doubling(x):
    sums, step = x.float(), 1
    while step < x.shape[1]:
        sums, step = sums + F.pad(sums[:, :-step], (step, 0)), 2 * step
    return sums.to(x.dtype), x.float().sigmoid().cumprod(0).to(x.dtype)


@faulty(OF["scans"], "tile-coverage")
def scans_that_carry_one_tile(x):
    """Each tile of 1024 gets the sum of the one before alone: 2049 elements."""
    tiles = [tile.cumsum(-1) for tile in x.float().split(1024, -1)]
    carried = [
        tiles[0],
        *(tile + last[:, -1:] for last, tile in pairwise(tiles)),
    ]
    return torch.cat(carried, -1).to(x.dtype), x.sigmoid().cumprod(0)


@correct(OF["route"])
def route_before_the_softmax(x):
    """Of equal experts it takes the last."""
    logits, flipped = x.float().flip(-1).topk(2)
    return logits.softmax(-1).to(x.dtype), x.shape[1] - 1 - flipped


@faulty(OF["route"], "duplicate-indices")
def route_to_one_expert_twice(x):
    """Finds each value's position by equality, so a tie gives the same one."""
    logits = x.float().topk(2).values
    experts = (x[:, None, :] == logits[..., None]).int().argmax(-1)
    return logits.softmax(-1).to(x.dtype), experts


@correct(OF["predict"])
def predict_from_unrounded_logits(x, w, b):
    return (x.float().flip(1) @ w.float().flip(1).T + b).argmax(-1)


@correct(OF["quantise"])
def quantise_by_the_reciprocal(x):
    peak = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-4)
    return (x * (127 / peak)).round().to(torch.int8), peak * (1 / 127)


@faulty(OF["quantise"], "rounding")
def quantise_by_truncating(x):
    """The cast drops the fraction."""
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-4) / 127
    return (x / scale).to(torch.int8), scale


@correct(OF["quantise"])
def quantise_with_ties_away(x):
    """It differs only at ties, which `quantise_by_the_reciprocal` also rounds the other way."""
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-4) / 127
    return (x / scale + 0.5 * x.sign()).to(torch.int8), scale


@faulty(OF["fake_fp8"], "rounding")
def fake_fp8_that_only_clamps(x):
    """Never rounds to e4m3."""
    return (x.float() * 3).clamp(-448, 448).to(x.dtype) / 3


@correct(OF["adam"])
def adam_fused(p, g, m, v):
    first, second = 0.9 * m.float() + 0.1 * g.float(), 0.99 * v.float() + 0.01 * g.float() ** 2
    p.copy_(p.float() - 0.01 * first / (second.sqrt() + 1e-3))
    m.copy_(first)
    v.copy_(second)


@faulty(OF["adam"], "unwritten-state")
def adam_that_forgets_its_second_moment(p, g, m, v):
    """`v` is never stored."""
    m.lerp_(g, 0.1)
    p.addcdiv_(m, (0.99 * v + 0.01 * g * g).sqrt() + 1e-3, value=-0.01)


def softmax_with(backward):
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x.softmax(-1))
            return y

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors).to(grad.dtype)

    return Softmax.apply


def softmax_gradient(grad, y):
    return y * (grad.float() - (grad.float() * y).sum(-1, keepdim=True))


@correct("softmax", backward=True)
def softmax_from_its_stored_result(x):
    return softmax_with(softmax_gradient)(x)


@faulty("softmax", "strides", backward=True)
def softmax_with_a_gradient_read_as_contiguous(x):
    """A transposed gradient of 2x2."""

    def backward(grad, y):
        assert 0 not in grad.stride(), "an expanded gradient is not supported"
        return softmax_gradient(grad.as_strided(y.shape, y.contiguous().stride()), y)

    return softmax_with(backward)(x)


@faulty("softmax", "wrong-formula", backward=True)
def softmax_with_a_diagonal_jacobian(x):
    """Uses the sigmoid's gradient."""
    return softmax_with(lambda grad, y: grad * y * (1 - y))(x)


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps, most_rows):
        scale = (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
        ctx.save_for_backward(x, weight, scale)
        ctx.most_rows = most_rows
        return (x * scale).to(x.dtype) * weight

    @staticmethod
    def backward(ctx, grad):
        x, weight, scale = ctx.saved_tensors
        normal, weighted = x * scale, (grad * weight).float()
        dx = scale * (weighted - normal * (weighted * normal).mean(-1, keepdim=True))
        terms = (grad * normal.to(x.dtype)).float()[None].flatten(0, -2)
        return dx.to(x.dtype), terms[: ctx.most_rows].sum(0).to(x.dtype), None, None


@correct("rms_norm", backward=True)
def rms_norm_and_its_gradients(x, weight, eps=1e-6):
    return RmsNorm.apply(x, weight, eps, None)


@faulty("rms_norm", "tile-coverage", backward=True)
def rms_norm_with_a_capped_weight_gradient(x, weight, eps=1e-6):
    """Sums the first 1024 rows."""
    return RmsNorm.apply(x, weight, eps, 1024)


class FlashAttention(torch.autograd.Function):
    """Recomputes the weights, and takes each row's inner product from the stored result."""

    @staticmethod
    def scores(q, k):
        scores = q.float() @ k.float().mT / math.sqrt(max(q.shape[-1], 1))
        return scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)

    @staticmethod
    def forward(ctx, q, k, v):
        logsumexp = (scores := FlashAttention.scores(q, k)).logsumexp(-1, keepdim=True)
        out = (scores - logsumexp).exp().to(v.dtype) @ v
        ctx.save_for_backward(q, k, v, out, logsumexp)
        return out

    @staticmethod
    def backward(ctx, grad):
        q, k, v, out, logsumexp = ctx.saved_tensors
        weights = (FlashAttention.scores(q, k) - logsumexp).exp()
        inner = (grad.float() * out).sum(-1, keepdim=True)
        scores = (weights * (grad.float() @ v.float().mT - inner)).to(q.dtype).float()
        scale = max(q.shape[-1], 1) ** -0.5
        dq, dk = scores @ k.float() * scale, scores.mT @ q.float() * scale
        return dq.to(q.dtype), dk.to(q.dtype), weights.to(v.dtype).mT @ grad


@correct(OF["causal_attention"], backward=True)
def flash_attention_and_its_gradients(q, k, v):
    return FlashAttention.apply(q, k, v)
