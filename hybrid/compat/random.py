"""`mxnet.random`: seeding, and the functions of `nd.random`."""

from typing import TYPE_CHECKING, Any

from hybrid import ndarray
from hybrid.ndarray.seeding import get_state, seed, set_state

_SAMPLERS = {name: f for name, f in vars(ndarray.random).items() if not name.startswith("_")}
globals().update(_SAMPLERS)

__all__ = ["get_state", "seed", "set_state"]
__all__ += list(_SAMPLERS)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
