"""Finding a model by its name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hybrid.gluon import nn
from model_zoo import ladder
from model_zoo.classifiers import get_classifier, get_classifier_list
from model_zoo.detectors.named import get_detector, get_detector_list

_MODELS: dict[str, Callable[..., nn.HybridBlock]] = {
    **{name: partial(get_classifier, name) for name in get_classifier_list()},
    **{name: partial(get_detector, name) for name in get_detector_list()},
    **ladder.MODELS,
}


def get_model_list() -> list[str]:
    """The names that `get_model` knows."""
    return list(_MODELS)


def get_model(name: str, **kwargs: Any) -> nn.HybridBlock:
    """A new network. With `pretrained=True` it has trained weights on `ctx`, and otherwise none.

    Weights are downloaded once, into `root` or else into Hugging Face's cache. A model that has
    none there loads GluonCV's file from `root`, by default `~/.mxnet/models`.
    """
    if name.lower() not in _MODELS:
        raise ValueError(f"there is no model {name!r}; there are {', '.join(_MODELS)}")
    return _MODELS[name.lower()](**kwargs)
