"""The fork server of this process's workers, which has their slow imports done.

This module imports little, so that the server and its owner can load side by side.
"""

import os
import re
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kerncheck.isolation.fork_server import ForkServer

NO_SPIN_WAIT = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}
"""For the environment. Idle threads would spin, on cores that the next process in turn needs.
Fewer threads would do too, but could change a result."""

_HEAVY = {
    b"torch": ["kerncheck.runners.devices.torch_memory"],
    b"cpp_extension": ["kerncheck.emulation.cuda.extensions.building"],
    b"triton": ["kerncheck.runners.triton", "kerncheck.simd.compiler", "triton.experimental.gluon"],
}
_NARROW_FORMATS = "ml_dtypes"
"""It takes half a second to import, and workers need it only if their owner does."""
_READ_ON_LOAD = ("ATEN_", "LD_", "MKL_", "NPY_", "NUMBA_", "OMP_", "OPENBLAS_", "PYTHON")
"""Variables that are read when Python or a library loads. A change takes a new server."""

_server: ForkServer | None = None
_server_settings: dict[str, str] = {}
_fixed_modules: Sequence[str] | None = None
environment: Mapping[str, str] = ChainMap(os.environ, NO_SPIN_WAIT)
"""That which workers get."""


def start_server(modules: Sequence[str] = ()) -> None:
    """For kerncheck's own processes, as they start. It returns at once.

    Workers keep the environment as it is now, whatever a reference's file sets later, and start
    with these modules, whichever files other workers have imported.
    """
    global environment, _fixed_modules
    environment, _fixed_modules = dict(os.environ), modules
    running_server()
    sys.meta_path.insert(0, _LoadsAlongside)


def running_server(modules: Sequence[str] = ()) -> ForkServer:
    """The server, which is started unless one is running already, with `modules` preloaded."""
    global _server, _server_settings
    settings = {name: it for name, it in environment.items() if name.startswith(_READ_ON_LOAD)}
    if _server is None or not _server.is_alive or settings != _server_settings:
        if _server:
            _server.close()
        # Triton's own functions could not be compiled if it were loaded for its interpreter.
        loading = {name: it for name, it in environment.items() if name != "TRITON_INTERPRET"}
        _server, _server_settings = ForkServer.spawn(loading, sys.path), settings
    modules = modules if _fixed_modules is None else _fixed_modules
    _server.preload("kerncheck.isolation.worker_runner", *modules)
    if _NARROW_FORMATS in sys.modules:
        _server.preload(_NARROW_FORMATS)
    return _server


class _LoadsAlongside:
    """For `sys.meta_path`. The server then loads the narrow formats while this process does."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == _NARROW_FORMATS and _server:
            _server.preload(name)


def heavy_imports(kernel: str, folder: Path = Path(), with_torch: bool = False) -> list[str]:
    """The modules worth preloading for `FILE.py:NAME`, going by the file's `import` lines."""
    source = kernel.rpartition(":")[0]
    text = f"import {source}".encode(errors="replace")
    with suppress(OSError):
        text = (folder / source).read_bytes()
    imported = re.findall(rb"(?m)^\s*(?:import|from)\s+(\w+)", text)
    imported += re.findall(rb"torch\.utils\W+(?:import\s+)?(cpp_extension)", text)
    if with_torch:
        imported.append(b"torch")
    return [module for name in _HEAVY if name in imported for module in _HEAVY[name]]
