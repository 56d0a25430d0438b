"""Reading an ONNX file's bytes and tensors, and nothing outside its folder."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import helper, numpy_helper

from hybrid.core.dtypes import DType, as_dtype
from hybrid.core.errors import FormatError, MissingFileError, OperandError
from hybrid.formats.atomic import FileName

_MOST_BYTES = 2**31  # Of a protocol buffer.


def load_proto(path: FileName) -> onnx.ModelProto:
    """The model as it is in the file, whatever the file's suffix, and without external data."""
    model = onnx.ModelProto()
    try:
        with open(path, "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > _MOST_BYTES:
                raise FormatError(f"{path} is not an ONNX file: none is larger than 2 GiB")
            model.ParseFromString(file.read(size or _MOST_BYTES))
    except FileNotFoundError as error:
        raise MissingFileError(error.errno, error.strerror, os.fspath(path)) from None
    except DecodeError:
        raise FormatError(f"{path} is not an ONNX file, or is damaged or cut short") from None
    if not model.graph.output:
        raise FormatError(f"{path} is not an ONNX model: it has no graph with outputs")
    return model


def dtype_of(code: int) -> DType | None:
    """The type with this number in ONNX, if arrays can have it."""
    if code not in helper.get_all_tensor_dtypes():
        return None
    try:
        return as_dtype(helper.tensor_dtype_to_np_dtype(code))
    except OperandError:
        return None


def type_name(code: int) -> str:
    is_named = code in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(code).lower() if is_named else f"number {code}"


def read_tensor(tensor: onnx.TensorProto, dtype: DType, model_path: FileName) -> np.ndarray:
    shape = tuple(tensor.dims)
    try:
        if min(shape, default=0) < 0:
            raise ValueError("a size is negative")
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return np.asarray(numpy_helper.to_array(tensor), dtype)
        stored = _external_bytes(tensor, math.prod(shape) * dtype.itemsize, Path(model_path))
        return np.frombuffer(stored, dtype).reshape(shape)
    except (ValueError, TypeError, OSError) as reason:
        raise FormatError(
            f"cannot read the tensor {tensor.name!r} of shape {shape}: {reason}"
        ) from None


def data_file(tensor: onnx.TensorProto, model_path: FileName) -> Path | None:
    """The file that holds the tensor's numbers, if the model's own does not."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    return Path(model_path).parent / _external_entries(tensor).get("location", "")


def _external_entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _external_bytes(tensor: onnx.TensorProto, size: int, model_path: Path) -> bytes:
    entries = _external_entries(tensor)
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    # A download cache keeps a model and its data as links into one other folder.
    folders = {os.path.realpath(model_path.parent), os.path.dirname(os.path.realpath(model_path))}
    target = Path(os.path.realpath(model_path.parent / location))
    stays_inside = not Path(location).is_absolute() and ".." not in Path(location).parts
    if not stays_inside or not any(map(target.is_relative_to, folders)):
        raise ValueError(f"its data is at {location!r}, outside the model's own folder")
    if not target.is_file():
        raise ValueError(f"its data is in {location!r}, which is missing or is not a plain file")
    if int(entries.get("length", size)) != size or not 0 <= offset <= target.stat().st_size - size:
        raise ValueError(f"{location!r} does not hold its {size} bytes at offset {offset}")
    with open(target, "rb") as file:
        file.seek(offset)
        return file.read(size)
