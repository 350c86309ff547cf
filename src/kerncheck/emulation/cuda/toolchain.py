"""Finds nvcc, and runs it."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kerncheck.emulation.targets import target_named
from kerncheck.errors import UsageError

CAPABILITY = (8, 0)
"""That for which all device code is compiled."""

_WITH_VALUE = re.compile(
    r"--?(arch|code|gencode|gpu-architecture|gpu-code|generate-code|rdc|relocatable-device-code"
    r"|cudart|Xfatbin|compress-mode)"
)
_ALONE = re.compile(
    rf"{_WITH_VALUE.pattern}=.*|--?(G|device-debug|dlto|dc|c|lineinfo|generate-line-info)"
    r"|-l(cuda|cudart|cudadevrt|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvrtc)(Lt|_\w+)?"
)
_LIBRARY_HEADER = re.compile(
    r"fatal error: ((cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvrtc)\w*\.h): No such file"
)
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "LIBRARY_PATH")
_PACKAGES = {"cudnn": "cudnn-cu13", "nccl": "nccl-cu13", "nvrtc": "cuda-nvrtc"}


class BuildError(UsageError):
    """The compiler rejects the code. `output` is what it printed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(f"{message}:\n{output}" if output else message)
        self.output = output


class MissingLibrary(BuildError):
    """The code includes the header of one of NVIDIA's libraries, which is not installed."""


@dataclass(frozen=True)
class Toolchain:
    nvcc: str
    identity: str
    """Whatever a build depends on, other than its flags and files."""

    @property
    def has_gcc(self) -> bool:
        return "clang" not in self.identity

    @property
    def flags(self) -> list[str]:
        """PTX as text, with its lines; and host code that can say from where it calls."""
        host = ["-fPIC", "-g1", "-fno-optimize-sibling-calls"]
        host += ["-fno-gnu-unique"] * self.has_gcc  # Builds share no statics.
        host += [f"-idirafter{it}" for it in _in_wheels("*/include")]
        arch = "compute_{}{}".format(*CAPABILITY)
        return [f"-gencode=arch={arch},code={arch}", "--no-compress", "-lineinfo", *for_host(host)]

    def run(self, arguments: Sequence[str], scratch: Path, subject: str) -> None:
        environment = os.environ | {"TMPDIR": str(scratch), "LC_ALL": "C"}
        done = subprocess.run(
            [self.nvcc, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
        )
        output = done.stdout.decode(errors="replace").strip()
        if done.returncode and (found := _LIBRARY_HEADER.search(output)):
            package = f"nvidia-{_PACKAGES.get(found[2], found[2])}"
            raise MissingLibrary(f"{subject} includes {found[1]}; pip install {package}")
        if done.returncode:
            raise BuildError(f"nvcc cannot build {subject}", output)


def find_nvcc() -> str | None:
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    places = [*(f"{it}/bin" for it in homes), None, *_in_wheels("cu*/bin"), "/usr/local/cuda/bin"]
    return next(filter(None, (shutil.which("nvcc", path=it) for it in places)), None)


@cache
def toolchain() -> Toolchain:
    if not (nvcc := find_nvcc()):
        raise UsageError(
            "CUDA C++ needs nvcc; pip install 'kerncheck[cuda]', or put it on PATH or in CUDA_HOME"
        )
    if not (host := shutil.which(os.environ.get("NVCC_CCBIN", "g++")) or shutil.which("g++")):
        raise UsageError("nvcc needs g++ for host code; install it, as with `apt install g++`")
    versions = (subprocess.run([it, "--version"], capture_output=True) for it in (nvcc, host))
    settings = [os.environ.get(it) for it in _VARIABLES]
    return Toolchain(nvcc, repr([nvcc, *(it.stdout for it in versions), *settings]))


def require_cuda_target(name: str) -> None:
    if target_named(name).backend != "cuda":
        raise UsageError(f"the target is {name}; expected one of NVIDIA's for CUDA C++")


def for_host(flags: Iterable[str]) -> list[str]:
    """The host compiler's flags, as nvcc takes them."""
    return [it for flag in flags for it in ("-Xcompiler", flag.replace(",", r"\,"))]


def without_targets(flags: Iterable[str]) -> Iterator[str]:
    """Drops those that choose a card, a form of device code, or one of NVIDIA's libraries."""
    words = (it for flag in flags for it in (flag.split() if _is_pair(flag) else [flag]))
    for word in words:
        if _WITH_VALUE.fullmatch(word):
            next(words, None)
        elif not _ALONE.fullmatch(word):
            yield word


def _is_pair(flag: str) -> bool:
    """torch passes flags through a shell, so some users write two as one."""
    return bool(re.fullmatch(r"--?[\w-]+ \S+", flag))


def _in_wheels(pattern: str) -> list[str]:
    return [str(it) for root in sys.path for it in sorted(Path(root, "nvidia").glob(pattern))]
