"""Builds a shared library of CUDA C++ and the stand-in runtime. Each step is cached by content."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kerncheck.caches import cache_folder
from kerncheck.emulation.cuda.toolchain import BuildError, for_host, toolchain, without_targets
from kerncheck.errors import UsageError
from kerncheck.storage.atomic import atomic_file
from kerncheck.storage.digests import digest_of, first_changed
from kerncheck.tracing.trace import Unjudged

PROGRESS_SECONDS = 10

_RUNTIME = Path(__file__).with_name("runtime.c")
_NVIDIAS = re.compile(
    r"(__cuda|cuda|cu|cublas|cudnn|cufft|curand|cusolver|cusparse|cusparseLt|cutensor|nccl|nppi?s?"
    r"|nvjpeg|nvml|nvrtc)[A-Z]\w*"
)
_SEPARATE = re.compile(r"--?(rdc|relocatable-device-code)[= ]true")

Progress = Callable[[str], None]


class Source(NamedTuple):
    """A file of CUDA C++, C++ or C, with flags of its own for nvcc and for the host compiler."""

    path: Path
    flags: Sequence[str] = ()
    host_flags: Sequence[str] = ()


def show(text: str) -> None:
    print(f"kerncheck: {text}\n", end="", file=sys.stderr, flush=True)  # One write, for threads.


def build(
    sources: Sequence[Source], link_flags: Sequence[str] = (), progress: Progress = show
) -> Path:
    """The library, for `library.load`. `link_flags` are nvcc's, or start with `-Wl,`."""
    for source in sources:
        if not source.path.is_file():
            raise UsageError(f"there is no file {str(source.path)!r}; expected a source to compile")
    on_device = [it for it in sources if it.path.suffix == ".cu"]
    if len(on_device) > 1 and any(_SEPARATE.search(" ".join(it.flags)) for it in on_device):
        raise Unjudged("device code that is linked across files (-rdc=true) cannot be run")
    toolchain()
    began = time.monotonic()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = {pool.submit(_compile, it, progress): it.path.name for it in sources}
        while late := wait(jobs, PROGRESS_SECONDS).not_done:
            names = ", ".join(name for job, name in jobs.items() if job in late)
            progress(f"still compiling {names} after {time.monotonic() - began:.0f} s")
    if any("-fopenmp" in flag for it in sources for flag in (*it.flags, *it.host_flags)):
        link_flags = [*link_flags, *for_host(["-fopenmp"])]
    return _link([it.result() for it in jobs], link_flags, sources[0].path.name)


def saved(name: str, text: str) -> Path:
    """A file in the cache with this name and text, for source that has no file of its own."""
    path = _folder(name, text) / name
    if not (path.is_file() and path.read_bytes() == text.encode()):
        with atomic_file(path) as partial:
            partial.write_bytes(text.encode())
    return path


def preprocessed(source: Source) -> str:
    """With the definitions of its macros. Its headers are taken not to change."""

    def make(product: Path) -> list[Path]:
        flags = [*source.flags, *for_host(["-dD"]), "-E", str(source.path), "-o", str(product)]
        toolchain().run(flags, product.parent, source.path.name)
        return []

    return _cached(".ii", make, source).read_text(errors="replace")


def _compile(source: Source, progress: Progress) -> Path:
    path = source.path.absolute()
    flags = [*without_targets(source.flags), *for_host(source.host_flags), *toolchain().flags]

    def make(product: Path) -> list[Path]:
        progress(f"compiling {path.name}")
        rule = product.with_suffix(".d")
        files = ["-MD", "-MF", str(rule), "-c", str(path), "-o", str(product)]
        toolchain().run([*flags, *files], product.parent, path.name)
        return _included(rule.read_text(errors="surrogateescape"))

    return _cached(".o", make, str(path), path.read_bytes(), flags)


def _link(objects: list[Path], given: Sequence[str], subject: str) -> Path:
    flags = ["-shared", "--no-device-link", "--cudart=none", "--cudadevrt=none"]
    for flag in without_targets(["-Wl,-Bsymbolic", *given]):
        flags += ["-Xlinker", flag.removeprefix("-Wl,")] if flag.startswith("-Wl,") else [flag]
    runtime = _RUNTIME.read_text()

    def make(product: Path) -> list[Path]:
        calls = product.with_name("calls.c")
        calls.write_text(runtime + "".join(f"FORWARD({it})\n" for it in _calls(objects, runtime)))
        files = [str(calls), *map(str, objects), "-o", str(product)]
        toolchain().run([*for_host(["-fPIC", "-O1"]), *files, *flags], product.parent, subject)
        return []

    return _cached(".so", make, objects, flags, runtime)


def _calls(objects: list[Path], runtime: str) -> list[str]:
    """The functions of NVIDIA's libraries that these call, and that nothing here defines."""
    listed = subprocess.run(["nm", "-gP", *objects], capture_output=True, text=True)
    if listed.returncode:
        raise BuildError("nm cannot read what nvcc has compiled", listed.stderr)
    symbols = re.findall(r"^(\w+) (\w)", listed.stdout, re.MULTILINE)
    defined = {name for name, kind in symbols if kind != "U"}
    defined |= {*re.findall(r"^LOCAL \w+ (\w+)\(", runtime, re.MULTILINE)}
    return sorted({name for name, _ in symbols if _NVIDIAS.fullmatch(name)} - defined)


def _included(rule: str) -> list[Path]:
    """The files of a rule for make, but for the compilers' own, and Python that `#line` names."""
    words = re.findall(r"(?:\\ |[^\s\\])+", rule.partition(": ")[2])
    names = dict.fromkeys(os.path.normpath(it.replace("\\ ", " ")) for it in words)
    toolkit = [it.removesuffix("cuda_runtime.h") for it in names if it.endswith("/cuda_runtime.h")]
    fixed = ("/usr/include/", "/usr/lib/gcc/", *toolkit[:1])
    return [Path(it) for it in names if not it.startswith(fixed) and not it.endswith(".py")]


def _cached(suffix: str, make: Callable[[Path], list[Path]], *key: object) -> Path:
    """`make` writes a file, and gives those that it read. Each content has a path of its own."""
    folder = _folder(toolchain().identity, *key)
    if product := _current(folder):
        return product
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if product := _current(folder):
            return product
        for abandoned in folder.glob("partial-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=folder) as scratch:
            partial, began = Path(scratch, f"product{suffix}"), Path(scratch).stat().st_mtime_ns
            read = make(partial)
            digests = {str(it): digest_of(it) for it in read}
            product = partial.replace(folder / f"{digest_of(partial)}{suffix}")
        now = time.time_ns()
        if not any(it.exists() and began < it.stat().st_mtime_ns <= now for it in read):
            with atomic_file(folder / "made.json") as record:
                record.write_text(json.dumps([product.name, product.stat().st_size, digests]))
        return product


def _current(folder: Path) -> Path | None:
    with suppress(OSError, ValueError):
        name, size, digests = json.loads((folder / "made.json").read_bytes())
        if (folder / name).stat().st_size == size and not first_changed(digests):
            return Path(folder, name)
    return None


def _folder(*key: object) -> Path:
    root = cache_folder()
    folder = root / "cuda" / hashlib.sha256(repr(key).encode()).hexdigest()[:24]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot keep builds in {root}: {error}; set XDG_CACHE_HOME") from None
    return folder
