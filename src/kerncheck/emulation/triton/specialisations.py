"""Translates each specialisation of a kernel once, and keeps it in memory and in Triton's cache."""

import pickle
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from kerncheck._compat import triton as compat
from kerncheck.emulation.triton.bound import Bound, Pair, with_hints
from kerncheck.emulation.triton.cache_keys import digest, folder
from kerncheck.emulation.triton.compile_errors import executor_failure, front_end
from kerncheck.emulation.triton.fingerprint import Fingerprint
from kerncheck.emulation.triton.translate import Translation, Variant, translate
from kerncheck.simd import vector_bytes

Outcome = Translation | BaseException

_by_launch: dict[tuple[Any, ...], Outcome] = {}
_by_code: dict[tuple[Any, ...], Outcome] = {}
_translating = threading.RLock()
"""Triton's front end is patched while it runs, and so is standard output."""


def translated(bound: Bound, variant: Variant) -> Translation:
    """Raises what a launch raises if the compiler rejects the specialisation or the options."""
    outcome = _by_launch.get((bound.key, variant))
    if outcome is None:
        with _translating:
            outcome = _by_launch[bound.key, variant] = _outcome(bound, variant)
    if isinstance(outcome, BaseException):
        raise outcome.with_traceback(None)
    return outcome


def _outcome(bound: Bound, variant: Variant) -> Outcome:
    source = bound.source
    options = compat.compiler_options(source.kernel, bound.options, source.target)
    # The hints that Triton adds by itself are true, and so change no result.
    # A function's hint is Triton's cache key, which would not do, so constants are taken as given.
    kinds = (kind for kind, _ in bound.pairs)
    pairs = [
        with_hints(pair, _if_constant) for pair in zip(kinds, bound.arguments.values(), strict=True)
    ]
    given = Fingerprint([pairs, options.key, *variant])
    key = source, *given.parts, None if given.is_complete else bound.key
    if key not in _by_code:
        _by_code[key] = _through_disk(bound, options, given, variant)
    return _by_code[key]


def _if_constant(kind: Any, value: Any) -> Pair:
    return kind, value if kind == "constexpr" else None


def _through_disk(
    bound: Bound, options: compat.Options, given: Fingerprint, variant: Variant
) -> Outcome:
    fingerprint = bound.source.fingerprint
    is_cached = fingerprint.is_complete and given.is_complete
    kernel, name = (fingerprint.parts, vector_bytes()), f"{digest(given.parts)}.pickle"
    # A cache that cannot be read or written only makes the check slower.
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        if is_cached and (path := folder(kernel).get_file(name)):
            kept: Translation = pickle.loads(Path(path).read_bytes())
            return kept
    text = front_end(bound, options, keeps_constants=bool(variant.width))
    if isinstance(text, BaseException):
        return text
    try:
        translation = translate(text, bound.source.target, bound.site, variant)
    except Exception as error:
        raise executor_failure(bound, error) from error
    with suppress(OSError):
        if is_cached:
            folder(kernel).put(pickle.dumps(translation), name)
    return translation
