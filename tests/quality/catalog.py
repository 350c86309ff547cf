"""The register of specimens: kernels whose verdict is known in advance.

A faulty specimen has one fault. Its docstring names it, with the smallest input that shows it.
A correct specimen is right for every input that it accepts, in the default formats. Like most
real Triton kernels, some have 32-bit offsets or a long second grid axis; those limits count as
faults only in the specimens that are checked with `strict=True`.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from quality import kernels


@dataclass(frozen=True)
class Specimen:
    """A kernel, the options to check it with, and the finding kinds that describe its fault."""

    name: str
    kernel: Callable
    fault_class: str | None
    kinds: tuple[str, ...]
    options: dict


SPECIMENS: list[Specimen] = []
CACHES: list[dict] = []


def new_cache():
    """For a kernel's state between calls. It is emptied before each check."""
    CACHES.append({})
    return CACHES[-1]


def faulty(oracle, fault_class, kinds=("wrong-value",), **check_options):
    """Register a kernel that must fail, with a finding of any one of `kinds`.

    `oracle` is an operator's name, or a reference and its inputs.
    """
    return _register(oracle, fault_class, tuple(kinds), check_options)


def correct(oracle, **check_options):
    """Register a kernel that must not fail."""
    return _register(oracle, None, (), check_options)


def load():
    """Import every module under `kernels/` and return all the specimens."""
    for module in pkgutil.iter_modules(kernels.__path__):
        importlib.import_module(f"{kernels.__name__}.{module.name}")
    return SPECIMENS


def _register(oracle, fault_class, kinds, options):
    against = (
        {"op": oracle} if isinstance(oracle, str) else {"reference": oracle[0], "inputs": oracle[1]}
    )

    def decorate(kernel):
        name = f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__}"
        SPECIMENS.append(Specimen(name, kernel, fault_class, kinds, against | options))
        return kernel

    return decorate
