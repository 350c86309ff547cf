"""Files as people save them give the clean file's result, or a line that names the cause."""

import json
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from samples import STORED, copied, edit, kerncheck
from support import cases

import kerncheck as kc
from kerncheck.cases.call import calls_of
from kerncheck.engine.replay import replay
from kerncheck.errors import UsageError
from kerncheck.integrations.onednn.benchdnn.batch import expand
from kerncheck.integrations.onednn.benchdnn.verbose import read_log
from kerncheck.runners.binding import OpSignature
from kerncheck.runners.python.loading import load
from kerncheck.runners.python.runner import PythonRunner
from kerncheck.runners.runner import CallOptions
from kerncheck.storage.bundle import Bundle
from kerncheck.storage.documents import DEEPEST
from kerncheck.suites.file import Suite

AWKWARD = "Zoë's 内核 (copy 2)"
MANIFEST, INDEX, STATUS = "finding/manifest.json", "lab/bundle.json", "lab/cases/abs_0000/status"

TEXTS = {
    "rows.mlir": """// Größe: 2x3
func.func @main(%x: tensor<1x2x3xf32>, %at: tensor<1x2xi32>) -> tensor<1x2x3xf32> {
  %y = tosa.gather %x, %at : (tensor<1x2x3xf32>, tensor<1x2xi32>) -> tensor<1x2x3xf32>
  return %y : tensor<1x2x3xf32>
}
""",
    "batch": "# Größe\n--dt=f32,\\\nbf16 --batch=shapes\n",
    "shapes": '2x3:3x4\n4x4:4x4_n"last"\n',
    "log": "onednn_verbose,v1,primitive,exec,cpu,matmul,ref:any,undef,src:f32::blocked:ab::f0 "
    "wei:f32::blocked:ab::f0 dst:f32::blocked:ba::f0,,,2x4:4x5,0.07\n",
    "saved_kernel.py": 'def kernel():\n    return """Größe\n"""\n',
}


def judged(folder):
    code, said = kerncheck("bundle", "judge", folder / "lab")
    return code, said.replace(str(folder), "")


def listed(folder):
    tasks = Suite.load(folder / "kerncheck.toml").tasks
    return [(it.name, it.spec, it.known_failure) for it in tasks]


READERS = {
    "kerncheck.toml": listed,
    "kernels.py": listed,
    "report.json": lambda it: kerncheck("merge", it / "report.json"),
    MANIFEST: lambda it: kerncheck("replay", it / "finding"),
    INDEX: judged,
    STATUS: judged,
    "rows.mlir": lambda it: kerncheck("tosa", "verify", it / "rows.mlir"),
    "batch": lambda it: expand([f"--batch={it / 'batch'}"]),
    "shapes": lambda it: expand([f"--batch={it / 'batch'}"]),
    "log": lambda it: read_log(it / "log"),
    "saved_kernel.py": lambda it: load(f"{it}/saved_kernel.py:kernel")(),
}
JSON = ["report.json", MANIFEST, INDEX]

WAYS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "marked": lambda text: text.encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "blank lines at the end": lambda text: f"{text}\n  \n".encode(),
}


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def samples(name):
    folder = copied(name)
    for file, text in TEXTS.items():
        (folder / file).write_bytes(text.encode())
    return folder


def saved_as(name, encode):
    folder = samples(AWKWARD)
    (folder / name).write_bytes(encode((folder / name).read_bytes().decode()))
    return folder


def refusal(name, folder):
    with pytest.raises(UsageError) as raised:
        READERS[name](folder)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", READERS)
def test_line_ends_marks_and_folder_names_change_nothing(name, way):
    assert READERS[name](saved_as(name, WAYS[way])) == READERS[name](samples("clean"))


@pytest.mark.parametrize("name", READERS)
def test_utf16_as_powershell_writes_it(name):
    folder = saved_as(name, lambda text: text.replace("\n", "\r\n").encode("utf-16"))
    if name in JSON:
        assert READERS[name](folder) == READERS[name](samples("clean"))
    elif name == STATUS:
        assert "expected a number, in UTF-8" in judged(folder)[1]
    else:
        assert "UTF-8" in (said := refusal(name, folder))
        assert Path(name).name in said


@pytest.mark.parametrize("name", ["kerncheck.toml", *JSON, "rows.mlir"])
def test_a_code_page_is_named_with_its_line(name):
    folder = saved_as(name, lambda text: f"\né{text}".encode("cp1252"))
    assert "byte 0xe9 on line 2" in refusal(name, folder)


@pytest.mark.parametrize("name", JSON)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: "", "it is empty"),
        (lambda text: text[:50], "it is not JSON"),
        (lambda text: text.replace('"version": 1', '"version": 9', 1), "version 9; this kerncheck"),
        (lambda text: "[" * 100_000, f"nested more than {DEEPEST} deep"),
        (lambda text: "[" * (DEEPEST + 1) + "]" * (DEEPEST + 1), "nested more than"),
    ],
)
def test_json_that_cannot_be_read(name, change, cause):
    said = refusal(name, saved_as(name, lambda text: change(text).encode()))
    assert cause in said
    assert name in said


@pytest.mark.parametrize("name", ["kerncheck.toml", *JSON, "rows.mlir", "batch"])
def test_a_huge_file_is_refused_unread(name):
    folder = samples("copy")
    os.truncate(folder / name, 1 << 32)
    assert any(it in refusal(name, folder) for it in ("larger than the limit", "is over 16 MiB"))


