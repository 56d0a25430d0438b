"""`mxnet.io`: the iterators that feed a `Module`."""

from hybrid.compat.io.arrays import NDArrayIter
from hybrid.compat.io.base import DataBatch, DataDesc, DataIter
from hybrid.compat.io.wrappers import PrefetchingIter, ResizeIter

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter", "PrefetchingIter", "ResizeIter"]
