"""Gluon's API on NumPy and CuPy, with a compiler behind `hybridize()`: `import hybrid as mx`."""

import sys as _sys

from hybrid import ndarray, nn, symbol
from hybrid import ndarray as nd
from hybrid import symbol as sym
from hybrid._version import VERSION as __version__
from hybrid.compat import (
    base,
    context,
    executor,
    gluon,
    image,
    io,
    metric,
    operator,
    optimizer,
    random,
    recordio,
    test_utils,
)
from hybrid.compat import paths as _paths
from hybrid.core.context import Context, cpu, current_context, gpu, num_gpus
from hybrid.core.errors import MXNetError, NotCompiledError, NotCompiledWarning
from hybrid.ndarray import autograd
from hybrid.nn import initializer
from hybrid.nn import initializer as init
from hybrid.train import lr_scheduler

__all__ = [
    "Context",
    "MXNetError",
    "NotCompiledError",
    "NotCompiledWarning",
    "__version__",
    "autograd",
    "base",
    "context",
    "cpu",
    "current_context",
    "executor",
    "gluon",
    "gpu",
    "image",
    "init",
    "initializer",
    "io",
    "lr_scheduler",
    "metric",
    "nd",
    "ndarray",
    "nn",
    "num_gpus",
    "operator",
    "optimizer",
    "random",
    "recordio",
    "sym",
    "symbol",
    "test_utils",
]

_paths.register(_sys.modules[__name__])
