"""`mxnet.gluon.utils`, with the private helpers that libraries import from it."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from hybrid.formats.download import check_sha1, download
from hybrid.nn.block import HookHandle
from hybrid.train.batches import clip_global_norm, split_and_load, split_data

__all__ = [
    "HookHandle",
    "check_sha1",
    "clip_global_norm",
    "download",
    "replace_file",
    "shape_is_known",
    "split_and_load",
    "split_data",
]

replace_file = os.replace


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Whether a parameter's shape has a rank, and no size of 0."""
    if shape and min(shape) < 0:
        raise ValueError(f"a size is positive, or 0 if it is unknown; got {shape}")
    return bool(shape and all(shape))


def _get_repo_url() -> str:
    default = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com"
    return os.environ.get("MXNET_GLUON_REPO", default).removesuffix("/") + "/"


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"


def _indent(s_: str, numSpaces: int) -> str:
    return s_.replace("\n", "\n" + " " * numSpaces)


def _brief_print_list(lst: Iterable[Any], limit: int = 7) -> str:
    quoted = [f"'{item}'" for item in lst]
    if len(quoted) > limit:
        quoted[limit // 2 : -limit // 2] = ["..."]
    return ", ".join(quoted)
