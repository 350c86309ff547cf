"""`matmul` and `hadamard` in PyTorch."""

import math

import torch
from torch.nn.functional import pad

from quality.catalog import correct, faulty, new_cache


@correct("matmul")
def unfused_bias(a, b, bias=None):
    """Rounds the product to the storage format before adding the bias, as eager code does."""
    product = (a.float() @ b.float()).to(a.dtype)
    return product if bias is None else product + bias


@correct("matmul")
def split_k_in_f32(a, b, bias=None):
    parts = zip(a.float().tensor_split(7, -1), b.float().tensor_split(7, -2), strict=True)
    total = torch.stack([left @ right for left, right in parts]).sum(0)
    if bias is not None:
        total += bias
    return total.to(a.dtype)


@correct("matmul")
def first_gemm(a, b):
    assert a.dim() == 2 and b.dim() == 2
    assert a.dtype == torch.float16
    assert a.is_contiguous() and b.is_contiguous()
    return torch.mm(b.T.float(), a.T.float()).T.half()


class PackedWeights:
    """The last `b`, and its f32 copy."""

    def __init__(self):
        self.key = self.packed = None


checked_weights, trusted_weights = PackedWeights(), PackedWeights()


@correct("matmul")
def weights_cached_by_content(a, b):
    cache = checked_weights
    key = (b.shape, b.float().numpy().tobytes())
    if key != cache.key:
        cache.key, cache.packed = key, b.to(torch.float32, copy=True)
    return (a.float() @ cache.packed).to(a.dtype)


@faulty("matmul", "stale-cache")
def weights_cached_by_address(a, b):
    """Packs `b` once per address: a second call with new values in the same 1x1 buffer."""
    cache = trusted_weights
    key = (b.data_ptr(), b.shape, b.stride(), b.dtype)
    if key != cache.key:
        cache.key, cache.packed = key, b.to(torch.float32, copy=True)
    return (a.float() @ cache.packed).to(a.dtype)


best_split = new_cache()


@faulty("matmul", "autotune")
def trials_left_in_output(a, b):
    """Tunes on the real accumulator and does not clear it: the first call after a new shape."""
    total = torch.zeros((a[..., :0] @ b[..., :0, :]).shape)

    def run(splits):
        for left, right in zip(a.tensor_split(splits, -1), b.tensor_split(splits, -2), strict=True):
            total.add_(left.float() @ right.float())

    key = (a.shape, b.shape)
    if key not in best_split:
        for candidate in (1, 2):
            run(candidate)
        best_split.clear()
        best_split[key] = 2
    run(best_split[key])
    return total.to(a.dtype)


@faulty("matmul", "accumulator")
def silent_tf32(a, b):
    """Rounds f32 operands to ten fraction bits without saying so: f32 1024.5 times 1."""

    def tf32(operand):
        bits = operand.float().contiguous().view(torch.int32)
        rounded = ((bits + 0x1000) & -0x2000).view(torch.float32)
        return torch.where(operand.isnan(), operand.float(), rounded)

    return (tf32(a) @ tf32(b)).to(a.dtype)


@faulty("matmul", "accumulator")
def long_k_spills_narrow(a, b):
    """Keeps the running sum in the storage format between panels of 4096: f16, K = 4097."""
    total = a[..., :4096].float() @ b[..., :4096, :].float()
    for k in range(4096, a.shape[-1], 4096):
        spilled = total.to(a.dtype)
        total = spilled + a[..., k : k + 4096].float() @ b[..., k : k + 4096, :].float()
    return total.to(a.dtype)


@faulty("matmul", "wrong-formula")
def bias_added_per_split(a, b, bias=None):
    """Adds the bias in every slice of K: K = 513 with a bias."""
    total = 0
    for left, right in zip(a.split(512, -1), b.split(512, -2), strict=True):
        total = total + torch.matmul(left.float(), right.float())
        if bias is not None:
            total = total + bias
    return total.to(a.dtype)


@faulty("matmul", "broadcast")
def batch_index_modulo(a, b):
    """Broadcasts b's batch by flat index modulo its size: batches 2x2 and 2x1."""
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    count, own = math.prod(batch), math.prod(b.shape[:-2])
    picked = b.reshape(own, *b.shape[-2:])[torch.arange(count) % max(own, 1)]
    return (a.float() @ picked.reshape(*batch, *b.shape[-2:]).float()).to(a.dtype)


