"""What stays float32 in a 16-bit detector. Past 1024, float16 has no fractions of a pixel."""

from typing import Any

import numpy as np

from hybrid.gluon import nn


def _is_half(dtype: Any) -> bool:
    # NumPy does not know the name until the type has been used.
    return str(dtype) == "bfloat16" or np.dtype(dtype).name in ("float16", "bfloat16")


def widened(x: Any) -> Any:
    """`x` as float32 if it has 16 bits. A plain symbol has no type, and stays as it is."""
    return x.astype("float32") if _is_half(getattr(x, "dtype", None)) else x


def narrowed_for(net: nn.Block, x: Any) -> Any:
    """`x` in the 16-bit type that `net` was cast to, if it was."""
    halves = [p.dtype for p in net.collect_params().values() if _is_half(p.dtype)]
    return x.astype(halves[0]) if halves else x


class HoldsAnchors(nn.HybridBlock):
    """Its own parameters are coordinates, so only its children ever get 16 bits."""

    def cast(self, dtype: Any) -> None:
        super().cast("float32" if _is_half(dtype) else dtype)
        for child in self._children.values() if _is_half(dtype) else ():
            child.cast(dtype)
