"""The kernels and variables that a library registers as it loads, and what is asked of them."""

import ctypes
import linecache
import re
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

from kerncheck.emulation.cuda.api.calls import (
    Call,
    Error,
    Int,
    Refused,
    give,
    give_int,
    serves,
    text_at,
)
from kerncheck.emulation.cuda.api.device import DEFAULT_SHARED, RESERVED_SHARED
from kerncheck.emulation.cuda.images import Image, demangled
from kerncheck.emulation.cuda.receivers import KernelLaunch
from kerncheck.emulation.cuda.stacks import Stack
from kerncheck.emulation.cuda.toolchain import CAPABILITY
from kerncheck.emulation.targets import BLOCKS_PER_MULTIPROCESSOR, current_target
from kerncheck.tracing.trace import Region

if TYPE_CHECKING:
    from kerncheck.emulation.ptx.launch import Configuration
    from kerncheck.emulation.ptx.module import Kernel

REGISTERS = 32
"""Only NVIDIA's assembler knows how many a kernel takes. With so few, they limit nothing."""

_ARCH = 100 * CAPABILITY[0] + 10 * CAPABILITY[1]
_ARCH_TEST = re.compile(r"__CUDA_ARCH__[\s<=>)]+(\d+)")
_MOST_DYNAMIC_SHARED = 8  # In `cudaFuncAttribute`.


@dataclass
class Function:
    image: Image
    symbol: str
    most_dynamic_shared: int | None = None
    """If the host has set it."""

    @cached_property
    def name(self) -> str:
        return demangled(self.symbol)

    @cached_property
    def kernel(self) -> "Kernel":
        return self.image.module.kernel(self.symbol)

    @cached_property
    def needs_newer_card(self) -> bool:
        """Whether a test of `__CUDA_ARCH__` may be why it does nothing."""
        tested = _ARCH_TEST.findall("".join(linecache.getlines(self.kernel.site.file)))
        return any(int(it) > _ARCH for it in tested) and self.image.is_idle(self.symbol)

    @property
    def most_threads(self) -> int:
        return self.kernel.most_threads or current_target().threads_per_block

    @property
    def dynamic_shared(self) -> int:
        """The most that a launch may ask for."""
        given = self.most_dynamic_shared
        return DEFAULT_SHARED - self.kernel.shared_bytes if given is None else given

    def launch(
        self, configuration: "Configuration", parameters: bytes, stack: Stack
    ) -> KernelLaunch:
        resident = self.resident(prod(configuration.block), configuration.shared_bytes)
        given = self.name, self.kernel, configuration, parameters, stack, self.image
        return KernelLaunch(*given, resident * current_target().multiprocessors)

    def resident(self, threads: int, dynamic_shared: int) -> int:
        """How many blocks fit in one multiprocessor."""
        gpu, shared = current_target(), self.kernel.shared_bytes + dynamic_shared
        by_threads = gpu.threads_per_multiprocessor // 32 // max(-(-threads // 32), 1)
        by_memory = (gpu.shared_memory + RESERVED_SHARED) // (shared + RESERVED_SHARED)
        fits = threads <= self.most_threads
        return min(by_threads, by_memory, BLOCKS_PER_MULTIPROCESSOR) if fits else 0


class _Attributes(ctypes.Structure):
    """The start of `cudaFuncAttributes`."""

    _fields_ = (("bytes", ctypes.c_size_t * 3), ("numbers", ctypes.c_int * 7))


_images: dict[int, Image] = {}
_functions: dict[int, Function] = {}
_variables: dict[int, tuple[Image, str]] = {}
"""These two are by the address that stands for each on the host."""


def function_at(call: Call, address: int) -> Function:
    if address not in _functions:
        raise call.faulty("is given no kernel", error=Error.cudaErrorInvalidDeviceFunction)
    return _functions[address]


def variable_at(call: Call, address: int) -> Region:
    if address not in _variables:
        text = "is given no `__device__` or `__constant__` variable"
        raise call.faulty(text, error=Error.cudaErrorInvalidSymbol)
    image, symbol = _variables[address]
    return image.module.variables[symbol]


def function_named(symbol: str) -> Function | None:
    return next((it for it in reversed(_functions.values()) if it.symbol == symbol), None)


@serves("__cudaRegisterFatBinary")
def _add_image(call: Call, wrapper: int) -> int:
    _images[wrapper] = Image(ctypes.c_size_t.from_address(wrapper + 8).value)
    return wrapper


@serves("__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary", "__cudaInitModule")
def _acknowledge(call: Call) -> int:
    return True


@serves("__cudaRegisterFunction")
def _add_function(call: Call, image: int, address: int, symbol: int) -> None:
    _functions[address] = Function(_images[image], text_at(symbol))


@serves("__cudaRegisterVar")
def _add_variable(call: Call, image: int, address: int, _: int, symbol: int) -> None:
    _variables[address] = _images[image], text_at(symbol)


@serves("__cudaRegisterManagedVar")
def _add_managed(call: Call, image: int, pointer: int, _: int, symbol: int) -> None:
    address = _images[image].module.variables[text_at(symbol)].start
    _add_variable(call, image, address, _, symbol)
    give(pointer, address)


@serves("__cudaGetKernel", "cudaGetKernel", "cudaGetFuncBySymbol")
def _handle(call: Call, result: int, address: int) -> None:
    give(result, address)


@serves("cudaGetSymbolAddress")
def _variable_address(call: Call, result: int, address: int) -> None:
    give(result, variable_at(call, address).start)


@serves("cudaGetSymbolSize")
def _variable_size(call: Call, result: int, address: int) -> None:
    _, start, stop = variable_at(call, address)
    give(result, stop - start)


@serves("cudaFuncSetAttribute")
def _set_attribute(call: Call, address: int, attribute: Int, value: Int) -> None:
    function = function_at(call, address)
    if attribute == _MOST_DYNAMIC_SHARED:
        if not 0 <= value <= current_target().shared_memory - function.kernel.shared_bytes:
            raise Refused(Error.cudaErrorInvalidValue)  # The launch that needs it is the fault.
        function.most_dynamic_shared = value


@serves("cudaFuncGetAttributes")
def _attributes(call: Call, result: int, address: int) -> None:
    function, attributes = function_at(call, address), _Attributes.from_address(result)
    attributes.bytes = function.kernel.shared_bytes, 0, 0
    attributes.numbers = (
        *(function.most_threads, REGISTERS, _ARCH // 10, _ARCH // 10),
        *(0, function.dynamic_shared, -1),
    )


@serves(
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
)
def _occupancy(call: Call, result: int, address: int, threads: Int, shared: int) -> None:
    give_int(result, function_at(call, address).resident(threads, shared))
