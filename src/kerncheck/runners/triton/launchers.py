"""Which programs of a call's launches run."""

from collections.abc import Callable
from functools import partial

from kerncheck.cases.call import Call
from kerncheck.emulation.triton.arguments import Tensors
from kerncheck.emulation.triton.inspecting import InspectingLauncher
from kerncheck.emulation.triton.launch import Launcher
from kerncheck.emulation.triton.probing import IntegerPart, LastProgram, NoPrograms
from kerncheck.emulation.triton.sampling import SamplingLauncher
from kerncheck.runners.wide.launcher import WideLauncher
from kerncheck.runners.wide.shadows import Shadows
from kerncheck.tracing.trace import Trace


def launcher_for(call: Call, shadows: Shadows | None) -> Callable[[Trace, int, Tensors], Launcher]:
    if shadows:
        return partial(WideLauncher, shadows)
    if call.probe:
        return {"launcher": NoPrograms, "integers": IntegerPart}[call.probe]
    if call.is_shape_only:
        return LastProgram
    if call.inspection:
        return partial(InspectingLauncher, call.inspection)
    return SamplingLauncher if call.is_sampled else Launcher
