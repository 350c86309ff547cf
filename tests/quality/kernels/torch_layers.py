"""The model layers, tile by tile in torch."""

import math

import torch
from torch.nn import functional as F

from quality.catalog import correct, faulty

LOG2E = math.log2(math.e)


def padded(x, block, value=0.0):
    return F.pad(x, (0, -x.shape[-1] % block), value=value)


@correct("softmax")
def softmax_itself(x, dim=-1):
    return torch.softmax(x, dim)


@correct("softmax")
def softmax_in_storage(x, dim=-1):
    """Rounds after every step."""
    powers = torch.exp(x - x.amax(dim, keepdim=True))
    return powers / powers.sum(dim, keepdim=True)


@correct("softmax")
def softmax_in_base_two(x):
    scaled = x.float() * LOG2E
    powers = torch.exp2(scaled - scaled.amax(-1, keepdim=True))
    return (powers * powers.sum(-1, keepdim=True).reciprocal()).to(x.dtype)


@correct("softmax")
def softmax_through_logsumexp(x, dim=-1):
    return (x.float() - x.float().logsumexp(dim, keepdim=True)).exp().to(x.dtype)


@correct("softmax")
def online_softmax(x):
    peak = torch.full((*x.shape[:-1], 1), -math.inf)
    total = torch.zeros_like(peak)
    for tile in x.float().split(512, -1):
        new = torch.maximum(peak, tile.amax(-1, keepdim=True))
        safe = torch.where(new.isinf(), 0, new)
        total = total * (peak - safe).exp() + (tile - safe).exp().sum(-1, keepdim=True)
        peak = new
    return ((x.float() - peak).exp() / total).to(x.dtype)


@faulty("softmax", "nan-inf")
def softmax_without_the_maximum(x, dim=-1):
    """Overflows on any value above 88."""
    powers = x.float().exp()
    return (powers / powers.sum(dim, keepdim=True)).to(x.dtype)


@faulty("softmax", "nan-inf")
def softmax_padded_with_minus_10000(x):
    """The padding outweighs a row that is all below it."""
    return padded(x.float(), 64, -1e4).softmax(-1)[..., : x.shape[-1]].to(x.dtype)


@faulty("softmax", "nan-inf")
def online_softmax_with_a_masked_tile(x):
    """Subtracts -inf from -inf if the first 512 elements are masked."""
    peak = torch.full((*x.shape[:-1], 1), -math.inf)
    total = torch.zeros_like(peak)
    for tile in x.float().split(512, -1):
        new = torch.maximum(peak, tile.amax(-1, keepdim=True))
        total = total * (peak - new).exp() + (tile - new).exp().sum(-1, keepdim=True)
        peak = new
    return ((x.float() - peak).exp() / total).to(x.dtype)


@faulty("softmax", "nan-inf")
def softmax_whose_maximum_starts_at_zero(x):
    """A row far below zero underflows to 0 / 0."""
    powers = (x.float() - x.float().amax(-1, keepdim=True).clamp(min=0)).exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


@faulty("softmax", "wrong-formula")
def online_softmax_that_never_rescales(x):
    """The sum keeps the old maximum: 257 elements."""
    peak, total = torch.full((*x.shape[:-1], 1), -3e38), 0
    for tile in x.float().split(256, -1):
        peak = torch.maximum(peak, tile.amax(-1, keepdim=True))
        total = total + (tile - peak).exp().sum(-1, keepdim=True)
    return ((x.float() - peak).exp() / total).to(x.dtype)


@faulty("softmax", "wrong-formula")
def softmax_with_a_guarded_sum(x):
    """Adds 1e-4 to the sum."""
    powers = (x.float() - x.float().amax(-1, keepdim=True)).exp()
    return (powers / (powers.sum(-1, keepdim=True) + 1e-4)).to(x.dtype)


@correct("softmax")
def softmax_padded_with_minus_1e9(x):
    """It errs only on a row below -1e9, where `softmax_by_its_log_sum` is no better."""
    return padded(x.float(), 64, -1e9).softmax(-1)[..., : x.shape[-1]].to(x.dtype)


