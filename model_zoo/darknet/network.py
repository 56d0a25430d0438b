"""The detector that a cfg describes."""

from collections.abc import Sequence
from typing import Any

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.darknet import layers
from model_zoo.darknet.cfg import DarknetError, Section
from model_zoo.darknet.heads import Head
from model_zoo.detection import Detector
from model_zoo.detection.precision import widened

_LAYERS: dict[str, type[layers.Layer]] = {
    "avgpool": layers.AvgPool,
    "convolutional": layers.Convolutional,
    "dropout": layers.Dropout,
    "maxpool": layers.MaxPool,
    "region": Head,
    "reorg": layers.Reorg,
    "route": layers.Route,
    "shortcut": layers.Shortcut,
    "upsample": layers.Upsample,
    "yolo": Head,
}


class DarknetDetector(Detector):
    """Takes RGB images of any size, scaled to 0..1. It was trained at `input_size`.

    In training it returns the map that reaches each head, for a loss of the caller's own.
    """

    def __init__(self, sections: Sequence[Section]) -> None:
        super().__init__(["0"])  # The heads say how many classes there are.
        net, *rest = sections
        self.input_size = (net.integer("height"), net.integer("width"))
        shapes = [layers.Shape(net.integer("channels", 3), *self.input_size)]
        with self.name_scope():
            self.layers = nn.HybridSequential(prefix="")
            for section in rest:
                if section.kind not in _LAYERS:
                    section.fail(f"is not supported; these are: {', '.join(_LAYERS)}")
                layer = _LAYERS[section.kind](section, shapes)
                self.layers.add(layer)
                shapes.append(layer.shape)
        counts = sorted({layer.num_classes for layer in self.layers if isinstance(layer, Head)})
        if not counts:
            raise DarknetError(f"{net.file} is not a detector: it has no [yolo] or [region] layer")
        if len(counts) > 1:
            raise DarknetError(f"the heads of {net.file} differ in their classes: {counts}")
        self.classes = [str(index) for index in range(counts[0])]

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        maps, heads = [x], []
        for layer in self.layers:
            if isinstance(layer, Head):
                heads.append((layer, widened(maps[-1])))
                maps.append(maps[-1])
            else:
                maps.append(layer(*(maps[source] for source in layer.sources)))
        if mx.autograd.is_training():
            return [raw for _, raw in heads]
        scores, boxes = zip(*(head(raw) for head, raw in heads), strict=True)
        return self._detect(F, F.concat(*scores, dim=1), F.concat(*boxes, dim=1))
