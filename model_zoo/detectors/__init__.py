"""The detector families. Each takes any backbone and any image size."""

from collections.abc import Callable
from functools import partial

from model_zoo.detection.detector import Detector
from model_zoo.detectors.center_net import CenterNet, center_net
from model_zoo.detectors.ssd import SSD, ssd
from model_zoo.detectors.triplet import CenterNetTriplet, center_net_triplet
from model_zoo.detectors.yolo import YOLOV3, yolo, yolo_single

__all__ = ["FAMILIES", "SSD", "YOLOV3", "CenterNet", "CenterNetTriplet"]

# (classes, backbone, pretrained_base, ctx, **options) -> a network
FAMILIES: dict[str, Callable[..., Detector]] = {
    "ssd": ssd,
    "yolo3": partial(yolo, (8, 16, 32)),
    "yolo_single": yolo_single,
    "center_net": center_net,
    "center_net_triplet": center_net_triplet,
}
