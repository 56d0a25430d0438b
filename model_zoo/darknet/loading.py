"""Finding and reading the weights and the class names that go with a cfg."""

import math
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

import hybrid as mx
from model_zoo.darknet.cfg import DarknetError, opened, read_cfg, read_lines
from model_zoo.darknet.layers import Convolutional
from model_zoo.darknet.network import DarknetDetector
from model_zoo.pretrained import Contexts

_File: TypeAlias = str | os.PathLike[str]

_VERSION = struct.Struct("<3i")
_NUMBER = np.dtype("<f4")


def load_darknet(
    cfg: _File,
    weights: _File | None = None,
    names: _File | Sequence[str] | None = None,
    ctx: Contexts = None,
) -> DarknetDetector:
    """A trained detector on `ctx`. `names` is a list of classes, or a file with one on each line.

    By default the `.weights` and `.names` files are those beside `cfg`: of the same name, or else
    the only one. Without names, classes are called by their numbers.
    """
    cfg = Path(cfg)
    net = DarknetDetector(read_cfg(cfg))
    _load_weights(net, _weights_beside(cfg) if weights is None else Path(weights), cfg, ctx)
    if names is None:
        names = _names_beside(cfg, net.num_classes)
    if names is not None:
        net.classes = _class_names(names, cfg, net.num_classes)
    return net


def _weights_beside(cfg: Path) -> Path:
    namesake, files = cfg.with_suffix(".weights"), sorted(cfg.parent.glob("*.weights"))
    if namesake in files:
        return namesake
    if len(files) != 1:
        others = f", which may be one of {', '.join(file.name for file in files)}" if files else ""
        raise DarknetError(f"there is no {namesake}. Name the weights of {cfg.name}{others}")
    return files[0]


def _names_beside(cfg: Path, count: int) -> Path | None:
    if (namesake := cfg.with_suffix(".names")).exists():
        return namesake
    files = [*cfg.parent.glob("*.names"), *cfg.parent.glob("classes.txt")]
    fitting = {tuple(_read_names(file)): file for file in files}
    fitting = {names: file for names, file in fitting.items() if len(names) == count}
    return next(iter(fitting.values())) if len(fitting) == 1 else None


def _read_names(path: Path) -> list[str]:
    return [line for line in read_lines(path) if line]


def _class_names(names: _File | Sequence[str], cfg: Path, count: int) -> list[str]:
    if isinstance(names, str | os.PathLike):
        origin, classes = os.fspath(names), _read_names(Path(names))
    else:
        origin, classes = "the list", list(names)
    if len(classes) != count:
        raise DarknetError(f"{origin} has {len(classes)} names, but {cfg} has {count} classes")
    return classes


def _load_weights(net: DarknetDetector, path: Path, cfg: Path, ctx: Contexts) -> None:
    convolutions = (layer for layer in net.layers if isinstance(layer, Convolutional))
    parameters = [parameter for layer in convolutions for parameter in layer.stored_parameters()]
    sizes = [math.prod(parameter.shape) for parameter in parameters]
    numbers = _read_numbers(path, sum(sizes), cfg)
    arrays = {
        parameter.name: mx.nd.array(part.reshape(parameter.shape), mx.cpu())
        for parameter, part in zip(parameters, np.split(numbers, np.cumsum(sizes)), strict=False)
    }
    everything = net.collect_params()
    anchors = {p.name: p.value for p in everything.values() if isinstance(p, mx.gluon.Constant)}
    everything.load_dict(arrays | anchors, ctx, filename=os.fspath(path))


def _read_numbers(path: Path, count: int, cfg: Path) -> np.ndarray:
    """The file has no shapes, so its length is the only sign that it belongs to the cfg."""
    with opened(path) as file:
        major, minor, _ = _VERSION.unpack(file.read(_VERSION.size).ljust(_VERSION.size, b"\0"))
        if not (0 <= major < 1000 and 0 <= minor < 1000):
            raise DarknetError(f"{path} does not have the header of a Darknet weights file")
        # Then comes the number of images seen, which grew to 64 bits in version 0.2.
        start = _VERSION.size + (8 if (major, minor) >= (0, 2) else 4)
        needed, size = start + count * _NUMBER.itemsize, os.fstat(file.fileno()).st_size
        if size != needed:
            cause = "truncated, or for another network" if size < needed else "for another network"
            raise DarknetError(
                f"{path} is {cause}: it has {size:,} bytes, and {cfg} needs {needed:,}"
            )
        file.seek(start)
        numbers = np.fromfile(file, _NUMBER, count)
    if not np.isfinite(numbers).all():
        raise DarknetError(f"{path} is damaged: it holds NaN or infinity")
    return numbers
