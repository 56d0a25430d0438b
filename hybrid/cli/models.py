"""Opening the model that a command names, and making its inputs."""

import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
import typer

from hybrid import ndarray, onnx
from hybrid.core.context import Context
from hybrid.core.dtypes import DType, as_dtype
from hybrid.core.errors import FormatError
from hybrid.formats import symbol_json, weights
from hybrid.formats.params import without_role
from hybrid.formats.reading import open_to_read
from hybrid.ndarray import NDArray
from hybrid.nn import HybridBlock, SymbolBlock, initializer
from hybrid.nn.suitable import float_type_of
from hybrid.ops.registry import OPERATORS
from hybrid.shipping._examples import random_array
from hybrid.symbol import Symbol, var
from hybrid.symbol.graph import OpNode

ModelFile: TypeAlias = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A symbol's JSON file, or an ONNX file.")
]
Params: TypeAlias = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A symbol's weights. By default the last epoch beside it."),
]
Shapes: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]1,3,224,224", help="An input's shape. Repeat it for each input."),
]
Types: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]TYPE", help="An input's type, if the model does not say."),
]
InputFiles: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(
        "--input", metavar="[NAME=]FILE.npy", help="A real input, in place of random numbers."
    ),
]

# What each of MXNet's loss layers does to its data in a prediction.
_HEADS = {
    "SoftmaxOutput": "SoftmaxActivation",
    "LinearRegressionOutput": "_copy",
    "MAERegressionOutput": "_copy",
    "SVMOutput": "_copy",
    "LogisticRegressionOutput": "sigmoid",
}


class Port(NamedTuple):
    name: str
    shape: tuple[int | None, ...] | None
    dtype: DType | None


@dataclass
class Model:
    block: HybridBlock
    ports: list[Port]
    ctx: Context
    files: list[Path]  # Those that it was read from.

    def protect_from(self, option: str, written: Path | None) -> None:
        for source in self.files:
            if written is not None and os.path.realpath(source) == os.path.realpath(written):
                raise ValueError(f"{option} would replace {source}, which the model is read from")

    def inputs(self, shapes: Shapes, dtypes: Types, files: InputFiles) -> list[NDArray]:
        shape_of, dtype_of, file_of = (
            self._by_name(option, texts or [])
            for option, texts in (("--shape", shapes), ("--dtype", dtypes), ("--input", files))
        )
        arrays = []
        for name, declared, own_dtype in self.ports:
            shape = _parse_shape(shape_of[name]) if name in shape_of else None
            dtype = as_dtype(dtype_of[name]) if name in dtype_of else own_dtype
            dtype = float_type_of(self.block) if dtype is None else dtype
            if name in file_of:
                host = _read_array(file_of[name])
                if shape not in (None, host.shape):
                    raise ValueError(f"{file_of[name]} has the shape {host.shape}, not {shape}")
                arrays.append(ndarray.array(host, self.ctx, dtype))
            else:
                shape = shape or _declared_shape(name, declared)
                arrays.append(random_array(shape, dtype, self.ctx, seed=len(arrays)))
            _warn_if_undeclared(name, arrays[-1].shape, declared)
        return arrays

    def _by_name(self, option: str, texts: list[str]) -> dict[str, str]:
        names, found = [port.name for port in self.ports], {}
        if len(texts) > len(names):
            raise ValueError(f"{option} is given {len(texts)} times, but the inputs are {names}")
        for in_turn, text in zip(names, texts, strict=False):
            name, is_named, value = text.rpartition("=")
            if is_named and name not in names and not Path(text).exists():
                raise ValueError(f"{option} names {name!r}, but the inputs are {names}")
            name, value = (name, value) if is_named and name in names else (in_turn, text)
            if name in found:
                raise ValueError(f"{option} is given twice for {name!r}")
            found[name] = value
        return found


def _parse_shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[,x]\s*", text.strip("()[], "))
    if not all(re.fullmatch(r"[1-9][0-9]{0,11}", size) for size in sizes):
        raise ValueError(f"--shape takes positive sizes such as 1,3,224,224, got {text!r}")
    return tuple(map(int, sizes))


def _declared_shape(name: str, declared: tuple[int | None, ...] | None) -> tuple[int, ...]:
    """A free batch size is taken as 1."""
    if declared is None or not all(declared[1:]):
        known = ",".join(str(n or "N") for n in declared) if declared else "1,3,224,224"
        raise ValueError(
            f"the model leaves the shape of {name!r} open; give it, with the batch size, as in "
            f"--shape {known}"
        )
    return tuple(n or 1 for n in declared) or (1,)


def _warn_if_undeclared(
    name: str, shape: tuple[int, ...], declared: tuple[int | None, ...] | None
) -> None:
    """No error, since a convolutional network may well take another size."""
    if declared and (
        len(shape) != len(declared)
        or any(size and size != n for size, n in zip(declared[1:], shape[1:], strict=True))
    ):
        sizes = ",".join(str(n or "N") for n in declared)
        warnings.warn(f"the file gives {name!r} the shape {sizes}, not {shape}", stacklevel=1)


