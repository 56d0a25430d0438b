"""Gluon's API on NumPy and CuPy, with a compiler behind `hybridize()`: `import hybrid as mx`."""

import sys as _sys

from hybrid import distributed, ndarray, nn, onnx, shipping, symbol
from hybrid import ndarray as nd
from hybrid import symbol as sym
from hybrid._version import VERSION as __version__
from hybrid.compat import (
    attribute,
    base,
    callback,
    context,
    contrib,
    engine,
    error,
    executor,
    gluon,
    image,
    io,
    kvstore,
    log,
    metric,
    model,
    module,
    name,
    operator,
    optimizer,
    random,
    recordio,
    registry,
    runtime,
    test_utils,
    util,
    visualization,
)
from hybrid.compat import image as img
from hybrid.compat import kvstore as kv
from hybrid.compat import module as mod
from hybrid.compat import paths as _paths
from hybrid.compat import random as rnd
from hybrid.compat import visualization as viz
from hybrid.compat.attribute import AttrScope
from hybrid.compat.context import cpu_pinned
from hybrid.compat.left_out import NotSupportedError
from hybrid.compat.util import is_np_array, is_np_shape, np_array, np_shape, set_np_shape
from hybrid.core.context import Context, cpu, current_context, gpu, num_gpus
from hybrid.core.errors import MXNetError, NotCompiledError, NotCompiledWarning
from hybrid.ndarray import autograd
from hybrid.nn import initializer
from hybrid.nn import initializer as init
from hybrid.train import lr_scheduler, parallel

__all__ = [
    "AttrScope",
    "Context",
    "MXNetError",
    "NotCompiledError",
    "NotCompiledWarning",
    "NotSupportedError",
    "__version__",
    "attribute",
    "autograd",
    "base",
    "callback",
    "context",
    "contrib",
    "cpu",
    "cpu_pinned",
    "current_context",
    "distributed",
    "engine",
    "error",
    "executor",
    "gluon",
    "gpu",
    "image",
    "img",
    "init",
    "initializer",
    "io",
    "is_np_array",
    "is_np_shape",
    "kv",
    "kvstore",
    "log",
    "lr_scheduler",
    "metric",
    "mod",
    "model",
    "module",
    "name",
    "nd",
    "ndarray",
    "nn",
    "np_array",
    "np_shape",
    "num_gpus",
    "onnx",
    "operator",
    "optimizer",
    "parallel",
    "random",
    "recordio",
    "registry",
    "rnd",
    "runtime",
    "set_np_shape",
    "shipping",
    "sym",
    "symbol",
    "test_utils",
    "util",
    "visualization",
    "viz",
]

_paths.register(_sys.modules[__name__])