@correct("softmax")
def softmax_by_its_log_sum(x):
    """As the backward pass of FlashAttention finds its probabilities again."""
    wide = x.float()
    return (wide - wide.logsumexp(-1, keepdim=True)).exp().to(x.dtype)


@correct("layer_norm")
def layer_norm_itself(x, weight, bias, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


@correct("layer_norm")
def layer_norm_rounded_before_the_weight(x, weight, bias, eps=1e-5):
    centred = x.float() - x.float().mean(-1, keepdim=True)
    normal = centred / (centred.square().mean(-1, keepdim=True) + eps).sqrt()
    return normal.to(x.dtype) * weight + bias


@correct("layer_norm")
def layer_norm_by_merged_moments(x, weight, bias, eps=1e-5):
    count, mean, squares = 0, 0, 0
    for tile in x.float().split(1000, -1):
        size, centre = tile.shape[-1], tile.mean(-1, keepdim=True)
        step, share = centre - mean, size / max(count + size, 1)
        squares = squares + (tile - centre).square().sum(-1, keepdim=True) + step**2 * count * share
        count, mean = count + size, mean + step * share
    scale = (squares / max(count, 1) + eps).rsqrt()
    return ((x.float() * scale - mean * scale) * weight + bias).to(x.dtype)


@faulty("layer_norm", "cancellation")
def layer_norm_in_one_pass(x, weight, bias, eps=1e-5):
    """E[x²] - E[x]² loses everything near 1000."""
    wide = x.float()
    mean = wide.mean(-1, keepdim=True)
    variance = (wide.square().mean(-1, keepdim=True) - mean**2).clamp(min=0)
    return ((wide - mean) * (variance + eps).rsqrt() * weight + bias).to(x.dtype)


@faulty("layer_norm", "cancellation", dtypes="bf16")
def layer_norm_in_one_pass_for_bf16(x, weight, bias, eps=1e-5):
    """The loss is less than that of rounding the mean to bf16, so only a wide rerun shows it."""
    return layer_norm_in_one_pass(x, weight, bias, eps)


@faulty("layer_norm", "wrong-formula")
def layer_norm_with_bessels_correction(x, weight, bias, eps=1e-5):
    """Divides by n - 1."""
    centred = x.float() - x.float().mean(-1, keepdim=True)
    variance = centred.square().sum(-1, keepdim=True) / max(x.shape[-1] - 1, 1)
    return (centred * (variance + eps).rsqrt() * weight + bias).to(x.dtype)


@faulty("layer_norm", "wrong-formula")
def layer_norm_with_epsilon_outside(x, weight, bias, eps=1e-5):
    """Divides by std + eps."""
    centred = x.float() - x.float().mean(-1, keepdim=True)
    spread = centred.square().mean(-1, keepdim=True).sqrt()
    return (centred / (spread + eps) * weight + bias).to(x.dtype)


@faulty("layer_norm", "tail-mask")
def layer_norm_with_padding_in_the_variance(x, weight, bias, eps=1e-5):
    """The lanes past the end hold 0 - mean."""
    tile, length = padded(x.float(), 32), x.shape[-1]
    centred = tile - tile.sum(-1, keepdim=True) / length
    scale = (centred.square().sum(-1, keepdim=True) / length + eps).rsqrt()
    return (centred[..., :length] * scale * weight + bias).to(x.dtype)


@faulty("layer_norm", "wrong-formula")
def layer_norm_that_ignores_eps(x, weight, bias, eps=1e-5):
    """Any other eps."""
    return F.layer_norm(x, x.shape[-1:], weight, bias)


@correct("rms_norm")
def rms_norm_as_in_llama(x, weight, eps=1e-6):
    wide = x.float()
    return weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)


@correct("rms_norm")
def rms_norm_with_a_stored_scale(x, weight, eps=1e-6):
    mean = torch.linalg.vector_norm(x.float(), dim=-1, keepdim=True) ** 2 / max(x.shape[-1], 1)
    return x * (mean + eps).rsqrt().to(x.dtype) * weight