def test_sorted_keys_do_not_swap_the_outputs_of_a_finding():
    def kernel(src0, src1, index0, index1, out):
        out[0][:], out[1][:] = kc.ops.pto.partargmax.reference(src0, src1, index0, index1)

    op = kc.ops.pto.partargmax
    calls = calls_of(op, next(cases(op)), with_out=True)
    folder = replace(Bundle.load(STORED / "finding"), calls=calls).save(Path(), "pair")
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()), sort_keys=True))
    trial = replay(Bundle.load(folder), op, PythonRunner(kernel, CallOptions(OpSignature.of(op))))
    assert trial.outcome[0] == "passed"


def test_sorted_keys_in_an_offline_bundle_are_named_as_a_cause():
    folder = saved_as(INDEX, lambda text: json.dumps(json.loads(text), sort_keys=True).encode())
    assert "no keys reordered" in refusal(INDEX, folder)


def test_saving_a_finding_again_keeps_it_in_place_or_mends_it():
    bundle = Bundle.load(STORED / "finding")
    tensor = bundle.save(Path(), "abs") / "call0-x.bin"
    content = tensor.read_bytes()
    with tensor.open("rb") as held:  # As by another process, which is replaying it.
        bundle.save(Path(), "abs")
        assert os.path.samestat(os.fstat(held.fileno()), tensor.stat())
    tensor.write_bytes(b"spoilt")
    bundle.save(Path(), "abs")
    assert tensor.read_bytes() == content


CALLS = {MANIFEST: lambda it: it["calls"][0], INDEX: lambda it: it["cases"][0]["call"]}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("place", ["../{}", "a/../../{}", "{cwd}/{}", "\0{}"])
def test_a_bundle_cannot_name_a_file_outside_it(name, place):
    """A file of that last name is in the bundle too, and must not be taken in its place."""
    folder = copied()
    own = CALLS[name](json.loads((folder / name).read_text()))["operands"]["x"]["file"]
    named = place.format(own, cwd=Path.cwd())
    edit(folder / name, lambda it: CALLS[name](it)["operands"]["x"].update(file=named))
    assert f"names the file {named!r}; expected a file in the bundle" in refusal(name, folder)


@pytest.mark.parametrize(
    "link",
    [
        "finding/call0-x.bin",
        "lab/sent",
        "lab/sent/abs_0000-x.bin",
        "lab/cases",
        "lab/cases/abs_0000",
        *(f"lab/cases/abs_0000/{it}" for it in ("status", "log", "out.bin", "declined.txt")),
    ],
)
def test_a_bundle_cannot_link_to_a_file_outside_it(link):
    folder, outside = copied(), Path("outside").resolve()
    (folder / link).touch()
    (folder / link).rename(outside)
    (folder / link).symlink_to(outside)
    said = refusal(INDEX if link.startswith("lab") else MANIFEST, folder)
    assert link in said
    assert f"is a link to {outside}" in said


@pytest.mark.parametrize("name", CALLS)
def test_a_link_to_a_whole_bundle_is_followed(name):
    Path("link").mkdir()
    for bundle in ("finding", "lab"):
        Path("link", bundle).symlink_to(STORED / bundle)
    assert READERS[name](Path("link")) == READERS[name](STORED)


def altered(content):
    """Copies that differ in one value."""
    yield from (None, -1, 1 << 70, "?", [], ["?"], [0, 1 << 70], [1] * 70, {}, {"?": "?"})
    if isinstance(content, dict):
        for key, value in content.items():
            yield from ({**content, key: it} for it in altered(value))
    elif isinstance(content, list) and content:
        yield from ([*content[:-1], it] for it in altered(content[-1]))


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", CALLS)
def test_no_edited_value_gives_a_traceback_or_a_pass(name):
    folder = copied()
    for content in altered(json.loads((folder / name).read_text())):
        (folder / name).write_text(json.dumps(content))
        with suppress(UsageError):
            assert READERS[name](folder)[0] in (1, 3), content


ARRAYS = {
    "fortran": np.asfortranarray,
    "big-endian": lambda it: it.astype(it.dtype.newbyteorder(">")),
    "both": lambda it: np.asfortranarray(it.astype(it.dtype.newbyteorder(">"))),
}
VALUES = np.arange(6).reshape(2, 3) - 4


@pytest.mark.parametrize("way", ARRAYS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4"])
def test_compare_takes_any_order_of_axes_and_bytes(way, dtype):
    right = VALUES.astype(dtype)
    for name, array in {"right": right, "wrong": right + (right == -3)}.items():
        np.save(name, array)
        np.save(f"{AWKWARD} {name}", ARRAYS[way](array))
    for name, code in {"right": 0, "wrong": 1}.items():
        clean = kerncheck("compare", f"{name}.npy", "right.npy")
        assert clean[0] == code
        assert kerncheck("compare", f"{AWKWARD} {name}.npy", "right.npy") == clean
        assert kerncheck("compare", f"{name}.npy", f"{AWKWARD} right.npy") == clean


@pytest.mark.parametrize("way", ARRAYS)
def test_tosa_run_takes_any_order_of_axes_and_bytes(way):
    folder = samples(AWKWARD)
    table, inputs = VALUES[None].astype("f4"), [folder / "x.npy", folder / "at.npy"]
    for file, array in zip(inputs, [table, np.int32([[1, 0]])], strict=True):
        np.save(file, ARRAYS[way](array))
    kerncheck("tosa", "run", folder / "rows.mlir", "--input", *inputs, "--output", folder)
    np.testing.assert_array_equal(np.load(folder / "output_0.npy"), table[:, ::-1], strict=True)
