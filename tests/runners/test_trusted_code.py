"""The kernel cannot change the expected value, and a reference cannot end or hang a check."""

import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import COMMAND, assert_one_line, eventually, forked, kerncheck

import kerncheck as kc
from kerncheck.runners.python.trusted import load_trusted
from kerncheck.spec.user_files import UserFiles

SMALL = ["--effort", "0.05", "--dtype", "f32", "--layouts", "contiguous"]
check = functools.partial(kc.check, effort=0.05, dtypes="f32", layouts="contiguous")
NUMBERS = iter(range(1000))


def written(source):
    """Under a new name, as this process remembers its modules."""
    path = Path(f"user{next(NUMBERS)}.py")
    path.write_text(f"import ctypes, os, sys, time\nimport numpy as np\n{source}\n")
    return path


MODE = """
class Mode(torch.utils._python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return wrong(*args) if func is torch.ops.aten.tanh.default else func(*args, **kwargs)
Mode().__enter__()
"""


@pytest.mark.parametrize(
    ("patch", "reference"),
    [
        ("torch.tanh = wrong", "lambda x: torch.tanh(x)"),
        ("torch.tanh = torch.relu; from torch import tanh", "tanh"),
        ("vars(torch)['tanh'] = wrong", "lambda x: torch.tanh(x)"),
        ("torch.Tensor.tanh = wrong", "lambda x: x.tanh()"),
        ("torch.nn.Tanh.forward = lambda self, x: wrong(x)", "torch.nn.Tanh()"),
        ("torch.nn.Tanh = torch.nn.ReLU", "torch.nn.Tanh()"),
        ("np.tanh = wrong", "lambda x: torch.from_numpy(np.tanh(x.numpy()))"),
        (
            "lib = torch.library.Library('aten', 'IMPL'); lib.impl('tanh', wrong, 'CPU')",
            "torch.tanh",
        ),
        (MODE, "torch.tanh"),
    ],
)
def test_what_a_references_file_patches_does_not_hold(patch, reference):
    path = written(f"import torch\ndef wrong(x): return x * 0\n{patch}\nreference = {reference}")
    result = load_trusted(f"{path}:reference")(torch.ones(1))
    assert result.item() == pytest.approx(0.7615942)


def test_it_may_add_to_a_library():
    path = written("np.doubled = lambda x: 2 * x\ndef reference(x): return np.doubled(x)")
    assert load_trusted(f"{path}:reference")(2) == 4
    del np.doubled


PATCHING = """
import torch, kerncheck as kc
def kernel(x): return abs(x)
torch.tanh = np.tanh = kernel
def reference(x): return torch.tanh(x)
@kc.operator({"x": "N"}, accuracy=kc.Exact())
def op(x): return np.tanh(x)
"""


@pytest.mark.parametrize("oracle", [["--reference={}:reference", "--input=x: N"], ["--op={}:op"]])
def test_one_file_with_the_kernel_and_what_judges_it(oracle):
    path = written(PATCHING)
    done = forked("run", f"{path}:kernel", *(it.format(path) for it in oracle), *SMALL)
    assert done.returncode == 1, done.stderr
    assert forked("replay", next(Path(".kerncheck").iterdir())).returncode == 1


def test_only_a_worker_imports_an_example_or_a_kernel():
    path = written("example = lambda: (np.ones((4, 6))[::-1, ::2], 3)\ndef kernel(x, w, b): pass")
    files = UserFiles(timeout=60)
    x, scalar = files.example(f"{path}:example")
    assert (x.tolist(), x.strides, scalar) == ([[1] * 3] * 4, (-48, 16), 3)
    assert files.takes_state(f"{path}:kernel", torch.nn.Linear(2, 2))
    assert path.stem not in sys.modules
    assert str(path.resolve()) in files.imported


def test_an_example_may_hold_the_users_own_types():
    path = written("import enum\nclass Way(enum.Enum): UP = 1\nexample = np.ones(2), Way.UP")
    assert UserFiles(timeout=60).example(f"{path}:example")[1].name == "UP"


