import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer, echo

from kerncheck.cli.options import NARROWING, with_options, with_outputs
from kerncheck.isolation.memory_tuning import resume_collection
from kerncheck.reports import files

app = Typer(
    help="Write cases to carry to a lab, and judge what comes back.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Folder = Annotated[Path, Argument(metavar="FOLDER")]


@app.command()
@with_options("op", *NARROWING, required="op")
def create(
    folder: Folder,
    pto: Annotated[
        str | None,
        Option(metavar="src,index,out=table", help="Use PTO's layout, with v1, v2, ... as these."),
    ] = None,
    megabytes: Annotated[
        float, Option(min=0, max=1e9, metavar="MB", help="Larger cases are left out past this.")
    ] = 64,
    *,
    values: dict[str, Any],
) -> None:
    """Plan cases for an operator, and write them with a script that runs them."""
    from kerncheck.cases.wording import counted
    from kerncheck.integrations.boards.offline.create import create_bundle
    from kerncheck.integrations.boards.offline.lab import SCRIPT
    from kerncheck.runners.python.trusted import load_op

    op = values.pop("op")
    resume_collection()
    index = create_bundle(folder, load_op(op), values, pto, megabytes)
    left_out = f"; no room for {index.left_out:,} more (see --megabytes)" if index.left_out else ""
    echo(f"wrote {counted(len(index.cases), 'case')} of {index.op} to {folder}{left_out}")
    echo(f"  in the lab  sh {shlex.quote(str(folder / SCRIPT))} COMMAND")
    own = f" --op {shlex.quote(op)}" if ":" in op else ""
    echo(f"  afterwards  kerncheck bundle judge {shlex.quote(str(folder))}{own}")


@app.command()
@with_outputs()
@with_options("precision", "slack")
def judge(
    folder: Folder,
    op: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="The operator, if it is your own.")
    ] = None,
    tsv: Annotated[
        Path | None, Option(metavar="OUT", help="Also write PTO's table of results.")
    ] = None,
    *,
    values: dict[str, Any],
    outputs: files.Outputs,
) -> None:
    """Judge the outputs in a bundle that has been run."""
    from kerncheck import ops
    from kerncheck.cli.conclusion import deliver
    from kerncheck.integrations.boards.offline.index import CASES, INDEX, SENT, Index
    from kerncheck.integrations.boards.offline.judge import judge_bundle
    from kerncheck.integrations.boards.offline.lab import SCRIPT
    from kerncheck.integrations.boards.pto.results import results_table
    from kerncheck.numerics.precision import Precision
    from kerncheck.runners.python.trusted import load_op

    index = Index.load(folder)
    read = [
        folder / INDEX,
        folder / SCRIPT,
        *(folder / CASES).rglob("*"),
        *(folder / SENT).rglob("*"),
    ]
    files.claim([*outputs.paths, *filter(None, [tsv])], read)
    # A bundle has been in other hands, so it never chooses a file to import.
    operator = load_op(op) if op else ops.find(index.op)
    resume_collection()
    precision = Precision.of(values["precision"], values["slack"])
    judged = judge_bundle(folder, index, operator, precision)
    if tsv:
        files.write_whole(tsv, results_table(judged.results).encode())
    raise Exit(deliver(judged.report, outputs))
