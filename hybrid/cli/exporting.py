"""`hybrid export`."""

import enum
from pathlib import Path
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
        _refuse_to_replace([model, params] if params else [model], to.value, out)
        opened = open_model(model, params, cpu_context(), needs_weights=True)
        given: dict[str, Any] = {}
        if input_files:
            given = {"inputs": opened.inputs(shape, dtype, input_files)}
        elif to != "safetensors" or shape or dtype:
            arrays = opened.inputs(shape, dtype, None)
            given = {"shape": [x.shape for x in arrays], "dtype": [x.dtype for x in arrays]}
        say(shipping.export(opened.block, to.value, out, **given, name=name, cpu=cpu))


def _refuse_to_replace(sources: list[Path], to: str, out: str) -> None:
    """An export drops what only training needs, so it is no substitute for its source."""
    written = [out]
    if to == "mxnet":
        prefix = Path(out, "model") if Path(out).is_dir() else out
        prefix = str(prefix).removesuffix(".json").removesuffix("-symbol")
        written = [f"{prefix}-symbol.json", f"{prefix}-0000.params"]
    for source in sources:
        if source.is_file() and source.resolve() in {Path(x).resolve() for x in written}:
            raise ValueError(f"--out {out} would replace {source}, which is being exported")
