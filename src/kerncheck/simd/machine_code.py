"""From LLVM IR to machine code in this process, through a cache on disk."""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from llvmlite import binding

from kerncheck.caches import cached

_addresses: dict[str, int] = {}
_lock = threading.RLock()


@cache
def target() -> tuple[str, str, str]:
    """The triple, CPU name and CPU features to compile for. Numba's variables choose others."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    cpu, features = os.environ.get("NUMBA_CPU_NAME"), ""
    if not cpu:
        cpu = binding.get_host_cpu_name()
        with suppress(RuntimeError):  # LLVM cannot tell on every system.
            features = binding.get_host_cpu_features().flatten()
    return binding.get_process_triple(), cpu, os.environ.get("NUMBA_CPU_FEATURES", features)


def address_of(trace: Callable[[], Any], identity: str, optimisation: int) -> int:
    """Of the function that `trace` gives, which is called only if the cache lacks `identity`."""
    key = identity, optimisation, target(), binding.llvm_version_info
    name = f"r{hashlib.sha256(repr(key).encode()).hexdigest()}"
    with _lock:
        if name not in _addresses:
            code = cached(name, lambda: _compiled(trace(), name, optimisation))
            _engine().add_object_file(binding.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _addresses[name] = _engine().get_function_address(name)
    return _addresses[name]


def _compiled(function: Any, name: str, optimisation: int) -> bytes:
    machine, module = _target_machine(), binding.parse_assembly(str(function.module))
    module.get_function(function.name).name = name
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    tuning = binding.create_pipeline_tuning_options(optimisation)
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


@cache
def _target_machine() -> Any:
    triple, cpu, features = target()
    return binding.Target.from_triple(triple).create_target_machine(cpu, features, jit=True)


@cache
def _engine() -> Any:
    # The engine takes its machine for its own.
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine.__wrapped__())


if hasattr(os, "register_at_fork"):  # A child must not inherit the lock from a compiling thread.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
