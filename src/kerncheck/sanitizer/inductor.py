"""Runs the code that Inductor has saved for CUDA, as `TORCH_LOGS=output_code` shows it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from kerncheck._compat import torch as compat
from kerncheck.emulation.fake_cuda.gpu import always, overrides
from kerncheck.emulation.targets import current_target
from kerncheck.tracing.imports import on_import
from kerncheck.tracing.patches import Patches


def run_saved_code(patches: Patches, choose: Callable[[str, Sequence[Any]], Any]) -> None:
    """`choose` takes a kernel's name and configs, and gives the one to launch."""

    def run(tuner: Any, *args: Any, stream: object = None, **kwargs: Any) -> Any:
        config = choose(tuner.fn.__name__, tuner.configs)
        args, grid = compat.inductor_grid(tuner, args, config)
        names = [it for it in tuner.fn.arg_names if it not in config.kwargs]
        given = tuner.triton_meta.get("constants", {}) | dict(zip(names, args, strict=False))
        tiles = {name: it for name, it in config.kwargs.items() if name in tuner.fn.arg_names}
        options = {"num_warps": config.num_warps, "num_stages": config.num_stages}
        return tuner.fn[grid](**given | kwargs | tiles | options)

    def load(pool: object, kernel_name: str, source_code: str, device_str: str = "cuda") -> Any:
        return getattr(compat.load_source(source_code), kernel_name)

    def patch() -> None:
        patches.set(*compat.compile_source.location, load)
        patches.set(*compat.warm_compile_pool.location, always(None))
        patches.set(*compat.choose_gpu_driver.location, always(None))
        patches.set(*compat.run_inductor_kernel.location, run)
        patches.set(*compat.empty_on_cuda.location, _empty)
        patches.set(compat.bindings.value, compat.RAW_STREAM, always(0))

    def describe_card() -> None:
        """Helion compiles with parts of Inductor, which ask."""
        target = current_target()
        properties = overrides(target)[torch.cuda]["get_device_properties"]
        patches.set(*compat.card_properties.location, staticmethod(properties))
        patches.set(*compat.card_capability.location, staticmethod(always(target.arch)))

    patches.enter_context(on_import(compat.card_properties.module, describe_card))
    patches.enter_context(on_import(compat.compile_source.module, patch))


def _empty(size: Sequence[int], stride: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")
