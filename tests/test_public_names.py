"""What is public must keep working, so a name joins `public_names.txt` on purpose, and stays."""

import importlib
from functools import partial
from pathlib import Path
from types import ModuleType

import pytest

from hybrid.compat.left_out import feature_of

_SECTIONS = Path(__file__).with_name("public_names.txt").read_text("utf-8").split("\n\n")
PUBLIC = {path.removesuffix(":"): set(names) for path, *names in map(str.split, _SECTIONS)}


def offered_by(module):
    """A module with no `__all__` is generated, or only gathers the names of others."""
    if hasattr(module, "__all__"):
        return set(module.__all__)
    return {
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and not feature_of(value)
        if isinstance(value, partial) or getattr(value, "__module__", "").startswith("hybrid.")
    }


@pytest.mark.parametrize("path", PUBLIC)
def test_a_public_module_offers_exactly_its_listed_names(path):
    module = importlib.import_module(path)
    assert offered_by(module) == PUBLIC[path]
    assert [name for name in PUBLIC[path] if not hasattr(module, name)] == []


def test_every_module_that_a_public_one_offers_is_listed():
    listed = {importlib.import_module(path): path for path in PUBLIC}
    unlisted = [
        f"{path}.{name}"
        for module, path in listed.items()
        for name in PUBLIC[path] - {"op"}  # That one repeats its parent's operators.
        if isinstance(inner := getattr(module, name), ModuleType) and inner not in listed
    ]
    assert unlisted == []


@pytest.mark.parametrize("path", ["hybrid.nd", "hybrid.sym"])
def test_a_star_import_gives_the_operators_as_in_mxnet(path):
    names = {}
    exec(f"from {path} import *", names)
    assert {"Convolution", "zeros", "load", "contrib", "linalg", "random"} <= names.keys()
    assert not {"TYPE_CHECKING", "control", "_internal"} & names.keys()
