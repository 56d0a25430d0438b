"""`mxnet.contrib`. Its other modules are stand-ins for what is left out."""

from hybrid import ndarray as _ndarray
from hybrid import symbol as _symbol

__all__ = ["nd", "ndarray", "sym", "symbol"]

nd = ndarray = _ndarray.contrib
sym = symbol = _symbol.contrib
