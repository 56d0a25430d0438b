"""Options and output that the commands share."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TypeAlias

import typer
from rich import progress as bars
from rich.console import Console
from rich.text import Text

import hybrid as mx
from model_zoo import runs
from model_zoo.training.loop import Status


def _context(text: str) -> mx.Context:
    if not (found := re.fullmatch(r"(cpu|gpu)(?:[:(]?(\d{1,3})\)?)?", text.lower())):
        raise typer.BadParameter("give cpu, gpu or gpu:N")
    return mx.Context(found[1], int(found[2] or 0))


Ctx: TypeAlias = Annotated[
    mx.Context | None,
    typer.Option(parser=_context, metavar="cpu|gpu[:N]", help="By default a GPU, if there is one."),
]
Json: TypeAlias = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Photos: TypeAlias = Annotated[
    list[Path], typer.Argument(metavar="PHOTO...", help="Image files.", readable=False)
]
ModelName: TypeAlias = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A run's folder, a Darknet .cfg file, or a zoo name."),
]
Weights: TypeAlias = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A .params or Darknet .weights file.")
]
Classes: TypeAlias = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="The class names of a _custom model.")
]


def open_model(
    model: str, weights: Path | None, classes: str | None, ctx: mx.Context | None
) -> runs.Model:
    names = None if classes is None else [name.strip() for name in classes.split(",")]
    return runs.load(model, weights, ctx, names)


def plain(text: str) -> Text:
    """Text that is shown as it is: a file name is no markup, and no terminal command."""
    return Text("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text))


def complain(error: object, label: str = "error", style: str = "bold red") -> None:
    Console(stderr=True).print(Text(f"{label}:", style), plain(str(error)), soft_wrap=True)


@contextmanager
def messages() -> Iterator[None]:
    """Shows warnings and bad input as plain lines, and exits with 1 on the latter."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain(message, "warning", "yellow")
        try:
            yield
        except (ValueError, OSError, MemoryError, ImportError, mx.MXNetError) as error:
            complain(error)
            raise typer.Exit(1) from None


def distinct_names(paths: list[Path]) -> dict[str, Path]:
    """Each photo's file name, or its whole path where two have the same name."""
    counts = Counter(path.name for path in set(paths))
    return {path.name if counts[path.name] == 1 else str(path): path for path in paths}


def _minutes(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


@contextmanager
def showing_progress(
    console: Console, every_epoch: bool = True
) -> Iterator[Callable[[Status], None]]:
    """A bar on a terminal, and a line for each epoch."""
    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TaskProgressColumn()
    with bars.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Reading the data and compiling", total=1)

        def show(status: Status) -> None:
            left = f"{_minutes(status.seconds_left)} left"
            description = f"epoch {status.epoch:.1f}  loss {status.loss:.4g}  {left}"
            bar.update(task, completed=status.done, description=description)
            if status.row and every_epoch:
                scores = "".join(f"  {name} {score:.4f}" for name, score in status.scores.items())
                console.print(
                    f"epoch {status.epoch:.4g}  loss {status.row['loss']:.4g}{scores}  {left}"
                )

        yield show
