"""The layers that turn a map into scored boxes: YOLOv3's `[yolo]` and YOLOv2's `[region]`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from model_zoo.darknet.cfg import Section
from model_zoo.darknet.layers import Layer, Shape
from model_zoo.detection.precision import HoldsAnchors

_LARGEST_LOG_SIZE = 20.0  # Keeps a box's area finite.


class Head(Layer, HoldsAnchors):
    """Each cell has, for each anchor: x, y, width, height, objectness and the classes."""

    def __init__(self, section: Section, earlier: Sequence[Shape]) -> None:
        super().__init__(section, earlier)
        section.refuse("tree map embedding_layer", unless="")
        section.refuse("background")
        section.refuse("coords", unless="4")
        image, region = earlier[0], section.kind == "region"
        self.cell = (image.width / self.shape.width, image.height / self.shape.height)
        self.num_classes = section.integer("classes", 20)
        self.softmax = region and section.flag("softmax")
        self.reach = section.real("scale_x_y", 1.0)  # How far a centre can move, in cells.
        # With these, the convolution before has already applied the sigmoid.
        self.new_coords = section.flag("new_coords")
        anchors = _anchors(section) * (self.cell if region else 1)
        if self.shape.channels != len(anchors) * (5 + self.num_classes):
            section.fail(
                f"has {len(anchors)} anchors and {self.num_classes} classes, so the layer before "
                f"needs filters={len(anchors) * (5 + self.num_classes)}, not {self.shape.channels}"
            )
        self.anchors = self.params.get_constant("anchors", anchors.astype(np.float32))

    def hybrid_forward(self, F: Any, x: Any, anchors: Any) -> tuple[Any, Any]:
        """Scores (batch, n, classes) and corners (batch, n, 4), in pixels."""
        height, width = x.shape[2:]
        raw = x.transpose((0, 2, 3, 1)).reshape((0, 0, 0, -1, 5 + self.num_classes))
        shift, size, found, classes = (
            raw[..., a:b] for a, b in ((0, 2), (2, 4), (4, 5), (5, None))
        )
        if self.new_coords:
            size = F.square(2 * size)
        else:
            shift, found = F.sigmoid(shift), F.sigmoid(found)
            size = F.exp(F.minimum(size, _LARGEST_LOG_SIZE))
            classes = F.softmax(classes, axis=-1) if self.softmax else F.sigmoid(classes)
        shift = (shift - 0.5) * self.reach + 0.5
        columns = F.contrib.arange_like(x, axis=3).reshape((1, 1, width, 1, 1))
        rows = F.contrib.arange_like(x, axis=2).reshape((1, height, 1, 1, 1))
        centre = F.concat(
            (columns + shift[..., :1]) * self.cell[0], (rows + shift[..., 1:]) * self.cell[1], dim=4
        )
        half = size * anchors / 2
        boxes = F.concat(centre - half, centre + half, dim=4)
        return (found * classes).reshape((0, -1, self.num_classes)), boxes.reshape((0, -1, 4))


def _anchors(section: Section) -> np.ndarray:
    """The width and height of those that `mask` chooses."""
    count, sides = section.integer("num", 1), section.numbers("anchors", float)
    if len(sides) < 2 * count:
        section.fail(f"has num={count}, but only {len(sides)} numbers in anchors", "anchors")
    mask = section.numbers("mask", int) if "mask" in section.options else list(range(count))
    if not all(0 <= index < count for index in mask):
        section.fail(f"mask={section.text('mask')} goes past num={count} anchors", "mask")
    chosen: np.ndarray = np.reshape(sides[: 2 * count], (count, 2))[mask]
    return chosen
