"""A failing call on disk: a manifest, and each tensor as a raw little-endian file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from kerncheck.cases.call import Call
from kerncheck.errors import UsageError
from kerncheck.formats import FORMATS
from kerncheck.numerics.accuracy import Probe
from kerncheck.ops.base.op import Op
from kerncheck.storage.atomic import save_folder
from kerncheck.storage.calls import StoredCall
from kerncheck.storage.commands import without_values
from kerncheck.storage.documents import Versioned, read_versioned

VERSION = 2
MANIFEST = "manifest.json"
MANIFEST_MEBIBYTES = 1


@dataclass(frozen=True)
class Reference:
    """How to derive the operator again."""

    source: str | None
    inputs: dict[str, str]
    sizes: dict[str, int]
    formats: list[str]
    shares_state: bool = False
    is_kernelbench: bool = False
    is_full_size: bool = False


@dataclass(frozen=True)
class Subject:
    """What was checked, how, and what was found."""

    op: str
    kernel: str | None
    arrays: Literal["numpy", "torch"]
    precision: str
    fixed_attrs: list[str]
    probe: Probe | None
    kind: str
    summary: str
    reference: Reference | None = None
    backward: bool = False
    launch: dict[str, str] = field(default_factory=dict)
    """The options that say how to call the kernel: its target, or those of another language."""
    slack: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest(Versioned):
    subject: Subject
    calls: list[StoredCall]
    shared: tuple[tuple[str, ...], ...] = ()
    """The groups of the last call's operands that are views of one buffer."""


@dataclass(frozen=True)
class Bundle:
    subject: Subject
    calls: Sequence[Call]

    def save(self, parent: Path, stem: str) -> Path:
        files: dict[str, bytes] = {}
        stored = [StoredCall.of(call, f"call{n}", files) for n, call in enumerate(self.calls)]
        subject = replace(self.subject, launch=without_values(self.subject.launch))
        manifest = asdict(Manifest(VERSION, subject, stored, self.calls[-1].shared))
        files[MANIFEST] = f"{json.dumps(manifest, indent=2)}\n".encode()
        return save_folder(parent, stem, files)

    @classmethod
    def load(cls, path: Path) -> "Bundle":
        file = path if path.is_file() else path / MANIFEST
        if not file.is_file():
            raise UsageError(f"{path} is not a bundle; expected a folder that holds {MANIFEST}")
        manifest = read_versioned(file, Manifest, VERSION, MANIFEST_MEBIBYTES)
        if not manifest.calls:
            raise UsageError(f"cannot read {file}: it lists no calls")
        if stray := set(manifest.subject.fixed_attrs) - manifest.calls[-1].attrs.keys():
            name = min(stray)
            raise UsageError(f"cannot read {file}: fixed_attrs has {name!r}, which its call lacks")
        *earlier, last = (call.restore(file.parent) for call in manifest.calls)
        for names in manifest.shared:
            own = [it for name in names if (it := last.operands.get(name))]
            if len(own) < len(names) or len({FORMATS[it.format].dtype.itemsize for it in own}) != 1:
                expected = "expected operands of its call, with elements of one size"
                raise UsageError(f"cannot read {file}: shared has {list(names)}; {expected}")
        return cls(manifest.subject, [*earlier, replace(last, shared=manifest.shared)])

    def calls_of(self, op: Op) -> list[Call]:
        """The calls, with outputs in the operator's order. A JSON formatter may have sorted
        them."""
        places = {f"out.{name}": at for at, name in enumerate(op.outputs, 1)}

        def ordered(call: Call) -> Call:
            names = sorted(call.operands, key=lambda name: places.get(name, 0))
            return replace(call, operands={name: call.operands[name] for name in names})

        return list(map(ordered, self.calls))
