"""ONNX, both ways. It needs the extra `onnx`, which is loaded at the first call."""

from hybrid.onnx._blocks import export_block, import_block
from hybrid.onnx._mxnet import export_model, get_model_metadata, import_model, import_to_gluon
from hybrid.onnx._problems import UnsupportedOperatorError

__all__ = [
    "UnsupportedOperatorError",
    "export_block",
    "export_model",
    "get_model_metadata",
    "import_block",
    "import_model",
    "import_to_gluon",
]
