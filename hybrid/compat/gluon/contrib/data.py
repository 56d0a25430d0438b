"""`mxnet.gluon.contrib.data`."""

from hybrid.data import sampler
from hybrid.data.sampler import IntervalSampler

__all__ = ["IntervalSampler", "sampler"]
__path__: list[str] = []  # Lets `sampler` be imported by its path.
