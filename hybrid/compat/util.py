"""`mxnet.util`. MXNet's NumPy mode is always off here, and refuses to be turned on."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from hybrid.compat.left_out import NUMPY
from hybrid.core.context import Context, array_module, computing_on, gpu
from hybrid.core.context import num_gpus as get_gpu_count

__all__ = [
    "get_cuda_compute_capability",
    "get_gpu_count",
    "get_gpu_memory",
    "getenv",
    "is_np_array",
    "is_np_shape",
    "makedirs",
    "np_array",
    "np_shape",
    "reset_np",
    "set_np",
    "set_np_shape",
    "setenv",
]

getenv = os.environ.get


def setenv(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def makedirs(d: str) -> None:
    os.makedirs(d, exist_ok=True)


def get_gpu_memory(gpu_dev_id: int) -> tuple[int, int]:
    """Free and total bytes."""
    ctx = gpu(gpu_dev_id)
    with computing_on(ctx):
        free, total = array_module(ctx).cuda.runtime.memGetInfo()
    return free, total


def get_cuda_compute_capability(ctx: Context) -> int:
    """Such as 80 for version 8.0."""
    if ctx.device_type != "gpu":
        raise ValueError(f"only a GPU has a compute capability, got {ctx}")
    with computing_on(ctx):
        return int(array_module(ctx).cuda.Device(ctx.device_id).compute_capability)


def is_np_array() -> bool:
    return False


is_np_shape = is_np_array


def set_np(shape: bool = True, array: bool = True) -> None:
    if shape or array:
        NUMPY.refuse("NumPy mode")


def reset_np() -> None:
    set_np(shape=False, array=False)


def set_np_shape(active: bool) -> bool:
    set_np(active, array=False)
    return False


def np_shape(active: bool = True) -> AbstractContextManager[Any]:
    set_np_shape(active)
    return nullcontext()


np_array = np_shape
