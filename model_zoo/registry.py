"""Finding a model by its name."""

from collections.abc import Callable
from typing import Any

from hybrid.gluon import nn
from model_zoo import resnet_v1b

_MODELS: dict[str, Callable[..., nn.HybridBlock]] = {
    "resnet18_v1b": resnet_v1b.resnet18_v1b,
    "resnet50_v1b": resnet_v1b.resnet50_v1b,
}


def get_model_list() -> list[str]:
    """The names that `get_model` knows."""
    return list(_MODELS)


def get_model(name: str, **kwargs: Any) -> nn.HybridBlock:
    """A new network. With `pretrained=True` it has trained weights on `ctx`, and otherwise none.

    Weights are downloaded once, into `root` or else into Hugging Face's cache.
    """
    if name.lower() not in _MODELS:
        raise ValueError(f"there is no model {name!r}; there are {', '.join(_MODELS)}")
    return _MODELS[name.lower()](**kwargs)
