"""Compiles the launches of a call for a card that is not there."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cached_property
from unittest import mock

import pytest
import torch
import triton
from triton.runtime import Autotuner, JITFunction, driver

from kerncheck.emulation.targets import TARGETS
from kerncheck.emulation.triton.driver import Driver

HOPPER, MI300 = TARGETS["sm_90"], TARGETS["gfx942"]

compiles = pytest.mark.sample(5, pool="whole compiles")


def meta(*shape, dtype=torch.float32):
    """It takes no memory, and raises if the host tries to read it."""
    return torch.empty(shape, dtype=dtype, device="meta")


@dataclass
class Compiled:
    kernel: object
    grid: tuple

    @cached_property
    def sass(self):
        return self._dump("--dump-sass")

    @property
    def spills(self):
        usage = self._dump("--dump-resource-usage")
        return sum(int(re.search(rf"{kind}:(\d+)", usage)[1]) for kind in ("STACK", "LOCAL"))

    @property
    def has_wide_loads(self):
        return bool(re.search(r"\bLDG(STS)?[.\w]*\.128\b", self.sass))

    @property
    def has_wide_stores(self):
        return bool(re.search(r"\bSTG[.\w]*\.128\b", self.sass))

    @property
    def has_matrix_instructions(self):
        return bool(re.search(r"\b[HIQ]G?MMA\b", self.sass))

    def _dump(self, flag):
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.kernel.asm["cubin"])
            file.flush()
            tools = triton.knobs.nvidia
            environment = {"NVDISASM_PATH": tools.nvdisasm.path.rpartition("/")[0]}
            command = [tools.cuobjdump.path, flag, file.name]
            return subprocess.check_output(command, env=environment, text=True)


class _Absent(Driver):
    def get_current_device(self):
        return f"absent {self.target.name}"  # Triton keeps what it compiles by device.


def compiled(target, function, *args, **kwargs):
    """Each launch of `function` on meta tensors, in each autotune config. Nothing is run.

    Every one must fit the card's shared memory and grid. Whatever the host fetches is zero.
    """
    found, compile_only = [], JITFunction.run

    def launch(kernel, *args, grid, warmup, **kwargs):
        binary = compile_only(kernel, *args, grid=grid, warmup=True, **kwargs)
        named = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
        found.append(Compiled(binary, tuple(grid(named) if callable(grid) else grid)))

    def every_config(tuner, *args, **kwargs):
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        for config in tuner.prune_configs(kwargs):
            tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    with (
        mock.patch.object(driver, "_active", _Absent(target)),
        mock.patch.object(JITFunction, "run", launch),
        mock.patch.object(Autotuner, "run", every_config),
        mock.patch.object(torch.Tensor, "__bool__", lambda tensor: False),
        mock.patch.object(torch.Tensor, "cpu", lambda it: torch.zeros(it.shape, dtype=it.dtype)),
    ):
        function(*args, **kwargs)
    assert found, "nothing was launched"
    for it in found:
        assert it.kernel.metadata.shared <= target.shared_memory, it.kernel.name
        assert it.grid[0] < 2**31 and max(it.grid[1:], default=0) <= 65_535
    return found
