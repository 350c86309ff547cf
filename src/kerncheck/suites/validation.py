"""Finds the mistakes in a check's options that show without running any of the user's code."""

import os
import pickle
import re
import tokenize
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from kerncheck import ops
from kerncheck.cases.dims import Dim
from kerncheck.cases.space import SearchSpace, listed
from kerncheck.errors import UsageError, unknown
from kerncheck.formats import format_of
from kerncheck.integrations.boards.capabilities import parse_words
from kerncheck.numerics.precision import Precision
from kerncheck.ops.base.op import Op
from kerncheck.reference.inputs import Input
from kerncheck.runners.binding import OpSignature
from kerncheck.runners.python.loading import is_file
from kerncheck.runners.runner import CallOptions, require_timeout
from kerncheck.spec.check_spec import CheckSpec
from kerncheck.spec.sources import named_paths_of

Tests = Iterator[tuple[str, Callable[[], Any]]]
"""Each with the key that is to blame if it raises."""

_MAKES_NAMES = re.compile(r"import\s*\*|\b(?:__getattr__|globals|locals|vars|setattr|exec)\b")


def first_mistake(spec: CheckSpec, folder: Path | None) -> tuple[str, UsageError] | None:
    """Gives the key that is wrong, and the error. With no `folder`, it opens no file."""
    for key, test in chain(_of_files(spec, folder), _of_options(spec)):
        try:
            test()
        except UsageError as error:
            return key, error
    return None


def _of_files(spec: CheckSpec, folder: Path | None) -> Tests:
    places = {key: spec[key] for key in ("kernel", "reference", "example", "make_inputs")}
    if ":" in (spec["op"] or ""):
        places["op"] = spec["op"]
    for key, place in places.items():
        if place:
            is_built = key == "kernel" and bool(spec["build"])
            is_graded = key == "kernel" and bool(spec["kernelbench"])
            yield key, partial(_require_function, place, None if is_built else folder, is_graded)
    if folder:
        for key, name in named_paths_of(spec).items():
            yield key, partial(_require_path, name, folder)


def _of_options(spec: CheckSpec) -> Tests:
    is_built_in = bool(spec["op"] and ":" not in spec["op"])
    yield "precision", partial(Precision.of, spec.options.precision)
    yield "slack", partial(Precision.of, spec.options.precision, spec.options.slack)
    yield "timeout", partial(require_timeout, spec.options.timeout)
    yield "dtypes", lambda: list(map(format_of, listed(spec["dtypes"] or [])))
    yield "dims", lambda: [Dim.of(*it) for it in (spec["dims"] or {}).items()]
    if spec["reference"]:
        yield "inputs", lambda: [Input.of(*it) for it in (spec["inputs"] or {}).items()]
    for key in (stored := spec.kernel.to_stored()).keys() & {"has", "lacks"}:
        yield key, partial(parse_words, stored[key])
    if spec["op"] and is_built_in:
        yield "op", partial(_require_operator, spec["op"])
        if spec["signature"]:
            yield "signature", partial(_require_prototype, spec["signature"], ops.find(spec["op"]))
    # Where the operator is not known yet, any will do for the options that all of them share.
    op = ops.find(spec["op"] if is_built_in else "abs")
    options = {
        key: value
        for key, value in spec.options.narrowing.items()
        if value not in (None, {}) and (is_built_in or key in ("layouts", "seed", "effort"))
    }
    try:
        _require_space(op, pickle.dumps(options))
    except UsageError:  # The first option that cannot join those before it is to blame.
        for count, key in enumerate(options, 1):
            yield key, partial(SearchSpace.of, op, **dict(list(options.items())[:count]))
    yield "arrays", partial(CallOptions.of, OpSignature.of(op), spec.options.arrays)
    yield (
        "device",
        partial(CallOptions.of, OpSignature.of(op), spec.options.arrays, spec.options.device),
    )


@lru_cache(maxsize=1024)
def _require_space(op: Op, options: bytes) -> None:
    """Most checks of a large suite share their options. Pickled, those can be a cache's key."""
    SearchSpace.of(op, **pickle.loads(options))


def _require_operator(name: str) -> None:
    plain = name.rpartition(".")[2].lower()
    if name not in ops.OPS and plain in ops.OPS:
        raise UsageError(f"unknown operator {name!r}; did you mean {plain!r}?")
    try:
        ops.find(name)
    except UsageError as error:
        raise UsageError(f"{error}; for any other, give a reference in place of op") from None


def _require_prototype(signature: str, op: Op) -> None:
    from kerncheck.runners.native.prototype import Prototype

    Prototype.parse(signature, op)


def _require_function(place: str, folder: Path | None, is_graded: bool) -> None:
    """There is no `folder` to look in if the file is yet to be built.

    What a graded solution lacks is its own error, and no mistake of the suite's.
    """
    source, _, name = place.rpartition(":")
    if not source or source.endswith(":") or not re.fullmatch(r"[\w.$]+", name):
        raise UsageError(f"{place!r} names no function; expected FILE.py:FUNCTION")
    if folder and is_file(source):
        _require_path(source, folder)
        if source.endswith(".py") and not is_graded:
            _require_name(name.partition(".")[0], folder / source)


def _require_name(name: str, file: Path) -> None:
    """Refuses only a name that the file cannot have. Importing it will find the rest."""
    try:
        with tokenize.open(file) as stream:
            code = stream.read()
    except (SyntaxError, UnicodeDecodeError):
        raise UsageError(f"cannot decode {file.name}; save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"cannot read {file.name}: {error.strerror}") from None
    if name not in _words(code) and not _MAKES_NAMES.search(code):
        defined = re.findall(r"(?m)^(?:def|class) +(\w+)", code)
        likeliest = get_close_matches(name, defined, n=20, cutoff=0)
        raise unknown(f"name in {file.name}:", name, likeliest)


@lru_cache(maxsize=16)
def _words(code: str) -> frozenset[str]:
    return frozenset(re.findall(r"(?<![\w.])\w+", code))


def _require_path(name: str, folder: Path) -> None:
    path = folder / name
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
        return
    missing = f"there is no file {name!r:.200}"
    if "\\" in name or not name.isprintable():  # TOML reads the \n in "src\new.py" as a line end.
        raise UsageError(f"{missing}; write paths with /")
    _, _, others = next(os.walk(path.parent), ("", [], []))
    if near := get_close_matches(path.name, others, n=1, cutoff=0.75):
        raise UsageError(f"{missing}; did you mean {str(Path(name).with_name(near[0]))!r}?")
    raise UsageError(f"{missing}; expected a path from the suite file's folder, {folder}")
