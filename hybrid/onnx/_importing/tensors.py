"""ONNX's values, which unlike NDArrays may have no axes, and may be known without running."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid import ndarray
from hybrid.core.dtypes import DType
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape
from hybrid.ndarray import NDArray

F: Any = ndarray


class Tensor:
    """An array, which has shape (1,) where the tensor has no axes, or numbers on the host."""

    __slots__ = ("_array", "dtype", "known", "shape")

    def __init__(self, source: NDArray | np.ndarray, rank: int | None = None) -> None:
        self.known = source if isinstance(source, np.ndarray) else None
        self._array = None if isinstance(source, np.ndarray) else source
        self.shape: Shape = () if rank == 0 else source.shape
        self.dtype: DType = np.dtype(source.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def array(self) -> Any:
        return F.array(self.known, dtype=self.dtype) if self._array is None else self._array

    def numbers(self) -> np.ndarray:
        """Reading a value that depends on the inputs makes the block run eagerly."""
        return self.array.asnumpy().reshape(self.shape) if self.known is None else self.known

    def like(self, array: NDArray) -> Tensor:
        """A tensor with as many axes."""
        return Tensor(array, self.rank)

    def astype(self, dtype: Any) -> Tensor:
        return self if self.dtype == dtype else self.like(F.cast(self.array, dtype))

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise OperandError(f"axis {axis} is out of range for the shape {self.shape}")
        return axis % self.rank

    def reshape(self, shape: Sequence[int]) -> Tensor:
        """The first size is left to be inferred, so that a symbol fits any batch."""
        if math.prod(shape) != self.size or min(shape, default=0) < 0:
            raise OperandError(f"cannot reshape {self.shape} to {tuple(shape)}")
        if not self.size:
            return Tensor(F.zeros(tuple(shape), dtype=self.dtype))
        return Tensor(F.reshape(self.array, (-1, *shape[1:])), len(shape))

    def with_rank(self, rank: int) -> Any:
        """The array, with axes of size 1 in front."""
        array = self.array
        for _ in range(rank - max(self.rank, 1)):
            array = F.expand_dims(array, 0)
        return array


def aligned(*tensors: Tensor) -> tuple[list[Any], int]:
    """Arrays of one rank, which is how MXNet broadcasts, and the rank of a result."""
    rank = max(x.rank for x in tensors)
    return [x.with_rank(rank) for x in tensors], rank


def stretched(*tensors: Tensor) -> tuple[list[Any], int]:
    """As `aligned`, but of one shape. No size is written down, so that a symbol fits any."""
    arrays, rank = aligned(*tensors)
    model, *others = (F.cast(F.zeros_like(array), "float32") for array in arrays)
    for other in others:
        model = model + other
    return [F.broadcast_like(array, model) for array in arrays], rank


def along(array: Any, axis: int, part: slice) -> Any:
    whole = (None,) * axis
    return F.slice(array, (*whole, part.start), (*whole, part.stop), (*whole, part.step))


def padded(
    array: Any, widths: Sequence[tuple[int, int]], mode: str = "constant", by: float = 0
) -> Any:
    """Widths are for the last axes, and a negative one cuts."""
    widths = [(0, 0)] * (array.ndim - len(widths)) + list(widths)
    margins = tuple(max(n, 0) for pair in widths for n in pair)

    def grown(x: Any) -> Any:
        return F.pad(x, mode, margins, by) if any(margins) else x

    def cut(x: Any) -> Any:
        for axis, (before, after) in enumerate(widths):
            if min(before, after) < 0:
                x = along(x, axis, slice(max(-before, 0), after if after < 0 else None))
        return x

    return cut(grown(array)) if mode == "constant" else grown(cut(array))
