"""Layers that only move elements: padding by reflection, and pixel shuffles."""

import numbers
from collections.abc import Sequence
from typing import Any

from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.layers.spatial import Sizes, SpatialLayer


class ReflectionPad2D(HybridBlock):
    """Mirrors `padding` rows and columns at each border.

    Eight numbers instead give the widths before and after each of the four axes.
    """

    def __init__(self, padding: int | Sequence[int] = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        widths: Any = (0,) * 4 + (padding,) * 4 if isinstance(padding, numbers.Real) else padding
        if len(widths) != 8:
            raise ValueError(f"ReflectionPad2D: padding must be 1 or 8 numbers, got {padding!r}")
        self._padding = tuple(widths)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)


class _PixelShuffle(SpatialLayer):
    """Each run of `prod(factor)` channels becomes one channel, `factor` times as large."""

    def __init__(self, factor: Sizes, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._factors = self._per_axis("factor", factor, least=1)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # One axis at a time, the last first, since MXNet transposes at most six axes.
        for axis in reversed(range(2, 2 + self._rank)):
            x = F.reshape(x, shape=(0, -4, -1, self._factors[axis - 2], -2))
            order = [0, 1, *range(3, 3 + self._rank)]
            order.insert(axis + 1, 2)
            x = F.reshape(F.transpose(x, axes=tuple(order)), shape=(*(0,) * axis, -3, -2))
        return x

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors if self._rank > 1 else self._factors[0]})"


class PixelShuffle1D(_PixelShuffle):
    """`(N, C * f, W)` to `(N, C, W * f)`."""

    _rank = 1


class PixelShuffle2D(_PixelShuffle):
    """`(N, C * f1 * f2, H, W)` to `(N, C, H * f1, W * f2)`."""

    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    """`(N, C * f1 * f2 * f3, D, H, W)` to `(N, C, D * f1, H * f2, W * f3)`."""

    _rank = 3
