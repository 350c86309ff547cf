"""Bundles that are made here, run elsewhere and judged on their return."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

import kerncheck as kc
from kerncheck.cli import app
from kerncheck.errors import UsageError

HARNESS = Path(__file__).parents[3] / "examples/board/index_select.c"
SMALL = ["--op", "index_select", "--dtype", "f32", "--rank", "2", "--effort", "0.1"]
FAULTS = {
    "none": ("", ""),
    "first 64": ("i < out->count;", "i < out->count && i < 64 * out->shape[1];"),
    "packed": ("kc_element(x, at),", "kc_element(packed(x), at),"),
}
PACKED = """
static kc_tensor *packed(kc_tensor *x) {
    static kc_tensor copy;
    copy = *x, copy.strides[1] = 1;
    return x->strides[1] == 2 ? &copy : x;
}
int main("""


def bundle(*arguments):
    return CliRunner().invoke(app, ["bundle", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offline") / "fresh"
    assert (
        bundle("create", folder, *SMALL, "--dim", "all=..5", "--layouts", "stepped").exit_code == 0
    )
    return folder


@pytest.fixture(scope="module")
def harness(fresh):
    return compiled(fresh, "none", fresh.parent / "harness")


@pytest.fixture
def lab(fresh):
    """In another place than it was made, whose name a shell must not read."""
    return shutil.copytree(fresh, Path("the lab; $(false) *"))


def compiled(folder, fault, program):
    """With the header that travels in the bundle."""
    source = HARNESS.read_text().replace(*FAULTS[fault])
    source = source.replace("int main(", PACKED) if fault == "packed" else source
    command = ["gcc", "-I", folder, "-o", program, "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return program


def run(folder, *command):
    script = ["sh", folder / "run.sh", *command]
    return subprocess.run(script, capture_output=True, text=True, timeout=60, check=False)


def judge(folder, *options):
    code = bundle("judge", folder, "--json", "report.json", *options).exit_code
    return code, json.loads(Path("report.json").read_text())


def first_case(folder):
    """That the harness takes, and that has something to get wrong."""
    entries = json.loads((folder / "bundle.json").read_text())["cases"]
    fits = (it for it in entries if it["index_format"] == "i64" and 0 not in it["sizes"].values())
    return folder / "cases" / next(fits)["name"]


def contents(folder):
    return {it.relative_to(folder): it.read_bytes() for it in folder.rglob("*") if it.is_file()}


def test_a_right_kernel_passes_for_what_it_takes(lab, harness):
    shutil.copy(harness, "kernel")
    assert run(lab, "./kernel").returncode == 0
    code, report = judge(lab)
    assert (code, report["verdict"]) == (0, "pass")
    assert "i64 indices" in report["domain"]
    counts = report["counts"]
    assert counts["passed"] + counts["declined"] == len(list((lab / "cases").iterdir()))


def test_the_same_options_give_the_same_bundle(fresh):
    Path("again").mkdir()
    bundle("create", "again", *SMALL, "--dim", "all=..5", "--layouts", "stepped")
    assert contents(Path("again")) == contents(fresh)


def test_a_fault_of_layout_is_explained(lab):
    run(lab, compiled(lab, "packed", "./kernel"))
    code, report = judge(lab)
    (finding,) = report["findings"]
    assert (code, finding["when"]) == (1, "x is stepped")
    assert "x is read with a last stride of 1" in finding["cause"]
    assert Path(finding["smallest"].partition(", in ")[2]).is_dir()


def test_a_fault_of_size_is_explained():
    lab = Path("lab")
    bundle("create", lab, *SMALL, "--layouts", "contiguous", "--attr", "dim=0", "--megabytes", 3)
    run(lab, compiled(lab, "first 64", "./kernel"))
    code, report = judge(lab)
    (finding,) = report["findings"]
    assert (code, finding["kind"]) == (1, "unwritten")
    assert (finding["when"], finding["cause"]) == ("K > 63", "")
    assert any("no room" in note for note in report["notes"])


@pytest.mark.parametrize(
    ("damage", "code", "told"),
    [
        ("rm status", 3, "never run"),
        ('rm -r "$PWD"', 3, "did not come back"),
        ("echo started >status", 3, "started, and never ended"),
        (": >status", 3, "expected a number"),
        ("rm out.bin", 1, "leaves no file out.bin"),
        ("echo 139 >status", 1, "is killed by signal 11"),
        ("echo 124 >status", 1, "runs out of time"),
        ("echo 3 >status; echo no device >log", 1, "exits 3: no device"),
    ],
)
def test_one_lost_case_is_never_a_pass(lab, harness, damage, code, told):
    run(lab, harness)
    subprocess.run(["sh", "-c", damage], cwd=first_case(lab), check=True)
    judged = bundle("judge", lab)
    assert judged.exit_code == code
    assert told in judged.output


def test_the_script_runs_no_case_twice(lab, harness):
    run(lab, harness)
    (first_case(lab) / "status").unlink()
    assert run(lab, harness).stdout.startswith("ran 1 cases")


def test_a_misspelt_command_spoils_no_case(lab):
    assert run(lab, "./no-such-kernel").returncode == 2
    assert not list(lab.glob("cases/*/status"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it.update(version=2), "has version 2; this kerncheck reads 1"),
        (lambda it: it.update(op="own.py:op"), "unknown operator"),
        (lambda it: it["options"].update(colour=1), "cannot read the options"),
        (lambda it: it["cases"][-1]["call"]["attrs"].update(dim=7), "has changed"),
        (lambda it: it["cases"][0].update(sizes={}), "has changed"),
        (lambda it: it["cases"][0].update(name="../x"), "cannot read"),
    ],
)
def test_an_index_that_does_not_fit_is_refused(fresh, change, message):
    index = json.loads((fresh / "bundle.json").read_text())
    change(index)
    Path("bundle.json").write_text(json.dumps(index))
    shutil.copytree(fresh / "sent", "sent")
    with pytest.raises(UsageError, match=message):
        bundle("judge", ".")


def test_a_bundle_outlives_the_values_and_forms_that_it_was_planned_from(lab, harness, monkeypatch):
    run(lab, harness)
    before = judge(lab)
    monkeypatch.setattr("kerncheck.cases.call.drawn_arguments", None)
    monkeypatch.setitem(vars(kc.ops.index_select), "forms", kc.ops.index_select.forms[::-1])
    assert before[0] == 0
    assert judge(lab)[1]["counts"] == before[1]["counts"]


def test_damaged_inputs_are_not_blamed_on_the_kernel(lab, harness):
    run(lab, harness)
    sent = lab / "sent" / f"{first_case(lab).name}-x.bin"
    sent.write_bytes(bytes(byte ^ 1 for byte in sent.read_bytes()))
    with pytest.raises(UsageError, match="has changed"):
        judge(lab)


def test_results_are_never_overwritten(fresh):
    with pytest.raises(UsageError, match="expected a new or empty folder"):
        bundle("create", fresh, *SMALL)


def test_a_bundle_of_nothing_is_an_error():
    with pytest.raises(UsageError, match="no case of index_select"):
        bundle("create", "lab", *SMALL, "--megabytes", "0")


def test_an_operator_of_ones_own_is_named_again_and_a_time_limit_is_the_users():
    Path("own.py").write_text(
        "import kerncheck as kc\n"
        "@kc.operator({'x': 'N'}, accuracy=kc.Exact(), formats=['f32'])\n"
        "def negate(x):\n"
        "    return -x\n"
    )
    made = bundle("create", "lab", "--op", "own.py:negate", "--dim", "N=4", "--layouts", "offset")
    assert "bundle judge lab --op own.py:negate" in made.output
    run(Path("lab"), "timeout", "0.01", "sh", "-c", "exec sleep 5")
    code, report = judge("lab", "--op", "own.py:negate")
    assert (code, [it["kind"] for it in report["findings"]]) == (1, ["timeout"])
    with pytest.raises(UsageError, match="the operator is abs; expected negate"):
        bundle("judge", "lab", "--op", "abs")