@faulty("rms_norm", "accumulator")
def rms_norm_that_squares_in_storage(x, weight, eps=1e-6):
    """An f16 value of 256."""
    scale = ((x * x).float().mean(-1, keepdim=True) + eps).rsqrt()
    return (x * scale * weight).to(x.dtype)


@faulty("rms_norm", "tail-mask")
def rms_norm_over_the_whole_block(x, weight, eps=1e-6):
    """The mean is over the next power of two: 3 elements."""
    block = 1 << max(x.shape[-1] - 1, 0).bit_length()
    scale = (x.float().square().sum(-1, keepdim=True) / block + eps).rsqrt()
    return (x * scale * weight).to(x.dtype)


@faulty("rms_norm", "wrong-formula", dtypes="bf16")
def rms_norm_with_another_epsilon(x, weight):
    """1e-5 in place of 1e-6, which only small values show."""
    return F.rms_norm(x, x.shape[-1:], weight, 1e-5)


@faulty("rms_norm", "rounding")
def rms_norm_truncated(x, weight, eps=1e-6):
    """Takes the top half of an f32 for bf16."""
    y = F.rms_norm(x.float(), x.shape[-1:], weight.float(), eps)
    if x.dtype == torch.bfloat16:
        y = (y.view(torch.int32) & -65536).view(torch.float32)
    return y.to(x.dtype)


@correct("sum")
def sum_itself(x, dim):
    return x.sum(dim)


@correct("sum", dtypes="f32,f16,bf16")
def sum_in_order(x, dim):
    """A plain loop in f32, which is the worst order."""
    rows = F.pad(x.float().movedim(dim, -1), (1, 0)).numpy()
    return torch.from_numpy(rows.cumsum(-1, "f4")[..., -1:]).squeeze(-1).to(x.dtype)


@faulty("sum", "tail-mask")
def sum_without_its_tail(x, dim):
    """Only whole tiles of 1024, once there is one."""
    length = x.shape[dim]
    return x.narrow(dim, 0, length // 1024 * 1024 or length).sum(dim)


@faulty("sum", "accumulator")
def sum_of_stored_partials(x, dim):
    """Each 256 elements are rounded to the storage format."""
    return torch.stack([tile.sum(dim) for tile in x.split(256, dim)]).sum(0)


@faulty("sum", "accumulator")
def sum_of_integers_in_f32(x, dim):
    """An integer above 2^24."""
    return x.float().sum(dim).long()


@faulty("sum", "wrong-formula", ["wrong-shape"])
def sum_that_skips_an_empty_list(x, dim):
    """That means every axis."""
    return x.clone() if dim == () else x.sum(dim)


@faulty("argmax", "accumulator")
def argmax_of_integers_as_doubles(x, dim):
    """Neighbours above 2^53."""
    return x.double().argmax(dim)


@correct("argmax")
def argmax_itself(x, dim):
    return x.argmax(dim)


@correct("argmax")
def argmax_that_prefers_the_last(x, dim):
    return x.shape[dim] - 1 - x.flip(dim).argmax(dim)


@faulty("argmax", "wrong-formula")
def argmax_by_summing_positions(x, dim):
    """A tie adds their positions."""
    rows = x.movedim(dim, -1)
    return ((rows == rows.amax(-1, keepdim=True)) * torch.arange(rows.shape[-1])).sum(-1)


@faulty("argmax", "tail-mask")
def argmax_padded_with_zeros(x, dim):
    """A row of negative values."""
    return padded(x.movedim(dim, -1), 16).argmax(-1)


@faulty("argmax", "accumulator")
def argmax_of_integers_as_floats(x, dim):
    """Neighbours above 2^24."""
    return x.float().argmax(dim)


@faulty("argmax", "accumulator")
def argmax_with_positions_in_storage(x, dim):
    """bf16 cannot hold position 257."""
    return x.argmax(dim).to(x.dtype).long()


@correct("gelu")
def gelu_in_storage(x):
    return x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))


