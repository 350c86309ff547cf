"""What torch reports about the emulated GPU."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch

from kerncheck._compat.torch import DEVICE_GUARD, default_device
from kerncheck.emulation.fake_cuda import generators, graphs
from kerncheck.emulation.fake_cuda.skip_reasons import needs_gpu
from kerncheck.emulation.fake_cuda.streams import Event, Guard, Stream
from kerncheck.emulation.targets import KIB, Target


def always(answer: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _unsupported(what: str) -> type:
    """Something that cannot be made without a GPU. It is a class, for annotations to name."""
    return type(what, (), {"__init__": lambda *_, **__: needs_gpu(what)})


_NOTHING = always(None)
_STREAM = Stream()
_COMMON = {
    "is_available": always(True),
    "device_count": always(1),
    "current_stream": always(_STREAM),
    **dict.fromkeys(["synchronize", "set_stream", "empty_cache"], _NOTHING),
    **{
        f"{most}memory_{kind}": always(0)
        for most in ("", "max_")
        for kind in ("allocated", "reserved")
    },
    "memory_stats": always(Counter()),
    **dict.fromkeys(["reset_peak_memory_stats", "reset_accumulated_memory_stats"], _NOTHING),
}

_ON_ANY_GPU: dict[Any, dict[str, Any]] = {
    torch: {
        "Generator": generators.Generator,
        "Stream": Stream,
        "Event": Event,
        "get_default_device": lambda: default_device.value or torch.device("cpu"),
    },
    torch.cuda: {
        **_COMMON,
        **dict.fromkeys(["device", "device_of", DEVICE_GUARD, "stream"], Guard),
        **dict.fromkeys(
            ["init", "set_device", "ipc_collect", "reset_max_memory_allocated"], _NOTHING
        ),
        **dict.fromkeys(["is_initialized", "is_bf16_supported"], always(True)),
        "is_tf32_supported": always(True),
        "is_current_stream_capturing": lambda: bool(graphs.capturing),
        "current_device": always(0),
        "default_stream": always(_STREAM),
        "Stream": Stream,
        "ExternalStream": Stream,
        "Event": Event,
        "CUDAGraph": graphs.Graph,
        "graph": graphs.graph,
        "graph_pool_handle": always((0, 0)),
        "make_graphed_callables": lambda callables, *_, **__: callables,
        **generators.IN_TORCH_CUDA,
        **{
            f"{kind}Tensor": _unsupported(f"torch.cuda.{kind}Tensor")
            for kind in ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Byte", "Bool")
        },
    },
    torch.cuda.nvtx: {"range": Guard, **dict.fromkeys(["range_push", "range_pop"], _NOTHING)},
    torch.accelerator: {
        **_COMMON,
        "current_accelerator": always(torch.device("cuda")),
        "current_device_index": always(0),
        "set_device_index": _NOTHING,
        "device_index": Guard,
    },
}


@cache
def overrides(target: Target) -> dict[Any, dict[str, Any]]:
    """By module, the attributes that differ from those of a machine with no GPU."""
    properties, is_amd = _properties(target), target.backend == "hip"
    answers = {
        "get_device_properties": always(properties),
        "get_device_name": always(properties.name),
        "get_device_capability": always(target.capability),
        "mem_get_info": always((target.memory, target.memory)),
    }
    return _ON_ANY_GPU | {
        torch.cuda: _ON_ANY_GPU[torch.cuda] | answers,
        torch.version: {"cuda": None if is_amd else "12.8", "hip": "7.0.0" if is_amd else None},
    }


def _properties(target: Target) -> SimpleNamespace:
    is_amd = target.backend == "hip"
    return SimpleNamespace(
        # Not a real GPU's name, so that no tuning result cached under it is used on a real one.
        name=f"{target.card} (kerncheck stand-in)",
        major=target.capability[0],
        minor=target.capability[1],
        multi_processor_count=target.multiprocessors,
        max_threads_per_multi_processor=target.threads_per_multiprocessor,
        max_threads_per_block=target.threads_per_block,
        regs_per_multiprocessor=target.registers_per_multiprocessor,
        warp_size=target.warp_size,
        shared_memory_per_block=target.shared_memory if is_amd else 48 * KIB,
        shared_memory_per_block_optin=target.shared_memory,
        # CUDA keeps 1 KiB for itself.
        shared_memory_per_multiprocessor=target.shared_memory + (0 if is_amd else KIB),
        L2_cache_size=target.l2_cache,
        total_memory=target.memory,
        clock_rate=1000 * target.clock_mhz,
        memory_clock_rate=1000 * target.memory_clock_mhz,
        memory_bus_width=target.memory_bus_bits,
        is_integrated=0,
        is_multi_gpu_board=0,
        gcnArchName=f"{target.name}:sramecc+:xnack-" if is_amd else "",
        uuid="kerncheck-stand-in",
    )
