"""MXNet's own ONNX functions, over `export_block` and `import_block`."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hybrid import ndarray
from hybrid.core.context import Context, cpu
from hybrid.core.errors import MXNetError
from hybrid.core.value import Shape
from hybrid.formats import params as params_file
from hybrid.formats import symbol_json
from hybrid.formats.atomic import FileName, atomic_write
from hybrid.ndarray import NDArray
from hybrid.nn.symbol_block import SymbolBlock
from hybrid.onnx._blocks import export_block, import_block, require_extra
from hybrid.symbol import Symbol, var
from hybrid.symbol.graph import OpNode

if TYPE_CHECKING:
    from hybrid.onnx._importing.block import OnnxBlock


class _Unlabelled(SymbolBlock):
    """A graph whose heads take labels, for which zeros stand in. A prediction reads none."""

    def __init__(self, symbol: Symbol, inputs: list[str], labels: list[str]) -> None:
        super().__init__(symbol, [var(name) for name in (*inputs, *labels)])
        self._data_names, self._label_names = inputs, labels

    def hybrid_forward(self, F: Any, /, *args: Any, **parameters: Any) -> Any:
        labels = []
        if self._label_names:
            known = {name: x.shape for name, x in zip(self._data_names, args, strict=True)}
            known |= {self._variable_names[key]: x.shape for key, x in parameters.items()}
            inferred = self._symbol.infer_shape(**known)[0] or []
            shapes = dict(zip(self._symbol.list_arguments(), inferred, strict=True))
            labels = [F.zeros(shapes[name], dtype=args[0].dtype) for name in self._label_names]
        return super().hybrid_forward(F, *args, *labels, **parameters)


def _labels_of(symbol: Symbol) -> set[str]:
    """The variables that are read only as labels."""
    labels: set[OpNode] = set()
    others: set[OpNode] = set()
    for node in symbol.graph:
        if node.operator is not None:
            roles = node.operator.input_names(node.attributes)
            for i, (source, _) in enumerate(node.inputs):
                is_label = roles[i : i + 1] == ["label"] and node.kind.endswith("Output")
                (labels if is_label else others).add(source)
    return {node.name for node in labels - others if node.operator is None}


def _arrays_of(params: Any) -> dict[str, Any]:
    if isinstance(params, str | os.PathLike):
        params = params_file.load(params) or {}
    parts = params if isinstance(params, list | tuple) else [params]
    if not all(isinstance(part, Mapping) for part in parts):
        raise ValueError(
            "params must be a file of named arrays, a dict, or [arg_params, aux_params]"
        )
    return {params_file.without_role(name): x for part in parts for name, x in part.items()}


def export_model(
    sym: Symbol | FileName,
    params: Any,
    in_shapes: Sequence[Shape] | None = None,
    in_types: Any = np.float32,
    onnx_file_path: FileName = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Sequence[Sequence[int | str | None]] | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Sequence[Shape] | None = None,
) -> str:
    """Write a symbol and its parameters, or their files, as ONNX, and return the file's name.

    The batch size is free. With `dynamic`, the free axes are those that are None or named in
    `dynamic_input_shapes`, or without it as many as can be.
    `input_shape` and `input_type` are older names.
    """
    symbol = sym if isinstance(sym, Symbol) else symbol_json.load(sym)
    arrays, labels = _arrays_of(params), _labels_of(symbol)
    shapes = in_shapes if input_shape is None else input_shape
    names = [name for name in dict.fromkeys(symbol.list_inputs()) if name not in arrays]
    if shapes is None or len(shapes) != len(names):
        names, unfed = [x for x in names if x not in labels], [x for x in names if x in labels]
    else:
        unfed = []
    if shapes is None or len(shapes) != len(names):
        raise ValueError(f"in_shapes must be a list of the shapes of {names}, got {shapes}")
    if dynamic_input_shapes is not None and not dynamic:
        raise ValueError("dynamic_input_shapes needs dynamic=True")
    block = _Unlabelled(symbol, names, unfed)
    for name, parameter in block.params.items():
        given = arrays[name]
        array = given if isinstance(given, NDArray) else ndarray.array(given, dtype=given.dtype)
        parameter._load_init(array, cpu(), cast_dtype=True, dtype_source="saved")
    write = partial(
        export_block,
        *(block, onnx_file_path, [tuple(shape) for shape in shapes]),
        dtypes=in_types if input_type is None else input_type,
        input_names=names,
    )
    if dynamic_input_shapes is not None:
        path = write(free_axes=_free_axes(names, shapes, dynamic_input_shapes))
    else:
        path = _write_most_free(write, names, shapes) if dynamic else write()
    if run_shape_inference:
        _add_shapes(path)
    if verbose:
        logging.info("Exported %s with the inputs %s", path, dict(zip(names, shapes, strict=True)))
    return path


def _write_most_free(write: Callable[..., str], names: list[str], shapes: Sequence[Shape]) -> str:
    """Every axis, or all but the channels, or a batch and a length, or at last only the batch."""
    rank = max(map(len, shapes))
    for axes in dict.fromkeys([(*range(rank),), (0, *range(2, rank)), (0, 1)]):
        marks = [[None if i in axes else n for i, n in enumerate(shape)] for shape in shapes]
        with contextlib.suppress(MXNetError):
            return write(free_axes=_free_axes(names, shapes, marks))
    return write()


def _free_axes(
    names: list[str], shapes: Sequence[Shape], wanted: Sequence[Sequence[int | str | None]]
) -> dict[str, dict[int, str]]:
    """Axes in the same place and of the same size are taken to change together."""
    if list(map(len, wanted)) != list(map(len, shapes)):
        raise ValueError(f"dynamic_input_shapes {wanted} must have the ranks of in_shapes {shapes}")
    labels: dict[tuple[int, int], str] = {}
    return {
        name: {
            axis: mark or labels.setdefault((axis, shape[axis]), f"{name}_{axis}")
            for axis, mark in enumerate(marks)
            if mark is None or isinstance(mark, str)
        }
        for name, shape, marks in zip(names, shapes, wanted, strict=True)
    }


def _add_shapes(path: str) -> None:
    import onnx

    from hybrid.onnx._importing.stored import load_proto

    encoded = onnx.shape_inference.infer_shapes(load_proto(path)).SerializeToString()
    with atomic_write(path) as file:
        file.write(encoded)


def import_model(
    model_file: FileName, input_shapes: Sequence[Shape] | None = None
) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """An ONNX file as a symbol, its arguments and its auxiliary states.

    `input_shapes` is needed only if the graph computes with sizes that the file leaves free.
    """
    symbol, arrays = import_block(model_file, cpu())._as_symbol(input_shapes)
    states = set(symbol.list_auxiliary_states())
    arrays = {name: array.copy() for name, array in arrays.items()}
    arguments = {name: array for name, array in arrays.items() if name not in states}
    return symbol, arguments, {name: array for name, array in arrays.items() if name in states}


def import_to_gluon(model_file: FileName, ctx: Context | list[Context] | None = None) -> OnnxBlock:
    """`import_block`, under MXNet's name."""
    return import_block(model_file, ctx)


def get_model_metadata(model_file: FileName) -> dict[str, list[tuple[Any, ...]]]:
    """The name, shape and ONNX type number of each input, and the name and shape of each output.

    A free size is 0.
    """
    require_extra()
    from hybrid.onnx._importing.stored import load_proto

    def described(info: Any) -> tuple[str, Shape]:
        return info.name, tuple(size.dim_value for size in info.type.tensor_type.shape.dim)

    graph = load_proto(model_file).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [x for x in graph.input if x.name not in weights]
    return {
        "input_tensor_data": [(*described(x), x.type.tensor_type.elem_type) for x in inputs],
        "output_tensor_data": list(map(described, graph.output)),
    }
