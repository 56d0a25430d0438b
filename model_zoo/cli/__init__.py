"""The `hybrid-zoo` command."""

import typer

from model_zoo.cli import classify, demo, detect, export, listing, train

app = typer.Typer(
    help="Train, evaluate, run and export the models of hybrid's zoo.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(train.train)
app.command("eval")(train.evaluate)
app.command()(detect.detect)
app.command()(classify.classify)
app.command()(export.export)
app.command("list")(listing.list_models)
app.command()(demo.demo)
