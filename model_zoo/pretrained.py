"""Trained weights: PyTorch's from the Hugging Face Hub, and GluonCV's from this machine."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import safetensors.numpy

import hybrid as mx
from hybrid.gluon import model_zoo as gluon_zoo
from hybrid.gluon import nn

Contexts: TypeAlias = mx.Context | list[mx.Context] | None
Root: TypeAlias = str | os.PathLike[str] | None

_FILE = "model.safetensors"
_NORMALIZATION_NAMES = {"weight": "gamma", "bias": "beta"}


class Release(NamedTuple):
    repository: str
    revision: str = "main"  # With a commit, results never change and a copy needs no network.
    layers: Mapping[str, str] = {}  # Our path of each layer that PyTorch keeps elsewhere.


RELEASES = {
    "resnet18_v1b": Release("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "resnet34_v1b": Release("timm/resnet34.a1_in1k"),
    "resnet50_v1b": Release("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
    "resnet101_v1b": Release("timm/resnet101.a1_in1k"),
    "resnet152_v1b": Release("timm/resnet152.a1_in1k"),
    "vgg16": Release(
        "timm/vgg16.tv_in1k",
        layers={
            "pre_logits.fc1": "features.31",
            "pre_logits.fc2": "features.33",
            "head.fc": "output",
        },
    ),
}


def has_weights(name: str) -> bool:
    """Whether the model has weights on Hugging Face, or a file in `~/.mxnet/models`."""
    if name.lower() in RELEASES:
        return True
    try:
        gluon_zoo.model_store.get_model_file(name.lower())
    except mx.MXNetError:
        return False
    return True


def load_pretrained(net: nn.Block, name: str, ctx: Contexts = None, root: Root = None) -> None:
    """Load the model's release if it has one, and otherwise GluonCV's file for it in `root`."""
    if name in RELEASES:
        _load_release(net, RELEASES[name], ctx, root)
    else:
        net.load_parameters(gluon_zoo.model_store.get_model_file(name, root), ctx=ctx)


def _load_release(net: nn.Block, release: Release, ctx: Contexts, root: Root) -> None:
    file = _download(release, root)
    try:
        tensors = safetensors.numpy.load_file(file)
    except safetensors.SafetensorError as error:
        raise mx.MXNetError(
            f"{os.path.realpath(file)} is damaged ({error}). Delete it to download it again"
        ) from None
    arrays = {}
    for name, tensor in tensors.items():
        path, _, role = name.rpartition(".")
        if role == "num_batches_tracked":
            continue
        try:
            layer = _layer(net, release.layers.get(path, path))
            parameter = getattr(layer, role if hasattr(layer, role) else _NORMALIZATION_NAMES[role])
        except (AttributeError, LookupError):
            raise mx.MXNetError(f"{file} holds {name!r}, which this network lacks") from None
        if (
            isinstance(layer, nn.Dense) and tensor.ndim > 2
        ):  # timm's VGG stores it as a convolution.
            tensor = tensor.reshape(len(tensor), -1)
        arrays[parameter.name] = mx.nd.array(tensor, mx.cpu())
    net.collect_params().load_dict(arrays, ctx, filename=file)


def _download(release: Release, root: Root) -> str:
    import huggingface_hub  # Slow to import, and needed only here.

    folder = None if root is None else os.path.expanduser(root)
    try:
        return huggingface_hub.hf_hub_download(
            release.repository, _FILE, revision=release.revision, cache_dir=folder
        )
    except Exception as error:  # The kinds depend on the HTTP library of the installed version.
        raise mx.MXNetError(
            f"cannot download {_FILE} of {release.repository} from Hugging Face: {error}\n"
            "With a file of your own, pass pretrained=False and call net.load_parameters(FILE)"
        ) from error


def _layer(net: nn.Block, path: str) -> Any:
    """The block at an attribute path such as "layer1.0.bn1"."""
    layer: Any = net
    for step in path.split("."):
        layer = layer[int(step)] if step.isdigit() else getattr(layer, step)
    return layer
