"""Functions in shared libraries: prototypes, guard pages, builds and replay."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from processes import assert_one_line, forked

import kerncheck as kc
from kerncheck.ops import OPS
from kerncheck.runners.native.prototype import Prototype

pytestmark = [
    pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler"),
    pytest.mark.usefixtures("light_workers"),
]

EXAMPLES = Path(__file__).parents[2] / "examples/native"
HADAMARD = "int (float *x, int64_t rows = x.rows, int64_t N, float scale)"
ABS = "void f(const float *x, float *out, int n = x.size)"
LOOP = "for (int i = 0; i < n; i++) out[i] = fabsf(x[i]);"


def compiled(signature, body):
    """The prototype, less its values, is the function's own."""
    head = ",".join(it.partition("=")[0] for it in signature.rstrip(")").split(","))
    Path("k.c").write_text(f"#include <math.h>\n#include <stdint.h>\n{head}) {{ {body} }}")
    subprocess.run(["cc", "-shared", "-fPIC", "k.c", "-o", "k.so"], check=True)
    return f"{Path('k.so').resolve()}:f"


def checked(op, signature, body, **options):
    kernel = compiled(signature, body)
    return kc.check(kernel, op, signature=signature, **{"effort": 0.1, **options})


def test_the_example_passes_at_two_levels():
    source = shlex.quote(str(EXAMPLES / "hadamard.c"))
    builds = [f"--build=cc -O{level} -shared -fPIC {source} -o h.so" for level in (1, 3)]
    options = ["--op", "hadamard", "--effort", "0.1", "--json", "out.json"]
    process = forked("run", "h.so:hadamard", "--signature", HADAMARD, *builds, *options)
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("PASS for f32, contiguous, N a power of two") == 2
    assert json.loads(Path("out-2.json").read_text())["verdict"] == "pass"


@pytest.mark.parametrize(("check_first", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_function_that_works_in_place_may_decline_only_before_it_writes(check_first, verdict):
    steps = ["if (n > 64) return 1;", "for (int i = 0; i < n; i++) x[i] = fabsf(x[i]);"]
    body = " ".join(steps if check_first else reversed(steps))
    assert checked("abs", "int f(float *x, int n = x.size)", f"{body} return 0;").verdict == verdict


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no CUDA compiler")
def test_the_cuda_example_compiles_and_passes_where_there_is_a_gpu():
    command = ["nvcc", "-shared", "-Xcompiler", "-fPIC", EXAMPLES / "hadamard.cu", "-o", "h.so"]
    subprocess.run(command, check=True)
    options = ["--op", "hadamard", "--effort", "0.1", "--device", "cuda"]
    process = forked("run", "h.so:hadamard", "--signature", HADAMARD, *options)
    if torch.cuda.is_available():
        assert process.returncode == 0, process.stdout + process.stderr
    else:
        assert_one_line(process, "finds no GPU")


def test_only_the_faulty_build_fails_and_its_replay_builds_it_again():
    compiled(ABS, LOOP)
    Path("k.c").write_text(Path("k.c").read_text().replace("i < n", "i < n - (FAULT && n > 8)"))
    builds = [f"--build=cc -DFAULT={it} -shared -fPIC k.c -o k.so" for it in (1, 0)]
    process = forked(
        "run", "k.so:f", "--op=abs", "--rank=1", "--effort=0.1", "--signature", ABS, *builds
    )
    first, second = process.stdout.split("build 2 of 2")
    assert process.returncode == 1 and "x f32[9]" in first and "PASS" in second
    assert forked("replay", next(Path(".kerncheck").iterdir())).returncode == 1


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (
            LOOP + "if (n) { volatile float v = x[n]; }",
            "out-of-bounds",
            "reads past the end of `x`",
        ),
        (LOOP + "if (n) { volatile float v = x[-1]; }", "out-of-bounds", "before the start of `x`"),
        (LOOP + "out[n] = 0;", "out-of-bounds", "1 element past the end of `out`"),
        (LOOP + "if (n) *(float *)x = 9;", "input-modified", "its input `x`"),
        (LOOP + "if (n > 40) *(volatile int *)0 = 0;", "crash", "SIGSEGV"),
        (LOOP.replace("i < n", "i < n / 4 * 4"), "unwritten", "never written"),
    ],
)
def test_a_fault_is_named(body, kind, words):
    report = checked("abs", ABS, body, ranks=1, dims={"N": "0..64"})
    assert {it.kind for it in report.findings} == {kind} and words in str(report)


STRIDED = "void f(const float *x, float *out, int M, int N, long ld = x.stride[0])"
ROWS = "for (int i = 0; i < M; i++) for (int j = 0; j < N; j++) out[i*N + j] = fabsf(x[i*ld + j]);"
PRODUCT = "void f(const float *a, const float *b, float *out, int M, int N, int K)"
TRIPLE = """for (int i = 0; i < M; i++) for (int j = 0; j < N; j++) {
    float sum = 0;
    for (int k = 0; k < K; k++) sum += a[i*K + k] * b[k*N + j];
    out[i*N + j] = sum; }"""
TAKE = "void f(const uint16_t *x, const int32_t *index, uint16_t *out, int N, int K)"
TAKING = "for (int i = 0; i < K; i++) out[i] = x[index[i]];"


@pytest.mark.parametrize(
    ("op", "signature", "body", "options"),
    [
        ("abs", ABS, LOOP, {}),
        ("abs", STRIDED, ROWS, {}),
        (
            "abs",
            STRIDED.replace("M,", "M = x.shape[0],").replace("N,", "N = x.shape[-1],"),
            ROWS,
            {},
        ),
        ("matmul", PRODUCT, TRIPLE, {"dims": {"all": "0..70"}}),
        ("index_select", TAKE, TAKING, {"dtypes": "bf16", "attrs": {"dim": 0}}),
    ],
)
def test_a_right_function_gets_only_what_it_can_be_told(op, signature, body, options):
    checked(op, signature, body, **options).assert_passed()


def test_a_stride_that_is_passed_is_varied():
    assert checked("abs", STRIDED, ROWS.replace("i*ld", "i*N")).findings


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("float (float *x)", "expected one such as"),
        ("void (const float *in, float *out)", "'in'"),
        ("void (const float *x, int N)", "no pointer for out"),
        ("void (const float *x, float *out)", "does not pass the sizes"),
        ("void (const float *x, float *out, int n)", "x.size"),
        ("void (const void *x, void *out, int N)", "expected --dtype"),
        ("void (const float *x, float *out, dim3 N)", "the type 'dim3'"),
    ],
)
def test_a_bad_signature_is_explained(signature, message):
    with pytest.raises(kc.UsageError, match=message):
        Prototype.parse(signature, OPS["abs"]).space(OPS["abs"], {})


@given(st.integers(0, len(STRIDED)), st.integers(0, 4), st.text("*=,.[]()-1 xN", max_size=3))
def test_a_damaged_signature_gives_forms_or_a_usage_error(at, length, text):
    try:
        prototype = Prototype.parse(STRIDED[:at] + text + STRIDED[at + length :], OPS["abs"])
        assert prototype.space(OPS["abs"], {}).forms
    except kc.UsageError as error:
        assert "expected" in str(error).lower()


def test_a_missing_symbol_and_a_build_that_writes_nothing_are_errors():
    compiled(ABS, LOOP)
    command = "run", "--op=abs", "--signature", ABS
    assert_one_line(forked(*command, "k.so:g"), "has no symbol g")
    assert_one_line(forked(*command, "k.so:f", "--build=true"), "does not write")
