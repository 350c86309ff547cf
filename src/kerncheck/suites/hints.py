"""What the author of a mistake in a suite file probably meant."""

import json
import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from kerncheck.reports.formats import FORMATS
from kerncheck.spec.check_spec import OPTIONS
from kerncheck.storage.commands import COMMANDS

EACH_CHECK = "a table for each check, [checks.NAME]"

EXPECTED = {
    "version": "1",
    "bundles": 'a folder, such as "findings"',
    "defaults": "one table, [defaults]",
    "checks": EACH_CHECK,
    **{name: option.expected for name, (option, _) in OPTIONS.items() if option.toml},
}

_INSTEAD = {
    "atol rtol tolerance ulps": "kerncheck derives its tolerances; remove it, or declare precision",
    "xfail reason expected_failure": 'write known_failure = "why it fails"',
    "file path function func fn": 'write kernel = "FILE.py:FUNCTION"',
    "shape shapes size sizes": 'kerncheck chooses shapes; narrow them with dims = { N = "1..64" }',
    "name": "a check has the name of its table, [checks.NAME]",
    "description comment": "write a comment, after #",
    "skip enabled disabled": "leave a check out with -k 'not NAME', or give it a known_failure",
    f"jobs shard dask resume {' '.join(FORMATS)}": "give it on the command line, as --{key}",
}
_SYNONYMS = {"ref": "reference", "host": "ssh", "operator": "op", "formats": "dtypes"}

# Each is looked for in the parser's error, followed by the faulty line. The first one wins.
_SYNTAX = {
    r"(twice|overwrite).*\n": "it is given twice; rename or remove one",
    r"[\u2018\u2019\u201c\u201d\xa0]": "retype its quotes and spaces as plain ones",
    r"\n```": "remove the code fence",
    r"\n.*\\": "write paths with /",
    r"\n\[": 'expected such as [checks.softmax], or [checks."a name with spaces"]',
    r"\n.*=\s*(True|False)\b": "write true and false in lower case",
    r"\n.*\{[^}]*\Z": "keep { ... } on one line",
    r"": "expected KEY = VALUE, with text in quotes",
}


def dotted(*keys: str) -> str:
    """As TOML spells a path of keys."""
    return ".".join(
        key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)
        for key in keys
    )


def for_syntax(error: str, text: str) -> str:
    """Shows the line, since the parser names no key."""
    lines, at = text.rstrip().split("\n"), re.search(r"at line (\d+)", error)
    line = lines[min(int(at[1]), len(lines)) - 1 if at else -1].strip(" \t")[:1000]
    fix = next(fix for sign, fix in _SYNTAX.items() if re.search(sign, f"{error}\n{line}"))
    line = re.sub(rf"(\b(?:{'|'.join(COMMANDS)})\s*=).*", r"\1 ...", line)  # It may hold a secret.
    return f"{error}, in {line!r:.80}; {fix}"


def for_key(keys: Sequence[str], value: object, known: Collection[str]) -> str:
    """The last of `keys` is not among those that its table may have."""
    key = keys[-1]
    if (inner := _path_to_check(value)) is not None:
        name = [*keys[1:], *inner] or [key]
        return f"a check's table is written [checks.{dotted('.'.join(name))}]"
    for keys_alike, hint in _INSTEAD.items():
        if key in keys_alike.split():
            return hint.replace("{key}", key)
    if key[:1].isupper() and len(key) <= 2:
        return f"limit a dimension with dims = {{ {key} = ... }}"
    if near := get_close_matches(_SYNONYMS.get(key, key).lower(), known, n=1, cutoff=0.7):
        return f"did you mean {near[0]!r}?"
    return f"expected one of: {', '.join(known)}"


def _path_to_check(value: object) -> list[str] | None:
    if not isinstance(value, dict):
        return None
    if any(isinstance(value.get(key), str) for key in ("kernel", "command")):
        return []
    for key, inner in value.items():
        if (rest := _path_to_check(inner)) is not None:
            return [key, *rest]
    return None
