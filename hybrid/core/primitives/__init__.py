"""The primitives, under one name: `from hybrid.core import primitives as p`."""

from hybrid.core.primitives.decompositions import *  # noqa: F403
from hybrid.core.primitives.elementwise import *  # noqa: F403
from hybrid.core.primitives.fourier import *  # noqa: F403
from hybrid.core.primitives.generated import *  # noqa: F403
from hybrid.core.primitives.gradient import *  # noqa: F403
from hybrid.core.primitives.indexed import *  # noqa: F403
from hybrid.core.primitives.linear import *  # noqa: F403
from hybrid.core.primitives.movement import *  # noqa: F403
from hybrid.core.primitives.opaque import *  # noqa: F403
from hybrid.core.primitives.reduction import *  # noqa: F403
from hybrid.core.primitives.sequential import *  # noqa: F403
from hybrid.core.primitives.special import *  # noqa: F403
from hybrid.core.primitives.variates import *  # noqa: F403
from hybrid.core.primitives.window import *  # noqa: F403
