"""The `hybrid` command."""

from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from hybrid._version import VERSION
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
