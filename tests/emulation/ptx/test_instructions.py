"""Each spelling of an instruction does what the PTX ISA says, on the executor and on a card.

`make quality` and `make test-gpu` take the whole table, and `make test` a sample of each family.
"""

import random
import struct
import subprocess
from itertools import chain
from types import SimpleNamespace

import numpy as np
import pytest
from emulation.ptx.isa.instruction import HEADER, WARP, WARPS
from emulation.ptx.isa.numbers import type_named
from emulation.ptx.isa.table import FAMILIES

from kerncheck.emulation.machine.coverage import Coverage
from kerncheck.emulation.machine.steps import Steps
from kerncheck.emulation.ptx import launch
from kerncheck.emulation.ptx.module import Module
from kerncheck.tracing.trace import Region


def instructions(count):
    """So many of each family are drawn."""
    each = [
        pytest.param(it, id=it.spelling, marks=pytest.mark.sample(count, pool=name))
        for name, family in FAMILIES.items()
        for it in family
    ]
    return pytest.mark.parametrize("instruction", each)


def run_on_executor(text, name, buffers):
    regions = [Region("buffer", it.ctypes.data, it.ctypes.data + it.nbytes) for it in buffers]
    allocations = SimpleNamespace(
        holding=lambda address: next((it for it in regions if it.start <= address < it.stop), None),
        is_exposed=lambda region: False,
        storage_of=lambda region: region,
    )
    outcome = launch.run(
        Module(text).kernel(name),
        launch.Configuration((WARPS, 1, 1), (WARP, 1, 1)),
        struct.pack("3Q", *(it.start for it in regions)),
        allocations,
        Steps(10**6),
        Coverage(),
    )
    assert outcome.faults == []
    return buffers


def assert_as_documented(instruction, run):
    _, results, _ = run(HEADER + instruction.kernel("trial"), "trial", instruction.buffers())
    mistakes = list(instruction.mistakes(results))
    assert not mistakes, "\n".join([f"{len(mistakes)} results are wrong", *mistakes[:5]])


@instructions(4)
def test_executor(instruction):
    assert_as_documented(instruction, run_on_executor)


@instructions(0)
def test_card_and_executor_agree(instruction, pytestconfig):
    """Both are held to one definition: bit for bit, or within the documented error."""
    if not pytestconfig.getoption("--gpu"):
        pytest.skip("needs a GPU")
    from emulation.ptx.isa.card import run_on_card

    assert_as_documented(instruction, run_on_card)
    assert_as_documented(instruction, run_on_executor)


def test_the_kernels_are_valid_for_sm_80(is_full, pytestconfig, tmp_path):
    ptxas = pytest.importorskip("triton").knobs.nvidia.ptxas.path
    step = 1 if is_full or pytestconfig.getoption("--gpu") else 16
    chosen = chain(*(family[::step] for family in FAMILIES.values()))
    kernels = (it.kernel(f"trial_{at}") for at, it in enumerate(chosen))
    (tmp_path / "all.ptx").write_text(HEADER + "".join(kernels))
    done = subprocess.run([ptxas, "-arch=sm_80", "-O0", "all.ptx"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_the_definitions_round_as_numpy_does(name):
    kind, single, rng = type_named(name), type_named("f32"), random.Random(0)
    for value in (*single.edges(), *(single.random(rng) for _ in range(2000))):
        with np.errstate(over="ignore"):
            np.testing.assert_equal(kind.rounded(value), float(kind.dtype(np.float32(value))))
