"""The parts that detectors share."""

from model_zoo.detection.detector import Detector

__all__ = ["Detector"]
