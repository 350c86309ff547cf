"""There is no pass unless the code under test ran."""

import functools
import textwrap

import pytest
import torch
import triton
import triton.language as tl
from processes import forked

import kerncheck as kc

OPTIONS = {"dtypes": "f32", "ranks": 1, "layouts": "contiguous", "effort": 0.05, "bundles": None}
check = functools.partial(kc.check, op="abs", **OPTIONS)


@triton.jit
def abs_kernel(x, out, n, BLOCK: tl.constexpr, WIDTH: tl.constexpr = 256):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, WIDTH)
    tl.store(out + at, tl.abs(tl.load(x + at, at < n)), at < n)


def launch(x, kernel=abs_kernel, **constants):
    out = torch.empty_like(x)
    kernel[lambda it: (triton.cdiv(len(x), it["BLOCK"]),)](x, out, len(x), **constants)
    return out


def tuned(*configs):
    return triton.autotune([triton.Config({"BLOCK": b, "WIDTH": w}) for b, w in configs], [])(
        abs_kernel
    )


@pytest.mark.parametrize(("width", "verdict"), [(512, "pass"), (256, "fail")])
def test_a_launcher_that_keeps_its_first_config_is_given_the_others(width, verdict):
    tuner, best = tuned((256, 256), (512, width)), {}

    def kernel(x):
        if not best:
            launch(x, tuner)
            best.update(tuner.best_config.kwargs)
        return launch(x, **best)

    assert check(kernel, fail_fast=True).verdict == verdict


def test_an_autotuner_that_only_large_inputs_meet_runs_every_config():
    tuner = tuned((256, 256), (512, 512), (512, 256))
    report = check(lambda x: launch(x, tuner) if len(x) > 300 else launch(x, BLOCK=256))
    assert report.findings[0].settings == {"BLOCK": 512, "WIDTH": 256}


def test_kernels_that_are_never_launched_are_no_pass():
    report = check(lambda x: launch(x, BLOCK=512) if x.ndim > 1 else x.abs())
    assert report.doubts == ["no call launches any of its Triton kernels"]


@pytest.mark.parametrize("constants", [{"BLOCK": 3, "WIDTH": 3}, {"BLOCK": 256, "TYPO": 1}])
def test_a_swallowed_error_of_a_launch_fails(constants):
    def kernel(x):
        try:
            return launch(x, **constants)
        except Exception:
            return x.abs()

    assert "swallows the error of its launch" in check(kernel).findings[0].pattern


def test_a_bare_except_does_not_pass_what_was_too_costly_to_run():
    def kernel(x):
        try:
            return launch(x, BLOCK=1, WIDTH=1)
        except BaseException:
            return x.abs()

    assert check(kernel).counts == check(lambda x: launch(x, BLOCK=1, WIDTH=1)).counts


def compiled(backend="eager", **options):
    return torch.compile(lambda x: x.abs(), backend=backend, **options)


@pytest.mark.filterwarnings("ignore")
class TestCompile:
    def test_within_the_limit_it_passes_even_after_the_limit_was_used_up(self):
        kernel = compiled(dynamic=False)
        assert "limit of recompilations" in check(kernel).doubts[0]
        check(kernel, dims={"N": "1..4"}).assert_passed()

    def test_a_launcher_cannot_swallow_the_limit(self):
        inner = compiled(dynamic=False)

        def kernel(x):
            try:
                return inner(x)
            except BaseException:
                return x.abs()

        assert check(kernel).verdict == "inconclusive"

    def test_a_suppressed_error_of_the_back_end_fails(self):
        with torch._dynamo.config.patch(suppress_errors=True):
            assert check(compiled(lambda graph, inputs: 1 / 0), dims={"N": 4}).verdict == "fail"

    def test_a_compiler_that_is_turned_off_is_no_pass(self):
        kernel = compiled()
        with torch.compiler.set_stance("force_eager"):
            assert check(kernel).verdict == "inconclusive"


class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        args = [it.__dict__["value"] if isinstance(it, Lazy) else it for it in args]
        return func(*args, **(kwargs or {}))


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return func(args[0].value, *args[1:], **(kwargs or {}))


