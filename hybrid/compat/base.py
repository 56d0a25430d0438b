"""`mxnet.base`."""

import os

import numpy as np

from hybrid.core.errors import MXNetError
from hybrid.symbol.symbol import NotImplementedForSymbol

__all__ = [
    "MXNetError",
    "NotImplementedForSymbol",
    "data_dir",
    "data_dir_default",
    "integer_types",
    "mx_real_t",
    "numeric_types",
    "py_str",
    "string_types",
]

string_types = (str,)
integer_types = (int, np.int32, np.int64)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32
py_str = bytes.decode


def data_dir_default() -> str:
    if os.name == "nt":
        return os.path.join(os.environ["APPDATA"], "mxnet")
    return os.path.expanduser("~/.mxnet")


def data_dir() -> str:
    """Where MXNet keeps data sets and models."""
    return os.environ.get("MXNET_HOME") or data_dir_default()
