"""What stays float32 in a float16 detector. Past 1024, float16 has no fractions of a pixel."""

from typing import Any

import numpy as np

from hybrid.gluon import nn


def widened(x: Any) -> Any:
    """`x` as float32 if it is float16. A plain symbol has no type, and stays as it is."""
    return x.astype("float32") if getattr(x, "dtype", None) == np.float16 else x


def takes_float16(net: nn.Block) -> bool:
    return any(parameter.dtype == np.float16 for parameter in net.collect_params().values())


class HoldsAnchors(nn.HybridBlock):
    """Its own parameters are coordinates, so only its children ever become float16."""

    def cast(self, dtype: Any) -> None:
        is_half = np.dtype(dtype) == np.float16
        super().cast("float32" if is_half else dtype)
        for child in self._children.values() if is_half else ():
            child.cast(dtype)
