"""The `kernel` decorator, and what a kernel may ask about the CPU that it is compiled for."""

from collections.abc import Callable
from typing import Any

from kerncheck.simd.parameters import Definition


class Kernel(dict[Any, Callable[..., Any]]):
    """Machine code for each choice of constants, compiled or loaded when first asked for."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    def __missing__(self, key: Any) -> Callable[..., Any]:
        from kerncheck.simd.compiler import compile_kernel

        self[key] = compile_kernel(self.definition, key if isinstance(key, tuple) else (key,))
        return self[key]


def kernel(definition: Definition) -> Kernel:
    """Make a kernel of a function that returns nothing, or a tuple of scalars."""
    return Kernel(definition)


def has_feature(name: str) -> bool:
    """Whether the target has an extension, by LLVM's name for it."""
    from kerncheck.simd.machine_code import target

    return f"+{name}" in target()[2].split(",")


def has_half_conversion() -> bool:
    """Whether the target converts between f16 and f32. If not, LLVM's stand-in may not link."""
    from kerncheck.simd.machine_code import target

    return target()[0].startswith(("aarch64", "arm64")) or has_feature("f16c")


def vector_bytes() -> int:
    """The size of the target's widest vector. Narrower targets split these in two."""
    return 64 if has_feature("avx512f") else 32
