import functools
import importlib
import subprocess
import sys

import pytest

import hybrid as mx

NAMES = {
    "autograd": "record",
    "base": "MXNetError",
    "context": "cpu",
    "gluon": "Trainer",
    "gluon.block": "HybridBlock",
    "gluon.loss": "SoftmaxCELoss",
    "gluon.nn": "Conv2D",
    "gluon.parameter": "DeferredInitializationError",
    "init": "Xavier",
    "initializer": "Initializer",
    "lr_scheduler": "CosineScheduler",
    "nd": "load",
    "nd.random": "normal",
    "ndarray": "NDArray",
    "optimizer": "Adam",
    "random": "uniform",
    "sym": "load_json",
    "symbol": "Symbol",
}


@pytest.mark.parametrize(("path", "name"), NAMES.items())
def test_import_and_attribute_give_one_module(path, name):
    module = importlib.import_module(f"hybrid.{path}")
    assert module is functools.reduce(getattr, path.split("."), mx)
    assert callable(getattr(module, name))


def test_a_class_is_the_same_by_every_path():
    assert mx.gluon.HybridBlock is mx.gluon.nn.HybridBlock is mx.gluon.block.HybridBlock
    assert importlib.import_module("hybrid.nd.ndarray").NDArray is mx.nd.NDArray


def test_seed_fixes_the_draws_of_mx_random():
    mx.random.seed(3)
    first = mx.random.normal(shape=(4,)).asnumpy().tolist()
    mx.random.seed(3)
    assert mx.nd.random.normal(shape=(4,)).asnumpy().tolist() == first


def test_first_import_may_be_a_submodule_and_stays_light():
    code = "from hybrid.gluon.nn import Dense; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"typer", "rich", "PIL", "cupy", "huggingface_hub"} & set(loaded)
