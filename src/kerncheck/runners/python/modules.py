"""Calls an `nn.Module` with a reference's parameters and buffers in place of its own."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

CONSTANT_NOISE = 0.5
"""The most by which a reference's constant parameter is disturbed."""

Named = tuple[str, Tensor]

CAST_TO_INPUTS: WeakSet[Any] = WeakSet()
"""The modules whose weights take the format of their inputs, even if none is lent."""


def state_of(module: Any) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def device_of(tensor: Tensor) -> torch.device:
    """Where it really is, even if it passes for a CUDA tensor."""
    return tensor.untyped_storage().device


def attributes_of(module: Any) -> dict[str, Tensor]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, Tensor)
    }


def _same_last_name(own: Named, given: Named) -> bool:
    return own[0].rpartition(".")[2] == given[0].rpartition(".")[2]


def _same_values(own: Named, given: Named) -> bool:
    """As after the same seed, but for rounding, and for the noise that a constant is given."""
    ours, theirs = (it[1].detach().cpu().double() for it in (own, given))
    is_constant = ours.numel() > 1 and ours.min() == ours.max()
    return torch.allclose(
        ours, theirs, rtol=2**-6, atol=2**-8 + CONSTANT_NOISE if is_constant else 2**-20
    )


def with_state(
    module: Any, given: Mapping[str, Tensor], device: torch.device
) -> Callable[..., Any]:
    """The module's other tensors go to `device`, with those that it holds as plain attributes."""

    def call(*args: Any, **kwargs: Any) -> Any:
        own = state_of(module)
        state = dict(lent := _matched(own, given))
        inputs = (*args, *kwargs.values()) if module in CAST_TO_INPUTS else ()
        if (model := next(filter(_is_float, (*given.values(), *inputs)), None)) is not None:
            for name in own.keys() - state.keys():  # They go where `module.to` would take them.
                state[name] = own[name].to(model if _is_float(own[name]) else device)
        if device.type != "cpu":
            for name, tensor in (own | attributes_of(module) | state).items():
                if tensor.device != device:
                    state[name] = tensor.detach().to(device)
        if not state:
            return module(*args, **kwargs)
        before = dict(state)
        result = torch.func.functional_call(module, state, args, kwargs)
        for name, tensor in lent.items():  # `state` now has what was assigned to each buffer.
            if state[name] is not before[name] and getattr(state[name], "shape", 0) == tensor.shape:
                tensor.detach().copy_(state[name].detach())
        return result

    return call


def _matched(own: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """By name, by last name, by value, and then in order; always of one shape."""
    state = {name: it for name, it in given.items() if name in own and own[name].shape == it.shape}
    spare = {name: it for name, it in given.items() if name not in state}
    for is_match in (_same_last_name, _same_values, lambda *_: True):
        for name in (name for name in own if name not in state):
            alike = (it for it in spare.items() if it[1].shape == own[name].shape)
            if path := next((it[0] for it in alike if is_match((name, own[name]), it)), None):
                state[name] = spare.pop(path)
    return state


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
