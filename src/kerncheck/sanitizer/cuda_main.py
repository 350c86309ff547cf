"""Is the process of a CUDA program: calls its `main`, and ends as that would."""

import ctypes
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from kerncheck.emulation.cuda import host_accesses
from kerncheck.emulation.cuda.builds import Source
from kerncheck.emulation.cuda.library import load
from kerncheck.emulation.cuda.memory import device_memory
from kerncheck.emulation.cuda.receivers import receiving
from kerncheck.emulation.cuda.stacks import current_stack, libc, site_of
from kerncheck.sanitizer.cuda.program import ProgramLaunches
from kerncheck.sanitizer.session import Session
from kerncheck.tracing.trace import Stop

_OnExit = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p)
_OnSignal = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_size_t), ctypes.c_void_p)
_ONCE_WITH_DETAILS = 0x8000_0004  # SA_RESETHAND and SA_SIGINFO.


class _Action(ctypes.Structure):
    """Linux's `struct sigaction`."""

    _fields_ = (
        ("handler", _OnSignal),
        ("mask", ctypes.c_char * 128),
        ("flags", ctypes.c_size_t * 2),
    )


class _Process(ProgramLaunches):
    def stop(self, error: BaseException) -> NoReturn:
        """What the program went on to do with no results might look like its own fault."""
        reason = str(error)
        if not isinstance(error, Stop):
            traceback.print_exception(error)
            reason = f"kerncheck itself has failed, with {error!r}"
        self._log.record.unchecked[f"{reason}; the program was ended there"] += 1
        libc.fflush(None)
        os._exit(0)

    def on_bad_address(self, address: int) -> None:
        site, found = site_of(current_stack()), device_memory.find(address)
        if found:
            host_accesses.refuse(site, "touches", found.name)
        elif site.file:
            self.note(f"{site} led to an access at the invalid address {address:#x}")
        libc.fflush(None)
        self.settle(has_failed=True)
        device_memory.hide()  # The access is now tried again, and ends the program.


def main() -> None:
    built, *arguments = sys.argv[1:]
    library, paths, flags = json.loads(built)
    process = _Process(Session.active[-1].log, [Source(Path(it), flags) for it in paths])
    for number in (signal.SIGINT, signal.SIGPIPE):  # Python's handlers would wait for host code.
        signal.signal(number, signal.SIG_DFL)
    on_exit = _OnExit(lambda status, _: process.settle(has_failed=status != 0))
    libc.on_exit(on_exit, None)
    on_signal = _OnSignal(lambda _, details, __: process.on_bad_address(details[2]))
    libc.sigaction(
        signal.SIGSEGV, ctypes.byref(_Action(on_signal, b"", (_ONCE_WITH_DETAILS, 0))), None
    )
    device_memory.is_hidden = True
    words = [ctypes.create_string_buffer(os.fsencode(it)) for it in arguments]
    pointers = (ctypes.c_void_p * (len(words) + 1))(*map(ctypes.addressof, words))
    environment = ctypes.c_void_p.in_dll(libc, "environ")
    with receiving(process):
        libc.exit(load(Path(library)).main(len(words), pointers, environment))
