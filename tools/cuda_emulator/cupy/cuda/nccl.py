"""NCCL's all-reduce between the processes of one `mpiexec`, carried by MPI."""

import ctypes
import os

import numpy as np
from mpi4py import MPI

from .. import _queue
from . import runtime
from .stream import get_current_stream

__all__ = ["NcclCommunicator", "NcclError", "available", "get_unique_id"]

available = True
NCCL_SUM = 0
NCCL_INT8, NCCL_UINT8, NCCL_INT32, NCCL_INT64, NCCL_FLOAT32, NCCL_FLOAT64 = 0, 1, 2, 4, 7, 8
_DTYPES = {
    NCCL_INT8: np.int8,
    NCCL_UINT8: np.uint8,
    NCCL_INT32: np.int32,
    NCCL_INT64: np.int64,
    NCCL_FLOAT32: np.float32,
    NCCL_FLOAT64: np.float64,
}


class NcclError(RuntimeError):
    pass


def get_unique_id() -> bytes:
    return os.urandom(128)


class NcclCommunicator:
    """It belongs to the device that is current when it is made."""

    def __init__(self, ndev: int, commId: bytes, rank: int) -> None:
        self._comm, self._device = MPI.COMM_WORLD.Dup(), runtime.getDevice()
        names, devices = zip(*self._comm.allgather((commId, self._device)), strict=True)
        if (ndev, rank) != (self._comm.size, self._comm.rank) or len(set(names)) > 1:
            raise NcclError("the ranks do not describe one communicator, so NCCL would hang")
        if len(set(devices)) < ndev:
            raise NcclError("NCCL_ERROR_INVALID_USAGE: two ranks have the same GPU")

    def allReduce(
        self, sendbuf: int, recvbuf: int, count: int, datatype: int, op: int, stream: int
    ) -> None:
        current = get_current_stream()
        if (runtime.getDevice(), stream, op) != (self._device, current.ptr, NCCL_SUM):
            raise NcclError("only a sum on the current stream of its own device is emulated")
        current.synchronize()  # Were it queued, the others would wait for this rank's next read.
        _queue.counts["all-reduces"] += 1
        dtype = np.dtype(_DTYPES[datatype])
        total = np.frombuffer(ctypes.string_at(sendbuf, count * dtype.itemsize), dtype).copy()
        self._comm.Allreduce(MPI.IN_PLACE, total)
        ctypes.memmove(recvbuf, total.ctypes.data, total.nbytes)
