"""Errors of the types that CuPy raises, with the reasons that a driver does not give."""

from enum import IntEnum

from .cuda import runtime
from .cuda.driver import CUDADriverError


class Status(IntEnum):
    INVALID_VALUE = 1
    NOT_FOUND = 500
    LAUNCH_FAILED = 719


class DriverFault(CUDADriverError):
    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status)
        self.args = (status, reason)

    def __str__(self) -> str:
        status, reason = self.args
        return f"CUDA_ERROR_{status.name}: {reason}"


def require_current(device_id: int) -> None:
    if device_id != runtime.getDevice():
        raise ValueError(
            f"the array is on device {device_id}, but the current device is "
            f"{runtime.getDevice()}, and the two have no peer access"
        )
