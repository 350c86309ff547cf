"""Judges each deterministic float operator of PyTorch's OpInfo database against itself.

Each sample is judged with `kc.verify`. torch's own result and its float64 result, rounded, must
pass, and a result with one element slightly off must fail. Where OpInfo has a definition in NumPy,
that is a second reference. An interrupted run resumes from its journal; name the operator that it
was at to judge that again.
"""

import argparse
import itertools
import json
import resource
import time
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db

import kerncheck as kc
from kerncheck._compat.torch import EagerMode, tree_leaves, tree_map_only

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
MOST_ELEMENTS = 1 << 16
MOST_MEMORY = 4 << 30
DIED = {"own": [("crash", "the process ended while judging it")]}
WANTED = {
    "own": "pass",
    "wide": "pass",
    "perturbed": "fail",
    "own, against NumPy": "pass",
    "perturbed, against NumPy": "fail",
}


def samples(info, dtype, count):
    """Spread over those that it has, as the first ones are often empty or scalar."""
    torch.manual_seed(0)
    found = list(itertools.islice(info.sample_inputs("cpu", dtype), 200))
    found = [it for it in found if sum(t.numel() for t in tensors(arguments(it))) < MOST_ELEMENTS]
    return found[:: -max(len(found) // count, 1)][:count]


def arguments(sample):
    return (sample.input, *sample.args), sample.kwargs


def tensors(tree):
    return [it for it in tree_leaves(tree) if isinstance(it, Tensor)]


def as_function(info, sample):
    """A function of the sample's tensors, some of which are in lists, that gives real tensors."""

    def function(*given):
        left = iter(given)
        args, kwargs = tree_map_only(Tensor, lambda _: next(left), arguments(sample))
        results = tensors(info.op(*args, **kwargs))
        return [torch.view_as_real(it.resolve_conj()) if it.is_complex() else it for it in results]

    return function


def in_numpy(info, sample, own):
    """OpInfo's own definition in NumPy, if it has one that gives results like torch's."""

    def function(*given):
        left = map(np.asarray, given)
        args, kwargs = tree_map_only(Tensor, lambda _: next(left), arguments(sample))
        return info.ref(*args, **kwargs)

    with suppress(Exception):
        theirs = tree_leaves(function(*(it.float().numpy() for it in tensors(arguments(sample)))))
        for ours, it in zip(own, theirs, strict=True):
            assert ours.is_floating_point() and ours.shape == it.shape and it.dtype.kind == "f"
        return function
    return None


def on_copies(function, args, dtype=None):
    return function(
        *(it.to(dtype) if dtype and it.is_floating_point() else it.clone() for it in args)
    )


class Calls(EagerMode):
    """OpInfo fixes the seed of a random operator, so only the calls show that it is one."""

    is_random = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.is_random |= torch.Tag.nondeterministic_seeded in func.tags
        return func(*args, **kwargs or {})


def perturbed(results):
    """With the largest finite element of the first result that has one changed, or `None`."""
    for at, result in enumerate(results):
        flat = result.flatten().clone()
        sizes = flat.double().abs().nan_to_num(0, 0)
        if not flat.numel() or (flat.is_floating_point() and not sizes.any()):
            continue
        where = sizes.argmax()
        if flat.is_floating_point():
            flat[where] *= 1 - (2**-10 if flat.itemsize > 2 else 2**-3)
        else:
            flat.numpy()[where] ^= True
        return [*results[:at], flat.reshape(result.shape), *results[at + 1 :]]
    return None


def verdict(results, function, args):
    try:
        found = kc.verify(results, reference=function, args=args)
    except kc.UsageError as error:
        return "none", str(error)
    except Exception as error:
        return "crash", repr(error)
    return "pass" if found else "fail" if found.mismatches else "none", found.reason or found.note


def judged(info, dtype, count):
    row = {kind: [] for kind in WANTED}
    for sample in samples(info, dtype, count):
        function, args = as_function(info, sample), tensors(arguments(sample))
        try:
            with Calls() as calls:
                own = on_copies(function, args)
        except AssertionError:
            return {"left_out": "needs a GPU"}
        except RuntimeError as refusal:  # It reads the memory around its arguments.
            row["own"].append(("none", str(refusal)))
            continue
        if info.has_nondeterministic_output or calls.is_random:
            return {"left_out": "random or uninitialised"}
        if not own:
            return {"left_out": "gives no tensor"}
        row["own"].append(verdict(own, function, args))
        if row["own"][-1][0] != "pass":
            continue
        try:
            wide = on_copies(function, args, torch.float64)
            wide = [it.to(like.dtype) for it, like in zip(wide, own, strict=True)]
        except RuntimeError:  # It takes only this format.
            wide = None
        numpy, wrong = in_numpy(info, sample, own), perturbed(own)
        trials = (wide, function), (wrong, function), (own, numpy), (wrong, numpy)
        for kind, (results, reference) in zip([*WANTED][1:], trials, strict=True):
            if results and reference:
                row[kind].append(verdict(results, reference, args))
    return row if row["own"] else {"left_out": "has no samples"}


def summary(rows):
    left_out = Counter(it["left_out"] for it in rows.values() if "left_out" in it)
    rows = {name: it for name, it in rows.items() if "left_out" not in it}
    print(f"{len(rows)} operators; left out: {dict(left_out)}")
    by_noise = [n for n, it in rows.items() if any("noise" in note for _, note in it["own"])]
    print(f"judged by noise: {len(by_noise)}")
    for kind, wanted in WANTED.items():
        verdicts = {n: [it for it, _ in row[kind]] for n, row in rows.items() if row.get(kind)}
        counts = Counter(it for each in verdicts.values() for it in each)
        others = {name: each for name, each in verdicts.items() if {*each} != {wanted}}
        print(
            f"\n{kind}: {len(verdicts) - len(others)} of {len(verdicts)} operators {wanted}", end=""
        )
        print(f" on every sample; samples: {dict(counts)}")
        for name, each in others.items():
            note = next(note for it, note in rows[name][kind] if it != wanted)
            print(f"  {name}: {' '.join(each)}: {note[:110]}")
    return not any(it in ("fail", "crash") for row in rows.values() for it, _ in row["own"])


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.opinfo", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="operators; by default all")
    parser.add_argument("--dtype", choices=DTYPES, default="f32")
    parser.add_argument("--samples", type=int, default=4, help="for each operator")
    parser.add_argument("--journal", type=Path, help="by default one in .kerncheck/")
    options = parser.parse_args()
    journal = options.journal or Path(f".kerncheck/opinfo-{options.dtype}-{options.samples}.jsonl")
    journal.parent.mkdir(exist_ok=True)
    rows = dict(map(json.loads, journal.read_text().splitlines())) if journal.exists() else {}
    dtype = DTYPES[options.dtype]
    warnings.simplefilter("ignore")
    infos = {it.full_name: it for it in op_db if it.supports_dtype(dtype, "cpu")}
    if strangers := {*options.names} - infos.keys():
        parser.error(f"OpInfo has no {options.dtype} operator {min(strangers)}")

    def keep(name, row):
        rows[name] = row
        with journal.open("a") as file:
            print(json.dumps([name, row]), file=file)

    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    start = time.process_time()
    for name in options.names or [it for it in infos if it not in rows]:
        keep(name, DIED)  # So that the next run goes on after it.
        keep(name, judged(infos[name], dtype, options.samples))
    print(f"{time.process_time() - start:.0f} CPU seconds")
    raise SystemExit(not summary({name: rows[name] for name in options.names or infos}))


if __name__ == "__main__":
    main()
