"""Networks under GluonCV's names, built on `hybrid`'s public API."""

from model_zoo.registry import get_model, get_model_list

__all__ = ["get_model", "get_model_list"]
