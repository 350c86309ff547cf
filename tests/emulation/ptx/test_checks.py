"""The PTX executor's checks, on what nvcc makes of small kernels."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from kerncheck.emulation.cuda.toolchain import find_nvcc, toolchain
from kerncheck.emulation.machine.coverage import Coverage
from kerncheck.emulation.machine.steps import Steps
from kerncheck.emulation.machine.uninitialised import POISON
from kerncheck.emulation.ptx import repair
from kerncheck.emulation.ptx.launch import Configuration, run
from kerncheck.emulation.ptx.module import Module
from kerncheck.emulation.targets import targeting
from kerncheck.tracing.trace import Declined, InfiniteLoop, Region, Unjudged

HERE = Path(__file__).parent
needs_nvcc = pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")


class Tensors:
    """x and y, side by side."""

    def __init__(self):
        self.both = np.zeros(2048, np.float32)
        self.x, self.y = self.both.reshape(2, -1)
        self.x[:] = np.random.default_rng(0).permutation(1024) % 9 + 1
        self.regions = [
            Region(name, it.ctypes.data, it.ctypes.data + it.nbytes)
            for name, it in (("x", self.x), ("y", self.y))
        ]

    def holding(self, address):
        return next((it for it in self.regions if it.start <= address < it.stop), None)

    def launch(self, kernel, coverage=None, **options):
        words = np.array([*(it.start for it in self.regions), 1024], np.uint64)
        configuration = Configuration((2, 1, 1), (64, 1, 1), 256, kernel.name == "whole_grid")
        coverage = Coverage() if coverage is None else coverage
        given = kernel, configuration, words.tobytes(), self, Steps(10**4), coverage
        return run(*given, most_resident=16, **options)


class Watcher:
    def on_progress(self, program, count):
        pass

    def may_leave_view(self, site):
        return False


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    @cache
    def module(name):
        folder = tmp_path_factory.mktemp("ptx")
        arguments = ["-arch=compute_80", "-lineinfo", "-ptx", "-w", str(HERE / name)]
        toolchain().run([*arguments, "-o", str(folder / "out.ptx")], folder, name)
        return Module((folder / "out.ptx").read_text())

    return module


def kernels_of(name):
    """Each with the line and the words of its comment, if it has one."""
    found = {}
    for number, line in enumerate((HERE / name).read_text().splitlines(), 1):
        if heading := re.match(r"KERNEL (\w+)", line):
            found[kernel := heading[1]] = None
        elif found and "  // " in line:
            found[kernel] = number, line.partition("  // ")[2]
    return found


def of_text(body, start=""):
    heading = f"{start}.visible .entry k(.param .u64 x, .param .u64 y)"
    return Module(f"{heading} {{ .reg .b32 %r<9>; .reg .b64 %d<9>; .reg .pred p; {body} }}").kernel(
        "k"
    )


@needs_nvcc
def test_each_fault_is_found_at_its_line(compiled):
    missed = {}
    for name, (line, words) in kernels_of("faulty.cu").items():
        faults = Tensors().launch(compiled("faulty.cu").kernel(name)).faults
        if not any(it.site == f"faulty.cu:{line}" and words in it.message for it in faults):
            missed[name] = [it.message for it in faults]
    assert not missed


@needs_nvcc
def test_right_kernels_are_quiet_and_give_the_sum(compiled):
    wrong = {}
    for name in kernels_of("right.cu"):
        tensors = Tensors()
        faults = tensors.launch(compiled("right.cu").kernel(name)).faults
        if faults or tensors.y[0] != tensors.x[:128].sum():
            wrong[name] = [it.message for it in faults] or tensors.y[0]
    assert not wrong


@needs_nvcc
def test_a_watched_launch_goes_on_after_a_stray_store(compiled):
    tensors = Tensors()
    kernel, x = compiled("faulty.cu").kernel("before_the_start"), tensors.x.copy()
    outcome = tensors.launch(kernel, watcher=Watcher())
    assert len(outcome.faults) == 1 and not outcome.is_aborted
    assert (tensors.x == x).all() and (tensors.y[:127] == x[1:128]).all()


@needs_nvcc
def test_printf_and_assert(compiled):
    printed = Tensors().launch(compiled("right.cu").kernel("prints")).printed
    assert printed == "".join(f"thread {it:3} 1.5 {-(2**40)}% a\n" for it in (1, 101))
    asserts = compiled("right.cu").kernel("asserts")
    with pytest.raises(Declined, match=r"right\.cu:\d+: assert\(.* < 100\)"):
        Tensors().launch(asserts)
    assert Tensors().launch(asserts, watcher=Watcher()).faults[0].heading == "failed assertion"


def test_the_multiprocessors_are_the_targets():
    body = "ld.param.u64 %d1, [y]; mov.u32 %r1, %nsmid; mov.u32 %r2, %smid; "
    tensors = Tensors()
    with targeting("sm_120"):
        tensors.launch(of_text(f"{body} st.global.v2.u32 [%d1], {{%r1, %r2}}; ret;"))
    assert tensors.y[:2].view(np.int32).tolist() == [170, 1]


def test_an_unknown_instruction_is_unjudged_only_if_it_runs():
    body = "mov.u32 %r1, %tid.x; setp.eq.u32 p, %r1, {}; @p wgmma.fence.sync.aligned; ret;"
    assert not Tensors().launch(of_text(body.format(64))).faults
    with pytest.raises(Unjudged, match=r"the instruction `wgmma\.fence\.sync\.aligned`"):
        Tensors().launch(of_text(body.format(63)))


@pytest.mark.parametrize("opcode", ["add.novel.s32", "add.rn.e4m3x2", "tex.1d.v4.s32.s32"])
def test_an_unknown_modifier_is_not_ignored(opcode):
    with pytest.raises(Unjudged, match=re.escape(opcode)):
        Tensors().launch(of_text(f"{opcode} %r1, 1, 2;"))


def test_an_endless_loop_ends():
    with pytest.raises(InfiniteLoop):
        Tensors().launch(of_text("again: bra again;"))


def test_poison_is_followed_into_what_is_stored():
    kernel = of_text(
        "ld.param.u64 %d1, [x]; ld.param.u64 %d2, [y]; ld.global.v2.f32 {%r1, %r2}, [%d1];"
        "max.f32 %r2, %r2, 0f00000000; st.global.v2.f32 [%d2], {%r1, %r2};"
    )
    tensors = Tensors()
    tensors.x[1:2].view(np.uint16)[:] = POISON
    outcome = tensors.launch(kernel, follows_poison=True)
    assert [region.name for region, _, _ in outcome.poisoned] == ["y"]
    assert tensors.y[:2].tobytes() == tensors.x[:2].tobytes()


@pytest.mark.parametrize(("use", "is_found"), [("add.f16", True), ("add.s16", False)])
def test_one_poisoned_half_is_followed_but_a_like_integer_is_not(use, is_found):
    kernel = of_text(
        ".reg .b16 h; ld.param.u64 %d1, [x]; ld.param.u64 %d2, [y]; ld.global.u16 h, [%d1];"
        f"{use} h, h, h; st.global.u16 [%d2], h;"
    )
    tensors = Tensors()
    tensors.x.view(np.uint16)[0] = POISON
    assert bool(tensors.launch(kernel, follows_poison=True).poisoned) == is_found


def test_a_path_is_read_with_its_escapes():
    assert Module('.file 1 "/a/\\303\\251 b.cu"').text.files == {1: "/a/é b.cu"}


def test_a_pointer_that_is_given_far_outside_its_tensor_may_come_back():
    class Biased(Tensors):
        def holding(self, address):
            return super().holding(address) or Region("host", 0, 0)

    kernel = of_text("ld.param.u64 %d1, [x]; st.global.f32 [%d1+1000000], 0f42280000;")
    tensors = Biased()
    words = np.array([tensors.regions[0].start - 10**6, 0], np.uint64).tobytes()
    outcome = run(
        kernel, Configuration((1, 1, 1), (1, 1, 1)), words, tensors, Steps(99), Coverage()
    )
    assert not outcome.faults and tensors.x[0] == 42


def test_one_of_the_proposed_edits_mends_a_wrong_operator():
    body = (
        ".loc 1 7 1\n ld.param.u64 %d1, [x]; ld.global.v2.f32 {%r1, %r2}, [%d1];"
        "ld.param.u64 %d2, [y]; sub.f32 %r3, %r1, %r2; st.global.f32 [%d2], %r3;"
    )
    kernel, cures = of_text(body, '.file 1 "k.cu"\n'), []
    edits = tuple(repair.proposals(kernel))
    for chosen, edit in enumerate(edits):
        tensors = Tensors()
        tensors.x[:2] = 5, 3
        words = np.array([it.start for it in tensors.regions], np.uint64).tobytes()
        given = Configuration((1, 1, 1), (1, 1, 1)), repair.with_choice(kernel, words, chosen)
        run(repair.edited(kernel, edits), *given, tensors, Steps(99), Coverage())
        cures += [(edit.place.statement.line, edit.term)] * bool(tensors.y[0] == 8)
    assert (7, ("swap", "sub", "add")) in cures and len(cures) < len(edits) / 8
