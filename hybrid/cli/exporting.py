"""`hybrid export`."""

import enum
from typing import Annotated, Any

import typer

from hybrid import shipping
from hybrid.cli.models import InputFiles, ModelFile, Params, Shapes, Types, open_model
from hybrid.cli.output import messages, say
from hybrid.core.context import cpu as cpu_context

Format = enum.StrEnum("Format", shipping.FORMATS)  # type: ignore[misc]


def export(
    model: ModelFile,
    to: Annotated[Format, typer.Option(case_sensitive=False, help="The format to write.")],
    out: Annotated[
        str, typer.Option(metavar="PATH", help="A file; for c a folder; for mxnet a prefix.")
    ],
    shape: Shapes = None,
    dtype: Types = None,
    input_files: InputFiles = None,
    params: Params = None,
    name: Annotated[
        str | None, typer.Option(help="For c: what its files and symbols start with.")
    ] = None,
    cpu: Annotated[
        str | None,
        typer.Option(metavar="avx512|avx2|sse2|neon", help="For c: the processor to plan for."),
    ] = None,
) -> None:
    """Convert a model, and check the result against it. A failure leaves no file."""
    with messages(model):
        opened = open_model(model, params, cpu_context(), needs_weights=True)
        given: dict[str, Any] = {}
        if input_files:
            given = {"inputs": opened.inputs(shape, dtype, input_files)}
        elif to != "safetensors" or shape or dtype:
            arrays = opened.inputs(shape, dtype, None)
            given = {"shape": [x.shape for x in arrays], "dtype": [x.dtype for x in arrays]}
        given |= {"name": name, "cpu": cpu, "sources": opened.files}
        say(shipping.export(opened.block, to.value, out, **given))
