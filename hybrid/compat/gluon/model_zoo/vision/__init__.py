"""`mxnet.gluon.model_zoo.vision`: MXNet's image classifiers, with its names for every layer."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from hybrid.compat.gluon.model_zoo.vision import (
    _parts,
    densenet,
    inception,
    mobilenet,
    resnet,
    squeezenet,
    vgg,
)
from hybrid.compat.gluon.model_zoo.vision.alexnet import *  # noqa: F403
from hybrid.compat.gluon.model_zoo.vision.alexnet import alexnet as _alexnet
from hybrid.compat.gluon.model_zoo.vision.densenet import *  # noqa: F403
from hybrid.compat.gluon.model_zoo.vision.inception import *  # noqa: F403
from hybrid.compat.gluon.model_zoo.vision.mobilenet import *  # noqa: F403
from hybrid.compat.gluon.model_zoo.vision.resnet import *  # noqa: F403
from hybrid.compat.gluon.model_zoo.vision.squeezenet import *  # noqa: F403
from hybrid.compat.gluon.model_zoo.vision.vgg import *  # noqa: F403

_MULTIPLIERS = (0.25, 0.5, 0.75, 1.0)
_MODELS: dict[str, Callable[..., _parts.Classifier]] = {
    "alexnet": _alexnet,
    **{f"densenet{n}": partial(densenet.get_densenet, n) for n in densenet.densenet_spec},
    "inceptionv3": inception.inception_v3,
    **{f"mobilenet{m}": partial(mobilenet.get_mobilenet, m) for m in _MULTIPLIERS},
    **{f"mobilenetv2_{m}": partial(mobilenet.get_mobilenet_v2, m) for m in _MULTIPLIERS},
    **{f"resnet{n}_v1": partial(resnet.get_resnet, 1, n) for n in resnet.resnet_spec},
    **{f"resnet{n}_v2": partial(resnet.get_resnet, 2, n) for n in resnet.resnet_spec},
    "squeezenet1.0": squeezenet.squeezenet1_0,
    "squeezenet1.1": squeezenet.squeezenet1_1,
    **{f"vgg{n}": partial(vgg.get_vgg, n) for n in vgg.vgg_spec},
    **{f"vgg{n}_bn": partial(vgg.get_vgg, n, batch_norm=True) for n in vgg.vgg_spec},
}


def get_model_list() -> list[str]:
    """The names that `get_model` knows."""
    return list(_MODELS)


def get_model(name: str, **kwargs: Any) -> _parts.Classifier:
    """A new classifier. `pretrained=True` loads MXNet's file for it from `root`, onto `ctx`."""
    return _parts.choose(_MODELS, name.lower(), "the name of a model")(**kwargs)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        # Importing `vision.alexnet` by another path would put the module in the function's place.
        if name != "alexnet" or not isinstance(value, ModuleType):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
