"""Weights that were trained in PyTorch and published on the Hugging Face Hub."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import safetensors.numpy

import hybrid as mx
from hybrid.gluon import nn

_FILE = "model.safetensors"
_NORMALIZATION_NAMES = {"weight": "gamma", "bias": "beta"}


class Release(NamedTuple):
    repository: str
    revision: str  # Fixed, so that results never change and a cached copy needs no network.


def load_release(
    net: nn.Block,
    release: Release,
    ctx: mx.Context | Sequence[mx.Context] | None,
    root: str | os.PathLike[str] | None,
) -> None:
    """Load a release into a network whose attribute paths are those of the PyTorch model."""
    file = _download(release, root)
    try:
        tensors = safetensors.numpy.load_file(file)
    except safetensors.SafetensorError as error:
        raise mx.MXNetError(
            f"{os.path.realpath(file)} is damaged ({error}). Delete it to download it again"
        ) from None
    arrays = {
        _parameter(net, path).name: mx.nd.array(tensor, mx.cpu())
        for path, tensor in tensors.items()
        if not path.endswith("num_batches_tracked")
    }
    net.collect_params().load_dict(arrays, ctx, filename=file)


def _download(release: Release, root: str | os.PathLike[str] | None) -> str:
    import huggingface_hub  # Slow to import, and needed only here.

    folder = None if root is None else os.path.expanduser(root)
    try:
        return huggingface_hub.hf_hub_download(
            release.repository, _FILE, revision=release.revision, cache_dir=folder
        )
    except Exception as error:  # The kinds depend on the HTTP library of the installed version.
        raise mx.MXNetError(
            f"cannot download {_FILE} of {release.repository} from Hugging Face: {error}"
        ) from error


def _parameter(net: nn.Block, path: str) -> mx.gluon.Parameter:
    """The parameter that PyTorch would call `path`, such as "layer1.0.bn1.weight"."""
    *steps, role = path.split(".")
    layer: Any = net
    for step in steps:
        layer = layer[int(step)] if step.isdigit() else getattr(layer, step)
    if not hasattr(layer, role):
        role = _NORMALIZATION_NAMES[role]
    parameter: mx.gluon.Parameter = getattr(layer, role)
    return parameter
