"""The `hybrid` command."""

import typer

from hybrid.cli import exporting, inspecting, machine, porting

app = typer.Typer(
    help="Gluon's API on NumPy and CuPy, with a compiler behind hybridize().",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_PASSING_OPTIONS_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}

app.command()(machine.info)
app.command(context_settings=_PASSING_OPTIONS_ON)(porting.run)
app.command()(porting.check)
app.command()(exporting.export)
app.command()(inspecting.explain)
app.command()(inspecting.profile)
app.command()(machine.cache)
