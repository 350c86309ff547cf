"""Makes torch report a CUDA device to the user's code. torch itself still sees none."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from kerncheck._compat.torch import run_backward
from kerncheck.emulation.fake_cuda import autocast, generators
from kerncheck.emulation.fake_cuda.gpu import overrides
from kerncheck.emulation.fake_cuda.places import put
from kerncheck.emulation.fake_cuda.tensors import CudaTensors
from kerncheck.emulation.targets import current_target
from kerncheck.tracing.patches import Patches

_VENDOR = "GEMS_VENDOR"
"""Without it, FlagGems looks for a GPU by running `nvidia-smi`."""


@contextmanager
def fake_cuda(
    is_available: Callable[[], bool] | None = None,
    operands: Sequence[torch.Tensor] = (),
    tensors: CudaTensors | None = None,
) -> Iterator[None]:
    """Enter it after any other torch function mode that should see into `backward` too.

    Args:
        is_available: Replaces `torch.cuda.is_available`, which otherwise returns true.
        operands: Those of a kernel's call. With them, a misplaced CPU tensor is an error.
        tensors: The mode to enter, if not the usual one.
    """
    tensors, target = tensors or CudaTensors(is_strict=bool(operands)), current_target()
    put(operands, "cuda")
    with Patches() as patches:
        patches.set(torch.cuda, "manual_seed_all", generators.seed_default)
        for module, attributes in overrides(target).items():
            if is_available and "is_available" in attributes:
                attributes = attributes | {"is_available": is_available}
            if module is torch:
                attributes = attributes | {"from_numpy": tensors.from_numpy}
            patches.set_for_users(module, attributes)
        if _VENDOR not in os.environ:
            patches.set_variable(_VENDOR, "amd" if target.backend == "hip" else "nvidia")
        patches.set(*run_backward.location, tensors.resumed()(run_backward.value))
        autocast.install(patches)
        with tensors:
            yield
