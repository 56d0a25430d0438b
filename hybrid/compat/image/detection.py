"""`mxnet.image.detection`."""

from hybrid.compat.image.box_augmenters import *  # noqa: F403
from hybrid.compat.image.iterators import ImageDetIter as ImageDetIter
