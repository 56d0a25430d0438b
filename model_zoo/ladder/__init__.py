"""Ladder networks, which run a clean and a noised path through the same layers."""

from collections.abc import Callable

from hybrid.gluon import nn
from model_zoo.ladder.autoencoder import LadderAutoencoder, Rung, ladder_autoencoder
from model_zoo.ladder.semi_supervised import Ladder, ladder

__all__ = ["MODELS", "Ladder", "LadderAutoencoder", "Rung", "ladder", "ladder_autoencoder"]

MODELS: dict[str, Callable[..., nn.HybridBlock]] = {
    "ladder": ladder,
    "ladder_autoencoder": ladder_autoencoder,
}
