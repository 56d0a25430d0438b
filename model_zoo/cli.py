"""The `hybrid-zoo` command."""

import dataclasses
import functools
import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

import hybrid as mx
from model_zoo import demo as shapes
from model_zoo.classify import Classifier, Guess
from model_zoo.photos import PhotoError, read_photo
from model_zoo.pretrained import RELEASES

app = typer.Typer(
    help="Pretrained networks and examples for hybrid.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

# Rounding differs between the two runs, and each step of training enlarges the difference.
_LOSS_TOLERANCE = 0.01
_LOSSES_SHOWN = 7


def _best_context() -> mx.Context:
    return mx.gpu() if mx.num_gpus() else mx.cpu()


def _plain(text: str) -> Text:
    """Text that is shown as it is: a file name is no markup, and no terminal command."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text))


def _complain(error: object) -> None:
    Console(stderr=True).print(Text("error:", "bold red"), _plain(str(error)), soft_wrap=True)


def _distinct_names(paths: list[Path]) -> dict[str, Path]:
    """Each photo's file name, or its whole path where two have the same name."""
    counts = Counter(path.name for path in set(paths))
    return {path.name if counts[path.name] == 1 else str(path): path for path in paths}


def _guess_table(guesses: list[Guess]) -> Table:
    numbers = (Column(header, justify="right") for header in ("Probability", "Logit", "Index"))
    table = Table(Column("Class", min_width=20), *numbers)
    for guess in guesses:
        table.add_row(
            guess.label, f"{guess.probability:.1%}", f"{guess.logit:.3f}", str(guess.index)
        )
    return table


@app.command()
def classify(
    photos: Annotated[
        list[Path], typer.Argument(metavar="PHOTO", help="Image files.", readable=False)
    ],
    model: Annotated[
        str, typer.Option(metavar="NAME", help=f"One of {', '.join(RELEASES)}.")
    ] = "resnet18_v1b",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, by file name.")] = False,
) -> None:
    """Print the five most likely ImageNet classes of each photo.

    A photo that cannot be read is named and skipped, and the exit status is then 1.
    """
    if model.lower() not in RELEASES:
        raise typer.BadParameter(f"choose from {', '.join(RELEASES)}", param_hint="--model")
    # Made for the first readable photo, so that a mistyped name does not wait for a download.
    classifier = functools.cache(lambda: Classifier(model, _best_context()))
    console, named, results = Console(), _distinct_names(photos), {}
    for name, path in named.items():
        try:
            photo = read_photo(path)
            guesses = classifier()(photo)
        except PhotoError as error:
            _complain(error)
            continue
        except mx.MXNetError as error:
            _complain(error)
            raise typer.Exit(1) from None
        results[name] = [dataclasses.asdict(guess) for guess in guesses]
        if not as_json:
            console.print(_plain(name), style="bold", soft_wrap=True)
            console.print(_guess_table(guesses))
    if as_json:
        typer.echo(json.dumps(results, indent=2))
    if len(results) < len(named):
        raise typer.Exit(1)


def _comparison_table(eager: shapes.Run, compiled: shapes.Run) -> Table:
    table = Table("", Column("Eager", justify="right"), Column("Hybridized", justify="right"))
    runs, steps = (eager, compiled), len(eager.losses)
    for step in np.unique(np.linspace(0, steps - 1, _LOSSES_SHOWN, dtype=int)):
        table.add_row(f"Loss at step {step + 1}", *(f"{run.losses[step]:.4f}" for run in runs))
    table.add_section()
    table.add_row("Accuracy on new pictures", *(f"{run.accuracy:.0%}" for run in runs))
    table.add_row("First step, with compiling", *(f"{run.seconds[0]:.2f} s" for run in runs))
    table.add_row("Later steps, median", *(f"{run.typical_seconds * 1e3:.1f} ms" for run in runs))
    return table


@app.command()
def demo(
    steps: Annotated[int, typer.Option(min=2, help="Training steps in each run.")] = 100,
) -> None:
    """Train a small network on generated pictures, eager and then hybridized, and compare."""
    console, ctx = Console(highlight=False), _best_context()
    console.print(f"Learning to tell {', '.join(shapes.SHAPES)} apart, on {ctx}.")
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        advance = functools.partial(
            progress.advance, progress.add_task("Training", total=2 * steps)
        )
        eager, compiled = (shapes.train(steps, mode, ctx, advance) for mode in (False, True))
    console.print(_comparison_table(eager, compiled))
    difference = np.abs(np.subtract(eager.losses, compiled.losses)).max()
    if not difference <= _LOSS_TOLERANCE:
        _complain(f"the losses differ by up to {difference:.2g}, more than rounding explains")
        raise typer.Exit(1)
    speedup = eager.typical_seconds / compiled.typical_seconds
    console.print(f"The losses agree: over {steps} steps they differ by at most {difference:.1e}.")
    console.print(f"Hybridized, a step ran [bold]{speedup:.1f}x[/bold] as fast.")
