"""`mxnet.engine`. MXNet queued operators in bulks; here a plan is one call, so sizes are hints."""

from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["bulk", "set_bulk_size"]

_bulk_size = 0


def set_bulk_size(size: int) -> int:
    """Return the size that was set before."""
    global _bulk_size
    before, _bulk_size = _bulk_size, int(size)
    return before


@contextmanager
def bulk(size: int) -> Iterator[None]:
    before = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(before)
