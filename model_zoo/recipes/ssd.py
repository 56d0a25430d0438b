"""Training SSD."""

from typing import Any

import numpy as np

from model_zoo.detection.anchors import fit_shapes
from model_zoo.detection.losses import ssd_losses
from model_zoo.detection.targets import ssd_targets
from model_zoo.recipes.detection import DetectionRecipe


class SsdRecipe(DetectionRecipe):
    family = "ssd"

    def fit(self, sizes: np.ndarray) -> dict[str, Any]:
        return {"anchors": fit_shapes(sizes, 9)}

    def losses(self, F: Any, net: Any, x: Any, boxes: Any, ids: Any) -> dict[str, Any]:
        logits, offsets, anchors = net(x)
        targets = ssd_targets(F, anchors, boxes, ids)
        classes, places = ssd_losses(F, logits, offsets, targets, fewest_negatives=16)
        return {"class": F.sum(classes), "box": F.sum(places)}
