"""The HybridBlock that runs an imported model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid.core.context import Context, cpu, current_context
from hybrid.core.dtypes import DType, as_dtype, is_float
from hybrid.core.errors import MXNetError, OperandError, user_line
from hybrid.core.value import Shape, Value
from hybrid.ndarray import NDArray
from hybrid.nn.arguments import Slot
from hybrid.nn.export import _name_variables, _trace, write_model
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.initializer import Constant
from hybrid.onnx._importing.graph import Model, Port, Run
from hybrid.onnx._importing.tensors import F, Tensor
from hybrid.symbol import Symbol
from hybrid.symbol.replay import replay
from hybrid.symbol.symbol import is_shapeless

# Sizes at which a graph is traced to see whether it depends on them: a batch's, and any other's.
_TRIED_SIZES = ((2, 256), (3, 320))


class OnnxBlock(HybridBlock):
    """An ONNX model. It takes its inputs in the file's order or by name, and gives an array, or a
    list if there are several outputs.

    `inputs` and `outputs` list the `name`, `shape` and `dtype` of each. A free size is None.
    """

    def __init__(self, model: Model, ctx: Context | list[Context] | None) -> None:
        super().__init__(prefix="")
        self.inputs, self.outputs = model.inputs, model.outputs
        self._graph, self._opset = model.graph, model.opset
        self._data_files = model.data_files
        self._floats: DType | None = None
        self._scalars = {name for name, w in model.weights.items() if not w.numbers.ndim}
        for name, weight in model.weights.items():
            stored = F.array(weight.numbers, cpu(), weight.numbers.dtype)
            parameter = self._reg_params[name] = self.params.get(
                name,
                shape=stored.shape,
                dtype=stored.dtype,
                grad_req="write" if weight.is_trained else "null",
                init=None if weight.is_trained else Constant(stored),  # For `force_reinit`.
                differentiable=not weight.is_state,
            )
            parameter._load_init(stored, current_context() if ctx is None else ctx)

    @property
    def _input_names(self) -> list[str]:
        return [port.name for port in self.inputs]

    @property
    def output_names(self) -> list[str]:
        return [port.name for port in self.outputs]

    @property
    def _input_dtypes(self) -> list[DType]:
        dtypes = [as_dtype(port.dtype) for port in self.inputs]
        return [self._floats if self._floats is not None and is_float(x) else x for x in dtypes]

    def cast(self, dtype: Any) -> None:
        self._floats = as_dtype(dtype)
        super().cast(dtype)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        names = self._input_names
        if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
            given = f"{len(args)} arrays" + (f" and {list(kwargs)}" if kwargs else "")
            raise TypeError(f"expected the inputs {names}, got {given} (at {user_line()})")
        args = (*args, *(kwargs[name] for name in names[len(args) :]))
        if not any(map(is_shapeless, args)):
            return super().forward(*args)
        symbol, constants = self._as_symbol(None)
        variables = {name: parameter.var() for name, parameter in self.params.items()}
        if set(constants) - set(variables):
            raise MXNetError("this model has constants that a symbol cannot hold; use import_model")
        outputs = replay(symbol, variables | dict(zip(names, args, strict=True)))
        return outputs[0] if len(outputs) == 1 else outputs

    def hybrid_forward(self, _: Any, /, *args: Any, **parameters: Any) -> Any:
        inputs = list(map(_as_input, args, self.inputs, self._input_dtypes))
        rebatch = _rebatch(self.inputs[0], inputs[0]) if inputs else None
        weights = {k: Tensor(x, 0 if k in self._scalars else None) for k, x in parameters.items()}
        run = Run(self._opset, rebatch, self._floats)
        results = list(map(run.as_cast, run.graph(self._graph, weights, *inputs)))
        if rebatch is not None:
            _check_batches(results, self.outputs, rebatch)
        arrays = [[y.array for y in x] if isinstance(x, list) else x.array for x in results]
        return arrays[0] if len(arrays) == 1 else arrays

    def _as_symbol(self, input_shapes: Sequence[Shape] | None) -> tuple[Symbol, dict[str, NDArray]]:
        """The model in MXNet's operators, and the arrays of its variables."""
        if input_shapes is not None and len(input_shapes) != len(self.inputs):
            raise ValueError(f"got {len(input_shapes)} input_shapes for {len(self.inputs)} inputs")
        tries = [input_shapes] if input_shapes else self._shapes_to_try()
        placed = [parameter.list_ctx()[0] for parameter in self.params.values()]
        ctx = placed[0] if placed else current_context()
        nest: Any = tuple(map(Slot, range(len(self.inputs)))), {}
        traces = []
        for shapes in tries:
            pairs = zip(shapes, self._input_dtypes, strict=True)
            try:
                traces.append(
                    _trace(self, nest, [Value(tuple(s) or (1,), t, ctx) for s, t in pairs])
                )
            except OperandError:
                if len(tries) == 1:
                    raise
        if len(traces) < len(tries) or not _are_alike(traces):
            declared = [port.shape for port in self.inputs]
            if all(shape is not None and None not in shape for shape in declared):
                return self._as_symbol(declared)  # type: ignore[arg-type]
            raise MXNetError(
                f"the graph depends on the sizes that are free in {declared}, and a symbol cannot. "
                "Fix them with input_shapes"
            )
        trace = traces[0].trace
        arrays = _name_variables(self, trace, fixed=input_shapes is not None)
        for source, name in zip(trace.sources, self._input_names, strict=False):
            source.variable.name = name
        used = set(traces[0].symbol.list_inputs())
        return traces[0].symbol, {name: array for name, array in arrays.items() if name in used}

    def _shapes_to_try(self) -> list[list[Shape]]:
        if unknown := [port.name for port in self.inputs if port.shape is None]:
            raise MXNetError(f"the file gives no shape for {unknown}. Give it with input_shapes")
        shapes = [port.shape or () for port in self.inputs]
        first = shapes[0][:1] if shapes else ()
        return [
            [
                tuple(batch if shape[: i + 1] == first else n or other for i, n in enumerate(shape))
                for shape in shapes
            ]
            for batch, other in _TRIED_SIZES
        ]

    def export(
        self,
        path: str | os.PathLike[str],
        epoch: int = 0,
        remove_amp_cast: bool = True,
        input_shapes: Sequence[Shape] | None = None,
    ) -> tuple[str, str]:
        """As for any block, but the inputs keep their names, and no call has to come first."""
        return write_model(*self._as_symbol(input_shapes), os.fspath(path), epoch, remove_amp_cast)

    def __repr__(self) -> str:
        return f"OnnxBlock({self._input_names} -> {self.output_names})"


