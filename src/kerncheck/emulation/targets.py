"""The GPUs that can be emulated, as data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from kerncheck.errors import unknown

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
GRID_LIMITS, BLOCK_LIMITS = (2**31 - 1, 65_535, 65_535), (1024, 1024, 64)
"""CUDA's, for each axis."""
BLOCKS_PER_MULTIPROCESSOR = 32
TIMINGS = "the program's timings are those of an emulator on the CPU, and say nothing of a GPU"


@dataclass(frozen=True, kw_only=True)
class Target:
    """An architecture, with the figures of its best-known card. Sizes are in bytes."""

    name: str
    card: str
    backend: Literal["cuda", "hip"] = "cuda"
    capability: tuple[int, int]
    multiprocessors: int
    warp_size: int = 32
    threads_per_block: int = 1024
    threads_per_multiprocessor: int = 2048
    registers_per_multiprocessor: int = 65_536
    shared_memory: int
    """The most that one block may have."""
    tensor_memory_columns: int = 0
    l2_cache: int
    memory: int
    memory_bus_bits: int
    clock_mhz: int
    memory_clock_mhz: int

    @property
    def resident_blocks(self) -> int:
        """The most that the whole card runs at once."""
        return BLOCKS_PER_MULTIPROCESSOR * self.multiprocessors

    @property
    def arch(self) -> int | str:
        """As Triton names it: 90, or "gfx942"."""
        return int(self.name.removeprefix("sm_")) if self.backend == "cuda" else self.name


TARGETS = {
    target.name: target
    for target in (
        Target(
            name="sm_80",
            card="NVIDIA A100",
            capability=(8, 0),
            multiprocessors=108,
            shared_memory=163 * KIB,
            l2_cache=40 * MIB,
            memory=80 * GIB,
            memory_bus_bits=5120,
            clock_mhz=1410,
            memory_clock_mhz=1593,
        ),
        Target(
            name="sm_89",
            card="NVIDIA GeForce RTX 4090",
            capability=(8, 9),
            multiprocessors=128,
            threads_per_multiprocessor=1536,
            shared_memory=99 * KIB,
            l2_cache=72 * MIB,
            memory=24 * GIB,
            memory_bus_bits=384,
            clock_mhz=2520,
            memory_clock_mhz=10_501,
        ),
        Target(
            name="sm_90",
            card="NVIDIA H100",
            capability=(9, 0),
            multiprocessors=132,
            shared_memory=227 * KIB,
            l2_cache=50 * MIB,
            memory=80 * GIB,
            memory_bus_bits=5120,
            clock_mhz=1980,
            memory_clock_mhz=2619,
        ),
        Target(
            name="sm_100",
            card="NVIDIA B200",
            capability=(10, 0),
            multiprocessors=148,
            shared_memory=227 * KIB,
            tensor_memory_columns=512,
            l2_cache=126 * MIB,
            memory=180 * GIB,
            memory_bus_bits=7680,
            clock_mhz=1965,
            memory_clock_mhz=3996,
        ),
        Target(
            name="sm_120",
            card="NVIDIA GeForce RTX 5090",
            capability=(12, 0),
            multiprocessors=170,
            threads_per_multiprocessor=1536,
            shared_memory=99 * KIB,
            l2_cache=96 * MIB,
            memory=32 * GIB,
            memory_bus_bits=512,
            clock_mhz=2407,
            memory_clock_mhz=14_001,
        ),
        Target(
            name="gfx942",
            card="AMD Instinct MI300X",
            backend="hip",
            capability=(9, 4),
            multiprocessors=304,
            warp_size=64,
            shared_memory=64 * KIB,
            l2_cache=4 * MIB,  # ROCm reports that of one die.
            memory=192 * GIB,
            memory_bus_bits=8192,
            clock_mhz=2100,
            memory_clock_mhz=1300,
        ),
    )
}

DEFAULT_TARGET = "sm_90"

_current = TARGETS[DEFAULT_TARGET]


def target_named(name: str) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise unknown("target", name, TARGETS)
    return TARGETS[name]


def current_target() -> Target:
    return _current


def set_target(name: str | None) -> None:
    """Choose the GPU that this process emulates from now on. `None` changes nothing."""
    global _current
    _current = _current if name is None else target_named(name)


@contextmanager
def targeting(name: str | None, multiprocessors: int | None = None) -> Iterator[None]:
    """The same for one block, perhaps as a smaller card of that architecture."""
    global _current
    before = _current
    set_target(name)
    _current = replace(_current, multiprocessors=multiprocessors or _current.multiprocessors)
    try:
        yield
    finally:
        _current = before
