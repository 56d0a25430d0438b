"""Labelled photos for detection: Pascal VOC, COCO JSON, YOLO text and RecordIO."""

from model_zoo.datasets.errors import DataError, DataWarning
from model_zoo.datasets.opening import detection_splits, open_detection
from model_zoo.datasets.samples import DetectionData, Sample

__all__ = [
    "DataError",
    "DataWarning",
    "DetectionData",
    "Sample",
    "detection_splits",
    "open_detection",
]
