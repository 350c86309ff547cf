"""PTO's layout, on a stand-in for a board that is written in C."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from kerncheck.cli import app
from kerncheck.errors import UsageError

SOURCE = Path(__file__).parents[3] / "examples/pto/board.c"
PARTARG = "src0,src1,index0,index1,out.value,out.index"
KERNELS = {
    "abs": ("pto.tabs", "src,out"),
    "quant": ("pto.tquant", "src,scale,out"),
    "quant_asym": ("pto.tquant", "src,scale,offset,out"),
    "mgather": ("pto.mgather", "table,index,out"),
    "mscatter": ("pto.mscatter", "src,index,out=table"),
    "partargmax": ("pto.partargmax", PARTARG),
    "partargmin": ("pto.partargmin", PARTARG),
}
TILE = ["--dim", "all=32"]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    program = tmp_path_factory.mktemp("pto") / "board"
    subprocess.run(["gcc", "-O1", "-Wall", "-Werror", "-o", program, SOURCE, "-lm"], check=True)
    return program


def bundle(*arguments):
    return CliRunner().invoke(app, ["bundle", *arguments], catch_exceptions=False)


def create(kernel, *options):
    op, order = KERNELS[kernel]
    fixed = ["--dtype", "f32", "--effort", "0.1", "--megabytes", "1"]
    assert bundle("create", "lab", "--op", op, "--pto", order, *fixed, *options).exit_code == 0
    return sorted(Path("lab/cases").iterdir())


def run(*command):
    subprocess.run(["sh", "lab/run.sh", *command], check=True, timeout=60)


def judge():
    """The exit code, the report, and the rows of the table by case."""
    code = bundle("judge", "lab", "--json", "report.json", "--tsv", "results.tsv").exit_code
    head, *rows = (line.split("\t") for line in Path("results.tsv").read_text().splitlines())
    assert head == ["testcase", "status", "stage", "info"]
    return code, json.loads(Path("report.json").read_text()), {it[0]: it[1:] for it in rows}


@pytest.mark.sample(2)
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_right_kernel_passes(board, kernel):
    folders = create(kernel)
    run(board, kernel)
    code, report, rows = judge()
    assert (code, report["counts"]["passed"]) == (0, len(folders))
    assert rows == {folder.name: ["OK", "run", "-"] for folder in folders}


@pytest.mark.parametrize(
    ("kernel", "fault", "told"),
    [
        ("abs", "no-tail", "unwritten output when N is not a multiple of 8"),
        ("quant", "ties-away", "wrong values when the case has ties"),
        ("quant_asym", "first-offset", "each row takes the offset of the first row"),
        ("mgather", "narrow-index", "wrong values when T > 25"),
        ("mscatter", "first-wins", "wrong values when an index repeats"),
        ("mscatter", "clears-table", "entries that no index names are zeroed"),
        ("partargmax", "ties-src1", "the kernel follows ties='src1'"),
    ],
)
def test_a_planted_fault_is_one_finding(board, kernel, fault, told):
    create(kernel)
    run(board, kernel, fault)
    code, report, rows = judge()
    (finding,) = report["findings"]
    assert code == 1
    assert told in finding["summary"]
    assert [row[0] for row in rows.values()].count("FAIL") == finding["count"]


def test_a_convention_can_be_declared(board):
    create("partargmin", *TILE, "--attr", "ties=src1")
    run(board, "partargmin", "ties-src1")
    assert judge()[0] == 0


def test_the_files_are_those_that_ptos_scripts_read(board):
    folder = create("mscatter", *TILE)[0]
    src, table, golden = (
        np.fromfile(folder / f"{name}.bin", "<f4").reshape(32, 32)
        for name in ("v1", "v3", "golden_v3")
    )
    for row, place in enumerate(np.fromfile(folder / "v2.bin", "<i4")):
        table[place] = src[row]
    assert table.tobytes() == golden.tobytes()
    assert (folder / "outputs.txt").read_text() == "v3\n"
    run(board, "mscatter")
    assert (folder / "v3.bin").read_bytes() == golden.tobytes()


def test_goldens_that_the_device_wrote_are_not_believed(board):
    folders = create("quant_asym", *TILE)
    run(board, "quant_asym", "first-offset")
    for folder in folders:
        (folder / "golden_v4.bin").write_bytes((folder / "v4.bin").read_bytes())
    assert judge()[0] == 1


@pytest.mark.parametrize(
    ("damage", "kind"),
    [
        ("rm v2.bin", "unwritten"),
        ("echo >>v2.bin", "wrong-shape"),
        ("echo >>v1.bin", "input-modified"),
    ],
)
def test_damaged_files_fail(board, damage, kind):
    folder = create("abs", *TILE)[0]
    run(board, "abs")
    subprocess.run(["sh", "-c", damage], cwd=folder, check=True)
    code, report, rows = judge()
    assert (code, [it["kind"] for it in report["findings"]]) == (1, [kind])
    assert rows[folder.name][0] == "FAIL"


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_that_does_nothing_fails(kernel):
    create(kernel, *TILE)
    run("true")
    code, report, _ = judge()
    assert code == 1
    assert report["counts"]["passed"] == 0


def test_a_case_that_never_ran_fails_in_the_table():
    create("abs", *TILE)
    code, _, rows = judge()
    assert code == 3
    assert {tuple(row) for row in rows.values()} == {("FAIL", "run", "never run")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pto", "src,scale"], "has out 0 times; expected it once"),
        (["--pto", "src,src,scale,out"], "has src 2 times"),
        (["--pto", "src,scales,out"], "did you mean 'scale'"),
        (["--pto", "scale,out=source"], "unknown input of pto.tquant 'source'"),
        (["--pto", "scale,out=src"], "as they share a file"),
        (["--pto", "src,scale,out", "--layouts", "padded"], "always contiguous"),
    ],
)
def test_a_wrong_order_is_refused_and_leaves_nothing(options, message):
    with pytest.raises(UsageError, match=message):
        bundle("create", "lab", "--op", "pto.tquant", *TILE, *options)
    assert not list(Path().iterdir())
