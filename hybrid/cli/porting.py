"""The commands for code that was written for MXNet."""

from pathlib import Path
from typing import Annotated

import typer

from hybrid.compat import audit
from hybrid.compat.alias import run_python
from hybrid.core.text import printable


def run(
    arguments: Annotated[
        list[str], typer.Argument(metavar="SCRIPT [ARGS]... | -m MODULE [ARGS]...")
    ],
) -> None:
    """Run a Python program as `python` would, with `import mxnet` giving this library."""
    run_python(arguments)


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
        typer.echo(printable(line))
    typer.echo(f"files checked: {files}, not checked: {len(unread)}, uses lacking: {len(lacking)}")
    raise typer.Exit(1 if lacking else 0 if files else 2)
