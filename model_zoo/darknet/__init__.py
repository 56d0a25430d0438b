"""Detectors in Darknet's format: a `.cfg` file of layers and a `.weights` file."""

from model_zoo.darknet.cfg import DarknetError
from model_zoo.darknet.loading import load_darknet
from model_zoo.darknet.network import DarknetDetector

__all__ = ["DarknetDetector", "DarknetError", "load_darknet"]
