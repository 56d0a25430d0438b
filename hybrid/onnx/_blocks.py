"""Blocks to and from ONNX files."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hybrid.core.context import Context
from hybrid.formats.atomic import FileName, atomic_write
from hybrid.nn.block import Block

if TYPE_CHECKING:
    from hybrid.onnx._importing.block import OnnxBlock


def require_extra(module: str = "onnx") -> None:
    if importlib.util.find_spec(module) is None:
        raise ModuleNotFoundError("ONNX needs an extra: pip install 'hybrid-nn[onnx]'", name=module)


def export_block(
    block: Block,
    path: FileName,
    inputs: Any = None,
    *,
    dtypes: Any = None,
    input_names: str | Sequence[str] | None = None,
    output_names: str | Sequence[str] | None = None,
    free_axes: Mapping[str, Mapping[int, str]] | None = None,
) -> str:
    """Write the block's prediction as an ONNX file, and return the file's name.

    `inputs` is an example array or its shape, or a list of the block's arguments with either in
    each place. It defaults to the last call of a hybridized block. `dtypes` go with shapes.

    The batch size is free, or else a warning says why not. `free_axes` chooses the axes instead,
    by input name, as in `{"data": {0: "batch", 1: "length"}}`, and `{}` fixes them all.
    """
    require_extra()
    from hybrid.onnx._exporting import model_of

    encoded = model_of(
        block, inputs, dtypes, input_names, output_names, free_axes
    ).SerializeToString()
    with atomic_write(path) as file:
        file.write(encoded)
    return os.fspath(path)


def import_block(path: FileName, ctx: Context | list[Context] | None = None) -> OnnxBlock:
    """The model in an ONNX file, as a HybridBlock that can be trained."""
    require_extra()
    from hybrid.onnx._importing.block import OnnxBlock
    from hybrid.onnx._importing.reading import read_model

    return OnnxBlock(read_model(path), ctx)
