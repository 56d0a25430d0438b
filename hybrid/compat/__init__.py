"""MXNet's module paths, and the conveniences that lower layers get from higher ones."""

import sys
from types import ModuleType

from hybrid import ndarray, symbol
from hybrid.compat import (
    base,
    context,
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
from hybrid.formats import params, symbol_json
from hybrid.ndarray import autograd
from hybrid.nn import initializer
from hybrid.train import lr_scheduler

# Each of these can be imported as `hybrid.<path>`.
_MODULE_PATHS = {
    "autograd": autograd,
    "base": base,
    "context": context,
    "gluon": gluon,
    "gluon.loss": gluon.loss,
    "gluon.nn": gluon.nn,
    "init": initializer,
    "initializer": initializer,
    "lr_scheduler": lr_scheduler,
    "nd": ndarray,
    "optimizer": optimizer,
    "random": random,
    "sym": symbol,
    "image": image,
    "io": io,
    "metric": metric,
    "operator": operator,
    "recordio": recordio,
    "test_utils": test_utils,
}

_ATTACHED = (
    (ndarray, "save", params.save),
    (ndarray, "load", params.load),
    (symbol, "load", symbol_json.load),
    (symbol, "load_json", symbol_json.load_json),
    (symbol.Symbol, "save", symbol_json.save),
    (symbol.Symbol, "tojson", symbol_json.to_json),
)


def _register(path: str, module: ModuleType) -> None:
    """Its submodules too, or importing one by the new path would run it a second time."""
    for name, loaded in list(sys.modules.items()):
        if f"{name}.".startswith(f"{module.__name__}."):
            sys.modules[path + name.removeprefix(module.__name__)] = loaded


for _path, _module in _MODULE_PATHS.items():
    _register(f"hybrid.{_path}", _module)
for _owner, _name, _function in _ATTACHED:
    setattr(_owner, _name, _function)
