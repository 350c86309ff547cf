"""Takes over torch's `load` and `load_inline`, for extensions that have CUDA in them."""

import ctypes
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from kerncheck._compat import torch as compat
from kerncheck.emulation.cuda import builds
from kerncheck.emulation.cuda.extensions.origins import with_origins
from kerncheck.emulation.cuda.toolchain import BuildError, MissingLibrary
from kerncheck.errors import UsageError
from kerncheck.tracing.imports import on_import
from kerncheck.tracing.patches import Patches
from kerncheck.tracing.sites import current_site
from kerncheck.tracing.trace import Unjudged

if TYPE_CHECKING:
    from kerncheck.emulation.cuda.extensions.building import Extension
    from kerncheck.emulation.cuda.extensions.definitions import Definitions

BUILDER = "torch.utils.cpp_extension"

attempted: dict[str, bool] = {}
"""Each CUDA extension that this process has tried to build, and whether it got to be loaded."""
errors: dict[str, str] = {}
"""The first for each that did not, in case its launcher has swallowed that."""
_loaded: dict[Path, "Definitions"] = {}
_modules: dict[str, ModuleType] = {}
"""By what was asked for, since some launchers ask in every call."""


@contextmanager
def building_for_cpu() -> Iterator[None]:
    """In this block, CUDA extensions are built to run on the executor. torch builds the others."""
    with Patches() as patches, on_import(BUILDER, partial(_take_over, patches)):
        yield


def _take_over(patches: Patches) -> None:
    """`load` and `load_inline` may be imported by name already, so what they call changes."""
    write, compile_ = compat.write_source.value, compat.compile_extension.value
    inline: dict[str, str] = {}

    def keep(path: str, text: str) -> None:
        """Another process may write another source to the same place."""
        inline[path] = text
        write(path, text)

    def load(name: str, sources: Sequence[str], *args: Any, **kwargs: Any) -> Any:
        cflags, cuda_cflags, _, ldflags, includes, _, _, with_cuda, *_ = args
        if not (with_cuda or any(str(it).endswith((".cu", ".cuh")) for it in sources)):
            return compile_(name, sources, *args, **kwargs)
        from kerncheck.emulation.cuda.extensions.building import Extension

        texts = [inline.get(it) or _stamp(Path(it)) for it in sources]
        if (request := repr([name, texts, args[:5]])) not in _modules:
            paths = [_saved(it, inline[it]) if it in inline else Path(it) for it in sources]
            folders = [Path(it).absolute() for it in includes or ()]
            flags = cflags or (), cuda_cflags or (), ldflags or ()
            attempted[name] = False
            try:
                _modules[request] = _module_of(Extension(name, paths, *flags, folders))
            except UsageError as error:
                lines = str(error).splitlines()
                errors[name] = next((it for it in lines if "error" in it), lines[0])
                raise
            attempted[name] = True
        return _modules[request]

    patches.set(*compat.write_source.location, keep)
    patches.set(*compat.compile_extension.location, load)


def _stamp(path: Path) -> object:
    return path.absolute(), path.is_file() and path.stat().st_mtime_ns


def _saved(path: str, text: str) -> Path:
    name = Path(path).name
    return builds.saved(name, with_origins(text, str(builds.saved(name, text))))


def _module_of(extension: "Extension") -> ModuleType:
    from kerncheck.emulation.cuda.extensions import building
    from kerncheck.emulation.cuda.extensions.compile_errors import is_the_users

    try:
        try:
            return _opened(extension.name, building.with_stand_in(extension), _define)
        except BuildError as error:
            if isinstance(error, MissingLibrary) or is_the_users(str(error), extension):
                raise
            builds.show(f"compiling `{extension.name}` with torch's real headers, which is slow")
        return _opened(extension.name, building.with_real_headers(extension), _import)
    except MissingLibrary as error:
        reason = f"{error} to build it, though calls of that library are unjudged even then"
    except Unjudged as error:
        reason = str(error)
    return _Unjudged(extension.name, f"its extension `{extension.name}`: {reason}")


def _opened(name: str, path: Path, fill: Callable[[Path, "Definitions"], None]) -> ModuleType:
    from kerncheck.emulation.cuda import host_accesses, library
    from kerncheck.emulation.cuda.extensions.definitions import Definitions

    if path not in _loaded:
        host_accesses.attach(library.load(path))
        fill(path, definitions := Definitions(name, current_site()))
        _loaded[path] = definitions
    return _loaded[path].module


def _define(path: Path, definitions: "Definitions") -> None:
    if define := getattr(ctypes.PyDLL(str(path)), "kerncheck_define", None):
        define.argtypes, define.restype = [ctypes.py_object], ctypes.py_object
        define(definitions)
        definitions.finish()


def _import(path: Path, definitions: "Definitions") -> None:
    from kerncheck.emulation.cuda.extensions.definitions import Overload
    from kerncheck.emulation.cuda.extensions.watching import watched

    name = definitions.module.__name__
    if not hasattr(ctypes.PyDLL(str(path)), f"PyInit_{name}"):
        return
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    spec.loader.exec_module(real := importlib.util.module_from_spec(spec))
    sys.modules.pop(name, None)
    for key, value in vars(real).items():
        if isinstance(value, BuiltinFunctionType):
            definitions.function(key).overloads.append(Overload(watched(value)))
        elif not key.startswith("__"):
            setattr(definitions.module, key, value)


class _Unjudged(ModuleType):
    """An extension that cannot be built here, through no fault of its own."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)

        def function(*args: object, **kwargs: object) -> None:
            raise Unjudged(self.__doc__)

        return function