@correct("gelu")
def gelu_by_a_polynomial(x):
    """Abramowitz and Stegun's 7.1.26, which is right to 1.5e-7."""
    z = x.float().abs() * math.sqrt(0.5)
    t, series = 1 / (1 + 0.3275911 * z), 0
    for coefficient in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + coefficient) * t
    erf = (1 - series * (-z * z).exp()).copysign(x)
    return (0.5 * x.float() * (1 + erf)).to(x.dtype)


@faulty("gelu", "wrong-formula")
def gelu_by_tanh(x):
    """Off by up to 5e-4."""
    return F.gelu(x, approximate="tanh")


@faulty("gelu", "wrong-formula", dtypes="bf16")
def gelu_by_tanh_for_bf16(x):
    """That is less than the rounding of erf to bf16, so only a wide rerun shows it."""
    return F.gelu(x, approximate="tanh")


@faulty("gelu", "wrong-formula", dtypes="f16")
def gelu_by_a_sigmoid(x):
    """Off by up to 0.02."""
    return (x.float() * torch.sigmoid(1.702 * x.float())).to(x.dtype)


def scores_of(q, k):
    return q.float() @ k.float().mT / math.sqrt(max(q.shape[-1], 1))


def future(scores, diagonal=1):
    return torch.ones(scores.shape[-2:], dtype=torch.bool).triu(diagonal)


@correct("attention")
def attention_itself(q, k, v, causal=False):
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal)


@correct("attention")
def attention_in_storage(q, k, v, causal=False):
    scores = (q * max(q.shape[-1], 1) ** -0.5) @ k.mT
    scores = scores.masked_fill(future(scores), -math.inf) if causal else scores
    return scores.softmax(-1) @ v


@correct("attention")
def flash_attention(q, k, v, causal=False):
    """In base two, with the weights rounded for the second product."""
    scale = LOG2E / math.sqrt(max(q.shape[-1], 1))
    peak, total, out = torch.full((*q.shape[:-1], 1), -math.inf), 0, torch.zeros(q.shape)
    for start in range(0, k.shape[-2], 128):
        scores = q.float() @ k[..., start : start + 128, :].float().mT
        scores = scores.masked_fill(future(scores, 1 - start), -math.inf) if causal else scores
        new = torch.maximum(peak, scores.amax(-1, keepdim=True) * scale)
        weights, fade = (scores * scale - new).exp2(), (peak - new).exp2()
        out = out * fade + weights.to(v.dtype).float() @ v[..., start : start + 128, :].float()
        peak, total = new, total * fade + weights.sum(-1, keepdim=True)
    return (out / total).to(q.dtype)


@faulty("attention", "wrong-formula")
def attention_that_sees_one_ahead(q, k, v, causal=False):
    """The causal mask is off by one."""
    scores = scores_of(q, k)
    scores = scores.masked_fill(future(scores, 2), -math.inf) if causal else scores
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


@faulty("attention", "wrong-formula")
def attention_scaled_by_the_depth(q, k, v):
    """1 / D, without the root."""
    return F.scaled_dot_product_attention(q, k, v, scale=1 / max(q.shape[-1], 1))


@faulty("attention", "wrong-formula")
def attention_scaled_by_the_padded_depth(q, k, v):
    """D is rounded up to 16 before the scale is taken."""
    return (scores_of(padded(q, 16), padded(k, 16)).softmax(-1) @ v.float()).to(q.dtype)


@faulty("attention", "nan-inf")
def attention_masked_with_minus_10000(q, k, v, causal=False):
    """The future wins where the scores are lower than that."""
    scores = scores_of(q, k)
    scores = scores.masked_fill(future(scores), -1e4) if causal else scores
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


@faulty("attention", "tail-mask")
def attention_to_padded_keys(q, k, v):
    """Keys past the end are zeros, and get weight."""
    k, v = (F.pad(it, (0, 0, 0, -it.shape[-2] % 64)) for it in (k, v))
    return F.scaled_dot_product_attention(q, k, v)


@faulty("attention", "nan-inf")
def attention_without_the_maximum(q, k, v):
    """Scores above 88."""
    weights = scores_of(q, k).exp()
    return (weights @ v.float() / weights.sum(-1, keepdim=True)).to(q.dtype)
