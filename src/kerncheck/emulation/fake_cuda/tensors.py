"""Tensors that live on the CPU and report that they are on the GPU."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kerncheck._compat.arguments import tensors_among
from kerncheck._compat.torch import default_device, function_modes, tensor_factories
from kerncheck.emulation.fake_cuda import autocast, custom_ops, widening
from kerncheck.emulation.fake_cuda.generators import CudaGenerator
from kerncheck.emulation.fake_cuda.places import Place, is_on_host, place_of, place_of_result, put
from kerncheck.emulation.fake_cuda.streams import DEVICE
from kerncheck.tracing.sites import is_library

_DEVICE_QUERIES: dict[Any, object] = {
    Tensor.device.__get__: DEVICE,
    Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    Tensor.get_device: DEVICE.index,
}
_SIZE_QUERIES = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype")),
    *(Tensor.size, Tensor.stride, Tensor.dim, Tensor.numel, Tensor.is_contiguous, Tensor.__len__),
}
"""Half of a launcher's calls, and none has to do with a device."""
ALLOCATORS = {
    torch.empty,
    torch.empty_like,
    torch.empty_permuted,
    torch.empty_strided,
    torch.Tensor.new_empty,
    torch.Tensor.new_empty_strided,
}
"""They leave their memory as they find it."""
_CONVERSIONS = {torch.tensor, torch.as_tensor, torch.asarray}
_REBINDS = {Tensor.data.__set__, Tensor.set_}  # type: ignore[attr-defined]


class CudaTensors(TorchFunctionMode):
    def __init__(self, is_strict: bool) -> None:
        """If it is strict, what the user's code leaves on the CPU is certain to be there."""
        super().__init__()
        self._modes, self._is_strict = [*function_modes(), self], is_strict

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        caller: Any = sys._getframe(1)
        while caller.f_code.co_name == "__torch_function__":  # As that of `with torch.device`.
            caller = caller.f_back
        # torch must keep seeing CPU tensors, or it would pick its own CUDA code.
        is_users_call = not is_library(caller)
        if func in _DEVICE_QUERIES:
            is_on_gpu = is_users_call and args[0].is_cpu and not is_on_host(args[0])
            return _DEVICE_QUERIES[func] if is_on_gpu else func(*args)
        if func is torch.device:
            return func("cuda", *args) if args and type(args[0]) is int else func(*args, **kwargs)
        if func is Tensor.record_stream:
            return None
        if func is Tensor.pin_memory:
            put([pinned := args[0].clone()], "pinned" if is_on_host(args[0]) else None)
            return pinned
        if func in _SIZE_QUERIES:
            return func(*args, **kwargs)
        if custom_ops.is_custom(func):
            with custom_ops.cuda_body_on_cpu(func, self.resumed):
                return func(*args, **kwargs)

        return self._call(func, args, kwargs, caller if is_users_call else None)

    def _call(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], user: FrameType | None
    ) -> Any:
        """Makes the call on the CPU, and records where its result would be."""
        inputs = tensors_among([*args, *kwargs.values()])
        on_cpu, cpu_args, cpu_kwargs, target = _on_cpu(func, args, kwargs)
        is_new = _is_factory(func) and kwargs.get("device") is None
        if target == "cuda":
            place: Place | None = "cuda"
        elif target or (is_new and not _is_conversion(func, args)):
            # A library sees the real device, so its "cpu" may stand for the GPU.
            place = self._host(func, kwargs, user, is_named=bool(target)) if user else None
        else:
            place = place_of_result(getattr(func, "__name__", ""), inputs)
            place = place if user or place != "presumed host" else None
        result = self.compute(on_cpu, cpu_args, cpu_kwargs, place)
        moves = (user and target) or target == "cuda"
        if moves and args and result is args[0] and is_on_host(result) != (target == "cpu"):
            # A transfer is a copy, which may be changed without changing its source.
            result = self.compute(Tensor.clone, [result], {}, "host")
        if func in _REBINDS or (target and not user and place_of(result) == "host"):
            put(inputs[:1], place_of(inputs[-1]) if func in _REBINDS else None)
        elif place:
            put(
                (it for it in tensors_among([result]) if not any(it is old for old in inputs)),
                place,
            )
        return result

    def compute(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], place: Place | None
    ) -> Any:
        """A call whose arguments are all for the CPU. `place` is that of its result."""
        if (name := getattr(func, "__name__", "")) in autocast.WIDENED:
            args = autocast.widened(args, kwargs)
        if name in widening.NAMES:
            return widening.in_f32(func, args, kwargs)
        if type(generator := kwargs.get("generator")) is CudaGenerator:
            generator.advance()
        return func(*args, **kwargs)

    def _host(self, func: Any, kwargs: dict[str, Any], user: FrameType, is_named: bool) -> Place:
        if kwargs.get("pin_memory"):
            return "pinned"
        # A device in a variable may have been chosen for the lack of a GPU.
        is_meant = not is_named or func is Tensor.cpu or "cpu" in user.f_code.co_consts
        return "host" if self._is_strict and is_meant else "presumed host"

    def from_numpy(self, array: Any) -> Tensor:
        """torch shows this call to no mode."""
        tensor = torch.from_numpy(array)
        if self._is_strict:
            put([tensor], "host")
        return tensor

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """torch turns its modes off inside an operation, and so in a `backward` or a custom op."""
        with ExitStack() as stack:
            for mode in self._modes:
                if mode not in function_modes():
                    stack.enter_context(mode)
            yield


def _on_cpu(
    func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Any, Sequence[Any], dict[str, Any], str | None]:
    """The same call for the CPU, and the type of device that it asked for, if any."""
    if func in (Tensor.cuda, Tensor.cpu):
        layout = {"memory_format": kwargs.get("memory_format", torch.preserve_format)}
        return Tensor.to, (args[0], "cpu"), layout, func.__name__
    if func in (Tensor.to, Tensor.type_as) and len(args) > 1:
        if isinstance(args[1], Tensor):
            return func, args, kwargs, "cpu" if is_on_host(args[1]) else "cuda"
        if target := _device_type(args[1]):
            return func, (args[0], "cpu", *args[2:]), kwargs, target
    if kwargs.get("pin_memory"):
        kwargs = kwargs | {"pin_memory": False}
    device = kwargs.get("device")
    if device is None and _is_factory(func):
        device = default_device.value
    target = _device_type(device)
    return func, args, kwargs | {"device": "cpu"} if target else kwargs, target


def _device_type(device: object) -> str | None:
    if type(device) is int:
        return "cuda"
    kind = str(device).partition(":")[0] if isinstance(device, str | torch.device) else None
    return kind if kind in ("cpu", "cuda") else None


def _is_conversion(func: Any, args: Sequence[Any]) -> bool:
    """Whether a factory is given a tensor, whose device it keeps."""
    return bool(args) and isinstance(args[0], Tensor) and func in _CONVERSIONS


def _is_factory(func: Any) -> bool:
    return func in tensor_factories()
