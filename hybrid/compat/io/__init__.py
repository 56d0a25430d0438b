"""`mxnet.io`: the iterators that feed a `Module`."""

from hybrid.compat.io.arrays import NDArrayIter
from hybrid.compat.io.base import DataBatch, DataDesc, DataIter
from hybrid.compat.io.files import CSVIter, MNISTIter, MXDataIter
from hybrid.compat.io.image_records import ImageRecordIter, ImageRecordUInt8Iter
from hybrid.compat.io.wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageRecordIter",
    "ImageRecordUInt8Iter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
