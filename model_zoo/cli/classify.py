"""`hybrid-zoo classify`."""

import dataclasses
import functools
import json
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table

from model_zoo.classify import Classifier, Guess
from model_zoo.cli.common import Ctx, Json, Photos, complain, distinct_names, messages, plain
from model_zoo.photos import PhotoError, read_photo
from model_zoo.pretrained import RELEASES
from model_zoo.runs import best_context


def _table(guesses: list[Guess]) -> Table:
    numbers = (Column(header, justify="right") for header in ("Probability", "Logit", "Index"))
    table = Table(Column("Class", min_width=20), *numbers)
    for guess in guesses:
        table.add_row(
            guess.label, f"{guess.probability:.1%}", f"{guess.logit:.3f}", str(guess.index)
        )
    return table


def classify(
    photos: Photos,
    model: Annotated[
        str, typer.Option(metavar="NAME", help=f"One of {', '.join(RELEASES)}.")
    ] = "resnet18_v1b",
    as_json: Json = False,
    ctx: Ctx = None,
) -> None:
    """Print the five most likely ImageNet classes of each photo.

    A photo that cannot be read is named and skipped, and the exit status is then 1.
    """
    if model.lower() not in RELEASES:
        raise typer.BadParameter(f"choose from {', '.join(RELEASES)}", param_hint="--model")
    # Made for the first readable photo, so that a mistyped name does not wait for a download.
    classifier = functools.cache(lambda: Classifier(model, ctx or best_context()))
    console, named, results = Console(), distinct_names(photos), {}
    for name, path in named.items():
        try:
            photo = read_photo(path)
        except PhotoError as error:
            complain(error)
            continue
        with messages():
            guesses = classifier()(photo)
        results[name] = [dataclasses.asdict(guess) for guess in guesses]
        if not as_json:
            console.print(plain(name), style="bold", soft_wrap=True)
            console.print(_table(guesses))
    if as_json:
        typer.echo(json.dumps(results, indent=2))
    if len(results) < len(named):
        raise typer.Exit(1)
