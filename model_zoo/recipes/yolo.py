"""Training YOLO."""

from typing import Any

import numpy as np

from model_zoo.detection.anchors import fit_shapes
from model_zoo.recipes.detection import DetectionRecipe

_TERMS = ("objectness", "centre", "scale", "class")
_STRIDES = (8, 16, 32)
_CELLS_ACROSS = 4  # An object of middling size, on a single scale.


class YoloRecipe(DetectionRecipe):
    family, anchor_count = "yolo3", 9
    size_steps = (0, 1, 0, -1)

    def fit(self, sizes: np.ndarray) -> dict[str, Any]:
        return {"anchors": fit_shapes(sizes, self.anchor_count)}

    def losses(self, F: Any, net: Any, x: Any, *labels: Any) -> dict[str, Any]:
        return {name: F.mean(loss) for name, loss in zip(_TERMS, net(x, *labels), strict=True)}


class SingleScaleRecipe(YoloRecipe):
    family, anchor_count = "yolo_single", 5

    def fit(self, sizes: np.ndarray) -> dict[str, Any]:
        """Too coarse a map loses the small objects, and too fine a one sees too little."""
        fitted = super().fit(sizes)
        sides = np.sqrt(np.prod(fitted["anchors"], axis=1))
        ideal = np.sqrt(sides.min() * sides.max()) / _CELLS_ACROSS
        return fitted | {"stride": min(_STRIDES, key=lambda stride: abs(np.log(stride / ideal)))}
