"""`hybrid-zoo export`."""

import enum
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console

import hybrid as mx
from hybrid import shipping
from hybrid.gluon import nn
from model_zoo import imagenet
from model_zoo.classifiers import get_classifier, get_classifier_list
from model_zoo.cli import common
from model_zoo.cli.common import messages, plain
from model_zoo.detection.augmentation import resized
from model_zoo.detection.detector import Detector
from model_zoo.detection.precision import narrowed_for
from model_zoo.detectors.named import get_detector_list
from model_zoo.photos import read_photo

Format = enum.StrEnum("Format", shipping.FORMATS)  # type: ignore[misc]


@dataclass
class _Source:
    net: nn.HybridBlock
    shape: tuple[int, ...]
    is_normalized: bool  # By ImageNet's statistics. Otherwise pixels are from 0 to 1.

    def input_from(self, photo: Path) -> mx.nd.NDArray:
        batch, channels, *size = self.shape
        if len(size) != 2 or channels not in (1, 3):
            raise ValueError(f"a photo cannot be an input of shape {self.shape}")
        pixels = resized(read_photo(photo), (size[0], size[1])) / 255
        pixels = (pixels - imagenet.MEAN) / imagenet.STD if self.is_normalized else pixels
        pixels = pixels if channels == 3 else pixels.mean(2, keepdims=True)
        images = mx.nd.array(np.tile(pixels.transpose(2, 0, 1), (batch, 1, 1, 1)))
        narrowed: mx.nd.NDArray = narrowed_for(self.net, images)
        return narrowed

    def __str__(self) -> str:
        mean, std = (", ".join(f"{x:.3f}" for x in xs) for xs in (imagenet.MEAN, imagenet.STD))
        scaling = f", less ({mean}) and over ({std})" if self.is_normalized else ""
        return f"input: {self.shape}, of pixels from 0 to 1{scaling}"


def _open_classifier(name: str, weights: Path | None, classes: str | None) -> _Source:
    options: dict[str, Any] = {} if classes is None else {"classes": len(classes.split(","))}
    net = get_classifier(name, weights is None, ctx=mx.cpu(), **options)
    if weights is not None:
        net.load_parameters(weights, ctx=mx.cpu())
    side = 299 if name.startswith("inception") else 224
    return _Source(net, (1, 3, side, side), is_normalized=True)


def _open(model: str, weights: Path | None, classes: str | None) -> _Source:
    if not Path(model).is_dir() and not model.lower().endswith(".cfg"):
        if model.lower() in get_classifier_list():
            return _open_classifier(model.lower(), weights, classes)
        if model.lower() not in get_detector_list():
            raise ValueError(
                f"{model} is not a run's folder, a Darknet .cfg file, or a detector or classifier "
                "that `hybrid-zoo list` names. `hybrid export` takes symbols and ONNX files"
            )
    opened = common.open_model(model, weights, classes, mx.cpu())
    if opened.detector is None:
        assert opened.design is not None
        return _Source(opened.net, (1, *opened.design["shape"]), is_normalized=False)
    size = opened.detector.size
    extents = (size, size) if isinstance(size, int) else size
    return _Source(opened.net, (1, 3, *extents), not opened.detector.is_darknet)


def _parse_shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[,x]\s*", text.strip("()[], "))
    if not all(re.fullmatch(r"[1-9][0-9]{0,11}", size) for size in sizes):
        raise ValueError(f"--shape takes positive sizes such as 1,3,224,224, got {text!r}")
    return tuple(map(int, sizes))


def export(
    model: common.ModelName,
    to: Annotated[Format, typer.Option(case_sensitive=False, help="The format to write.")],
    out: Annotated[
        str, typer.Option(metavar="PATH", help="A file; for c a folder; for mxnet a prefix.")
    ],
    shape: Annotated[
        str | None, typer.Option(metavar="1,3,224,224", help="By default, as it was trained.")
    ] = None,
    photo: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check on this, not on random numbers.")
    ] = None,
    weights: common.Weights = None,
    classes: common.Classes = None,
    name: Annotated[
        str | None, typer.Option(help="For c: what its files and symbols start with.")
    ] = None,
    cpu: Annotated[
        str | None,
        typer.Option(metavar="avx512|avx2|sse2|neon", help="For c: the processor to plan for."),
    ] = None,
) -> None:
    """Convert a model, and check the result against it. A failure leaves no file."""
    with messages():
        wanted = None if shape is None else _parse_shape(shape)
        source = _open(model, weights, classes)
        if wanted and len(wanted) == len(source.shape) - 1 > 1:
            usual = ",".join(map(str, source.shape))
            raise ValueError(f"--shape starts with the batch size, as in {usual}; got {shape}")
        source.shape = wanted or source.shape
        given: dict[str, Any] = {"shape": source.shape}
        if photo is None:  # The export then looks for an input on which a detector finds something.
            given["dtype"] = narrowed_for(source.net, mx.nd.zeros(1)).dtype
        else:
            given = {"inputs": source.input_from(photo)}
        given["sources"] = [path for path in (weights, photo) if path is not None]
        exported = shipping.export(source.net, to.value, out, **given, name=name, cpu=cpu)
        lines = [str(exported), str(source)]
        if isinstance(source.net, Detector):
            lines.append(f"outputs: ids, scores and boxes, of {', '.join(source.net.classes)}")
        Console().print(plain("\n".join(lines)), soft_wrap=True)
