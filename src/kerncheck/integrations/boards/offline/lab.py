"""What happens to a bundle in the lab: the script that runs it, and what that leaves behind."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerncheck.cases.call import Call
from kerncheck.cases.case import Case
from kerncheck.cases.space import SearchSpace
from kerncheck.errors import UsageError
from kerncheck.integrations.boards.folders import (
    DECLINED,
    binding_of,
    last_line,
    read_case,
    write_case,
)
from kerncheck.integrations.boards.offline.index import CASES
from kerncheck.integrations.boards.pto.folders import ENVIRONMENT, PtoFolders
from kerncheck.ops.base.op import Op
from kerncheck.runners.binding import Binding
from kerncheck.runners.runner import Arrays
from kerncheck.runners.trace import Observation
from kerncheck.storage.documents import inside
from kerncheck.tracing.trace import Fault, Trace

SCRIPT, STATUS, LOG = "run.sh", "status", "log"
STARTED = "started"
TIMED_OUT = 124
"""The exit status of the `timeout` command."""

_SCRIPT = """\
#!/bin/sh
# Usage: sh {script} COMMAND [ARGUMENT...]
# Runs the command {manner}.
# A case that has a status is left alone, as its files may have changed. So this can resume.
[ $# -gt 0 ] || {{ echo "usage: sh $0 COMMAND [ARGUMENT...]" >&2; exit 2; }}
bundle=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd) || exit 2
program=$1
shift
case $program in /*) ;; */*) program=$PWD/$program ;; esac

ran=0 failed=0
for folder in "$bundle"/{cases}/*; do
    [ -d "$folder" ] && [ ! -e "$folder/{status}" ] || continue
    echo {started} >"$folder/{status}" || exit 2
    ({invocation}) >"$folder/{log}" 2>&1 </dev/null
    status=$?
    if [ $status -eq 126 ] || [ $status -eq 127 ]; then # The command did not start.
        cat "$folder/{log}" >&2
        rm "$folder/{status}"
        exit 2
    fi
    echo $status >"$folder/{status}"
    ran=$((ran + 1))
    [ $status -eq 0 ] || failed=$((failed + 1))
done
echo "ran $ran cases, $failed with an error status; kerncheck bundle judge gives the verdict"
"""
_GIVEN_THE_FOLDER = "on each case, with its folder as a last argument", '"$program" "$@" "$folder"'
_INSIDE_THE_FOLDER = (
    f"in each case's folder, with the variables in {ENVIRONMENT}",
    f'cd "$folder" && . ./{ENVIRONMENT} && "$program" "$@"',
)


@dataclass(frozen=True)
class Lab:
    space: SearchSpace
    binding: Binding
    pto: PtoFolders | None
    arrays: Arrays = "numpy"

    @classmethod
    def of(cls, op: Op, options: Mapping[str, Any], order: str | None) -> "Lab":
        """With the `order` of a kernel's operands, its folders are laid out as PTO's."""
        pto = None if order is None else PtoFolders.of(op, order)
        if pto:
            if (layouts := options.get("layouts")) not in (None, "contiguous"):
                raise UsageError(f"layouts is {layouts!r}; PTO's files are always contiguous")
            options = {**options, "layouts": "contiguous"}
        binding = pto.binding if pto else binding_of(op)
        space = SearchSpace.of(op, **options).for_kernel(
            binding.names, binding.without_default, "numpy"
        )
        return cls(space.without_lists_of_axes(), binding, pto)

    @property
    def script(self) -> str:
        manner, invocation = _INSIDE_THE_FOLDER if self.pto else _GIVEN_THE_FOLDER
        names = {"script": SCRIPT, "cases": CASES, "status": STATUS, "log": LOG}
        return _SCRIPT.format(manner=manner, invocation=invocation, started=STARTED, **names)

    def can_hold(self, case: Case) -> bool:
        """Each case is a process of its own, so no call comes before it. No tile is empty."""
        return case.before is None and not (self.pto and case.is_empty)

    def write(self, folder: Path, case: Case, call: Call) -> None:
        if self.pto:
            self.pto.write(folder, case, call)
        else:
            write_case(folder, self.space.op, call)

    def read(self, bundle: Path, name: str, call: Call) -> Observation:
        folder = inside(bundle, f"{CASES}/{name}")
        for file in (STATUS, LOG, DECLINED, *(it.name for it in folder.glob("*.bin"))):
            inside(bundle, f"{CASES}/{name}/{file}")
        status = _text(folder / STATUS)
        if status is None or not status.isdecimal():
            return Observation(skip_reason=("untested", _why_no_status(folder, status)))
        found = self.pto.read(folder, call) if self.pto else read_case(folder, self.space.op, call)
        is_declined = found.raised is not None
        if int(status) == 0 or is_declined:
            return found
        return Observation(trace=Trace(faults=[_fault_of(int(status), _text(folder / LOG))]))


def _text(file: Path) -> str | None:
    return last_line(file.read_bytes()) if file.is_file() else None


def _why_no_status(folder: Path, status: str | None) -> str:
    if status is None:
        return "never run" if folder.is_dir() else "its folder did not come back"
    if status == STARTED:
        return "started, and never ended: the script or the board stopped there"
    return f"its {STATUS} file holds {status!r}; expected a number, in UTF-8"


def _fault_of(status: int, last_printed: str | None) -> Fault:
    if status == TIMED_OUT:
        return Fault("timeout", f"runs out of time (exit status {status})")
    how = f"is killed by signal {status - 128}" if 128 < status <= 192 else f"exits {status}"
    return Fault("crash", f"{how}: {last_printed}" if last_printed else how)
