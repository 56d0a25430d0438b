"""MXNet's module paths, and the conveniences that lower layers get from higher ones."""

from hybrid import ndarray, symbol
from hybrid.compat import executor
from hybrid.compat.alias import install
from hybrid.formats import params, symbol_json

__all__ = ["install"]

_ATTACHED = (
    (ndarray, "save", params.save),
    (ndarray, "load", params.load),
    (ndarray, "load_frombuffer", params.load_frombuffer),
    (symbol, "load", symbol_json.load),
    (symbol, "load_json", symbol_json.load_json),
    (symbol.Symbol, "save", symbol_json.save),
    (symbol.Symbol, "tojson", symbol_json.to_json),
    (symbol.Symbol, "__reduce__", symbol_json.reduce_symbol),
    (symbol.Symbol, "bind", executor.bind),
    (symbol.Symbol, "simple_bind", executor.simple_bind),
    (symbol.Symbol, "eval", executor.evaluate),
)

for _owner, _name, _function in _ATTACHED:
    setattr(_owner, _name, _function)
    getattr(_owner, "__all__", []).append(_name)
