"""Seeding the random numbers, and saving a thread's place in them."""

import numbers

from hybrid.core import random
from hybrid.core.context import Context
from hybrid.core.random import get_state, set_state
from hybrid.core.state import state

__all__ = ["get_state", "seed", "set_state"]


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Make all later draws repeatable. Devices share one stream, so `ctx` reseeds them all."""
    if not isinstance(seed_state, numbers.Integral):
        raise ValueError(f"the seed must be an integer, got {seed_state!r}")
    if ctx != "all" and not isinstance(ctx, Context):
        raise ValueError(f"ctx must be a context or 'all', got {ctx!r}")
    if state.trace is not None:
        state.trace.interrupt("seeds the random numbers")
    random.seed(int(seed_state))
