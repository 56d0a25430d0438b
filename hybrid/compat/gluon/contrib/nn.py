"""`mxnet.gluon.contrib.nn`."""

from hybrid.nn.layers.basic import Identity
from hybrid.nn.layers.containers import Concurrent, HybridConcurrent
from hybrid.nn.layers.normalization import SyncBatchNorm
from hybrid.nn.layers.rearranging import PixelShuffle1D, PixelShuffle2D, PixelShuffle3D

__all__ = [
    "Concurrent",
    "HybridConcurrent",
    "Identity",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "SyncBatchNorm",
]
