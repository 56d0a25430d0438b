"""`mxnet.gluon.model_zoo.model_store`: the weights that MXNet once downloaded to this machine."""

import glob
import os
from pathlib import Path
from typing import TypeAlias

from hybrid.compat.base import data_dir
from hybrid.core.errors import MXNetError

__all__ = ["get_model_file", "purge"]

Root: TypeAlias = str | os.PathLike[str] | None

# MXNet 1.9.1 ends the name of each file with the start of its SHA-1.
_SHORT_HASHES = {
    "alexnet": "44335d1f", "inceptionv3": "ed47ec45",
    "densenet121": "f27dbf2d", "densenet161": "b6c8a957",
    "densenet169": "2603f878", "densenet201": "1cdbc116",
    "mobilenet0.25": "9f83e440", "mobilenetv2_0.25": "ae8f9392",
    "mobilenet0.5": "8e9d539c", "mobilenetv2_0.5": "aabd26cd",
    "mobilenet0.75": "529b2c7f", "mobilenetv2_0.75": "e2be7b72",
    "mobilenet1.0": "6b8c5106", "mobilenetv2_1.0": "36da4ff1",
    "resnet18_v1": "a0666292", "resnet18_v2": "a81db45f",
    "resnet34_v1": "48216ba9", "resnet34_v2": "9d6b80bb",
    "resnet50_v1": "0aee57f9", "resnet50_v2": "ecdde353",
    "resnet101_v1": "d988c13d", "resnet101_v2": "18e93e4f",
    "resnet152_v1": "671c637a", "resnet152_v2": "f2695542",
    "squeezenet1.0": "264ba497", "squeezenet1.1": "33ba0f93",
    "vgg11": "dd221b16", "vgg11_bn": "ee79a809",
    "vgg13": "6bc5de58", "vgg13_bn": "7d97a06c",
    "vgg16": "e660d456", "vgg16_bn": "7f01cf05",
    "vgg19": "ad2f660d", "vgg19_bn": "f360b758",
}  # fmt: skip


def _folder(root: Root) -> Path:
    return (Path(data_dir(), "models") if root is None else Path(root)).expanduser()


def short_hash(name: str) -> str:
    if name not in _SHORT_HASHES:
        raise ValueError(f"MXNet published no weights for {name!r}")
    return _SHORT_HASHES[name]


def get_model_file(name: str, root: Root = None) -> str:
    """The file `NAME-HASH.params` in `root`: MXNet 1.9.1's, or else the only one of that form."""
    folder = _folder(root)
    files = sorted(folder.glob(f"{glob.escape(name)}-*.params"))
    expected = folder / f"{name}-{_SHORT_HASHES.get(name, 'HASH')}.params"
    if expected in files:
        return str(expected)
    if len(files) == 1:
        return str(files[0])
    problem = (
        f"{folder} holds several sets of weights for {name}: {', '.join(f.name for f in files)}"
        if files
        else f"{name} has no public weights within reach, and there is no {expected}"
    )
    raise MXNetError(
        f"{problem}. Make the network with pretrained=False, then call net.load_parameters(FILE)"
    )


def purge(root: Root = None) -> None:
    """Delete the `.params` files in `root`. They cannot be downloaded again."""
    for file in _folder(root).glob("*.params"):
        file.unlink()
