"""Zero-copy views between NumPy and torch, including bf16 and fp8, which neither can hand over."""

import sys
import warnings
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kerncheck._compat.torch import no_dispatch_modes, no_function_modes
from kerncheck.errors import UsageError
from kerncheck.formats.catalog import ENCODINGS, dtype_named

if TYPE_CHECKING:
    import torch

Array: TypeAlias = NDArray[Any]

_NARROWER_THAN_A_BYTE = {it.type_name for it in ENCODINGS if it.bits < 8}


def placeholder(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Zeros that take no memory, for code that looks only at shapes and formats."""
    return np.ndarray(shape, dtype, bytes(16), strides=(0,) * len(shape))


def is_tensor(value: object) -> bool:
    """Whether `value` is a NumPy array or a torch tensor."""
    return isinstance(value, np.ndarray) or hasattr(value, "data_ptr")


def without_repeats(array: Array) -> Array:
    """A view of `array` in which each broadcast axis has at most one element."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def is_complex(value: Any) -> bool:
    """Whether `value` is an array or a tensor of complex numbers."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind == "c"
    return is_tensor(value) and getattr(value.dtype, "is_complex", False) is True


def as_pairs(value: Any) -> Any:
    """A complex array or tensor as its real and imaginary parts, on a last axis. Others stay."""
    if not is_complex(value):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)[..., None].view(value.real.dtype)
    return sys.modules["torch"].view_as_real(value.resolve_conj())


def as_complex(pairs: Any) -> Any:
    """The inverse of `as_pairs`. It copies where the parts of a number do not lie together."""
    if isinstance(pairs, np.ndarray):
        pairs = pairs if pairs.strides[-1] == pairs.itemsize else pairs.copy()
        return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]
    torch = sys.modules["torch"]
    *outer, inner = pairs.stride()
    if inner == 1 and not any(it % 2 for it in (*outer, pairs.storage_offset())):
        return torch.view_as_complex(pairs)
    return torch.complex(*pairs.unbind(-1))


def as_numpy(data: object) -> Array:
    """`data`, an array or tensor, as a NumPy array that shares its memory and strides.

    A tensor is detached. It is copied only if it is on another device or is a lazily negated or
    conjugated view. Numbers and lists become new arrays.

    >>> kc.formats.as_numpy(torch.ones(2, dtype=torch.bfloat16)).dtype.name
    'bfloat16'
    """
    if type(data) is np.ndarray:
        return data
    torch = sys.modules.get("torch")  # Whoever holds a tensor has imported it.
    if torch is None or not isinstance(data, torch.Tensor):
        try:
            return np.asarray(data)
        except ValueError as error:
            raise UsageError(f"a {type(data).__name__} is not an array: {error}") from error
    try:
        data = plain_tensor(data)
        if data.dtype not in _carriers():
            array = data.numpy(force=True)
        else:
            carrier, name = _carriers()[data.dtype]
            array = data.resolve_neg().view(carrier).numpy(force=True).view(dtype_named(name))
    except (TypeError, RuntimeError) as error:
        raise UsageError(
            f"cannot read a {data.dtype} tensor with layout {data.layout} on {data.device}; "
            "expected a dense tensor that holds data in a known format"
        ) from error
    return np.asarray(array)


def plain_tensor(tensor: "torch.Tensor") -> "torch.Tensor":
    """A detached view of a tensor's memory, on which no method of a subclass or instance runs.

    A subclass may compute its values only when it is looked at, or have no memory at all.
    """
    torch = sys.modules["torch"]
    if type(tensor) is torch.Tensor:
        return torch.Tensor.detach(tensor)
    with no_function_modes(), no_dispatch_modes():
        base = torch.Tensor
        if base.numel(tensor) and not base.data_ptr(tensor):
            raise TypeError(f"a {type(tensor).__name__} has no memory of its own")
        return base.detach(tensor)  # type: ignore[no-any-return]


def as_torch(array: Array) -> "torch.Tensor":
    """`array` as a tensor that shares its memory and strides.

    It is copied only if torch cannot describe it: negative or fractional strides, or swapped
    bytes. torch has no read-only tensors, so do not write to the view of a read-only array. Floats
    of 4 and 6 bits, which it lacks, become their codes as uint8.

    >>> kc.formats.as_torch(kc.formats.FORMATS["bf16"].round([1, 2]))
    tensor([1., 2.], dtype=torch.bfloat16)
    """
    import torch

    array = as_numpy(array)
    odd_strides = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    if odd_strides or not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.type.__name__ in _NARROWER_THAN_A_BYTE:
        array = array.view(np.uint8)
    dtype = torch_equivalent(array.dtype)
    carried = array.view(f"i{array.itemsize}") if dtype in _carriers() else array
    if array.flags.writeable:
        tensor = torch.from_numpy(carried)
    else:
        with warnings.catch_warnings(action="ignore"):
            tensor = torch.from_numpy(carried)
    return tensor if carried is array else tensor.view(dtype)


@cache
def torch_equivalent(dtype: np.dtype[Any]) -> "torch.dtype":
    """The torch type with the same name, and so the same encoding."""
    import torch

    found = getattr(torch, dtype.name, None)
    if not isinstance(found, torch.dtype):
        raise UsageError(f"torch has no {dtype.name} type; use NumPy arrays for this format")
    return found


@cache
def _carriers() -> "dict[torch.dtype, tuple[torch.dtype, str]]":
    """For each torch float that NumPy lacks: an integer type of its width, and its type's name."""
    import torch

    names = (it.type_name for it in ENCODINGS if not hasattr(np, it.type_name))
    return {torch.float4_e2m1fn_x2: (torch.uint8, "uint8")} | {
        dtype: (getattr(torch, f"int{8 * dtype.itemsize}"), name)
        for name in names
        if (dtype := getattr(torch, name, None))
    }
