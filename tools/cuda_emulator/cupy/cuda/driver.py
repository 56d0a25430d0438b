"""The thread's context, and the error of a failed launch or kernel look-up."""

from . import runtime

__all__ = ["CUDADriverError", "ctxGetCurrent"]


def ctxGetCurrent() -> int:
    return runtime.getDevice() + 1 if runtime._current.has_context else 0


class CUDADriverError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status
