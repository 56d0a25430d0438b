"""`mxnet.error`."""

from hybrid.core.errors import MXNetError

__all__ = ["InternalError", "MXNetError"]


class InternalError(MXNetError):
    """Code written for MXNet may catch this. Nothing here raises it."""
