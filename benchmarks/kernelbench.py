"""Checks each of KernelBench's problems against a solution that is made from the problem itself.

    python -m benchmarks.kernelbench level1 level2 --journal sweep.jsonl

A problem that is already in the journal is not run again.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

SOLUTIONS = {
    "copy": "class ModelNew(Model): pass",
    # Right, but with other roundings than the reference's.
    "f64": """
class ModelNew(Model):
    def forward(self, *inputs):
        wide = lambda x: x.double() if torch.is_tensor(x) and x.is_floating_point() else x
        layers = copy.deepcopy(self).double()
        return Model.forward(layers, *map(wide, inputs)).float()
""",
    "wrong": """
class ModelNew(Model):
    def forward(self, *inputs):
        out = super().forward(*inputs).contiguous().clone()
        out.view(-1)[-1:] *= 1.01
        return out
""",
}
MOST_MEMORY, MOST_SECONDS = 5 << 30, 300


def measure(problem: Path, solution: str) -> dict:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        source = f"{problem.read_text()}\nimport copy\n{SOLUTIONS[solution]}\n"
        Path(folder, "solution.py").write_text(source)
        command = ["-m", "kerncheck", "run", "solution.py", "--kernelbench", problem.resolve()]
        options = ["--jobs", "1", "--fail-fast"]
        process = psutil.Popen(
            [sys.executable, *command, *options],
            cwd=folder,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        seconds, memory = watch(process)
        output.seek(0)
        verdict = {0: "pass", 1: "fail", 2: "refused", 3: "inconclusive"}.get(process.returncode)
        found = {"verdict": verdict or "stopped", "seconds": seconds, "memory": memory}
        return {**found, "report": output.read()}


def watch(process: psutil.Popen) -> tuple[float, int]:
    """The CPU seconds of it and its descendants, and the most that they had resident at once."""
    seconds, peak = {}, 0
    while process.poll() is None:
        resident, family = 0, [process, *process.children(recursive=True)]
        for member in family:
            with suppress(psutil.Error):
                seconds[member.pid] = sum(member.cpu_times()[:2])
                resident += member.memory_info().rss
        peak = max(peak, resident)
        if peak > MOST_MEMORY or sum(seconds.values()) > MOST_SECONDS:
            for member in family:
                with suppress(psutil.Error):
                    member.kill()
        time.sleep(0.1)
    return sum(seconds.values()), peak


def table(rows: list[dict]) -> str:
    groups = defaultdict(list)
    for row in rows:
        groups[Path(row["problem"]).parent.name].append(row)
    lines = ["| Problems | Verdicts | Median CPU s | Most | Median GB | Most |", "|---" * 6 + "|"]
    for name, group in {**groups, "all": rows}.items():
        verdicts = Counter(it["verdict"] for it in group).most_common()
        cells = [name, ", ".join(f"{count} {verdict}" for verdict, count in verdicts)]
        for values in [it["seconds"] for it in group], [it["memory"] / 1e9 for it in group]:
            cells += [f"{statistics.median(values):.1f}", f"{max(values):.1f}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def problems_in(path: Path) -> list[Path]:
    files = path.glob("*.py") if path.is_dir() else [path]
    return sorted(files, key=lambda it: re.sub(r"\d+", lambda n: n[0].zfill(9), it.name))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.kernelbench", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="problems, or folders of them")
    parser.add_argument("--solution", choices=SOLUTIONS, default="copy")
    parser.add_argument("--journal", type=Path, default=Path("kernelbench.jsonl"))
    options = parser.parse_args()
    options.journal.touch()
    saved = map(json.loads, options.journal.read_text().splitlines())
    done = {(it["problem"], it["solution"]): it for it in saved}
    rows = []
    for problem in (it for path in options.paths for it in problems_in(path)):
        name = f"{problem.resolve().parent.name}/{problem.name}"
        if not (row := done.get((name, options.solution))):
            row = {"problem": name, "solution": options.solution}
            row |= measure(problem, options.solution)
            with options.journal.open("a") as journal:
                print(json.dumps(row), file=journal)
        rows.append(row)
        print(f"{row['verdict']:12} {row['seconds']:5.1f} s {row['memory'] / 1e9:4.1f} GB  {name}")
    print(table(rows))


if __name__ == "__main__":
    main()
