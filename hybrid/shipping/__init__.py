"""Taking a trained network out of Python, as ONNX, C, MXNet's files or safetensors."""

from hybrid.shipping._checking import ExportError
from hybrid.shipping._exporting import FORMATS, Exported, export

__all__ = ["FORMATS", "ExportError", "Exported", "export"]
