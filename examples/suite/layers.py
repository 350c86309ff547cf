"""Model layers in torch, and the references of those that are no built-in operator."""

import torch


def softmax(x, dim=-1):
    return x.float().softmax(dim).to(x.dtype)


def softmax_unshifted(x):
    weights = x.float().exp()  # The bug: it overflows unless the maximum is subtracted.
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)


def rms_norm(x, weight, eps=1e-6):
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype)


def layer_norm(x, weight, bias, eps=1e-5):
    centred = x.float() - x.float().mean(-1, keepdim=True)
    normed = centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt()
    return (normed * weight + bias).to(x.dtype)


def gelu(x):
    return torch.nn.functional.gelu(x.float()).to(x.dtype)


def total(x, dim):
    return x.float().sum(dim).to(x.dtype) if x.is_floating_point() else x.sum(dim)


def argmax(x, dim):
    return x.argmax(dim)


def swiglu_reference(gate, up):
    return torch.nn.functional.silu(gate) * up


def swiglu(gate, up):
    wide = gate.float()
    return (wide * wide.sigmoid() * up).to(gate.dtype)


def residual_reference(x, skip, gain):
    return skip + x * gain


def residual(x, skip, gain):
    return torch.addcmul(skip, x, gain)
