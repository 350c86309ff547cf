"""A finding names the line at which it can be mended, and says `when` in the kernel's terms."""

from pathlib import Path

import numpy as np
import pytest
from diagnosis import faulty_lines

import kerncheck as kc
from kerncheck.diagnosis import experiment, reproducer
from kerncheck.engine import case_runner, stages
from kerncheck.reports.error_map import error_map
from kerncheck.reports.known import Pin
from kerncheck.tracing.trace import InfiniteLoop

LINES = Path(faulty_lines.__file__).read_text().splitlines()


def check(name, reference, layouts="contiguous", sizes="1..40"):
    return kc.check(
        getattr(faulty_lines, name),
        reference=getattr(faulty_lines, reference),
        inputs={"x": "M N"},
        dims={"all": sizes},
        dtypes="f32",
        layouts=layouts,
        effort=0.02,
        bundles=None,
    )


def marked(name):
    return next(at for at, line in enumerate(LINES, 1) if line.endswith(f"# Faulty: {name}"))


@pytest.mark.parametrize(
    ("name", "reference", "kind"),
    [
        ("overwritten_sum", "row_sums", "wrong-value"),
        ("narrow_cast", "row_sums", "wrong-value"),
        ("shared_place", "row_sums", "race"),
        ("mask_in_a_helper", "doubled", "out-of-bounds"),
        ("overflow", "log_sums", "wrong-value"),
        ("short_grid", "doubled", "unwritten"),
        ("constant_in_an_earlier_launch", "doubled", "wrong-value"),
    ],
)
def test_the_faulty_line_comes_first(name, reference, kind):
    finding = check(name, reference).findings[0]
    assert (finding.kind, finding.suspects[0]) == (kind, f"faulty_lines.py:{marked(name)}")
    assert finding.sources[0] == LINES[marked(name) - 1].partition("  #")[0].strip()
    assert finding.to_dict()["suspects"] == finding.suspects


def test_a_statement_of_several_lines_is_shown_whole():
    report = check("forgotten_stride", "row_sums", layouts="transposed")
    site = f"faulty_lines.py:{marked('forgotten_stride')}"
    assert f"  look at    {site}   places = (x + row * row_stride + cols)\n" in str(report)


def test_the_launch_that_passes_a_strided_tensor_is_named():
    (finding,) = check("assumes_contiguous", "doubled", layouts="transposed").findings
    assert f"faulty_lines.py:{marked('assumes_contiguous')}" in finding.suspects


def test_an_accumulator_that_is_never_reset():
    (finding,) = check("stale_accumulator", "row_sums").findings
    line = marked("stale_accumulator")
    assert finding.suspects[0] == f"faulty_lines.py:{line}"
    assert (finding.when, finding.when_inputs) == (
        f"the loop at line {line + 1} runs twice",
        "M > 4",
    )


def test_an_endless_loop_names_its_step(monkeypatch):
    monkeypatch.setattr(case_runner, "TINY_STEPS", 51_000)  # Each hang uses them all.
    monkeypatch.setattr(InfiniteLoop, "LEAST_STEPS", 50_000)
    monkeypatch.setitem(stages.MOST_LOSSES, "timeout", 1)
    monkeypatch.setitem(reproducer.LOST_WORKERS, "timeout", 1)
    finding = check("endless_loop", "doubled", sizes="2").findings[0]
    assert finding.kind == "timeout"
    assert f"faulty_lines.py:{marked('endless_loop')}" in finding.suspects


def test_no_edit_spoils_what_a_launcher_keeps():
    assert check("keeps_a_lock", "doubled").findings[0].suspects
    assert faulty_lines.LOCKS[0].tolist() == [0]


def test_a_passing_check_makes_no_experiment(monkeypatch):
    from quality.kernels.triton_abs import rows_on_second_axis

    monkeypatch.delattr(experiment.Experiment, "observe")
    report = kc.check(rows_on_second_axis, "abs", dtypes="f32", layouts="contiguous", effort=0.02)
    assert report.passed and report.limits


def test_without_triton_the_suspect_is_the_line_that_raised():
    def kernel(x):
        return np.abs(x) if x.size < 9 else {}["key"]

    (finding,) = kc.check(kernel, "abs", arrays="numpy", effort=0.02, bundles=None).findings
    assert (
        finding.suspects
        == [finding.site]
        == [f"test_suspects.py:{kernel.__code__.co_firstlineno + 1}"]
    )


def test_a_map_is_left_out_unless_it_adds_something():
    assert error_map(np.arange(8) > 5) == error_map(np.arange(960) % 2 == 0) == []
    assert error_map(np.arange(8) % 4 == 0) == ["#...#..."]


def test_a_pin_from_an_earlier_release_still_fits():
    finding = {"kind": "unwritten", "summary": "unwritten output: out[1025] is never written"}
    assert Pin("unwritten", "out[1025:] is never written").fits(finding)
    assert not Pin("unwritten", "out[1024:]").fits(finding)
