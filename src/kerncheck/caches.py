"""Where kerncheck keeps what it has compiled."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def cache_folder(root: str | None = None) -> Path:
    """In `root` if that is given, and otherwise in the user's cache."""
    root = root or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(root), "kerncheck").absolute()  # noqa: PTH111 (it never raises)


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """A file starts with the digest of the rest, since LLVM would abort on damaged code."""
    path = cache_folder(os.environ.get("NUMBA_CACHE_DIR")) / name
    with suppress(OSError):
        content = path.read_bytes()
        if content[:32] == hashlib.sha256(content[32:]).digest():
            return content[32:]
    made = make()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(made).digest() + made)
        Path(file.name).replace(path)
    return made
