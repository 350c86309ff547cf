"""CUDA's generators, whose state is a seed and an offset. The CPU's makes their numbers."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor

from kerncheck.emulation.fake_cuda.streams import DEVICE

_STATE_BYTES = 16
_OFFSET_STEP = 4
"""CUDA's offsets are multiples of this."""


class CudaGenerator(torch.Generator):
    device = DEVICE
    _seed = _offset = 0

    def manual_seed(self, seed: int) -> Self:
        self._seed, self._offset = int(seed) % 2**64, 0
        return self

    def seed(self) -> int:
        return self.manual_seed(super().seed()).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Self:
        self._offset = offset
        return self

    def get_state(self) -> Tensor:
        return torch.tensor([self._seed, self._offset], dtype=torch.uint64).view(torch.uint8)

    def set_state(self, new_state: Tensor) -> Self:
        self._seed, self._offset = new_state.clone().view(torch.uint64).tolist()
        return self

    def advance(self) -> None:
        """Before each of torch's operators that is given it."""
        super().manual_seed(hash((self._seed, self._offset)))
        self._offset += _OFFSET_STEP


DEFAULT = CudaGenerator()
"""Libraries take seeds for their kernels from it. torch's own operators use the CPU's default."""


class _GeneratorType(type):
    """A metaclass, so that `isinstance(generator, torch.Generator)` still holds."""

    def __call__(cls, device: Any = "cpu") -> torch.Generator:
        return CudaGenerator() if torch.device(device).type == "cuda" else torch.Generator(device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Generator)


def seed_default(seed: int) -> None:
    """For `torch.manual_seed`, which seeds the CPU's by itself."""
    DEFAULT.manual_seed(seed)


def _manual_seed(seed: int) -> None:
    torch.default_generator.manual_seed(DEFAULT.manual_seed(seed).initial_seed())


def _get_state(device: object = None) -> Tensor:
    return torch.cat([DEFAULT.get_state(), torch.get_rng_state()])


def _set_state(new_state: Tensor, device: object = None) -> None:
    DEFAULT.set_state(new_state[:_STATE_BYTES])
    torch.set_rng_state(new_state[_STATE_BYTES:].clone())


def _set_states(new_states: Iterable[Tensor]) -> None:
    _set_state(*new_states)


Generator = _GeneratorType("Generator", (), {})
IN_TORCH_CUDA = {
    "default_generators": (DEFAULT,),
    "initial_seed": DEFAULT.initial_seed,
    **dict.fromkeys(["manual_seed", "manual_seed_all"], _manual_seed),
    "get_rng_state": _get_state,
    "get_rng_state_all": lambda: [_get_state()],
    "set_rng_state": _set_state,
    "set_rng_state_all": _set_states,
}