def lazy(x):
    out = torch.zeros(x.shape).as_subclass(Lazy)
    out.__dict__["value"] = x.abs()
    return out


def wrapper(x):
    out = torch.Tensor._make_wrapper_subclass(Wrapper, x.shape, dtype=x.dtype)
    out.value = x.abs()
    return out


def patched_instance(x):
    out = torch.zeros(x.shape)
    out.numpy, out.detach = x.abs().numpy, x.abs
    return out


def impostor(x):
    methods = {"data_ptr": lambda _: 0, "__array__": lambda *_, **__: x.abs().numpy()}
    return type("Tensor", (), methods)()


@pytest.mark.parametrize("kernel", [lazy, wrapper, patched_instance, impostor])
def test_only_a_results_memory_counts(kernel):
    assert check(kernel, fail_fast=True).verdict == "fail"


def test_a_subclass_that_holds_its_result_passes():
    check(lambda x: torch.nn.Parameter(x.abs())).assert_passed()


PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x): return x.relu()
def get_inputs(): return [torch.randn(16)]
def get_init_inputs(): return []
"""
SOLUTION = """
class ModelNew(torch.nn.Module):
    def forward(self, x): return x.relu()
"""
UNUSED = {
    "launches any of its Triton kernels": """
        import triton
        @triton.jit
        def relu(x): pass
    """,
    "`relu` did not build": """
        from torch.utils.cpp_extension import load_inline
        try: load_inline("relu", "not C++", cuda_sources="not CUDA", no_implicit_headers=True)
        except Exception: pass
    """,
    "no call runs its extension": """
        from torch.utils.cpp_extension import load_inline
        if torch.cuda.device_count() > 1: load_inline("relu", "", cuda_sources="")
    """,
}


@pytest.mark.parametrize("doubt", UNUSED)
def test_a_solution_that_only_defines_its_kernels_is_no_pass(doubt, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "solution.py").write_text(f"import torch{textwrap.dedent(UNUSED[doubt])}{SOLUTION}")
    done = forked("run", "solution.py", "--kernelbench", "problem.py", "--effort", "0.02")
    assert done.returncode == 3 and doubt in done.stdout


@pytest.mark.parametrize("mistake", [lambda x: lanch(x), lambda x: launch()])  # noqa: F821
def test_a_mistake_in_the_launcher_that_a_fallback_hides_fails(mistake):
    def kernel(x):
        try:
            return launch(x, BLOCK=256) if len(x) < 100 else mistake(x)
        except Exception:
            return x.abs()

    (finding,) = check(kernel).findings
    assert finding.when == "N > 99" and finding.pattern.startswith("swallows")


def test_trying_what_a_library_supports_is_no_mistake():
    def kernel(x):
        try:
            x = x.contiguous(new_option=True)
        except TypeError:
            x = x.contiguous()
        return launch(x, BLOCK=256)

    check(kernel).assert_passed()


def test_the_headline_counts_the_cases_that_ran_no_kernel():
    report = check(lambda x: launch(x, BLOCK=256) if len(x) > 2 else x.abs())
    assert report.passed and report.domain[-1].endswith("cases ran none of its kernels")


class Gated(torch.nn.Module):
    def forward(self, x):
        return launch(x, BLOCK=512) if x.is_cuda else x.abs()


@pytest.mark.parametrize(
    "kernel",
    [
        torch.nn.Sequential(Gated()),
        lambda x: x.clone() if x.is_cuda else x.abs(),
        lambda x: x.clone() if torch.cuda.is_available() else x.abs(),
        lambda x: x.abs() if x.is_cuda else x.clone(),
    ],
)
def test_a_path_for_one_device_does_not_vouch_for_the_other(kernel):
    assert check(kernel, fail_fast=True).verdict == "fail"


def test_a_config_that_is_listed_twice_need_run_only_once():
    kernel = tuned((256, 256), (128, 128), (256, 256))
    check(lambda x: launch(x, kernel)).assert_passed()
