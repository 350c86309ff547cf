"""What holds for every kernel: each implementation passes its own check, wherever it runs."""

import gc
import multiprocessing
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support import arguments, calls

import kerncheck as kc
from kerncheck.formats import as_torch
from kerncheck.kernels import KERNELS
from kerncheck.numerics.traced import Traced
from kerncheck.ops import OPS

kernels = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
TUNED = [(name, it) for name, kernel in KERNELS.items() for it in kernel.implementations[:-1]]


def test_every_operator_but_the_model_layers_has_a_kernel():
    assert KERNELS.keys() == {n for n, op in OPS.items() if not isinstance(op.accuracy, Traced)}


@pytest.mark.sample(3)
@pytest.mark.parametrize(("name", "implementation"), TUNED)
def test_each_implementation_passes_the_check(name, implementation, is_full):
    """Each format compiles anew, so only the full suite tries them all."""
    op = OPS[name]
    brief = {"effort": 0.1, "dtypes": op.formats[implementation in ("staged", "swapped") and -1]}
    options = {} if is_full else brief
    report = kc.check(KERNELS[name].using(implementation), op, arrays="numpy", **options)
    report.assert_passed()
    assert report.counts["passed"] > 50


@kernels
def test_the_reference_serves_no_ordinary_call(kernel):
    for call in calls(kernel.op, size=5):
        assert kernel.explain(**arguments(kernel.op, call)).name != "reference"


@kernels
def test_swapped_bytes_go_to_the_reference(kernel):
    args = arguments(kernel.op, next(calls(kernel.op)))
    wide = [name for name, it in args.items() if getattr(it, "itemsize", 1) > 1]
    swapped = args | {name: args[name].astype(args[name].dtype.newbyteorder()) for name in wide}
    assert (kernel.explain(**swapped).name == "reference") == bool(wide)
    assert kc.verify(kernel(**swapped), kernel.op, kwargs=args)


@kernels
def test_tensors_in_give_tensors_out(kernel):
    args = arguments(kernel.op, next(calls(kernel.op)))
    tensors = {n: as_torch(it) if isinstance(it, np.ndarray) else it for n, it in args.items()}
    result = kernel(**tensors)
    assert all(isinstance(it, torch.Tensor) for it in kernel.op.each(result))
    assert kc.verify(result, kernel.op, kwargs=args)


@pytest.mark.parametrize("implementation", kc.kernels.index_add.implementations)
def test_a_plan_keeps_no_operand_alive(implementation):
    kernel = kc.kernels.index_add.using(implementation)
    x, index, src = np.ones((4, 3), np.float32), np.array([2, 0]), np.ones((2, 3), np.float32)
    operands = [weakref.ref(it) for it in (x, index, src)]
    kernel(x, 0, index, src)
    del x, index, src
    gc.collect()
    assert not any(it() is not None for it in operands)


def test_the_choice_is_explained_and_can_be_forced():
    x = np.ones((2, 100), np.float32)
    choice = kc.kernels.hadamard.explain(x)
    assert str(choice) == "dense declines: the length is not a power of two\nstaged runs"
    assert np.array_equal(kc.kernels.hadamard.using("reference")(x), kc.kernels.hadamard(x))
    with pytest.raises(NotImplementedError, match="dense declines: the length"):
        kc.kernels.hadamard.using("dense")(x)
    with pytest.raises(kc.UsageError, match="did you mean 'dense'"):
        kc.kernels.hadamard.using("dens")


def test_out_may_overlap_an_input():
    memory = np.arange(-50, 50, dtype=np.float32)
    expected = abs(memory[:-1])
    assert np.array_equal(kc.kernels.abs(memory[:-1], out=memory[1:]), expected)
    x = np.arange(64, dtype=np.float32).reshape(8, 8)
    expected = x[::-1] @ x[::-1]
    kc.kernels.index_select(x, 0, np.arange(8)[::-1], out=x)
    assert np.array_equal(kc.kernels.matmul(x, x, out=x), expected)


X = np.ones((2, 4), np.float32)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.ones((2, 3), np.float32), r"out is f32\[2, 3\]; expected f32\[2, 4\]"),
        (np.ones((2, 4)), r"out is f64\[2, 4\]; expected f32"),
        (np.broadcast_to(X, X.shape), "out is read-only"),
        (torch.ones(4).expand(2, 4), "strides that keep its elements apart"),
        ([[0] * 4] * 2, "out is a list"),
    ],
)
def test_a_bad_destination_is_refused(out, message):
    with pytest.raises(kc.UsageError, match=message):
        kc.kernels.abs(X, out=out)


def test_a_lazily_negated_destination_is_refused():
    out = torch.zeros(3, dtype=torch.complex64).conj().imag
    with pytest.raises(kc.UsageError, match="out is a lazily negated view"):
        kc.kernels.abs(torch.ones(3), out=out)


def large_calls_verify():
    """One call of each family, each large enough for several threads."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1024, 1024)).astype(np.float32)
    half, index = x.astype(np.float16), rng.integers(1024, size=1024)
    jobs = [
        ("hadamard", half),
        ("mx_quantize", half, "e2m1", "ocp", True),
        ("quantize_rows", x, x[0]),
        ("index_select", x, 1, index),
        ("index_add", half, 0, index, half),
        ("matmul", half[:, :32], half[:32], half[0], [kc.PostOp("gelu_erf")]),
        ("matmul", half.view("i1")[:, :32], half.view("i1")[:32]),
    ]
    for name, *args in jobs:
        assert kc.verify(KERNELS[name](*args), name, args), name
    return True


def test_from_several_threads_and_after_a_fork():
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(3) as pool:
        assert all(it.result() for it in [pool.submit(large_calls_verify) for _ in range(3)])
    child = multiprocessing.get_context("fork").Process(target=large_calls_verify, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
    assert torch.get_num_threads() == threads


def in_new_process(code, **environment):
    paths = [str(Path(it).parents[1]) for it in (kc.__file__, __file__)]
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@pytest.mark.sample(1)
@pytest.mark.parametrize(("cpu", "features"), [("generic", ""), ("haswell", "+avx2,+fma,+f16c")])
def test_on_older_processors(cpu, features):
    if features and not np._core._multiarray_umath.__cpu_features__.get("AVX2"):
        pytest.skip("this processor cannot run Haswell's code")
    code = "import torch; torch.set_num_threads(1)\n"
    code += "from kernels.test_kernels import large_calls_verify; large_calls_verify()\n"
    code += "assert torch.get_num_threads() == 1"
    in_new_process(code, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features)


@pytest.mark.parametrize("name", ["mx_dequantize", "tosa.cast_from_block_scaled"])
def test_codes_of_no_stated_format_are_declined(name):
    options = {"arrays": "torch", "dtypes": "e2m1", "dims": {"all": "..64"}, "effort": 0.05}
    report = kc.check(KERNELS[name], name, device="cpu", **options)
    report.assert_passed()
    assert "give the format of its codes" in report.reasons["declined"][0][0]
