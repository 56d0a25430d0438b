"""`hybrid-zoo demo`."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.console import Console

from model_zoo import demo as shapes
from model_zoo import runs
from model_zoo.cli.common import Ctx, complain, messages, plain, showing_progress

# Rounding differs between the two runs, and each step of training enlarges the difference.
_LOSS_TOLERANCE = 0.01


def demo(
    steps: Annotated[int, typer.Option(min=2, help="Training steps, rounded up to epochs.")] = 1000,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The picture.")] = Path("demo.png"),
    ctx: Ctx = None,
) -> None:
    """Train a small detector on generated shapes, and time it eager and hybridized."""
    console, ctx = Console(highlight=False), ctx or runs.best_context()
    console.print(f"Learning to find {', '.join(shapes.SHAPES)} in generated pictures, on {ctx}.")
    with messages(), tempfile.TemporaryDirectory() as scratch:
        data, run = Path(scratch, "data"), Path(scratch, "run")
        epochs = shapes.write_data(data, steps)
        with showing_progress(console, every_epoch=False) as report:
            model = runs.train(
                shapes.FAMILY, data, run, ctx=ctx, report=report, epochs=epochs, **shapes.SETTINGS
            )
        scores = model.evaluate(data, "test")
        shutil.copyfile(run / "predictions.png", out)
        console.print(
            f"On new pictures, map50 is {scores['map50']:.3f} and map {scores['map']:.3f}."
        )
        console.print(plain(f"Some of its detections are in {out}"), soft_wrap=True)
        eager, compiled = (shapes.time_steps(data, hybridize, ctx) for hybridize in (False, True))
    difference = np.abs(np.divide(compiled.losses, eager.losses) - 1).max()
    if not difference <= _LOSS_TOLERANCE:
        complain(f"the losses differ by up to {difference:.1%}, more than rounding explains")
        raise typer.Exit(1)
    closeness = f"to a relative {difference:.0e}" if difference else "to the last bit"
    console.print(
        f"A training step takes {eager.seconds * 1e3:.1f} ms eager and "
        f"{compiled.seconds * 1e3:.1f} ms hybridized: "
        f"[bold]{eager.seconds / compiled.seconds:.1f}x[/bold] as fast.\n"
        f"The losses agree: over {len(eager.losses)} steps, {closeness}."
    )
