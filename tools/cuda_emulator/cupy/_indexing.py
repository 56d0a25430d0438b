"""CuPy's one departure from NumPy's indexing: an index array wraps instead of raising."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._dtypes import HostArray


def wrap_around(indices: HostArray, extent: int) -> HostArray:
    if indices.dtype.kind not in "iu":
        raise IndexError(f"an index array must hold integers, got {indices.dtype}")
    # On an empty axis there is nothing to wrap to, and NumPy's error is the right one.
    return np.asarray(indices.astype(np.int64) % extent) if extent else indices


def wrap_key(key: Sequence[Any], shape: Sequence[int]) -> tuple[Any, ...]:
    """`key` with its integer arrays in range, in a form for which NumPy returns an array."""
    parts = list(key)
    if not any(part is Ellipsis for part in parts):
        parts.append(Ellipsis)
    spanned_by_ellipsis = len(shape) - sum(map(_axes_taken, parts))
    if spanned_by_ellipsis < 0:
        raise IndexError(f"too many indices for an array of shape {shape}")
    axis = 0
    for position, part in enumerate(parts):
        if isinstance(part, np.ndarray) and part.dtype != bool:
            parts[position] = wrap_around(part, shape[axis])
        axis += spanned_by_ellipsis if part is Ellipsis else _axes_taken(part)
    return tuple(parts)


def _axes_taken(part: object) -> int:
    if part is None or part is Ellipsis or isinstance(part, bool | np.bool_):
        return 0
    return part.ndim if isinstance(part, np.ndarray) and part.dtype == bool else 1
