import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils.cpp_extension import load_inline

import kerncheck as kc
from kerncheck.emulation.cuda.extensions.compile_errors import is_the_users
from kerncheck.emulation.cuda.extensions.loading import attempted
from kerncheck.emulation.cuda.extensions.origins import with_origins
from kerncheck.emulation.cuda.toolchain import BuildError, find_nvcc
from kerncheck.tracing.blame import blame
from kerncheck.tracing.trace import Faulted, Unjudged

pytestmark = pytest.mark.skipif(not find_nvcc(), reason="there is no CUDA compiler")

FILE = Path(__file__).with_name("host_code.py")


def site_of(text, file=FILE):
    lines = enumerate(Path(file).read_text().splitlines(), 1)
    return f"{Path(file).name}:{next(number for number, line in lines if text in line)}"


@pytest.fixture
def extension():
    with kc.as_if_cuda():
        yield runpy.run_path(str(FILE))["extension"]


@pytest.fixture
def x(extension):
    return torch.arange(6.0, device="cuda").view(2, 3)


def test_operators_give_what_they_do_in_python(extension, x):
    rows = torch.tensor([[3, 4, 5], [7, 0, 0]], dtype=torch.float64)
    expected = [*x.max(1, keepdim=True), x @ x.T, rows, 5 * x - 1, 1 - x.view(-1) / 2]
    expected += [x.sum().view(1, 1), torch.cat([x, x], 1), x.half(), torch.full((2,), 1.5)]
    expected += [torch.arange(1.0, 4), torch.ones(2), torch.tensor([1, 2])]
    results = extension.operators(x)
    torch.testing.assert_close(results, expected)
    assert [it.is_cuda for it in results] == [True] * 12 + [False]


def test_host_code_sees_a_tensor_on_the_gpu(extension, x):
    assert extension.describe(x.T) == (True, False, [1, 3], 1.0, "[3, 2]Floatcuda:015")


@pytest.mark.parametrize(
    ("how", "message", "line", "is_refusal"),
    [
        (0, "how is 0", "how != 0", True),
        (1, "expected scalar type Double but found Float", "how == 1", True),
        (2, "thrown", None, True),
        (3, "invalid for input of size 6", "how == 3", False),
        (5, "assertion `how != 5` fails", "how != 5", True),
    ],
)
def test_an_error_has_the_line_of_the_source_string(extension, x, how, message, line, is_refusal):
    with pytest.raises(RuntimeError, match=message) as caught:
        extension.refuse(x, how)
    raised = blame(caught.value)
    assert raised.deliberate == is_refusal
    assert raised.site == (site_of(line) if line else site_of(".refuse(x, how)", __file__))


@pytest.mark.parametrize(
    ("how", "words"),
    list(enumerate(["reads a tensor", "writes a tensor", "reads a", "reads `own`"])),
)
def test_host_code_must_not_touch_device_memory(extension, x, how, words):
    line = site_of(f"how == {how}) " + ("x.acc" if how == 1 else "return")).partition(":")[2]
    with pytest.raises(Faulted, match=f"line {line} {words}.* on the host"):
        extension.on_the_host(x, how)
    assert extension.on_the_host(x, 4) == 1


def test_host_code_can_catch_an_operators_error(extension, x):
    assert extension.refuse(x, 4) == 4


def test_arguments_are_bound_as_pybind11_binds_them(extension, x):
    assert extension.shift(x).equal(x + 0.5) and extension.shift(x, by=1, bias=x).equal(2 * x + 1)
    assert (extension.twice(4), extension.twice("a")) == (8, "aa")
    for wrong in (1.5, 2**31, None):
        with pytest.raises(TypeError, match=r"expected \(arg0: int, /\) or \(arg0: str, /\)"):
            extension.twice(wrong)


def test_a_librarys_operators_are_registered(extension, x):
    ops = torch.ops.host_code
    assert ops.shift(x).equal(x + 2) and ops.shift(x, x, by=0).equal(2 * x) and ops.on_gpu(x)


def test_the_compilers_error_has_the_users_line(request):
    request.addfinalizer(lambda: attempted.pop("broken"))  # Or later checks would be unjudged.
    source = """
        __global__ void kernel(float *x) {
            x[0] = undeclared_name;
        }
    """
    line = site_of("x[0] = undeclared", __file__).partition(":")[2]
    with kc.as_if_cuda(), pytest.raises(BuildError, match=rf"\.py\({line}\): error.*undeclared"):
        load_inline("broken", "", source, no_implicit_headers=True)


@pytest.mark.parametrize(
    ("message", "line", "is_users"),
    [
        ('identifier "i" is undefined', "x[i] = 1;", True),
        ("'N' was not declared in this scope", "n = N;", True),
        ('expected a ";"', "int n = x.size(0);", True),
        ('class "at::Tensor" has no member "sizee"', "x.sizee(0);", True),
        ("'empty_lik' is not a member of 'torch'", "torch::empty_lik(x);", True),
        ("too many arguments in function call", "launch(x, 2);", True),
        ("too many arguments in function call", "x.view(1, 2);", False),
        ('class "at::Tensor" has no member "storage"', "x.storage();", False),
        ("'torch::nn' has not been declared", "torch::nn::functional::relu(x);", False),
        ('identifier "TORCH_MODULE" is undefined', "TORCH_MODULE(Net);", False),
        ("'pid_t' does not name a type", "pid_t own;", False),
    ],
)
def test_only_an_error_that_they_may_mend_waits_for_torchs_real_headers(message, line, is_users):
    extension = SimpleNamespace(texts=["#include <torch/extension.h>"])
    assert is_the_users(f"own.cu(7): error: {message}\n  {line}\n", extension) == is_users


def test_a_missing_library_leaves_its_calls_unjudged():
    with kc.as_if_cuda():
        lacking = load_inline("lacking", "", "#include <nccl_absent.h>", no_implicit_headers=True)
        with pytest.raises(Unjudged, match=r"nccl_absent\.h"):
            lacking.forward()


@pytest.mark.long
def test_torchs_real_headers_are_the_fallback():
    with kc.as_if_cuda():
        extension = runpy.run_path(str(FILE.with_name("real_headers.py")))["extension"]

    def checked(short_by):
        options = {"reference": lambda x: 2 * x.relu(), "inputs": {"x": "N"}, "effort": 0.1}
        return kc.check(lambda x: extension.run(x, short_by), **options)

    assert checked(0).verdict == "pass" and checked(1).findings[0].kind == "unwritten"


def test_a_formatted_source_keeps_its_lines():
    size = 16
    source = f"""
        #define BOTH(a, b) \\
            first_statement(a); second_statement(b)
        constexpr int SIZE = {size};
        void function_of_braces() {{ the_last_statement(); }}
    """
    lines = with_origins(f"#include <implicit.h>\n{source}", "own.cu").splitlines()
    directives = [it for it in lines if it.startswith("#line")]
    start = site_of("#define BOTH", __file__).partition(":")[2]
    assert directives == ['#line 1 "own.cu"', f'#line {start} "{__file__}"']
