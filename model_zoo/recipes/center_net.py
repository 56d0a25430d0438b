"""Training the two CenterNets."""

from typing import Any

import numpy as np

from model_zoo.detection.keypoints import STRIDE
from model_zoo.detection.losses import heat_loss, masked_l1
from model_zoo.detection.targets import centre_targets
from model_zoo.recipes.detection import DetectionRecipe


class CenterNetRecipe(DetectionRecipe):
    family = "center_net"

    def fit(self, sizes: np.ndarray) -> dict[str, Any]:
        return {"typical_size": np.median(sizes, axis=0).round(1).tolist()}

    def losses(self, F: Any, net: Any, x: Any, boxes: Any, ids: Any) -> dict[str, Any]:
        heat, sizes, offsets = net(x)
        targets = centre_targets(F, boxes / STRIDE, ids, heat.shape[1:])
        return {
            "heat": heat_loss(F, heat, targets.heat),
            "size": 0.2 * masked_l1(F, sizes, targets.sizes, targets.mask),
            "offset": masked_l1(F, offsets, targets.offsets, targets.mask),
        }


class TripletRecipe(DetectionRecipe):
    family = "center_net_triplet"

    def losses(self, F: Any, net: Any, x: Any, boxes: Any, ids: Any) -> dict[str, Any]:
        heat, offset, pull, push = net(x, boxes, ids)
        return {"heat": heat, "offset": offset, "pull": 4 * pull, "push": push}
