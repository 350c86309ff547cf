"""Files and folders that appear whole or not at all."""

import filecmp
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` unless the block raises."""
    if leads_elsewhere(path):
        yield path
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()


def leads_elsewhere(path: Path) -> bool:
    """A link, a pipe or a device, such as /dev/stdout, is written through and never replaced."""
    return path.is_symlink() or path.is_fifo() or path.is_char_device()


@contextmanager
def atomic_folder(parent: Path) -> Iterator[Path]:
    """Yields an empty folder that the block may rename into `parent`. Otherwise it is removed."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=parent) as scratch:
        partial = Path(scratch, "bundle")
        partial.mkdir()
        yield partial


def save_folder(parent: Path, stem: str, files: Mapping[str, bytes]) -> Path:
    """Writes a folder that is named after its contents, and returns its path."""
    digest = hashlib.sha256(b"".join(files.values())).hexdigest()
    folder = parent / f"{stem}-{digest[:8]}"
    with atomic_folder(parent) as partial:
        for name, content in files.items():
            (partial / name).write_bytes(content)
        try:
            partial.rename(folder)
        except OSError:  # It was saved before, perhaps by another process a moment ago.
            same, _, _ = filecmp.cmpfiles(partial, folder, files, shallow=False)
            if len(same) < len(files):
                shutil.rmtree(folder, ignore_errors=True)
                partial.rename(folder)
    return folder
