"""Scores kerncheck and the usual tolerances on the quality suite: `python -m benchmarks.score`.

The baselines compare values alone, with the float64 reference rounded once. A kernel that crashes
or strays out of bounds on their inputs counts as caught.
"""

import argparse
import multiprocessing
import re
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

import kerncheck as kc
from kerncheck.cases.call import Call, Operand, calls_of
from kerncheck.cases.layouts import packed
from kerncheck.cases.plan import inner_dims
from kerncheck.engine.discovery import small_case
from kerncheck.formats import as_numpy, format_of, torch_dtype, widen
from kerncheck.ops.base.assessment import misfit, typed
from kerncheck.runners.binding import OpSignature
from kerncheck.runners.python.runner import PythonRunner
from kerncheck.runners.runner import CallOptions
from kerncheck.spec.check_spec import CheckSpec
from kerncheck.spec.resolve import resolve

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from quality.catalog import load

SIDES = (32, 100, 256)
STEPS = 3_000_000
ASSERT_CLOSE = {
    "f64": (1e-7, 1e-7),
    "f32": (1.3e-6, 1e-5),
    "f16": (1e-3, 1e-5),
    "bf16": (1.6e-2, 1e-5),
}
TOLERANCES = {
    "assert_close": lambda fmt: ASSERT_CLOSE.get(fmt.name, (0, 0)),
    "allclose at 1e-2": lambda fmt: (1e-2, 1e-2),
    "allclose at 1e-4": lambda fmt: (1e-4, 1e-4),
}
OPINFO = "OpInfo samples, assert_close"
IN_OPINFO = {
    **{name: name for name in ("abs", "addmm", "argmax", "matmul", "softmax", "sum")},
    **{name: name for name in ("gather", "index_add", "index_select", "scatter")},
    **{name: f"nn.functional.{name}" for name in ("gelu", "layer_norm", "rms_norm")},
    "attention": "nn.functional.scaled_dot_product_attention",
}


class Trials:
    """Runs a specimen as its author's own test would."""

    def __init__(self, specimen):
        check = resolve(CheckSpec.of({"kernel": specimen.kernel, **specimen.options}))
        space, self.op = check.space, check.space.op
        signature = OpSignature.of(self.op, frozenset(space.attrs))
        calling = CallOptions.of(signature, check.options.arrays, "cpu")
        self.runner = PythonRunner(specimen.kernel, calling)
        self.binding = binding = self.runner.binding
        self.space = space.for_kernel(binding.names, binding.without_default, self.runner.arrays)

    def rejections(self, call):
        """The tolerances under which the call fails, or nothing if the kernel refuses it."""
        seen = self.runner.observe([call], STEPS)
        if seen.skip_reason or (seen.raised and seen.raised.deliberate):
            return None
        if seen.output is None:
            return set(TOLERANCES)
        outputs = self.op.results(call.arguments)
        if misfit(seen.output, outputs):
            return set(TOLERANCES)
        pairs = list(
            zip(typed(seen.output, outputs), self.op.evaluate(call.arguments), strict=True)
        )
        return {
            name
            for name, tolerance in TOLERANCES.items()
            for got, wanted in pairs
            if not np.allclose(
                widen(got), widen(wanted), *tolerance(format_of(got)), equal_nan=True
            )
        }

    def on_ordinary_shapes(self):
        """Three shapes in each format, for each set of arguments that the kernel takes."""
        failed, covered = set(), set()
        for form in self.space.forms:
            small = small_case(self.space, form)
            if (names := frozenset([*form.axes, *form.attrs])) in covered:
                continue
            for side in SIDES:
                sized = small.resized(
                    dict.fromkeys(small.sizes, 2) | dict.fromkeys(inner_dims(small), side)
                )
                for fmt in self.space.formats:
                    case = self.space.fit(type(sized)(form, sized.sizes, fmt, sized.index_format))
                    if self.space.admits(case):
                        (call,) = calls_of(self.op, case, self.binding.takes_out)
                        if (rejected := self.rejections(call)) is not None:
                            failed |= rejected
                            covered.add(names)
        return failed

    def on_opinfo(self):
        """Whether any sample fails, or nothing if there is none that the kernel takes."""
        if self.op.name not in IN_OPINFO or self.op.forward or self.binding.takes_out:
            return None
        verdicts = [
            "assert_close" in rejected
            for fmt in self.space.formats
            for arguments in opinfo_samples(self.op.name, fmt)
            if self.takes(arguments)
            and (rejected := self.rejections(call_of(self.op, arguments))) is not None
        ]
        return any(verdicts) if verdicts else None

    def takes(self, arguments):
        shapes = {n: it.shape for n, it in arguments.items() if isinstance(it, np.ndarray)}
        usual = self.op.defaults | {"post_ops": ""} | self.space.attrs
        free = {*self.binding.names} - self.space.attrs.keys()
        attrs_fit = all(n in free or n in shapes or it == usual[n] for n, it in arguments.items())
        forms = (
            form
            for form in self.space.forms
            if (sizes := form.match(shapes)) is not None
            and all(self.space.dim(d).admits(n) for d, n in sizes.items())
        )
        return attrs_fit and any(forms)


