"""Runs Triton launches twice: as TTIR, and as the PTX that Triton's compiler makes for sm_80.

The two must find the same kinds of fault, and leave the same bits where no float is rounded.
Otherwise they may round differently, so the PTX's results are the ones kept for the test to judge.
As a plugin, `pytest -p quality.two_executors`, it does this in every test.
"""

import re
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np
import pytest
import torch

from kerncheck._compat.torch import no_dispatch_modes, no_function_modes, tree_leaves
from kerncheck.emulation.machine.memory import contents
from kerncheck.emulation.triton import ptx
from kerncheck.emulation.triton.launch import Launcher
from kerncheck.runners.triton import as_compiled
from kerncheck.tracing.trace import Faulted, Region, TooCostly, Trace, Unjudged

MOST_BYTES = 1 << 22
_ROUNDS = re.compile(r"\b(add|sub|mul|fma|div|\w+\.approx|mma|atom|red)\.\S*f(16|32|64)")
_run = Launcher.run


class OfPtx(Launcher):
    def _takes_ptx(self, bound):
        return True


@dataclass
class Comparison:
    most_specialisations: int
    """Each costs a whole compile."""
    counts: Counter = field(default_factory=Counter)
    differences: list = field(default_factory=list)
    specialisations: set = field(default_factory=set)

    def run(self, launcher, bound, grid, warmup):
        regions = _storages(bound)
        is_new = bound.key not in self.specialisations
        is_wanted = not (is_new and len(self.specialisations) == self.most_specialisations)
        is_small = sum(it.stop - it.start for it in regions) <= MOST_BYTES
        if warmup or type(launcher) is not Launcher or not (is_wanted and is_small):
            return _run(launcher, bound, grid, warmup)
        self.specialisations.add(bound.key)
        before = _read(regions)
        ours = _attempt(Launcher, launcher, bound, grid), _read(regions)
        _write(regions, before)
        theirs = _attempt(OfPtx, launcher, bound, grid), _read(regions)
        _write(regions, before)
        outcome = self._compare(bound, *ours, *theirs)
        self.counts[outcome] += 1
        _run(launcher, bound, grid, False)  # For its trace.
        if outcome == "rounded differently":
            _write(regions, theirs[1])
        return bound

    def _compare(self, bound, trace, left, other, right):
        if unrun := trace.unrun or other.unrun:
            return f"not compared: {unrun[1].rpartition(': ')[2]}"
        if trace.faults or other.faults:
            if {it.kind for it in trace.faults} & {it.kind for it in other.faults}:
                return "the same fault"
            if not trace.faults and all(it.only_writes for it in other.faults):
                return "not compared: threads of one program write one element"  # TTIR has one.
            self.differences.append(f"{bound.name}: {trace.faults} against {other.faults}")
        elif all(map(np.array_equal, left, right)):
            return "the same bits"
        elif trace.caveats:
            return "not compared: it uses masked-off lanes"
        elif _ROUNDS.search(ptx.compiled(bound).text):
            return "rounded differently"
        elif _differ_only_in_nans(bound, left, right):
            return "the same but for the bits of NaNs"
        else:
            self.differences.append(f"{bound.name} leaves other bits, with {bound.pairs}")
        return "different"


def _attempt(kind, launcher, bound, grid):
    trace = Trace()
    try:
        _run(kind(trace, launcher._steps.most, launcher._tensors), bound, grid, False)
    except Faulted:
        pass
    except (Unjudged, TooCostly) as stop:
        trace.unrun = "unjudged", str(stop) if isinstance(stop, Unjudged) else stop.reason
    return trace


def _tensors(bound):
    values = tree_leaves(list(bound.arguments.values()))
    return [it for it in (getattr(it, "base", it) for it in values) if torch.is_tensor(it)]


def _storages(bound):
    with no_function_modes.value(), no_dispatch_modes.value():
        storages = [it.untyped_storage() for it in _tensors(bound)]
        return [Region("", it.data_ptr(), it.data_ptr() + it.nbytes()) for it in storages]


def _read(regions):
    return [contents(it).copy() for it in regions]


def _write(regions, values):
    for region, it in zip(regions, values, strict=True):
        contents(region)[:] = it


def _differ_only_in_nans(bound, left, right):
    with no_function_modes.value(), no_dispatch_modes.value():
        for tensor, *pair in zip(_tensors(bound), left, right, strict=True):
            if not np.array_equal(*pair):
                # Of kerncheck's own kernels, some take the codes of e5m2 as bytes.
                are_codes = tensor.dtype == torch.uint8 and "e5m2" in repr(bound.constants)
                dtype = torch.float8_e5m2 if are_codes else tensor.dtype
                a, b = (torch.from_numpy(it).view(dtype).double() for it in pair)
                if not (dtype.is_floating_point and a.allclose(b, 0, 0, equal_nan=True)):
                    return False
    return True


@contextmanager
def comparing(most_specialisations):
    comparison = Comparison(most_specialisations)
    with (
        patch.object(Launcher, "run", lambda *args: comparison.run(*args)),
        patch.object(as_compiled, "obstacle", lambda *args: None),  # It would compile the others.
    ):
        yield comparison
    assert not comparison.differences, comparison.differences[:3]


@pytest.fixture(autouse=True)
def on_both_executors(record_property):
    with comparing(most_specialisations=4) as comparison:
        yield
    record_property("launches", dict(comparison.counts))