@faulty("matmul", "strides")
def column_major_b_read_as_packed(a, b):
    """Takes any column-major `b` to be packed: b 2x2 with strides (1, 3)."""
    *batch_strides, down, across = b.stride()
    if down > 0 and across >= down * b.shape[-2]:
        b = b.as_strided(b.shape, (*batch_strides, 1, b.shape[-2]))
    return torch.matmul(a.float(), b.float()).to(a.dtype)


@faulty("matmul", "nan-inf")
def sanitised_output(a, b):
    """Replaces NaN results with zero: NaN times 1."""
    total = a.float() @ b.float()
    return torch.where(total.isnan(), 0.0, total).to(a.dtype)


@faulty("matmul", "false-pass")
def all_zeros(a, b):
    """Returns zeros: 1 times 1."""
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.new_zeros(*batch, a.shape[-2], b.shape[-1])


def fwht(x):
    """The unscaled f32 transform, by the constant-geometry algorithm."""
    n = x.shape[-1]
    stages = max(n - 1, 0).bit_length()
    work = pad(x.float(), (0, 2**stages - n))
    for _ in range(stages):
        even, odd = work[..., 0::2], work[..., 1::2]
        work = torch.cat([even + odd, even - odd], -1)
    return work[..., :n]


@correct("hadamard")
def constant_geometry(x, scale=1.0):
    return (fwht(x) * scale).to(x.dtype)


workspace = torch.empty(0)


@correct("hadamard")
def reused_workspace(x, scale=1.0):
    """Stages its input in a buffer that only grows, and that earlier calls left dirty."""
    n = x.shape[-1]
    shape = (*x.shape[:-1], 1 << max(n - 1, 0).bit_length())
    if workspace.numel() < math.prod(shape):
        workspace.resize_(math.prod(shape))
    staged = workspace[: math.prod(shape)].view(shape)
    staged[..., :n] = x
    staged[..., n:] = 0
    return (fwht(staged)[..., :n] * scale).to(x.dtype)


staging = new_cache()


@faulty("hadamard", "stale-cache")
def padding_from_last_call(x, scale=1.0):
    """Clears its staging buffer only when it is allocated: a row of 4, then a row of 3."""
    n, rows = x.shape[-1], math.prod(x.shape[:-1])
    width = 1 << max(n - 1, 0).bit_length()
    if width not in staging or len(staging[width]) < rows:
        staging[width] = torch.zeros(rows, width)
    staged = staging[width][:rows]
    staged[:, :n] = x.reshape(rows, n)
    return (fwht(staged)[:, :n] * scale).to(x.dtype).reshape(x.shape)


@faulty("hadamard", "wrong-formula")
def single_element_shortcut(x, scale=1.0):
    """Skips the scale along with the transform for rows of one: one element, scale 0.5."""
    if x.shape[-1] == 1:
        return x.clone()
    return (fwht(x) * scale).to(x.dtype)


@faulty("hadamard", "rounding")
def scale_in_bf16(x, scale=1.0):
    """Rounds the scale to bf16, whatever the format of the data: one f32 element, scale 0.3."""
    return (fwht(x) * torch.tensor(scale, dtype=torch.bfloat16).float()).to(x.dtype)


@faulty("hadamard", "cancellation")
def from_shifted_inputs(x, scale=1.0):
    """Adds 1024 to make the inputs positive and subtracts its transform later: f32 [0.001]."""
    shift = torch.full(x.shape[-1:], 1024.0)
    return ((fwht(x.float() + shift) - fwht(shift)) * scale).to(x.dtype)


@faulty("hadamard", "rounding")
def ties_away_from_zero(x):
    """Narrows to bf16 by adding half an ULP, so ties go away from zero: bf16 [256, 1]."""
    sums = fwht(x).contiguous()
    if x.dtype == torch.bfloat16:
        nudged = ((sums.view(torch.int32) + 0x8000) & -0x10000).view(torch.float32)
        sums = torch.where(sums.isnan(), sums, nudged)
    return sums.to(x.dtype)
