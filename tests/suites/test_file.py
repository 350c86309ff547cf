"""A mistake in a suite file names its key and suggests the fix."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import kerncheck

from kerncheck.errors import UsageError
from kerncheck.suites.file import KEYS, Suite
from kerncheck.suites.hints import dotted

KERNEL, OP = 'kernel = "k.py:good"\n', 'op = "abs"\n'
BODY = KERNEL + OP
CHECK = f"[checks.a]\n{BODY}"


@pytest.fixture(autouse=True)
def kernel_file(in_empty_folder):
    Path("k.py").write_text("import numpy as np\n\ndef good(x):\n    return np.abs(x)\n")


def load(text):
    Path("suite.toml").write_text(text, encoding="utf-8")
    return Suite.load(Path("suite.toml"))


def refusal(text):
    with pytest.raises(UsageError) as raised:
        load(text)
    assert str(raised.value).startswith("suite.toml: ")
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("text", "place", "fix"),
    [
        ("", "no checks", "[checks.NAME]"),
        (BODY, "kernel is outside", "move it under [checks.NAME]"),
        (f"seed = 1\n{CHECK}", "seed is outside", "[defaults] or [checks.NAME]"),
        (f"{CHECK}version = 1", "checks.a.version", "to the top of the file"),
        (f"version = 2\nnew = 1\n{CHECK}", "version 2", "this kerncheck reads 1"),
        (f"[[checks]]\n{BODY}", "[[checks]] has double brackets", "[checks.NAME]"),
        (f"[[checks.a]]\n{BODY}", "[[checks.a]] has double brackets", "[checks.NAME]"),
        (f"[checks]\n{BODY}", "checks.kernel", "[checks.NAME]"),
        (f"[check.x]\n{BODY}", "key check;", "[checks.x]"),
        (f"[softmax]\n{BODY}", "key softmax;", "[checks.softmax]"),
        (f"[checks.tosa.gather]\n{BODY}", "checks.tosa.gather", '[checks."tosa.gather"]'),
        (f"[checks.a.b.c]\n{BODY}", "checks.a.b", '[checks."a.b.c"]'),
        (f'[checks.""]\n{BODY}', 'checks.""', "[checks.NAME]"),
        (f"[default]\nseed = 1\n{CHECK}", "key default;", "did you mean 'defaults'"),
        (f"[defaults]\n{BODY}[checks.a]", "defaults.kernel", "move it to [checks.NAME]"),
        (f'[defaults]\n{OP}mlir = "f"\n{CHECK}', "defaults has op and mlir", "one of them"),
        (f'[defaults]\ndtypes = "f17"\n{CHECK}', "defaults.dtypes, for checks.a", "'f16'"),
        (f"[checks.a]\n{OP}", "checks.a", "expected kernel as FILE.py:FUNC"),
        (f"[checks.a]\n{KERNEL}", "checks.a", "one of op, reference"),
        (CHECK * 2, "'[checks.a]'", "rename or remove one"),
        (f"[checks.my check]\n{BODY}", "[checks.my check]", '[checks."a name with spaces"]'),
        (f"```toml\n{CHECK}```", "line 1", "remove the code fence"),
    ],
)
def test_a_mistake_in_the_tables(text, place, fix):
    assert place in (said := refusal(text))
    assert fix in said


LINES = {
    # Not TOML.
    "dtypes = [f16]": "with text in quotes",
    "dtypes: 'f16'": "KEY = VALUE",
    "dtypes = “f16”": "retype its quotes",
    "strict = True": "lower case",
    'reference = "sub\\k.py:good"': "write paths with /",
    # Not a key.
    'dtype = "f16"': "did you mean 'dtypes'?",
    'known-failure = "why"': "did you mean 'known_failure'?",
    'ref = "k.py:good"': "did you mean 'reference'?",
    "xfail = true": 'known_failure = "why it fails"',
    "atol = 1e-3": "derives its tolerances",
    "shapes = [3, 4]": "dims = {",
    "N = 64": "dims = { N = ... }",
    'function = "good"': 'kernel = "FILE.py:FUNCTION"',
    "jobs = 2": "--jobs",
    "skip = true": "-k 'not NAME'",
    "colour = 1": "expected one of: kernel, target, op",
    # Not of its type.
    "known_failure = true": "the reason why it fails",
    'known_failure = " "': "the reason why it fails",
    'strict = "true"': "without quotes",
    'timeout = "30s"': "a number of seconds",
    'dims = "N=3"': "{ N = 64,",
    "inputs = { x = [3, 4] }": "expected names or sizes, as 'M N 1'",
    # Not one of its values.
    'dtypes = ["f17"]': "did you mean 'f16'?",
    'layouts = "contigous"': "did you mean 'contiguous'?",
    'precision = "tf23"': "did you mean 'tf32'?",
    'effort = "fast"': "quick, normal, thorough",
    'device = "gpu"': "expected cpu, cuda",
    "ranks = 9": "expected some of 1, 2",
    "dims = { Q = 3 }": "expected one of: M, N",
    'dims = { N = "1-5" }': "a range (1..4096",
    'inputs = { y = "N" }': "expected one of: x",
    "timeout = 0": "a positive number",
    'ssh = "board"': "expected command with it",
    'signature = "good"': "'void (const float *x",
    'example = "k.py"': "FILE.py:FUNCTION",
}


@pytest.mark.parametrize("line", LINES)
def test_a_mistake_in_a_line(line):
    assert line.split()[0] in (said := refusal(f"{CHECK}{line}\n"))
    assert LINES[line] in said


@pytest.mark.parametrize(
    ("key", "value", "fix"),
    [
        ("kernel", "k.py", "FILE.py:FUNCTION"),
        ("kernel", "k.py::good", "FILE.py:FUNCTION"),
        ("kernel", "k.py:good()", "FILE.py:FUNCTION"),
        ("kernel", "k.py:god", "did you mean 'good'?"),
        ("kernel", "k.py:abs", "expected one of: good"),
        ("kernel", "kk.py:good", "did you mean 'k.py'?"),
        ("kernel", "src/k.py:good", "a path from the suite file's folder"),
        ("kernel", "src\\new.py:good", "write paths with /"),
        pytest.param("kernel", f"{'k' * 300}.py:good", "there is no file", id="overlong"),
        ("op", "sofmax", "did you mean 'softmax'?"),
        ("op", "torch.abs", "did you mean 'abs'?"),
        ("op", "swiglu", "give a reference"),
        ("reference", "k.py:god", "did you mean 'good'?"),
        ("mlir", "lost.mlir:main", "there is no file 'lost.mlir'"),
    ],
)
def test_something_that_is_not_there(key, value, fix):
    said = refusal(f'[checks.a]\n{OP if key == "kernel" else KERNEL}{key} = "{value}"')
    assert f"checks.a.{key}: " in said
    assert fix in said


@pytest.mark.parametrize(
    "code",
    [
        "from other import made",
        "from other import *",
        "globals()['ma' + 'de'] = abs",
        "def __getattr__(name): ...",
        "# coding: latin-1\nmade = 'é'",
        "raise SystemExit\ndef made(:",
    ],
)
def test_a_function_that_may_be_there_is_left_for_its_check_to_import(code):
    Path("k.py").write_text(code, encoding="latin-1")
    assert load(f'[checks.a]\nkernel = "k.py:made"\n{OP}').tasks[0].spec["kernel"] == "k.py:made"


def test_a_default_holds_for_the_checks_that_it_is_about():
    defaults = f'[defaults]\n{OP}ssh = "board"\narrays = "numpy"\nfull_size = true\nseed = 1\n'
    others = f'[checks.b]\n{KERNEL}reference = "k.py:good"\n[checks.c]\ncommand = "./c"\n{OP}'
    specs = [it.spec for it in load(f"{defaults}{CHECK}seed = 2\n{others}").tasks]
    assert [(it["op"], it["ssh"], it["arrays"], it["seed"]) for it in specs] == [
        ("abs", None, "numpy", 2),
        (None, None, "numpy", 1),
        ("abs", "board", None, 1),
    ]


def test_one_check_that_is_right_does_not_excuse_the_next():
    def check(name, dim):
        return f'[checks.{name}]\n{KERNEL}op = "softmax"\nattrs = {{ dim = {dim} }}\n'

    assert "checks.b.attrs" in refusal(check("a", "1") + check("b", "1.0"))


def test_names_are_listed_as_written():
    names = ["tosa.gather", "层 norm", "[red]x"]
    load("".join(f"[{dotted('checks', it)}]\n{BODY}" for it in names))
    assert kerncheck("suite", "suite.toml", "--list") == (0, "".join(f"{it}\n" for it in names))


@pytest.mark.parametrize(
    "line",
    ["a." * 100_000 + "a = 1", "a = " + "[" * 100_000, "a = " + "[" * 70 + "]" * 70],
    ids=["key", "endless list", "list"],
)
def test_deep_nesting_is_refused(line):
    assert "nested more than 64 deep" in refusal(CHECK + line)


SCALARS = ["0", "-1", "true", "nan", "1e999", "9" * 30, "9" * 5000, "1979-05-27", '""', '"/:f"']
VALUES = st.recursive(
    st.sampled_from([*SCALARS, '"."', '"\\u0000"', '"f16"', '"²"', '"k.py:good"', "[]", "{}"]),
    lambda it: st.builds(str.format, st.sampled_from(["[{}]", "{{N = {}}}", "{{dim = {}}}"]), it),
    max_leaves=2,
)


@given(st.dictionaries(st.sampled_from(list(KEYS)), VALUES, min_size=1, max_size=2))
def test_any_value_loads_or_is_refused(values):
    table = {"kernel": '"k.py:good"', "op": '"softmax"'} | values
    try:
        suite = load("[checks.a]\n" + "".join(f"{key} = {it}\n" for key, it in table.items()))
    except UsageError as error:
        assert str(error).startswith("suite.toml: ")
    else:
        assert [it.name for it in suite.tasks] == ["a"]


def test_only_the_files_of_selected_checks_are_opened():
    Path("suite.toml").write_text(f'{CHECK}[checks.b]\nkernel = "gone.py:f"\n{OP}')
    assert len(Suite.load(Path("suite.toml"), select="a").tasks) == 2
    with pytest.raises(UsageError, match=r"checks\.b\.kernel: there is no file"):
        Suite.load(Path("suite.toml"), select="b")


@pytest.mark.parametrize("solution", [b"class Other: ...", b"\xff"])
def test_what_a_graded_solution_lacks_is_left_to_its_check(solution):
    Path("solution.py").write_bytes(solution)
    graded = '[checks.b]\nkernel = "solution.py"\nkernelbench = "k.py"\n'
    assert [it.name for it in load(CHECK + graded).tasks] == ["a", "b"]
    assert "no file 'lost.py'" in refusal(graded.replace("solution", "lost"))
