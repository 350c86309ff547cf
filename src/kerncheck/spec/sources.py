"""The files of a check that can be told from its options."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from kerncheck.runners.python.loading import is_file
from kerncheck.spec.check_spec import CheckSpec
from kerncheck.spec.oracles import TosaFunction
from kerncheck.storage.commands import COMMANDS, named_paths


def named_files(spec: CheckSpec, folder: Path) -> set[Path]:
    """Not all need exist: a build has yet to write some, and others are only words of a command."""
    files = set()
    keys = "kernel", "op", "reference", "example", "make_inputs"
    for place in filter(None, map(spec.__getitem__, keys)):
        if source := place.rpartition(":")[0]:
            files |= {folder / source} if is_file(source) else {*_files_of_module(source, folder)}
    files |= {folder / name for name in named_paths_of(spec).values()}
    commands = (one[key] for one in spec.builds for key in COMMANDS)
    return files.union(*(named_paths(it, folder) for it in commands if it))


def named_paths_of(spec: CheckSpec) -> dict[str, str]:
    """The options that are plain paths."""
    paths = {key: spec[key] for key in ("kernelbench", *spec.kernel.PATHS) if spec[key]}
    return paths | ({"mlir": spec.oracle.file} if isinstance(spec.oracle, TosaFunction) else {})


def _files_of_module(name: str, folder: Path) -> Iterator[Path]:
    """Wherever an import could find it. Looking up a top-level name imports nothing."""
    top, *inner = name.split(".")
    homes = [Path(it, top).resolve() for it in (str(folder), *sys.path)]
    with suppress(ImportError, ValueError):
        homes += map(Path, getattr(find_spec(top), "submodule_search_locations", None) or ())
    for stem in (home.joinpath(*inner) for home in homes):
        yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))
