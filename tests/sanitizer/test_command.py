"""`kerncheck sanitize` and `pytest --kerncheck`, on whole programs."""

import json
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest
from processes import COMMAND, assert_one_line, forked, kerncheck

HEAD = "import sys\nimport torch\nfrom kernels import *\n"


@pytest.fixture(autouse=True)
def with_kernels(in_empty_folder):
    shutil.copy(Path(__file__).with_name("kernels.py"), "kernels.py")


def saved(text, name="program.py"):
    Path(name).write_text(HEAD + textwrap.dedent(text))
    return name


def sanitize(*arguments, **environment):
    return kerncheck("sanitize", "--no-back-end", *arguments, **environment)


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "--kerncheck", "--kerncheck-no-back-end", "-rA"]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=300)


def test_a_program_keeps_its_arguments_and_its_output():
    saved("print(__name__, sys.argv[1:], copied(torch.ones(2).cuda()).tolist())")
    done = sanitize("-m", "program", "--json", "-h")
    assert (done.returncode, done.stdout) == (0, "__main__ ['--json', '-h'] [1.0, 1.0]\n")
    assert done.stderr.startswith("PASS program: no finding in 1 launch of 1 kernel for sm_90")


def test_findings_reach_every_report_and_replay_without_the_program():
    source = Path("kernels.py").read_text()
    source += (
        "\nprint('the program')\nx = torch.ones(70, device='cuda')\nout = launch(overrun, x)\n"
    )
    Path("all in one.py").write_text(source)
    reports = [f"--{it}=out.{it}" for it in ("json", "junit", "markdown", "html")]
    done = sanitize(
        *reports, "all in one.py", GITHUB_ACTIONS="true", GITHUB_WORKSPACE=str(Path.cwd())
    )
    load, store = json.loads(Path("out.json").read_text())["findings"]
    assert done.returncode == 1 and load["arguments"]["x"] == "f32[70] strides [1]"
    assert "out = launch(overrun, x)" in load["caller"]
    assert (
        f"::error file=all in one.py,line={store['line']},title=kerncheck%3A out-of" in done.stdout
    )
    assert len(ElementTree.parse("out.junit").findall(".//failure[@type='out-of-bounds']")) == 2
    assert all(load["source"] in Path(f"out.{it}").read_text() for it in ("markdown", "html"))
    mended = source.replace("load(x + at)\n    tl.store(out + at, values, at <= n)", "load(x + at, at < n)\n    tl.store(out + at, values, at < n)")  # fmt: skip  # noqa: E501
    Path("all in one.py").write_text(mended)
    replayed = kerncheck("replay", load["bundle"])
    assert replayed.returncode == 0 and "the program" not in replayed.stdout
    Path("all in one.py").unlink()
    assert kerncheck("replay", load["bundle"]).returncode == 1


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        ("sys.exit(0)", 3, "no Triton kernel was checked"),
        ("sys.exit(7)", 1, "exits with 7"),
        ("import os; os.abort()", 1, "is ended by SIGABRT"),
        ("import torch; torch.cuda.temperature()", 3, "needs a GPU"),
    ],
)
def test_exit_codes(text, code, said):
    Path("program.py").write_text(f"import sys\n{text}")
    done = sanitize("program.py")
    assert done.returncode == code and said in done.stderr


def test_wrong_usage():
    assert_one_line(sanitize("missing.py"), "missing.py")
    assert_one_line(sanitize("-m", "missing"), "missing")
    assert_one_line(sanitize("--target", "sm_1", saved("")), "sm_1")
    assert_one_line(sanitize("--json", "program.py", "program.py"), "program.py")


def test_child_processes_are_checked():
    saved("""
        import multiprocessing
        def work():
            launch(racing_sum, torch.ones(200).cuda(), torch.zeros(1).cuda())
        if __name__ == "__main__":
            for method in "fork", "spawn":
                (child := multiprocessing.get_context(method).Process(target=work)).start()
                child.join()
    """)
    done = sanitize("program.py")
    assert done.returncode == 1 and "racing_sum: race, in 2 launches" in done.stderr


FILL = "tuned_fill[(1,)](out := torch.zeros(64, device='cuda')); assert out.all()"


def test_the_programs_own_assertion_judges_each_config():
    first, every = sanitize(saved(FILL)), sanitize("--configs", "all", "program.py")
    assert first.returncode == 0 and "`--configs all` tries each" in first.stderr
    assert every.returncode == 1 and "when it runs `tuned_fill` with BLOCK=32" in every.stderr


def test_a_long_launch_shows_progress_and_ctrl_c_gives_the_partial_report():
    saved("""
        launch(overrun, torch.ones(70).cuda())
        counted_loop[(9999,)](torch.tensor([10**7]).cuda(), torch.zeros(1).cuda(), 1, 1)
    """)
    command = [*COMMAND, "sanitize", "--no-back-end", "program.py"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "counted_loop is at program" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == 130 and "2 findings" in said and "interrupted" in said


def test_a_printed_entry_needs_only_a_reference():
    entry = sanitize("--print-suite", saved("copied(torch.ones(70).cuda(), 3)")).stdout
    Path("plain.py").write_text("def scaled(x, scale): return x * scale")
    entry = entry.replace('# reference = "FILE.py:FUNC"', 'reference = "plain.py:scaled"')
    Path("kerncheck.toml").write_text(f'{entry}effort = 0.02\nlayouts = "contiguous"\n')
    done = forked("suite", "kerncheck.toml")
    assert done.returncode == 0, done.stdout + done.stderr


TESTS = f"""
    import pytest
    pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    def test_right(): assert copied(torch.ones(3).cuda()).all()
    def test_stray(): launch(overrun, torch.ones(70).cuda())
    def test_same_stray(): launch(overrun, torch.ones(71).cuda())
    def test_unchecked(): assert launch(unsupported, torch.ones(64).cuda()).all()
    def test_tuned(): {FILL}
"""


@pytest.mark.parametrize("options", [["-n", "2"], ["--kerncheck-configs", "all"]], ids=" ".join)
def test_a_fault_fails_the_test_that_launched_it(options):
    done = run_pytest(saved(TESTS, "test_them.py"), "--kerncheck-json", "out.json", *options)
    failed = {it.split("::")[1].split()[0] for it in done.stdout.splitlines() if it[:6] == "FAILED"}
    tuned = {"test_tuned"} if "all" in options else set()
    assert (done.returncode, failed) == (1, {"test_stray", "test_same_stray", *tuned}), done.stdout
    assert "1 skipped" in done.stdout and ("with BLOCK=32" in done.stdout) == bool(tuned)
    assert [it["count"] for it in json.loads(Path("out.json").read_text())["findings"]] == [2, 2]


def test_a_suite_that_was_not_all_checked_exits_with_3():
    assert run_pytest(saved(TESTS, "test_them.py"), "-k", "right or unchecked").returncode == 3
