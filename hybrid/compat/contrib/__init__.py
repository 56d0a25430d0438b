"""`mxnet.contrib`. Its other modules are stand-ins for what is left out."""

from hybrid import ndarray as _ndarray
from hybrid import onnx
from hybrid import symbol as _symbol
from hybrid.train import amp

__all__ = ["amp", "nd", "ndarray", "onnx", "sym", "symbol"]

nd = ndarray = _ndarray.contrib
sym = symbol = _symbol.contrib
