"""Writes a report to files, each whole or not at all, and never over an input."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path

from kerncheck.errors import UsageError, unknown
from kerncheck.reports.formats import FORMATS
from kerncheck.reports.text import Reportable
from kerncheck.storage.atomic import atomic_file, leads_elsewhere
from kerncheck.storage.digests import is_source

NEVER_REPORTS = {".so", ".toml", ".npy", ".npz", ".safetensors", ".pt", ".pth", ".bin"}
"""Besides source files, those that a check may load though no option names them."""


@dataclass(frozen=True)
class Outputs:
    """Where a report goes in each format. The paths are validated before the check runs."""

    asked: Mapping[str, Path]

    @classmethod
    def of(cls, paths: Mapping[str, str | PathLike[str] | None]) -> "Outputs":
        if others := sorted(paths.keys() - FORMATS.keys()):
            raise unknown("format of a report", others[0], FORMATS)
        return cls({format: Path(path) for format, path in paths.items() if path is not None})

    def __post_init__(self) -> None:
        require_writable(self.paths)

    @property
    def paths(self) -> list[Path]:
        return list(self.asked.values())

    def numbered(self, number: int) -> "Outputs":
        return Outputs({k: it.with_stem(f"{it.stem}-{number}") for k, it in self.asked.items()})

    def write(self, report: Reportable) -> None:
        from kerncheck.reports.summary import Summary  # It loads NumPy.

        def content(format: str) -> bytes:
            if format == "json":
                return as_json(report.to_dict())
            text: str = import_module(f"kerncheck.reports.{format}").render(Summary.of(report))
            return text.encode(errors="backslashreplace")

        for path in self.paths:
            _discard(path)
        for format, path in self.asked.items():
            write_whole(path, content(format))


def claim(reports: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Refuses to write over an input. Removes older reports, which an error would leave behind."""
    require_writable(reports)
    require_apart(reports, inputs)
    for path in reports:
        _discard(path)


def require_apart(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    if identities := {_identity(it): it for it in outputs}:
        for source in inputs:
            if path := identities.get(_identity(source)):
                raise UsageError(
                    f"cannot write {path}: {source} is an input; expected another file"
                )


def require_writable(reports: Sequence[Path]) -> None:
    identities = list(map(_identity, reports))
    for path, identity in zip(reports, identities, strict=True):
        existing = next(folder for folder in path.absolute().parents if folder.exists())
        changed = path if leads_elsewhere(path) and path.exists() else existing
        if path.is_dir() or not existing.is_dir() or not os.access(changed, os.W_OK):
            raise UsageError(
                f"cannot write {path}; expected a file in a folder that can be written"
            )
        if identities.count(identity) > 1:
            raise UsageError(f"two reports are to be written to {path}; expected a file each")
        target = Path(os.path.realpath(path))
        if target.is_file() and (is_source(target) or target.suffix in NEVER_REPORTS):
            raise UsageError(
                f"cannot write {path}: {target} may be an input; expected another file"
            )


def as_json(content: object) -> bytes:
    import msgspec

    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"


def write_whole(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as temporary:
            temporary.write_bytes(content)
    except OSError as error:
        with suppress(OSError):
            _discard(path)
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _discard(path: Path) -> None:
    if path.is_file() and not _is_stream(path):
        if path.is_symlink():
            os.truncate(path, 0)
        else:
            path.unlink()


def _identity(path: Path) -> object:
    """The same for every link to a file and every spelling of its path, even if it is yet to be."""
    if _is_stream(path):
        return path
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _is_stream(path: Path) -> bool:
    """As /dev/stdout is, even when the shell has sent it to a file."""
    return str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
