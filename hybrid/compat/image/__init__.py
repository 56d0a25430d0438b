"""`mxnet.image`."""

from hybrid.data.images import *  # noqa: F403
from hybrid.data.images import choose_interpolation as _get_interp_method  # noqa: F401
