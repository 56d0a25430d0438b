"""MXNet's module paths: a module that is reached by attributes can be imported by the same path.

So `hybrid.gluon.nn` and `mxnet.gluon.nn` are both the module `hybrid.nn`, which is loaded once.
"""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hybrid.compat.left_out import FEATURES, LeftOutModule, stand_in

# Modules that MXNet spreads over several files, each of which code may import by name.
_PARTS = {
    "gluon.contrib.cnn": ("conv_layers",),
    "gluon.contrib.nn": ("basic_layers",),
    "gluon.contrib.rnn": ("conv_rnn_cell", "rnn_cell"),
    "gluon.nn": ("activations", "basic_layers", "conv_layers"),
    "gluon.rnn": ("rnn_cell", "rnn_layer"),
    "image": ("image",),
    "io": ("io",),
    "ndarray": ("utils",),
    "optimizer": ("contrib", "optimizer"),
}

_roots: dict[str, ModuleType] = {}


def add_root(module: ModuleType) -> None:
    _roots[module.__name__] = module


def is_root(module: ModuleType) -> bool:
    return module in _roots.values()


@functools.cache
def top_level() -> dict[str, Any]:
    """What MXNet's top module holds, which leaves out this library's inner packages."""
    package = _roots["hybrid"]
    left_out = [path for feature in FEATURES for path in feature.paths if "." not in path]
    return {name: getattr(package, name) for name in (*package.__all__, *left_out)}


def submodule(parent: ModuleType, name: str) -> ModuleType | None:
    """The module of this library that is `parent.name`, loaded now if need be."""
    if isinstance(parent, LeftOutModule):
        return parent.submodule(name)
    found = top_level().get(name) if is_root(parent) else vars(parent).get(name)
    if isinstance(found, ModuleType):
        return found if found.__name__.startswith("hybrid.") else None
    if is_root(parent) or not hasattr(parent, "__path__"):
        return None
    path = f"{parent.__name__}.{name}"
    return importlib.import_module(path) if importlib.util.find_spec(path) else None


class _Finder:
    """Finds the modules whose own name is not the path by which they are imported."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        root, _, below = fullname.partition(".")
        if root not in _roots or sys.modules.get(root) is not _roots[root]:
            return None
        parent_name, _, name = fullname.rpartition(".")
        parent = sys.modules.get(parent_name)
        if parent is None or below.partition(".")[0] not in top_level():
            return None
        is_own_file = parent.__name__ == parent_name and name not in vars(parent)
        if is_own_file and not isinstance(parent, LeftOutModule):
            return None
        if (module := submodule(parent, name)) is None:
            return None
        spec = ModuleSpec(fullname, _Loader(module), origin=vars(module).get("__file__"))  # type: ignore[arg-type]
        spec.submodule_search_locations = vars(module).get("__path__")
        return spec


class _Loader:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def create_module(self, spec: ModuleSpec) -> None:
        return None  # Python would rename a module that was returned here.

    def exec_module(self, blank: ModuleType) -> None:
        sys.modules[blank.__name__] = self._module


def _reach(package: ModuleType, names: Sequence[str]) -> Any:
    owner: Any = package
    for name in names:
        owner = getattr(owner, name, None)
    return owner


def register(package: ModuleType) -> None:
    """Add the stand-ins for what is left out to `hybrid`, and make its paths importable."""
    add_root(package)
    for feature in FEATURES:
        for path in feature.paths:
            *owners, name = path.split(".")
            if (owner := _reach(package, owners)) is not None and name not in dir(owner):
                setattr(owner, name, stand_in(feature, path))
    for path, parts in _PARTS.items():
        if (module := _reach(package, path.split("."))) is not None:
            for name, value in {"__path__": [], **dict.fromkeys(parts, module)}.items():
                vars(module).setdefault(name, value)
    for name, module in list(sys.modules.items()):
        # `find_spec` refuses a loaded module with no spec, such as the generated `nd.contrib`.
        if name.startswith("hybrid.") and module.__spec__ is None:
            module.__spec__ = ModuleSpec(name, None)
    sys.meta_path.insert(0, _Finder())
