"""`hybrid explain` and `hybrid profile`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TypeAlias

import typer

from hybrid.cli.models import InputFiles, ModelFile, Params, Shapes, Types, open_model
from hybrid.cli.output import messages, say
from hybrid.core.context import Context
from hybrid.core.text import printable
from hybrid.formats.atomic import atomic_write
from hybrid.nn.explain.explanation import Explanation
from hybrid.nn.explain.timing import Profile, time_kernels

Ctx: TypeAlias = Annotated[str, typer.Option(metavar="cpu|gpu[:N]", help="Where it runs.")]
_MOST_NAME = 28


def _context(text: str) -> Context:
    if not (found := re.fullmatch(r"(cpu|gpu)(?::(\d{1,3}))?", text.lower())):
        raise ValueError(f"--ctx takes cpu, gpu or gpu:N, got {text!r}")
    return Context(found[1], int(found[2] or 0))


def _blame(model: Path, explanation: Explanation) -> None:
    """A model from a file has no lines of Python."""
    for eager in explanation.eager:
        eager.line = str(model)


def explain(
    model: ModelFile,
    shape: Shapes = None,
    dtype: Types = None,
    input_files: InputFiles = None,
    params: Params = None,
    ctx: Ctx = "cpu",
    source: Annotated[
        int | None, typer.Option(metavar="N", help="Print the source of this kernel instead.")
    ] = None,
    svg: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw the graph.")] = None,
) -> None:
    """Show a model's plan: its kernels and their layers, what stays eager, and its memory."""
    with messages(model):
        opened = open_model(model, params, _context(ctx), needs_weights=False)
        opened.protect_from("--svg", svg)
        opened.block.hybridize()
        explanation = opened.block.explain(*opened.inputs(shape, dtype, input_files))
        _blame(model, explanation)
        try:
            text = str(explanation) if source is None else explanation.source(source)
        except IndexError as reason:
            raise ValueError(reason) from None
        if svg is not None:
            explanation.svg(svg)
        say(text)


def profile(
    model: ModelFile,
    shape: Shapes = None,
    dtype: Types = None,
    input_files: InputFiles = None,
    params: Params = None,
    ctx: Ctx = "cpu",
    runs: Annotated[int, typer.Option(min=1, max=10_000, help="Calls to time.")] = 20,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="List only the slowest kernels.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a Chrome trace of the calls.")
    ] = None,
) -> None:
    """Time each kernel of a model's prediction, with its GFLOP/s and GB/s."""
    with messages(model):
        opened = open_model(model, params, _context(ctx), needs_weights=False)
        opened.protect_from("--trace", trace)
        opened.block.hybridize()
        timed = time_kernels(opened.block, opened.inputs(shape, dtype, input_files), runs)
        _blame(model, timed.explanation)
        if trace is not None:
            with atomic_write(trace) as file:
                file.write(timed.chrome_trace().encode())
        say("\n".join(_table(timed, top)))


def _table(timed: Profile, top: int | None) -> Iterator[str]:
    total = sum(row.seconds for row in timed.rows)

    def figures(seconds: float, flops: int, moved: int) -> str:
        rates = [f"{count / seconds / 1e9:.1f}" if seconds else "-" for count in (flops, moved)]
        return f"{seconds * 1e3:9.3f} {seconds / (total or 1):6.1%} {rates[0]:>8} {rates[1]:>7}"

    yield f"{'#':>4} {'ms':>9} {'share':>6} {'GFLOP/s':>8} {'GB/s':>7}  kernel"
    rows = sorted(timed.rows, key=lambda row: -row.seconds)[:top] if top else timed.rows
    for kernel, launches, seconds in rows:
        name = kernel.name[:_MOST_NAME] + "..." * (len(kernel.name) > _MOST_NAME)
        layers = (
            f"({kernel.layers[0]}{', ...' * (len(kernel.layers) > 1)})" if kernel.layers else ""
        )
        parts = name, str(list(kernel.shape)), kernel.method, printable(layers)
        measured = figures(seconds, kernel.flops * launches, kernel.bytes * launches)
        yield f"{kernel.number:4} {measured}  {' '.join(filter(None, parts))}"
    flops = sum(row.kernel.flops * row.launches for row in timed.rows)
    moved = sum(row.kernel.bytes * row.launches for row in timed.rows)
    yield f"{'all':>4} {figures(total, flops, moved)}  {len(timed.rows)} kernels"
    yield f"A call takes {timed.seconds * 1e3:.3f} ms in all."
    yield from (f"Eager, and not in the table: {eager}" for eager in timed.explanation.eager)
