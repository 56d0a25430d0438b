"""Devices, and the array library that serves each."""

from __future__ import annotations

import functools
import importlib
import threading
from contextlib import AbstractContextManager
from typing import Any, ClassVar, TypeAlias

import numpy as np

from hybrid.core.errors import MXNetError
from hybrid.core.streams import capture_lock, download, link_to

Array: TypeAlias = Any  # A NumPy or a CuPy array.


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.stack: list[Context] = []


_defaults = _Defaults()


class _HasDefault(type):
    """`Context.default_ctx`, which older Gluon code reads and assigns."""

    @property
    def default_ctx(cls) -> Context:
        return current_context()

    @default_ctx.setter
    def default_ctx(cls, ctx: Context) -> None:
        set_default_context(ctx)


class Context(metaclass=_HasDefault):
    """A device. `with ctx:` makes it this thread's default for new arrays.

    Naming a GPU never fails, since Gluon code uses `gpu()` as a default argument. Using one does.
    """

    _known: ClassVar[dict[tuple[str, int], Context]] = {}
    device_type: str
    device_id: int

    def __new__(cls, device_type: str | Context, device_id: int = 0) -> Context:
        if isinstance(device_type, Context):
            return device_type
        if device_type in ("cpu_pinned", "cpu_shared"):  # MXNet's names for kinds of host memory.
            device_type, device_id = "cpu", 0
        if device_type not in ("cpu", "gpu") or int(device_id) != device_id or device_id < 0:
            raise ValueError(f"expected cpu(i) or gpu(i), got {device_type}({device_id!r})")
        context = super().__new__(cls)
        context.device_type, context.device_id = device_type, int(device_id)
        # One object per device, so that contexts compare and hash by identity.
        return cls._known.setdefault((device_type, context.device_id), context)

    def __reduce__(self) -> tuple[type[Context], tuple[str, int]]:
        return Context, (self.device_type, self.device_id)

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Context:
        _defaults.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _defaults.stack.pop()


def cpu(device_id: int = 0) -> Context:
    """The processor. All ids share its memory and its cores."""
    return Context("cpu", device_id)


def gpu(device_id: int = 0) -> Context:
    """The CUDA device with this number."""
    return Context("gpu", device_id)


def current_context() -> Context:
    """The innermost `with ctx:` of this thread, or `cpu(0)`."""
    return _defaults.stack[-1] if _defaults.stack else _HOST


def set_default_context(ctx: Context) -> None:
    """Replace this thread's default, for good or until the enclosing `with ctx:` ends."""
    _defaults.stack[-1:] = [Context(ctx)]


_HOST, _FIRST_GPU = cpu(), gpu()
_gpus_in_use: set[Context] = set()


@functools.cache
def probe_gpus() -> tuple[int, str]:
    """How many GPUs are usable and, if none, what is missing and how to get it."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        return 0, (
            f"CuPy cannot be imported ({error}). Install this package's extra 'cuda12' or "
            "'cuda13', whichever matches the CUDA version that nvidia-smi shows"
        )
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return 0, (
            f"CuPy is installed, but found no NVIDIA driver with a device ({error}). Install or "
            "update the driver from nvidia.com/drivers, and check it with nvidia-smi"
        )
    return count, "" if count else "the NVIDIA driver reports no device"


def num_gpus() -> int:
    """The number of usable GPUs: 0 without CuPy or without a driver."""
    return probe_gpus()[0]


def array_module(ctx: Context) -> Any:
    """`numpy` or `cupy`."""
    if ctx.device_type == "cpu":
        return np
    if ctx not in _gpus_in_use:
        count, missing = probe_gpus()
        if ctx.device_id >= count:
            reason = missing or f"this machine has only {count}, numbered from 0"
            raise MXNetError(f"cannot use {ctx}: {reason}.")
        _gpus_in_use.add(ctx)
    return importlib.import_module("cupy")


def computing_on(ctx: Context) -> AbstractContextManager[Any]:
    """The scope in which `ctx`'s array library is called."""
    if ctx.device_type == "cpu":
        return np.errstate(all="ignore")  # NaN and infinity are results, as in compiled code.
    cuda = array_module(ctx).cuda
    if _FIRST_GPU not in _gpus_in_use and not cuda.driver.ctxGetCurrent():
        # The scope's end would go back to device 0, and that alone takes memory there.
        cuda.Device(ctx.device_id).use()
    device: AbstractContextManager[Any] = cuda.Device(ctx.device_id)
    return device


def to_device(host: np.ndarray, ctx: Context) -> Array:
    """`host` itself on a CPU, and a copy on a GPU."""
    if ctx.device_type == "cpu":
        return np.asarray(host)
    with computing_on(ctx):
        return link_to(array_module(ctx), ctx.device_id).upload(np.asarray(host))


def to_host(array: Array, ctx: Context) -> np.ndarray:
    """A row-major copy in NumPy."""
    with computing_on(ctx):
        return np.array(array, order="C") if ctx.device_type == "cpu" else download(array)


def wait_for_devices() -> None:
    """Wait until every GPU has finished its queued work. The CPU has no queue."""
    for ctx in tuple(_gpus_in_use):
        with capture_lock, computing_on(ctx):
            array_module(ctx).cuda.Device(ctx.device_id).synchronize()
