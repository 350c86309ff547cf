import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from kerncheck.cli.options import pairs, spelled, with_options, with_outputs
from kerncheck.errors import UsageError
from kerncheck.isolation.memory_tuning import resume_collection
from kerncheck.isolation.worker_server import heavy_imports, start_server
from kerncheck.reports.files import Outputs, claim
from kerncheck.spec.check_spec import CheckSpec

_OPTIONS = "op dtypes ranks dims inputs attrs precision slack arrays device seed timeout"


@with_outputs("json")
@with_options(*_OPTIONS.split(), required="op", timeout=120.0)
def bench(
    kernel: Annotated[str, Argument(metavar="FILE.py:FUNC", help="The function to time.")],
    at: Annotated[
        list[str] | None,
        Option("--at", metavar="M=4096,N=512", help="Sizes to time, in place of small and large."),
    ] = None,
    rounds: Annotated[int, Option(min=1, help="The turns of which the fastest counts.")] = 3,
    *,
    values: dict[str, Any],
    outputs: Outputs,
) -> None:
    """Check a kernel at some shapes, then time it beside kc.kernels and torch."""
    asked, spec = list(map(_sizes, at or ())), CheckSpec.of({"kernel": kernel, **values}, spelled)
    start_server(heavy_imports(kernel))
    from kerncheck.benchmark.baselines import baselines_of
    from kerncheck.benchmark.report import Timings
    from kerncheck.benchmark.timing import Benchmark, Timing, check_shapes
    from kerncheck.cli.conclusion import deliver
    from kerncheck.runners.binding import OpSignature
    from kerncheck.runners.python.libraries import Libraries
    from kerncheck.runners.python.loading import load
    from kerncheck.runners.python.runner import PythonRunner
    from kerncheck.runners.runner import CallOptions
    from kerncheck.spec.resolve import resolve
    from kerncheck.spec.sources import named_files

    claim(outputs.paths, named_files(spec, Path.cwd()))
    check = resolve(spec)
    space, op = check.space, check.space.op
    resume_collection()
    with check.open() as worker:
        results = check_shapes(space, worker, check.precision, asked)
    timings = list(map(Timing, results))
    if not any(result.outcome == "failed" for result in results):
        with Libraries() as libraries:
            signature = OpSignature.of(op, frozenset(space.attrs))
            runner = PythonRunner(
                load(kernel), CallOptions(signature, worker.arrays, worker.device)
            )
            benchmark = Benchmark(op, runner, baselines_of(op), check.precision, rounds, libraries)
            timings = list(map(benchmark.time, results))
    requires_all = bool(asked) or "dtypes" in space.asked
    raise Exit(deliver(Timings(op, worker.name, worker.device, timings, requires_all), outputs))


def _sizes(text: str) -> dict[str, int]:
    sizes = pairs("--at", re.split(r"[,\s]+", text.strip()), "=")
    if not all(size.isdecimal() and int(size) for size in sizes.values()):
        raise UsageError(f"--at is {text!r}; expected sizes of 1 or more, as M=4096,N=512")
    return {dim: int(size) for dim, size in sizes.items()}