def _read_array(path: str) -> np.ndarray:
    with open_to_read(path) as file:
        try:
            array: np.ndarray = np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as reason:
            raise FormatError(f"{path} is not a .npy file of numbers: {reason}") from None
    return np.atleast_1d(array)


def open_model(path: Path, params: Path | None, ctx: Context, needs_weights: bool) -> Model:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _open_symbol(path, params or _params_beside(path), ctx, needs_weights)
    if suffix != ".onnx":
        raise FormatError(f"{path} is neither a symbol's .json file nor an .onnx file{_hint(path)}")
    if params is not None:
        raise ValueError(f"{path} holds its own weights; leave out --params")
    block = onnx.import_block(path, ctx)
    ports = [Port(x.name, x.shape, as_dtype(x.dtype)) for x in block.inputs]
    return Model(block, ports, ctx, [path, *block._data_files])


def _hint(path: Path) -> str:
    """For a checkpoint's weights, prefix or folder, and for the zoo's models."""
    if (path / "run.json").is_file() or path.suffix.lower() == ".cfg":
        return f"; hybrid-zoo export {path} --to mxnet --out NAME writes one"
    prefix = re.sub(r"(-\d+)?\.params$", "", str(path))
    symbols = sorted(path.glob("*-symbol.json")) or [Path(f"{prefix}-symbol.json")]
    return f"; try {symbols[0]}" if symbols[0].is_file() else ""


def _params_beside(path: Path) -> Path | None:
    """By MXNet's names, or else the folder's one file of weights, if it has one graph."""
    prefix, files = path.stem.removesuffix("-symbol"), sorted(path.parent.glob("*.params"))
    pattern = re.compile(re.escape(prefix) + r"(?:-(\d+))?")
    epochs = {int(found[1] or -1): x for x in files if (found := pattern.fullmatch(x.stem))}
    if epochs:
        return epochs[max(epochs)]
    is_alone = len(files) == 1 and not set(path.parent.glob("*-symbol.json")) - {path}
    return files[0] if is_alone else None


def _open_symbol(path: Path, params: Path | None, ctx: Context, needs_weights: bool) -> Model:
    symbol = _for_prediction(symbol_json.load(path))
    nodes = symbol._nodes()
    variables = {node.name: node for node in nodes if node.operator is None}
    learned = {weight.name for node in nodes for weight in (*node.weights, *node.states)}
    stored = {} if params is None else _read_weights(params)
    if params is None:  # Gluon notes a rate on each parameter.
        learned |= {name for name, node in variables.items() if "__lr_mult__" in node.notes}
        if learned and needs_weights:
            raise FormatError(f"found no .params file for {path}; name one with --params")
    elif lacking := sorted(learned - set(stored)):
        more = f" and {len(lacking) - 3} more" * (len(lacking) > 3)
        raise FormatError(
            f"{params} does not belong to {path}: it lacks {lacking[:3]}{more}. A symbol takes the "
            "file that was written with it, and not one from save_parameters"
        )
    inputs = [node for name, node in variables.items() if name not in learned | set(stored)]
    if not inputs:
        raise FormatError(f"{path} has no input: all its variables are weights")
    # Gluon numbers them, and a graph may come upon them in another order.
    if all(re.fullmatch(r"data\d+", node.name) for node in inputs):
        inputs.sort(key=lambda node: int(node.name.removeprefix("data")))
    block = SymbolBlock(symbol, [var(node.name, dtype=node.noted_dtype) for node in inputs])
    if params is not None:
        used = {name: array for name, array in stored.items() if name in variables}
        block.load_dict(used, ctx, cast_dtype=True, dtype_source="saved")
    elif learned:
        warnings.warn(f"found no .params file for {path}, so its weights are random", stacklevel=1)
        block.initialize(initializer.Uniform(), ctx)
    ports = [Port(x.name, x.noted_shape or None, x.noted_dtype) for x in inputs]
    return Model(block, ports, ctx, [path, params] if params else [path])


def _read_weights(path: Path) -> dict[str, NDArray]:
    stored = weights.load(path)
    if stored and not isinstance(stored, dict):
        raise FormatError(f"{path} holds a list of arrays, which have no names")
    return {without_role(name): array for name, array in dict(stored).items()}  # type: ignore[arg-type]


def _for_prediction(symbol: Symbol) -> Symbol:
    """With no loss layers, and so with no labels among its inputs."""
    for node in symbol._nodes():
        if node.kind in _HEADS:
            _drop_label(node)
    return Symbol(symbol._entries)


def _drop_label(head: OpNode) -> None:
    name, attributes = _HEADS[head.kind], {}
    if head.attributes.get("multi_output") or head.attributes.get("preserve_shape"):
        name, attributes = "softmax", {"axis": 1 if head.attributes.get("multi_output") else -1}
    head.operator, head.attributes, head.inputs = OPERATORS[name], attributes, head.inputs[:1]
