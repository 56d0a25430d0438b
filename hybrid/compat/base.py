"""`mxnet.base`."""

import numpy as np

from hybrid.core.errors import MXNetError

__all__ = ["MXNetError", "integer_types", "numeric_types", "string_types"]

string_types = (str,)
integer_types = (int, np.int32, np.int64)
numeric_types = (float, int, np.generic)
