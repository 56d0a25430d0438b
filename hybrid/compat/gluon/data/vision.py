"""`mxnet.gluon.data.vision`."""

from hybrid.data import transforms as transforms
from hybrid.data import vision as datasets  # noqa: F401
from hybrid.data.vision import *  # noqa: F403

__path__: list[str] = []  # Lets the two modules be imported by their paths.
