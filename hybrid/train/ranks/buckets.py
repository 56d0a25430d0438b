"""Summing arrays over the ranks, many small ones in one message: by MPI, or by NCCL on GPUs."""

import functools
import importlib
import socket
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from hybrid.core.context import Array, Context, array_module, computing_on, to_device, to_host
from hybrid.core.dtypes import DType, math_dtype
from hybrid.ndarray import NDArray
from hybrid.symbol.trace import outside_trace
from hybrid.train.ranks.world import RankError, world

_HOST_BUCKET_BYTES = 1 << 19  # With MPI's own buffer, it stays in a core's cache.
_NCCL_BUCKET_BYTES = 1 << 25  # Large enough that latency hardly counts.


class _Link(NamedTuple):
    add_in_place: Callable[[Array], None]
    bucket_bytes: int


def sum_over_ranks(arrays: Sequence[NDArray]) -> None:
    """Overwrite each array with its sum. Half-precision ones are added in float32."""
    if world().size == 1:
        return
    with outside_trace():
        wide = [x.astype(math_dtype(x._spec.dtype), copy=False) for x in arrays]
        groups: dict[tuple[Context, DType], list[NDArray]] = {}
        for array in wide:
            groups.setdefault((array.context, array._spec.dtype), []).append(array)
        layout = [(dtype.str, [x.shape for x in group]) for (_, dtype), group in groups.items()]
        devices = world().gather(
            [_gpu_behind(ctx) for ctx, _ in groups],
            f"sums {len(arrays)} arrays of {sum(x.size for x in arrays):,} numbers (layout "
            f"{zlib.crc32(repr(layout).encode()):08x})",
        )
        for i, ((ctx, dtype), group) in enumerate(groups.items()):
            link = _link(ctx, tuple(own[i] for own in devices))
            with computing_on(ctx):
                for bucket in _buckets(group, link.bucket_bytes // dtype.itemsize):
                    _sum_bucket(bucket, link, array_module(ctx))
        for total, array in zip(wide, arrays, strict=True):
            if total is not array:
                total.copyto(array)


def _buckets(arrays: Sequence[NDArray], room: int) -> Iterator[list[NDArray]]:
    """An array too large to share a bucket goes alone, and so needs no copying."""
    bucket: list[NDArray] = []
    filled = 0
    for array in arrays:
        if array.size > room // 2:
            yield [array]
        elif array.size:
            if filled + array.size > room:
                yield bucket
                bucket, filled = [], 0
            bucket.append(array)
            filled += array.size
    if bucket:
        yield bucket


def _memory(array: NDArray) -> Any:
    return array._storage.editing(array._offset, (array.size,))


def _sum_bucket(bucket: list[NDArray], link: _Link, xp: Any) -> None:
    if len(bucket) == 1:
        with _memory(bucket[0]) as flat:
            link.add_in_place(flat)
        return
    packed, start = xp.concatenate([x._read().read().reshape(-1) for x in bucket]), 0
    link.add_in_place(packed)
    for array in bucket:
        with _memory(array) as flat:
            flat[...] = packed[start : start + array.size]
        start += array.size


@functools.cache
def _gpu_behind(ctx: Context) -> str | None:
    """A name that is the same in every process, whatever number the device has there."""
    if ctx.device_type != "gpu":
        return None
    return f"{socket.gethostname()} {array_module(ctx).cuda.Device(ctx.device_id).pci_bus_id}"


@functools.cache
def _link(ctx: Context, gpus: tuple[str | None, ...]) -> _Link:
    """NCCL if every rank has a GPU of its own, which it insists on. Otherwise through the host."""
    if None not in gpus and len(set(gpus)) == len(gpus):
        return _Link(_connect_by_nccl(ctx), _NCCL_BUCKET_BYTES)
    add = functools.partial(_add_staged, ctx) if ctx.device_type == "gpu" else _add_on_host
    return _Link(add, _HOST_BUCKET_BYTES)


def _add_on_host(flat: Array) -> None:
    piece = _HOST_BUCKET_BYTES // flat.itemsize
    for start in range(0, flat.size, piece):
        world().add_in_place(flat[start : start + piece])


def _add_staged(ctx: Context, flat: Array) -> None:
    host = to_host(flat, ctx)
    _add_on_host(host)
    flat[...] = to_device(host, ctx)


def _connect_by_nccl(ctx: Context) -> Callable[[Array], None]:
    cupy, nccl, ranks = array_module(ctx), importlib.import_module("cupy.cuda.nccl"), world()
    if not nccl.available:
        raise RankError(
            "ranks on GPUs need NCCL, which CuPy cannot load. Install this package's extra "
            "'cuda12' or 'cuda13', whichever matches CuPy"
        )
    with computing_on(ctx):
        name = ranks.broadcast(None if ranks.rank else nccl.get_unique_id(), "starts NCCL")
        communicator = nccl.NcclCommunicator(ranks.size, name, ranks.rank)

    def add_in_place(flat: Array) -> None:
        if flat.dtype.kind == "c":
            flat = flat.view(f"f{flat.itemsize // 2}")
        kind, address = getattr(nccl, f"NCCL_{flat.dtype.name.upper()}"), flat.data.ptr
        stream = cupy.cuda.get_current_stream().ptr
        communicator.allReduce(address, address, flat.size, kind, nccl.NCCL_SUM, stream)

    return add_in_place
