"""What Triton's driver reports about the emulated GPU."""

from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from kerncheck._compat.triton import backend_for
from kerncheck.emulation.fake_cuda.gpu import always
from kerncheck.emulation.fake_cuda.skip_reasons import needs_gpu
from kerncheck.emulation.fake_cuda.streams import DEVICE
from kerncheck.emulation.targets import Target


@dataclass(frozen=True)
class Driver:
    """It answers queries. It cannot load or time code, so no timing is ever made up."""

    target: Target

    is_active = always(True)
    get_active_torch_device = always(DEVICE)
    get_device_interface = always(torch.cuda)
    get_current_device = get_current_stream = always(0)
    set_current_device = always(None)

    @property
    def utils(self) -> "Driver":
        return self

    def get_current_target(self) -> Any:
        return backend_for(self.target).target

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return self.target.capability

    def get_device_properties(self, device: object) -> dict[str, int | str]:
        target = self.target
        properties: dict[str, int | str] = {
            "max_shared_mem": target.shared_memory,
            "max_num_regs": target.registers_per_multiprocessor,
            "multiprocessor_count": target.multiprocessors,
            "warpSize": target.warp_size,
            "sm_clock_rate": 1000 * target.clock_mhz,
            "mem_clock_rate": 1000 * target.memory_clock_mhz,
            "mem_bus_width": target.memory_bus_bits,
        }
        if target.backend == "hip":
            properties["arch"] = target.name
            properties["max_threads_per_sm"] = target.threads_per_multiprocessor
        return properties

    def _load_or_time(self, *args: object, **kwargs: object) -> NoReturn:
        needs_gpu("loading or timing compiled code")

    load_binary = launcher_cls = get_benchmarker = get_empty_cache_for_benchmark = _load_or_time