def _are_alike(traces: Sequence[Any]) -> bool:
    def constants(trace: Any) -> list[bytes]:
        return [s.array.asnumpy().tobytes() for s in trace.trace.sources if s.role == "constant"]

    first, *others = traces
    return all(x.steps() == first.steps() and constants(x) == constants(first) for x in others)


def _as_input(array: Any, port: Port, dtype: DType) -> Tensor:
    """Integers may come as floats, which is what `nd.array` makes."""
    if not isinstance(array, NDArray):
        kind = type(array).__name__
        raise TypeError(
            f"the input {port.name!r} must be an NDArray, got {kind} (at {user_line()})"
        )
    is_scalar = port.shape == () and array.shape == (1,)
    if port.shape is not None and not is_scalar and array.ndim != len(port.shape):
        raise OperandError(
            f"the input {port.name!r} has the shape {port.shape}, got {array.shape} "
            f"(at {user_line()})"
        )
    if is_float(dtype) and np.dtype(array.dtype) != dtype:
        raise OperandError(
            f"the input {port.name!r} is {dtype}, got {np.dtype(array.dtype)}. Convert it with "
            f"astype(), or the block with cast() (at {user_line()})"
        )
    return Tensor(array, 0 if is_scalar else None).astype(dtype)


def _rebatch(port: Port, given: Tensor) -> tuple[int, int] | None:
    """The batch size that the file fixes and that of this call, if they differ."""
    fixed = port.shape[0] if port.shape else None
    return None if fixed is None or fixed == given.shape[0] else (fixed, given.shape[0])


def _check_batches(results: Sequence[Any], ports: Sequence[Port], rebatch: tuple[int, int]) -> None:
    """A file for one batch size may run at another and still mix the samples up."""
    fixed, given = rebatch
    for x, port in zip(results, ports, strict=True):
        if (
            isinstance(x, Tensor)
            and port.shape
            and port.shape[0] == fixed
            and x.shape[:1] != (given,)
        ):
            raise OperandError(
                f"the model is for batches of {fixed}: for one of {given}, its output "
                f"{port.name!r} has the shape {x.shape} (at {user_line()})"
            )
