"""The `launch.json` of a bundle that holds one launch. `docs/sanitize.md` describes it."""

from dataclasses import dataclass

from kerncheck.storage.documents import Versioned

VERSION = 1
MANIFEST, CUDA_MANIFEST = "launch.json", "cuda_launch.json"
MANIFEST_MEBIBYTES = 1
MARKS = ".marks"
"""After the name of a buffer's file, for one that says which of its bytes are poison."""
MOST_KEPT = 1 << 26
"""In bytes. A larger buffer is replayed as zeros."""


@dataclass(frozen=True)
class Function:
    file: str
    name: str
    """With those of the functions that it is inside of, as `__qualname__` has it."""
    package: str
    copy: str
    """The file of the bundle that stands in for `file`, if that is gone."""


@dataclass(frozen=True)
class View:
    buffer: int
    offset: int
    """In bytes."""
    dtype: str
    shape: list[int]
    strides: list[int]


@dataclass(frozen=True)
class Value:
    """An argument. With no other field, it is `plain`."""

    plain: bool | int | float | str | None = None
    number: str = ""
    """A float that JSON cannot hold."""
    dtype: str = ""
    """One of Triton's: the value itself, or what `pointer` points to."""
    function: Function | None = None
    tensor: View | None = None
    pointer: int | None = None
    """In bytes from the start of `tensor`, for an object that only has an address and a type."""
    descriptor: dict[str, "Value"] | None = None
    items: list["Value"] | None = None
    fields: list[str] | None = None
    """The names of the items of a named tuple."""
    is_constexpr: bool = False


@dataclass(frozen=True)
class Buffer:
    size: int
    file: str = ""
    """Without one, it holds zeros or poison."""
    is_poison: bool = False


@dataclass(frozen=True)
class Manifest(Versioned):
    kernel: Function
    grid: list[int]
    arguments: dict[str, Value]
    options: dict[str, Value]
    buffers: list[Buffer]
    target: str
    back_end: bool
    unwritten: str
    """The argument that the program went on to use, if the launch left some of it unwritten."""
