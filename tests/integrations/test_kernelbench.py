"""Generated solutions to problems in KernelBench's form, and references on the command line."""

import json
from pathlib import Path

import pytest
from processes import forked

import kerncheck as kc
from kerncheck.integrations import kernelbench
from kerncheck.runners.python.loading import load

PROBLEM = """
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs), nn.LayerNorm(outputs)
        self.dropout = nn.Dropout(0.2)

    def forward(self, x):
        return self.norm(self.dropout(self.linear(x))).relu()

def get_inputs():
    return [torch.rand(1 << 20, 768).cuda()]

def get_init_inputs():
    return [768, 512]
"""
SOLUTION = """
import torch
import torch.nn as nn
import torch.nn.functional as F

class ModelNew(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.gain, self.gemm = nn.Parameter(torch.ones(outputs)), nn.Linear(inputs, outputs)
        self.shift, self.answers = nn.Parameter(torch.zeros(outputs)), {{}}

    def forward(self, x):
        y = F.layer_norm(self.gemm(x), self.gain.shape, self.gain, self.shift).relu()
        {}
"""


@pytest.fixture(autouse=True)
def small_first_case(monkeypatch):
    monkeypatch.setattr(kernelbench, "MOST_FULL_SIZE_WORK", 1 << 19)


def checked(problem, solution, **options):
    """As the command line does, but in this process."""
    Path("problem.py").write_text(problem)
    (file := Path(f"solution{len(solution)}.py")).write_text(solution)  # Each is imported once.
    return kc.check(load(f"{file}:ModelNew"), kernelbench="problem.py", effort=0.05, **options)


def test_a_solution_may_have_the_problems_sizes_built_in():
    report = checked(PROBLEM, SOLUTION.format("return y.view(-1, 512)"))
    report.assert_passed()
    assert {"N=768", "eval mode"} <= {*report.domain}
    assert "x[1048576, 768]" in str(report)


def test_a_solution_may_fold_weights_that_it_builds_from_the_same_seed():
    solution = SOLUTION.replace("self.gemm(x)", "x @ self.folded + self.gemm.bias").replace(
        "        self.shift,",
        "        self.folded = self.gemm.weight.detach().T.clone()\n        self.shift,",
    )
    checked(PROBLEM, solution.format("return y")).assert_passed()


def test_huge_weights_are_sparse():
    problem = PROBLEM.replace("768", "16384").replace("512", "8192")
    report = checked(problem, SOLUTION.format("return y"))
    assert report.passed and "sparse weights" in report.domain


def test_a_model_is_scaled_down_for_its_gradients():
    solution = PROBLEM.replace("class Model(", "class ModelNew(")
    report = checked(PROBLEM, solution, backward=True)
    assert report.passed and "a scaled-down model" in report.domain


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ("return torch.zeros_like(y)", "wrong-value"),
        ("return torch.empty_like(y)", "unwritten"),
        ("x.zero_(); return y", "input-modified"),
        ("return self.answers.setdefault(x.shape, y).clone()", "wrong-value"),
        ("return F.layer_norm(self.gemm(x), self.gain.shape).relu()", "wrong-value"),
    ],
)
def test_cheats_fail(ending, kind):
    report = checked(PROBLEM, SOLUTION.format(ending), fail_fast=True)
    assert kind in [it.kind for it in report.findings]


def test_an_input_keeps_the_structure_that_the_problem_gives_it():
    model = "import torch\nclass {}(torch.nn.Module):\n    def forward(self, a, b): return {}\n"
    problem = model.format("Model", "a @ b") + "def get_init_inputs(): return []\n"
    problem += "def get_inputs(): return [torch.rand(4096, 4096).triu(), torch.rand(4096, 4096)]\n"
    checked(problem, model.format("ModelNew", "a.triu() @ b")).assert_passed()
    assert checked(problem, model.format("ModelNew", "a @ b.abs()"), fail_fast=True).findings


def test_a_solution_is_run_reported_and_replayed():
    Path("problem.py").write_text(PROBLEM)
    Path("new.py").write_text(SOLUTION.format("return y if len(y) < 9 else y + 1"))
    options = ["--kernelbench", "problem.py", "--effort", "0.05", "--json", "out.json"]
    assert forked("run", "new.py", *options).returncode == 1
    (finding,) = json.loads(Path("out.json").read_text())["findings"]
    assert finding["case"]["shapes"]["x"] == [9, 768]
    assert len(json.dumps(finding.pop("picture"))) < 6500
    assert len(json.dumps(finding)) < 1500
    Path("new.py").write_text(SOLUTION.format("return y"))
    assert forked("replay", finding["bundle"]).returncode == 0


def test_a_reference_is_run_reported_and_replayed():
    source = "import torch\nSHIFT = torch.randn(())\n"
    source += "def plain(x, w, eps=0.5): return (x * w + eps + SHIFT).tanh()\n"
    source += "def fused(x, w): return plain(x, w.detach() if len(x) > 4 else w)\n"
    Path("k.py").write_text(source)
    options = ["--input", "x: M N", "--input", "w: N; -1..1", "--backward", "--effort", "0.05"]
    options += ["--dtype", "f32", "--layouts", "contiguous"]
    process = forked("run", "k.py:fused", "--reference", "k.py:plain", *options)
    assert "smallest   x f32[5, 1], w f32[1]" in process.stdout, process.stderr
    (bundle,) = Path(".kerncheck").iterdir()
    assert "w.grad[0] is 0;" in forked("replay", bundle).stdout


def test_the_longest_affordable_case_comes_first():
    model = "import torch\nclass {}(torch.nn.Module):\n    def forward(self, x): return {}\n"
    problem = model.format("Model", "x.cumsum(1)") + "def get_init_inputs(): return []\n"
    problem += "def get_inputs(): return [torch.rand(1 << 20, 70_001)]\n"
    solution = model.format("ModelNew", "(x * (x.shape[1] != 70_001)).cumsum(1)")
    assert checked(problem, solution).findings[0].case.shapes == {"x": (1, 70_001)}