def test_a_kernel_that_patches_during_a_call_keeps_its_patch_to_itself(monkeypatch):
    def kernel(x):
        if not installed:
            installed.append(monkeypatch.setattr(torch, "tanh", torch.relu))
        assert torch.tanh is torch.relu
        return torch.tanh(x)

    installed = []
    report = check(kernel, reference=lambda x: torch.tanh(x), inputs={"x": "N"})
    assert (report.verdict, report.counts.get("declined", 0)) == ("fail", 0)
    assert torch.tanh is torch.relu


def test_a_patch_from_before_an_in_process_check_is_refused(monkeypatch):
    def kernel(x):
        return x.relu()

    monkeypatch.setattr(torch, "tanh", kernel)
    with pytest.raises(kc.UsageError, match=r"torch\.tanh has been replaced"):
        check(kernel, reference=lambda x: torch.tanh(x), inputs={"x": "N"})
    assert check(kernel, reference=torch.nn.ReLU(), inputs={"x": "N"}).verdict == "pass"


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("sys.exit(0)", "SystemExit"),
        ("os._exit(0)", "status 0"),
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("1 / 0", "ZeroDivisionError"),
        ("time.sleep(600)", "still running"),
    ],
)
def test_an_example_that_does_not_return(trouble, words):
    path = written(f"def example(): {trouble}")
    with pytest.raises(kc.UsageError, match=f"the example .*{words}"):
        UserFiles(timeout=1 if "sleep" in trouble else 60).example(f"{path}:example")


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("sys.exit(0)", "raises SystemExit"),
        ("os._exit(0)", "ends its process with status 0"),
        ("ctypes.string_at(0)", "dies of SIGSEGV"),
        ("ctypes.PyDLL(None).sleep(600)", "is still running"),
    ],
)
def test_an_operator_that_does_not_return_from_one_case(trouble, words):
    path = written(
        "import kerncheck as kc\n@kc.operator({'x': 'N'}, accuracy=kc.Exact())\n"
        f"def op(x):\n    if x.size == 17: {trouble}\n    return -x\ndef kernel(x): return -x"
    )
    options = [f"--op={path}:op", *SMALL, "--timeout=2"]
    done = forked("run", f"{path}:kernel", *options, is_impatient="sleep" in trouble)
    assert_one_line(done, f"the operator op {words}")


def test_a_reference_that_exits_on_one_case():
    def reference(x):
        return sys.exit(0) if len(x) == 17 else -x

    with pytest.raises(kc.UsageError, match="the reference reference raises SystemExit"):
        check(torch.neg, reference=reference, inputs={"x": "N"})


def test_a_reference_that_exits_in_its_backward_pass():
    class Negate(torch.autograd.Function):
        forward = staticmethod(lambda context, x: -x)
        backward = staticmethod(lambda context, grad: sys.exit(0) if len(grad) == 17 else -grad)

    with pytest.raises(kc.UsageError, match=r"the backward pass of .* raises SystemExit"):
        check(torch.neg, reference=lambda x: Negate.apply(x), inputs={"x": "N"}, backward=True)


def test_bench_judges_without_the_kernels_patches():
    path = written(
        "import kerncheck as kc\n@kc.operator({'x': 'N'}, accuracy=kc.Exact())\n"
        "def op(x): return np.flip(x)\ndef kernel(x): return x[::-1].copy()\nnp.flip = np.copy"
    )
    options = [f"--op={path}:op", "--at=N=64", "--dtype=f32", "--rounds=1"]
    done = kerncheck("bench", f"{path}:kernel", *options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_problem_that_exits():
    path = written(
        "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x): return -x\n"
        "ModelNew = Model\ndef get_init_inputs(): return []\ndef get_inputs(): os._exit(0)"
    )
    done = forked("run", path, "--kernelbench", path)
    assert_one_line(done, "the problem's get_inputs ends its process with status 0")


def test_ctrl_c_at_a_terminal_interrupts_once():
    path = written("def kernel(x): open('called', 'w'); time.sleep(600)")
    command = [*COMMAND, "run", f"{path}:kernel", "--op", "abs"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        eventually(Path("called").exists)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read().startswith("INCONCLUSIVE")
    assert process.returncode == 130
