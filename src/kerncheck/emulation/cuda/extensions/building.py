"""Builds an extension against the stand-in for torch's headers, or against the real ones."""

import re
import shlex
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch.utils.cpp_extension import COMMON_NVCC_FLAGS, include_paths, library_paths

from kerncheck.emulation.cuda import builds, host_accesses
from kerncheck.emulation.cuda.extensions.bridge import INCLUDE
from kerncheck.emulation.cuda.extensions.operators import operator_headers
from kerncheck.emulation.cuda.extensions.sources import read_sources
from kerncheck.emulation.cuda.toolchain import BuildError, MissingLibrary, toolchain
from kerncheck.storage.atomic import atomic_file

_CONTEXT = (
    *(f"ATen/cuda/{it}.h" for it in ("CUDAContext", "CUDAContextLight", "Exceptions")),
    *(f"c10/cuda/CUDA{it}.h" for it in ("Guard", "Stream", "Exception", "Functions")),
)
_TENSOR = (
    *(f"ATen/{it}.h" for it in ("ATen", "Tensor", "Functions", "NativeFunctions", "Operators")),
    *(f"ATen/{it}.h" for it in ("Context", "DeviceGuard", "TensorIndexing", "TensorUtils")),
    *(f"ATen/core/{it}.h" for it in ("Tensor", "TensorBase", "TensorBody")),
    "c10/core/DeviceGuard.h",
)
_BINDINGS = (
    *(f"torch/{it}.h" for it in ("extension", "types", "torch", "all", "library", "script")),
    *(f"pybind11/{it}.h" for it in ("pybind11", "stl")),
)
_LIBRARY_HEADER = re.compile(r'include\s*[<"](cu(?:blas|dnn|fft|rand|solver|sparse)\w*\.h)')
_IGNORED = re.compile(r"(?<!\S)(-X\w+ +|--\w+-options +)?(-O\w*|--?std[= ]\S+)(?!\S)")
"""Host code takes longer to optimise than it will ever run, and torch's headers need C++20."""
_IN_THE_CODE = re.compile(r"\d\)?: error\b")


@dataclass(frozen=True)
class Extension:
    """The arguments of torch's `load`."""

    name: str
    sources: Sequence[Path]
    cflags: Sequence[str]
    cuda_cflags: Sequence[str]
    ldflags: Sequence[str]
    include_paths: Sequence[Path]

    @cached_property
    def texts(self) -> list[str]:
        flags = shlex.split(" ".join([*self.cflags, *self.cuda_cflags]))
        folders = (Path(it[2:]) for it in flags if it.startswith("-I"))
        return read_sources(self.sources, [*self.include_paths, *folders])


def with_stand_in(extension: Extension) -> Path:
    names = set(re.findall(r"[A-Za-z_]\w*", "\n".join(extension.texts)))
    headers = {f"kerncheck/{name}": text for name, text in operator_headers(names).items()}
    headers |= _including("tensor.h", _TENSOR) | _including("bindings.h", _BINDINGS)
    headers |= dict.fromkeys(_CONTEXT, _includes("tensor.h", "context.h"))
    flags = ["-DKERNCHECK_STAND_IN", "-O0"], ["-lc10"], toolchain().has_gcc
    try:
        return _build(extension, headers, *flags)
    except MissingLibrary:
        # Generated code often includes a library's header, and uses nothing of it.
        included = (name for it in extension.texts for name in _LIBRARY_HEADER.findall(it))
        with suppress(BuildError):
            return _build(extension, headers | dict.fromkeys(included, ""), *flags)
        raise


def with_real_headers(extension: Extension) -> Path:
    """All of torch comes first, so that the macros of `as_cuda.h` change only the user's code."""
    headers = {"kerncheck/first.h": "#include <torch/extension.h>\n" + _includes("as_cuda.h")}
    headers |= _including("context.h", _CONTEXT)
    libraries = ["-lc10", "-ltorch", "-ltorch_cpu", "-ltorch_python"]
    return _build(extension, headers, ["-include", "kerncheck/first.h"], libraries, False)


def real_headers() -> str:
    """All that they declare."""
    first = builds.saved("all.cpp", f"#include <torch/extension.h>  // {torch.__version__}\n")
    return builds.preprocessed(builds.Source(first, [*_torchs_folders(), "-std=c++20"]))


def _torchs_folders() -> list[str]:
    folders = [*include_paths(), sysconfig.get_path("include", "posix_prefix")]
    return [word for it in folders for word in ("-isystem", it)]


def _build(
    extension: Extension,
    headers: Mapping[str, str],
    own: list[str],
    libraries: list[str],
    watches_host: bool,
) -> Path:
    folders = [_folder_of(headers), INCLUDE, *extension.include_paths]
    common = [
        *(f"-I{it}" for it in folders),
        *_torchs_folders(),
        f"-DTORCH_EXTENSION_NAME={extension.name}",
        "-DTORCH_API_INCLUDE_EXTENSION_H",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *own,
    ]
    cuda, host = (
        shlex.split(_IGNORED.sub("", " ".join(it)))
        for it in (extension.cuda_cflags, extension.cflags)
    )
    watching = host_accesses.COMPILER_FLAGS * watches_host
    sources = [
        builds.Source(path, [*common, "-std=c++20", *COMMON_NVCC_FLAGS, *cuda], watching)
        if path.suffix == ".cu"
        else builds.Source(path, [*common, "-std=c++20"], [*host, *watching])
        for path in extension.sources
    ]
    linked = [flag for it in library_paths() for flag in (f"-L{it}", f"-Wl,-rpath={it}")]
    linked += [*libraries, *shlex.split(" ".join(extension.ldflags))]
    if watches_host:
        sources.append(builds.Source(host_accesses.SOURCE, ["-O2"]))
        linked += host_accesses.LINKER_FLAGS
    # Each worker imports the file anew, and must not wait for the same errors again.
    ours = [it.read_bytes() for it in sorted(INCLUDE.rglob("*.h"))]
    key = repr([sources, extension.texts, ours, torch.__version__, toolchain().identity])
    errors = builds.saved("request", key).with_name("errors")
    if errors.is_file():
        raise BuildError(errors.read_text())
    try:
        return builds.build(sources, linked)
    except BuildError as error:
        if _IN_THE_CODE.search(error.output) and "No such file" not in error.output:
            with atomic_file(errors) as partial:
                partial.write_text(str(error))
        raise


def _includes(*names: str) -> str:
    return "".join(f"#include <kerncheck/{it}>\n" for it in names)


def _including(name: str, headers: Sequence[str]) -> dict[str, str]:
    return dict.fromkeys(headers, _includes(name))


def _folder_of(headers: Mapping[str, str]) -> Path:
    """One in the cache that has these files."""
    folder = builds.saved("contents", repr(headers)).parent
    for name, text in headers.items():
        if not (path := folder / name).is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_file(path) as partial:
                partial.write_text(text)
    return folder