@cache
def opinfo_samples(name, fmt):
    from torch.testing._internal.common_methods_invocations import op_db

    op, info = kc.ops.find(name), next(it for it in op_db if it.name == IN_OPINFO[name])
    samples = []
    torch.manual_seed(0)
    for sample in info.sample_inputs("cpu", torch_dtype(fmt)):
        args, kwargs = [sample.input, *sample.args], dict(sample.kwargs)
        if name.endswith("_norm"):
            del args[1]  # The normalised shape.
        if name == "attention":
            kwargs = {
                k: v
                for k, v in kwargs.items()
                if v is not None and not (k in ("dropout_p", "enable_gqa") and not v)
            }
            kwargs["causal"] = kwargs.pop("is_causal", False)
        try:
            arguments = op.bind(
                args, {k: v for k, v in kwargs.items() if (k, v) != ("keepdim", False)}
            )
            op.check(arguments)
            samples.append(arguments)
        except (kc.UsageError, RuntimeError):  # A call that the operator does not have.
            continue
    return samples


def call_of(op, arguments):
    tensors = {n: as_numpy(it).copy() for n, it in arguments.items() if isinstance(it, np.ndarray)}
    operands = {
        name: Operand(
            "index" if name in op.indices else "data",
            format_of(tensor).name,
            tensor.shape,
            packed(tensor.shape),
            tensor,
        )
        for name, tensor in tensors.items()
    }
    return Call(operands, {n: it for n, it in arguments.items() if n not in tensors}, 0)


def verdicts(name, seed):
    """Whether each checker fails the specimen."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    specimen = next(it for it in load() if it.name == name)
    trials = Trials(specimen)
    with np.errstate(all="ignore"):
        failed, by_opinfo = trials.on_ordinary_shapes(), trials.on_opinfo()
    report = kc.check(specimen.kernel, seed=seed, bundles=None, **specimen.options)
    found = {"kerncheck": report.verdict == "fail", **{it: it in failed for it in TOLERANCES}}
    if by_opinfo is not None:
        found |= {OPINFO: by_opinfo, "kerncheck, on those kernels": found["kerncheck"]}
    return found


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.score", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="specimens whose names match")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    specimens = [it for it in load() if re.search(options.only, it.name)]
    tally = {}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        results = pool.map(partial(verdicts, seed=options.seed), [it.name for it in specimens])
        for specimen, found in zip(specimens, results, strict=True):
            is_faulty = specimen.fault_class is not None
            if found["kerncheck"] != is_faulty:
                print("missed:" if is_faulty else "false alarm:", specimen.name, flush=True)
            for checker, fails in found.items():
                tally.setdefault(checker, Counter()).update([is_faulty, (is_faulty, fails)])
    print("| Checker | Faults caught | False alarms |\n|---|---|---|")
    for checker, counts in tally.items():
        caught, alarms = (f"{counts[it, True]} of {counts[it]}" for it in (True, False))
        print(f"| {checker} | {caught} | {alarms} |")


if __name__ == "__main__":
    main()
