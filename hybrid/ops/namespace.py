"""Turns the operator table into the functions of `nd` and `sym`, and into methods."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from hybrid.ops.methods import Methods
from hybrid.ops.registry import FRONTENDS, OPERATORS, Call

_PREFIXES = {"_contrib_": "contrib", "_linalg_": "linalg", "_image_": "image"}


def _paths(name: str) -> list[str]:
    if not name.startswith("_"):
        return [name, f"op.{name}"]
    public = (f"{m}.{name.removeprefix(p)}" for p, m in _PREFIXES.items() if name.startswith(p))
    return [f"_internal.{name}", *public]


def _function(target: Callable[..., Any], first: Any, name: str, source: Any) -> Any:
    def function(*args: Any, **kwargs: Any) -> Any:
        return target(first, *args, **kwargs)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = source.__doc__
    return function


def populate(module_name: str, call: Call) -> None:
    """Give a module, and submodules such as `contrib`, a function per operator and frontend."""
    functions = {
        path: _function(call, name, name, operator.function)
        for name, operator in OPERATORS.items()
        for path in _paths(name)
    }
    for path, frontend in FRONTENDS.items():
        functions[path] = _function(frontend, call, path.rpartition(".")[2], frontend)
    for path, function in functions.items():
        *folders, name = path.split(".")
        setattr(functools.reduce(_submodule, folders, sys.modules[module_name]), name, function)
    offered = {path.partition(".")[0] for path in functions}
    sys.modules[module_name].__all__.extend(sorted(offered - {"_internal"}))


def add_functions(module_name: str, *functions: Callable[..., Any]) -> None:
    for function in functions:
        setattr(sys.modules[module_name], function.__name__, function)


def _submodule(parent: ModuleType, name: str) -> ModuleType:
    path = f"{parent.__name__}.{name}"
    module = sys.modules.setdefault(path, ModuleType(path))
    setattr(parent, name, module)
    return module


def _method(operator: str) -> Callable[..., Any]:
    def method(self: Methods, *args: Any, **kwargs: Any) -> Any:
        return self._call(operator, self, *args, **kwargs)

    method.__doc__ = OPERATORS[operator].function.__doc__
    return method


def _split_v2(self: Methods, *args: Any, **kwargs: Any) -> Any:
    return FRONTENDS["split_v2"](self._call, self, *args, **kwargs)


def add_methods() -> None:
    Methods.split_v2 = _split_v2  # type: ignore[attr-defined]
    for operator in OPERATORS.values():
        for name in operator.methods:
            # A symbol is named after the spelling that made it.
            setattr(
                Methods, name, _method(name if OPERATORS.get(name) is operator else operator.name)
            )
