from dataclasses import replace
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from kerncheck.cli.options import with_outputs
from kerncheck.errors import UsageError, require_extra
from kerncheck.reports.files import Outputs, claim

SETTINGS = {"allow_interspersed_args": False}
"""What follows the script is the program's own."""


class Configs(StrEnum):
    FIRST = "first"
    ALL = "all"


@with_outputs()
def sanitize(
    program: Annotated[
        list[str], Argument(metavar="SCRIPT.py [ARGS]", help="The program, and its own arguments.")
    ],
    is_module: Annotated[
        bool, Option("-m", help="It is the name of a module, as for `python -m`.")
    ] = False,
    configs: Annotated[
        Configs, Option(help="With `all`, repeat the program under each autotune config.")
    ] = Configs.FIRST,
    target: Annotated[
        str | None, Option(metavar="GPU", help="The card to stand in for, such as sm_80.")
    ] = None,
    bundles: Annotated[
        Path, Option(metavar="DIR", help="Where the launch of each finding is saved.")
    ] = Path(".kerncheck"),
    back_end: Annotated[
        bool, Option(help="Ask Triton's compiler whether each launch would compile and fit.")
    ] = True,
    print_suite: Annotated[
        bool, Option("--print-suite", help="Print a suite's entry for each launcher that ran.")
    ] = False,
    *,
    outputs: Outputs,
) -> None:
    """Run a program that was written for CUDA, and check each Triton launch. No GPU is needed.

    kerncheck's flags come before the program. The report goes to standard error.
    """
    from kerncheck.sanitizer.running import new_run, run_program

    name = program[0]
    require_extra("triton")
    if is_module and not _is_a_module(name):
        raise UsageError(f"there is no module {name!r}; expected one that Python can find")
    if not is_module and not (Path(name).exists() and Path(name).suffix in ("", ".py", ".pyz")):
        raise UsageError(f"the program is {name!r}; expected a Python script, or -m and a module")
    claim(outputs.paths, map(Path, program))
    with new_run(target, bundles, back_end) as settings:
        settings = replace(settings, keeps_examples=print_suite)
        arguments = ["-m" if is_module else "--", *program]
        report = run_program(name, arguments, settings, configs is Configs.ALL)
    from kerncheck.reports import terminal

    try:
        outputs.write(report)
    finally:
        terminal.show(report.lines(), stderr=True)
    for text in (*report.annotations(), *report.record.entries.values()):
        print(text)
    raise Exit(report.exit_code)


def _is_a_module(name: str) -> bool:
    top = name.partition(".")[0]
    return bool(top) and (Path(top).is_dir() or Path(f"{top}.py").is_file() or bool(find_spec(top)))
