"""The `hybrid` command."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from hybrid._version import VERSION
from hybrid.compat import audit
from hybrid.compat.alias import run_python
from hybrid.compiler.machine import describe_machine

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Gluon's API on NumPy and CuPy, with a compiler behind hybridize()."""


@app.command()
def info() -> None:
    """Show the processor, compiler and GPUs that hybridized blocks will use."""
    table = Table(Column(style="bold"), Column(overflow="fold"), box=None, show_header=False)
    for name, found in {"hybrid": VERSION, **describe_machine()}.items():
        table.add_row(name, Text(found))
    Console().print(table)


@app.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
def run(
    arguments: Annotated[
        list[str], typer.Argument(metavar="SCRIPT [ARGS]... | -m MODULE [ARGS]...")
    ],
) -> None:
    """Run a Python program as `python` would, with `import mxnet` giving this library."""
    run_python(arguments)


@app.command()
def check(
    paths: Annotated[
        list[Path],
        typer.Argument(exists=True, help="Folders, Python files, notebooks or symbol JSON files."),
    ],
) -> None:
    """List each MXNet name in your code that this library lacks. Nothing is run.

    The exit status is 1 if any is found, and 2 if no file could be read.
    """
    reports = [audit.check(path) for path in paths]
    lacking = [line for report in reports for line in report.lacking]
    unread = [line for report in reports for line in report.unread]
    files = sum(report.files for report in reports)
    for line in (*lacking, *unread):
        # Names come from the user's files, and must not steer the terminal.
        typer.echo("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line))
    typer.echo(f"files checked: {files}, not checked: {len(unread)}, uses lacking: {len(lacking)}")
    raise typer.Exit(1 if lacking else 0 if files else 2)
