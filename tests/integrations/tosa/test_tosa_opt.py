"""Verification, validation and inference against `tosa-opt`, on generated programs."""

import os
import random
import re
import subprocess
from bisect import bisect
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import pytest
from integrations.tosa import generator
from integrations.tosa.oracle import needs_tools

import kerncheck as kc
from kerncheck.ops.tosa.support import EXTENSIONS, PROFILES, VERSIONS
from kerncheck.tosa import Target

pytestmark = needs_tools


def complaints(programs, target=None):
    """The first error of `tosa-opt` for each program."""
    command = [Path(os.environ["KERNCHECK_TOSA_TOOLS"], "tosa-opt"), "--split-input-file"]
    if target:
        lists = {"profiles": target.profiles, "extensions": target.extensions}
        flags = " ".join(f"{key}={','.join(names)}" for key, names in lists.items() if names)
        flags += f" specification_version={target.version} level={target.level}"
        command += [f"--tosa-attach-target={flags}", "--tosa-validate=strict-op-spec-alignment"]
    text = "\n// -----\n".join(programs)
    process = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert process.returncode in (0, 1), process.stderr[-2000:]
    starts = list(accumulate((it.count("\n") + 2 for it in programs), initial=1))
    found = [""] * len(programs)
    pattern = r"^(?:within split at <stdin>:(\d+) offset |<stdin>):(\d+):\d+: error: (.*)"
    for start, line, message in re.findall(pattern, process.stderr, re.MULTILINE):
        at = bisect(starts, int(start or 1) + int(line) - 1) - 1
        found[at] = found[at] or message
    return found


def assert_agreement(calls, check, target=None):
    """But for the faults of `tosa-opt` that `docs/tosa.md` lists, which must be rare."""
    theirs = complaints([str(it) for call in calls for it in (call, call.original)], target)
    excused = 0
    for call, message, original in zip(calls, theirs[::2], theirs[1::2], strict=True):
        verdict = check(str(call))
        if verdict.unchecked or bool(verdict.errors) != bool(message):
            excused += 1
            assert verdict.unchecked or is_its_fault(call, verdict, message, original), (
                f"{call}\n{verdict}\ntosa-opt: {message}\n{target}"
            )
    assert excused < len(calls) / 20


def is_its_fault(call, verdict, message, about_the_original):
    if message:  # It takes a batch of one in b for that of the result.
        return (
            call.name == "matmul_t_block_scaled"
            and "output shape" in message
            and not about_the_original
        )
    overlooked = [
        r"holds .*!tosa\.",
        r"conv2d_block_scaled: (axis [03] of out |the windows along . span .* = -)",
        r"axis 1 of out_scale .* as axis 1 of out_data",
    ]
    is_overlooked = all(re.search("|".join(overlooked), it.message) for it in verdict.errors)
    return is_overlooked or (call.original != replace(call, original=None) and about_the_original)


def test_the_verifiers_agree(is_full):
    rng, count = random.Random(0), 3000 if is_full else 600
    calls = [generator.any_call(rng) for _ in range(count)]
    assert count / 5 < sum(bool(kc.tosa.verify(str(call)).errors) for call in calls) < count / 2
    assert_agreement(calls, kc.tosa.verify)


def any_target(rng):
    share = rng.choice([0.3, 0.8, 1])
    profiles = tuple(it for it in PROFILES if rng.random() < 0.8) or PROFILES[1:]
    target = Target(
        rng.choice([*VERSIONS, VERSIONS[1]]), rng.choice(["8k", "8k", "none"]), profiles
    )
    able = [name for name, need in EXTENSIONS.items() if not target.lacks(need)]
    return replace(target, extensions=tuple(it for it in able if rng.random() < share))


def validated(text, target):
    lists = {"profiles": target.profiles, "extensions": target.extensions}
    return kc.tosa.validate(text, spec_version=target.version, level=target.level, **lists)


@pytest.mark.sample(4)
@pytest.mark.parametrize("seed", range(24))
def test_the_validators_agree(seed):
    rng = random.Random(seed)
    target, calls = any_target(rng), [generator.any_call(rng) for _ in range(150)]
    assert_agreement(calls, lambda text: validated(text, target), target)


def test_targets_are_themselves_checked_alike():
    rng, shape = random.Random(0), "values(dense<1> : tensor<1xindex>) : () -> !tosa.shape<1>"
    program = f"func.func @f() {{\n%0 = tosa.const_shape {shape}\nreturn }}"
    for extension in EXTENSIONS:
        target = Target(rng.choice(VERSIONS), "8k", (rng.choice(PROFILES),), (extension,))
        (theirs,) = complaints([program], target)
        assert bool(validated(program, target).errors) == bool(theirs), target


def test_the_least_target_is_enough_and_has_nothing_to_spare():
    rng, by_target = random.Random(1), {}
    for text in (str(generator.valid(rng)) for _ in range(60)):
        if verdict := kc.tosa.validate(text):
            by_target.setdefault(verdict.targets[0], []).append(text)
    assert len(by_target) > 15
    for target, texts in by_target.items():
        assert not any(complaints(texts, target)), target
        for extension in target.extensions:
            fewer = tuple(it for it in target.extensions if it != extension)
            assert not validated(texts[0], replace(target, extensions=fewer))


def test_inference_recovers_erased_shapes():
    rng, inferred = random.Random(2), []
    for call in (generator.valid(rng) for _ in range(300)):
        erased = replace(call, results=[replace(it, shape=None) for it in call.results])
        inferred.append(kc.tosa.infer(str(erased)).text)
        if "row_gather" not in call.name or call.operands[-1].values:
            assert inferred[-1] == str(call)
    assert not any(complaints(inferred))
