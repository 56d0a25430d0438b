import json

import cupy
import numpy as np
import pytest
from cupyx.scipy.special import erf
from tools.emulated import needs_emulator, python

pytestmark = needs_emulator

DESCRIBE_INTERFACE = r"""
import importlib, inspect, json, re, sys

def signature_text(value):
    # Compiled classes and methods give their signature only at the head of a docstring.
    if match := re.match(r"\s*[\w.]+\((.*)\)", getattr(value, "__doc__", None) or ""):
        return match[1].replace("\\", "")
    signature = inspect.signature(value)
    bare = [p.replace(annotation=p.empty, default=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(bare))[1:-1]

def parameters(value):
    try:
        parts = signature_text(value).split(",")
    except (TypeError, ValueError):
        return None
    names = [re.split("[:=]", part)[0].split()[-1] for part in parts if part.strip()]
    return [name for name in names if name != "self"]

def members(owner):
    names = getattr(owner, "__all__", None) or dir(owner)
    return [name for name in names if not name.startswith("_")]

def resolve(path):
    root, *rest = path.split(".")
    value = importlib.import_module(root)
    for name in rest:
        value = getattr(value, name)
    return value

def walk(path):
    value = resolve(path)
    yield path
    ours = getattr(value, "__module__", "").startswith("cupy")
    if inspect.ismodule(value) or (inspect.isclass(value) and ours):
        for name in members(value):
            yield from walk(f"{path}.{name}")

import cupy, cupyx.scipy.special
paths = json.load(sys.stdin) or [*walk("cupy"), *walk("cupyx.scipy.special")]
found = {}
for path in paths:
    try:
        value = resolve(path)
    except AttributeError:
        continue
    loops = getattr(value, "types", []) if isinstance(value, cupy.ufunc) else []
    found[path] = {"parameters": parameters(value), "loops": loops}
json.dump(found, sys.stdout)
"""


@pytest.fixture(scope="module")
def interfaces():
    if python("import cupy", PYTHONPATH="").returncode:
        pytest.skip("needs the real CuPy")
    ours = python(DESCRIBE_INTERFACE, stdin="[]")
    assert ours.returncode == 0, ours.stderr
    ours = json.loads(ours.stdout)
    real = python(DESCRIBE_INTERFACE, stdin=json.dumps(list(ours)), PYTHONPATH="")
    assert real.returncode == 0, real.stderr
    return ours, json.loads(real.stdout)


def test_every_public_name_is_one_of_cupys(interfaces):
    ours, real = interfaces
    assert {"cupy.add", "cupy.ndarray.get", "cupy.cuda.Device.use"} < set(ours)
    assert set(ours) - set(real) == set()


def test_every_parameter_has_cupys_name_and_position(interfaces):
    ours, real = interfaces
    compared, different = 0, {}
    for path, description in ours.items():
        mine, theirs = description["parameters"], real[path]["parameters"]
        # The ufunc class is public for isinstance. Its constructor is internal in both.
        if mine is None or theirs is None or path == "cupy.ufunc":
            continue
        compared += 1
        if "/" in mine or "*args" in mine:  # Inputs that have no names.
            mine = mine[mine.index("/" if "/" in mine else "*args") + 1 :]
            positional = []
        else:
            positional = mine[: mine.index("*")] if "*" in mine else mine
        if set(mine) - {"*"} - set(theirs) or positional != theirs[: len(positional)]:
            different[path] = (mine, theirs)
    assert compared > 150
    assert different == {}


def test_ufuncs_give_the_types_of_cupys_loops(interfaces):
    _, real = interfaces
    functions = {f"cupy.{name}": getattr(cupy, name) for name in dir(cupy)}
    functions["cupyx.scipy.special.erf"] = erf
    compared = 0
    for path, function in functions.items():
        for loop in real.get(path, {}).get("loops", []):
            inputs, output = loop.split("->")
            # CuPy lists loops for these that raise or do not compile. E is bfloat16, only stored.
            if set(inputs) & set("?FDVE"):
                continue
            result = function(*(cupy.ones(2, code) for code in inputs))
            assert result.dtype == np.dtype(output), (path, loop)
            compared += 1
    assert compared > 400
