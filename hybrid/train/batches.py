"""What a training loop does around the Trainer: sharing out a batch, and limiting gradients."""

import itertools
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid.core.context import Context
from hybrid.core.dtypes import is_complex, math_dtype, real_dtype
from hybrid.core.errors import user_line
from hybrid.ndarray import NDArray


def split_data(
    data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """Copies of `num_slice` consecutive parts of a batch.

    Without `even_split` the first parts may be one sample longer than the others.
    """
    if num_slice < 1 or not -data.ndim <= batch_axis < data.ndim:
        raise ValueError(
            f"cannot split axis {batch_axis} of shape {data.shape} into {num_slice} parts "
            f"(at {user_line()})"
        )
    share, spare = divmod(data.shape[batch_axis], num_slice)
    if even_split and spare:
        raise ValueError(
            f"axis {batch_axis} of shape {data.shape} does not divide into {num_slice} equal "
            f"parts. Change the batch size, or pass even_split=False (at {user_line()})"
        )
    cuts = [i * share + min(i, spare) for i in range(num_slice + 1)]
    return [nd.slice_axis(data, batch_axis, *bounds) for bounds in itertools.pairwise(cuts)]


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """`split_data`, with one part on each context."""
    if isinstance(ctx_list, Context) or not ctx_list:
        raise ValueError(f"ctx_list must list contexts, got {ctx_list!r} (at {user_line()})")
    if not isinstance(data, NDArray):
        data = nd.array(data, ctx=ctx_list[0])
    parts = split_data(data, len(ctx_list), batch_axis, even_split) if ctx_list[1:] else [data]
    return [part.as_in_context(ctx) for part, ctx in zip(parts, ctx_list, strict=True)]


def clip_global_norm(
    arrays: Iterable[NDArray], max_norm: float, check_isfinite: bool = True
) -> Any:
    """Scale the arrays in place so that their joint 2-norm is at most `max_norm`.

    Returns the norm that they had: a number, or without `check_isfinite` an array, for which a
    GPU is not waited for.
    """
    arrays = list(arrays)
    if not arrays or not max_norm >= 0:
        raise ValueError(
            f"clip_global_norm needs some arrays and a max_norm of 0 or more, got {len(arrays)} "
            f"arrays and {max_norm} (at {user_line()})"
        )
    # Squares overflow float16 long before the gradients themselves do.
    dtype = np.result_type(*{real_dtype(math_dtype(array._spec.dtype)) for array in arrays})
    sizes = (array.abs() if is_complex(array._spec.dtype) else array for array in arrays)
    sums = [size.astype(dtype, copy=False).square().sum() for size in sizes]
    norm = nd.concat(*(x.as_in_context(arrays[0].context) for x in sums), dim=0).sum().sqrt()
    scale = nd.minimum(max_norm / (norm + 1e-8), 1)
    if check_isfinite:
        norm = norm.asscalar()
        if not np.isfinite(norm):
            warnings.warn(f"the joint norm is {norm}, so clipping cannot mend it", stacklevel=2)
        elif norm < max_norm:
            return norm
    for array in arrays:
        wide = array if is_complex(array._spec.dtype) else array.astype(dtype, copy=False)
        (wide * scale.as_in_context(array.context)).copyto(array)
    return norm
