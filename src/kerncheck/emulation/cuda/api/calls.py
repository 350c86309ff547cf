"""How a function of the runtime is declared, gives its results, and fails."""

import ctypes
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from inspect import signature
from typing import Any, NamedTuple, NewType, TypeVar

from kerncheck.emulation.cuda.receivers import KernelLaunch, Receiver
from kerncheck.emulation.cuda.stacks import Stack, site_of
from kerncheck.tracing.sites import Site
from kerncheck.tracing.trace import Fault, Kind

Int = NewType("Int", int)
"""An argument of 32 bits, the rest of whose word is undefined. A plain `int` is a whole word."""
Dim3 = tuple[int, int, int]


class Error(IntEnum):
    cudaSuccess = 0
    cudaErrorInvalidValue = 1
    cudaErrorMemoryAllocation = 2
    cudaErrorInvalidConfiguration = 9
    cudaErrorInvalidPitchValue = 12
    cudaErrorInvalidSymbol = 13
    cudaErrorInvalidMemcpyDirection = 21
    cudaErrorMissingConfiguration = 52
    cudaErrorInvalidDeviceFunction = 98
    cudaErrorInvalidDevice = 101
    cudaErrorInvalidResourceHandle = 400
    cudaErrorIllegalState = 401
    cudaErrorLaunchFailure = 719
    cudaErrorCooperativeLaunchTooLarge = 720


class Refused(Exception):
    """A call gives an error. Without a fault, it is one that a right program may meet."""

    def __init__(
        self,
        error: Error,
        fault: Fault | None = None,
        site: Site = Site(),  # noqa: B008
        launch: KernelLaunch | None = None,
    ) -> None:
        self.error, self.fault, self.site, self.launch = error, fault, site, launch


class Call(NamedTuple):
    name: str
    stack: Stack
    receiver: Receiver

    @property
    def site(self) -> Site:
        return site_of(self.stack)

    def faulty(
        self,
        text: str,
        kind: Kind = "crash",
        heading: str = "invalid call",
        error: Error = Error.cudaErrorInvalidValue,
    ) -> Refused:
        site = self.site
        message = f"`{self.name}`{f' at line {site.line}' * bool(site.file)} {text}"
        return Refused(error, Fault(kind, message, str(site), heading=heading), site)


SERVED: dict[str, Callable[[Call, list[int]], int]] = {}

_Function = TypeVar("_Function", bound=Callable[..., int | None])


def serves(*names: str) -> Callable[[_Function], _Function]:
    """The function takes the call and its first arguments. With no result, it has succeeded."""

    def add(function: _Function) -> _Function:
        kinds = [it.annotation for it in signature(function).parameters.values()][1:]

        def serve(call: Call, words: list[int]) -> int:
            rest = iter(words)
            return function(call, *(_argument(it, rest.__next__) for it in kinds)) or 0

        SERVED.update(dict.fromkeys(names, serve))
        return function

    return add


def _argument(kind: object, take: Callable[[], int]) -> object:
    if kind == Dim3:
        y, x = divmod(take(), 1 << 32)
        return x, y, take() % (1 << 32)
    return ctypes.c_int(take()).value if kind is Int else take()


def give(address: int, value: float, kind: Any = ctypes.c_size_t) -> None:
    """Stores a result where the caller has asked for it."""
    if not address:
        raise Refused(Error.cudaErrorInvalidValue)
    kind.from_address(address).value = value


def give_int(address: int, value: int) -> None:
    give(address, value, ctypes.c_int)


def text_at(address: int) -> str:
    return ctypes.string_at(address).decode()


def address_of(text: str) -> int:
    return ctypes.addressof(_kept(text))


@cache
def _kept(text: str) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(text.encode())
