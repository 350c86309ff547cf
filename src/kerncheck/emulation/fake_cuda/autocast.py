"""Autocast for CUDA, as that for the CPU together with the operators that only CUDA widens."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerncheck.tracing.patches import Patches

WIDENED = frozenset(
    """
    acos asin cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 group_norm layer_norm log
    log10 log1p log2 log_softmax logsumexp norm normalize pdist pow __pow__ __rpow__ reciprocal
    __rdiv__ __rtruediv__ renorm rsqrt sinh softmax softmin softplus sum tan cross_entropy
    """.split()  # noqa: SIM905
)


def is_on() -> bool:
    return _is_enabled("cpu")


def widened(args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    """The arguments of one of `WIDENED`."""
    if not is_on() or kwargs.get("dtype") or "out" in kwargs:
        return args
    narrow = torch.float16, torch.bfloat16
    return [it.float() if isinstance(it, Tensor) and it.dtype in narrow else it for it in args]


def install(patches: Patches) -> None:
    patches.set(torch.autocast, "__init__", _init)
    patches.set_for_users(torch, _QUERIES)
    for module, replacements in _DECORATORS.items():
        patches.set_for_users(module, replacements)


def _on_cpu(device_type: str) -> str:
    return "cpu" if device_type == "cuda" else device_type


def _init(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
    if device_type == "cuda" and dtype is None:
        dtype = _dtype(device_type)
    _real_init(self, _on_cpu(device_type), dtype, *args, **kwargs)


def _dtype(device_type: str = "cuda") -> torch.dtype:
    return _real_dtype(_on_cpu(device_type) if is_on() else device_type)


def _for_cpu(
    function: Callable[..., Any], /, *args: Any, device_type: str = "cuda", **kwargs: Any
) -> Any:
    return function(*args, device_type=_on_cpu(device_type), **kwargs)


def _scaler(device: str = "cuda", *args: Any, **kwargs: Any) -> Any:
    return torch.amp.GradScaler(_on_cpu(device), *args, **kwargs)


_real_init = torch.autocast.__init__
_is_enabled, _real_dtype = torch.is_autocast_enabled, torch.get_autocast_dtype
_QUERIES = {
    "is_autocast_enabled": lambda device_type="cuda": _is_enabled(_on_cpu(device_type)),
    "get_autocast_dtype": _dtype,
    "get_autocast_gpu_dtype": _dtype,
    "GradScaler": _scaler,
}
_CUSTOM = {
    name: partial(_for_cpu, getattr(torch.amp, name)) for name in ("custom_fwd", "custom_bwd")
}
_DECORATORS: dict[Any, dict[str, Any]] = {
    torch.amp: _CUSTOM | {"GradScaler": _scaler},
    torch.cuda.amp: _CUSTOM | {"GradScaler": partial(_scaler, "cuda")},
}
