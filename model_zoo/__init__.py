"""Networks under GluonCV's names, and their training, built on `hybrid`'s public API."""

from model_zoo.derivatives import AdjointMLP, PiNN, PiNNLoss
from model_zoo.registry import get_model, get_model_list
from model_zoo.runs import Model, load, train

__all__ = [
    "AdjointMLP",
    "Model",
    "PiNN",
    "PiNNLoss",
    "get_model",
    "get_model_list",
    "load",
    "train",
]
