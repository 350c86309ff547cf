"""Where kerncheck keeps what it has compiled."""

import os
from pathlib import Path


def cache_folder(root: str | None = None) -> Path:
    """In `root` if that is given, and otherwise in the user's cache."""
    root = root or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(root), "kerncheck").absolute()  # noqa: PTH111 (it never raises)
