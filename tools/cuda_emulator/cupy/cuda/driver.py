"""The error of a failed launch or kernel look-up."""

__all__ = ["CUDADriverError"]


class CUDADriverError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status
