"""Writing the formats that other programs read, and reading them back to check them."""

import ctypes
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from hybrid import onnx
from hybrid.compiler.cpu.host import thread_count
from hybrid.core.dtypes import bfloat16, is_bfloat16
from hybrid.core.errors import MXNetError
from hybrid.core.value import Shape
from hybrid.formats import symbol_json, weights
from hybrid.nn import Block, HybridBlock, SymbolBlock
from hybrid.nn.arguments import fill
from hybrid.onnx._blocks import require_extra
from hybrid.shipping._checking import Agreement, ExportError, check, check_shapes
from hybrid.shipping._examples import repeated
from hybrid.shipping._original import Original, predict

Verdict = tuple[str, Agreement]  # What read the files back, and what it found.
_BFLOAT16 = 16  # ONNX's number for the type.


def to_safetensors(block: Block, path: Path) -> Verdict:
    draft = path.with_name(f"{path.name}.safetensors")  # The name chooses the format.
    if isinstance(block, SymbolBlock):  # Its checkpoints would cut the names that the graph has.
        own = dict(block.collect_params().items())
        weights.save(draft, {name: parameter._reduce() for name, parameter in own.items()})
    else:
        own = block._collect_params_with_prefix()
        block.save_parameters(draft)
    stored = weights.load(draft)
    assert isinstance(stored, dict)
    if lacking := set(own.values()) - {own[name] for name in stored}:
        raise ExportError(f"the file lacks {sorted(parameter.name for parameter in lacking)}")
    for name, array in stored.items():
        ours, theirs = own[name]._reduce().asnumpy(), array.asnumpy()
        check_shapes([ours], [theirs])
        if ours.tobytes() != theirs.tobytes():
            raise ExportError(f"{name!r} is not in the file as it is in the block")
    draft.rename(path)
    return "safetensors", Agreement()


def _prefix_of(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(".json").removesuffix("-symbol") or "model")


def mxnet_files(path: Path) -> list[str]:
    return [f"{_prefix_of(path)}-{end}" for end in ("symbol.json", "0000.params")]


def to_mxnet(original: Original, path: Path) -> Verdict:
    block, notes = original.block, []
    if not isinstance(block, HybridBlock):
        raise ExportError(f"{original.kind} is not a HybridBlock, so it has no symbol to write")
    prefix = _prefix_of(path)
    shapes, expected = [x.shape for x in original.inputs], original.outputs
    with original.as_if_just_called():
        try:
            symbol_file, params_file = block.export(prefix, remove_amp_cast=False)
        except MXNetError:  # If the batch size is not the cause, this raises again.
            symbol_file, params_file = block.export(prefix, 0, False, shapes)
            notes.append(f"the graph fits only the shapes {shapes}, since its code reads them")
    names = ["data"] if len(shapes) == 1 else [f"data{i}" for i in range(len(shapes))]
    own = getattr(block, "_input_names", names)  # A model from a file keeps them.
    names = own if set(own) & set(symbol_json.load(symbol_file).list_inputs()) else names
    loaded = SymbolBlock.imports(symbol_file, names, params_file, original.inputs[0].context)
    try:
        graph = original.prediction.graph
    except ExportError:  # JSON holds loops and branches that no trace does.
        graph = None
    agreement = check(graph, expected, predict(loaded, *original.inputs))
    agreement.notes += notes
    return "SymbolBlock.imports", agreement


def to_onnx(original: Original, path: Path) -> Verdict:
    require_extra("onnxruntime")
    expected = original.outputs
    args, kwargs = fill(original.nest, original.inputs)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        if kwargs:
            with original.as_if_just_called():
                onnx.export_block(original.block, path)
        else:
            onnx.export_block(original.block, path, list(args))
    runtime = _Runtime(path)
    actual = runtime.run([x.asnumpy() for x in original.inputs])
    trace, graph = original.prediction
    if trace.recorder.keys:
        check_shapes(expected, actual)
        agreement = Agreement(notes=["it draws random numbers, so only shapes were compared"])
    else:
        agreement = check(graph, expected, actual)
        _check_another_batch(original, runtime, agreement)
    agreement.notes += [str(w.message) for w in warned if w.category is UserWarning]
    return runtime.name, agreement


def _check_another_batch(original: Original, runtime: "_Runtime", agreement: Agreement) -> None:
    """A size that the file leaves free is a claim of its own."""
    shapes = runtime.with_free_axes_grown([x.shape for x in original.inputs])
    if shapes != [x.shape for x in original.inputs]:
        pairs = zip(original.inputs, shapes, strict=True)
        inputs = [repeated(x, shape) for x, shape in pairs]
        actual = runtime.run([x.asnumpy() for x in inputs])
        found = check(original.prediction.graph, original.run(inputs), actual)
        agreement.error = max(agreement.error, found.error)


class _Runtime:
    def __init__(self, path: Path) -> None:
        import onnxruntime  # type: ignore[import-untyped]

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Its errors are raised as well.
        options.intra_op_num_threads = thread_count()
        self.name = f"ONNX Runtime {onnxruntime.__version__}"
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as reason:  # Its errors share no closer base.
            raise ExportError(f"{self.name} cannot load the exported model: {reason}") from None

    def with_free_axes_grown(self, shapes: list[Shape]) -> list[Shape]:
        return [
            tuple(n + isinstance(size, str) for n, size in zip(shape, port.shape, strict=True))
            for shape, port in zip(shapes, self._session.get_inputs(), strict=True)
        ]

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        names = [port.name for port in self._session.get_inputs()]
        try:
            outputs = self._session.run_with_ort_values(
                None, dict(zip(names, map(_to_runtime, inputs), strict=True))
            )
        except Exception as reason:
            raise ExportError(f"{self.name} cannot run the exported model: {reason}") from None
        return [np.atleast_1d(_from_runtime(output)) for output in outputs]


def _to_runtime(array: np.ndarray) -> Any:
    from onnxruntime import OrtValue

    if is_bfloat16(array.dtype):  # Its NumPy interface knows only NumPy's own types.
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), _BFLOAT16)
    return OrtValue.ortvalue_from_numpy(array)


def _from_runtime(value: Any) -> np.ndarray:
    if value.element_type() != _BFLOAT16:
        return np.array(value.numpy())
    raw = ctypes.string_at(value.data_ptr(), 2 * math.prod(value.shape()))
    return np.frombuffer(raw, bfloat16()).reshape(value.shape())
