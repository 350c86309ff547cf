"""Tells an error in the user's code from one that the stand-in for torch's headers may cause.

To try the real headers takes a minute. So that is done unless the first error is clearly about
something that they would not change.
"""

import re
from functools import cache

from kerncheck.emulation.cuda.extensions.building import Extension, real_headers

_ERROR = re.compile(r"^(.+?)(?:\(\d+\)|:\d+:\d+): error\b[^:\n]*: (.*)((?:\n .*)*)", re.MULTILINE)
_MISSING = re.compile(
    r"""(?:identifier|(?P<of>no member)(?: named)?) ["'](?P<name>\w+)["']"""
    r"""|^'(?P<first>\w+)' (?:was not|has not|does not|(?P<scope>is not a member|in namespace))"""
)
_SYNTAX = re.compile(r"""expected (an? )?(["'][;,(){}\]]["']|expression|primary-expression)""")
_OF_A_LIBRARY = re.compile(r"::|Tensor|incomplete|template|storage|(\.|->)\s*\w+\s*[(<]")
_OPENS_NAMESPACE = re.compile(r"\bnamespace\s+(at|c10|torch|py|pybind11|std)\b")
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)
_NOT_CODE = re.compile(r"""^#.*|extern "C(\+\+)?"\s*\{|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])'""", re.M)
_WORD = re.compile(r"[A-Za-z_]\w*")

_declarations = cache(real_headers)


def is_the_users(output: str, extension: Extension) -> bool:
    if not any(re.search(r"\b(torch|ATen|c10|pybind11)/", it) for it in extension.texts):
        return True
    if not (error := _ERROR.search(output)):
        return False
    file, message, quote = error.groups()
    if "/include/" in file:
        return "torch rejects" in message  # The stand-in says so where it knows.
    if missing := _MISSING.search(message):
        name = missing["name"] or missing["first"]
        may_be_nested = missing["of"] or missing["scope"] or re.search(rf"\b{name}\s*[(<]", quote)
        if may_be_nested or any(map(_OPENS_NAMESPACE.search, extension.texts)):
            return not re.search(rf"\b{name}\b", _declarations())
        return name not in _global_names()
    if not _SYNTAX.match(message) and _OF_A_LIBRARY.search(message + quote):
        return False
    return {*_WORD.findall(quote)}.isdisjoint(_MACRO.findall(_declarations()))


@cache
def _global_names() -> set[str]:
    """Macros, and the words outside all brackets."""
    outside, depth = [], 0
    for part in re.split(r"([{}()])", _NOT_CODE.sub("", _declarations())):
        if part in ("{", "("):
            depth += 1
        elif part in ("}", ")"):
            depth = max(depth - 1, 0)  # It may close an `extern "C"`.
        elif not depth:
            outside.append(part)
    code = re.sub(r"<[^<>;]*>", " ", " ".join(outside))
    return {*_WORD.findall(code), *_MACRO.findall(_declarations())}
