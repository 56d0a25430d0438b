"""`mxnet.image`."""

from hybrid.compat.image import detection as det  # noqa: F401
from hybrid.compat.image.augmenters import *  # noqa: F403
from hybrid.compat.image.box_augmenters import *  # noqa: F403
from hybrid.compat.image.iterators import *  # noqa: F403
from hybrid.data.images import *  # noqa: F403
from hybrid.data.images import choose_interpolation as _get_interp_method  # noqa: F401
