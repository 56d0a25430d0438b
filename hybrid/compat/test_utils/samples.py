"""Inputs for tests, drawn from NumPy's global generator, and formulas for expected values."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid.compat.left_out import SPARSE
from hybrid.core.context import Context
from hybrid.core.value import Shape
from hybrid.ndarray import NDArray


def default_dtype() -> type[np.float32]:
    return np.float32


def random_arrays(*shapes: Shape) -> Any:
    """A NumPy array of normal draws for each shape. One shape gives one array and not a list."""
    arrays = [np.asarray(np.random.randn(*shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def random_uniform_arrays(
    *shapes: Shape, low: float = 0.0, high: float = 1.0, dtype: Any = np.float32
) -> list[np.ndarray]:
    return [np.random.uniform(low, high, shape).astype(dtype) for shape in shapes]


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    return random.sample(population, k)


def rand_ndarray(
    shape: int | Shape,
    stype: str = "default",
    density: float | None = None,
    dtype: Any = None,
    modifier_func: Callable[[Any], Any] | None = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: Context | None = None,
) -> NDArray:
    """Normal draws. As in MXNet, the options for sparse arrays do nothing to a dense one."""
    if stype != "default":
        SPARSE.refuse(f"rand_ndarray(stype={stype!r})")
    return nd.array(random_arrays(tuple(np.atleast_1d(shape))), ctx, dtype)


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> Shape:
    """`num_dim` sizes of at most `dim`."""
    return _shape_within([dim] * num_dim, allow_zero_size)


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> Shape:
    return _shape_within([dim0, dim1], allow_zero_size)


def rand_shape_3d(
    dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False
) -> Shape:
    return _shape_within([dim0, dim1, dim2], allow_zero_size)


def _shape_within(largest: Sequence[int], allow_zero_size: bool) -> Shape:
    return tuple(np.random.randint(0 if allow_zero_size else 1, size + 1) for size in largest)


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, int]:
    return np.random.randint(x_low, x_high), np.random.randint(y_low, y_high)


def create_vector(size: int, dtype: Any = np.int64) -> Any:
    return nd.arange(0, size, dtype=dtype)


def create_2d_tensor(rows: int, columns: int, dtype: Any = np.int64) -> Any:
    """A matrix in which each element is the number of its row."""
    return nd.broadcast_to(create_vector(rows, dtype).reshape(rows, 1), (rows, columns))


def assign_each(the_input: Any, function: Callable[[Any], Any] | None) -> np.ndarray:
    """`function` of each element, in float64."""
    return _mapped(function, the_input)


def assign_each2(
    input1: Any, input2: Any, function: Callable[[Any, Any], Any] | None
) -> np.ndarray:
    """`function` of each pair of elements, in float64."""
    return _mapped(function, input1, input2)


def _mapped(function: Callable[..., Any] | None, *arrays: Any) -> np.ndarray:
    return np.array(arrays[0] if function is None else np.vectorize(function, "d")(*arrays))


def np_reduce(
    dat: np.ndarray,
    axis: int | Sequence[int] | None,
    keepdims: bool,
    numpy_reduce_func: Callable[..., Any],
) -> Any:
    """A NumPy reduction that takes one axis, over several."""
    given = range(dat.ndim) if axis is None else np.atleast_1d(axis)
    axes = sorted(int(each) % dat.ndim for each in given)
    for each in reversed(axes):
        dat = numpy_reduce_func(dat, axis=each)
    return np.expand_dims(dat, axes) if keepdims else dat


def collapse_sum_like(a: np.ndarray, shape: Shape) -> Any:
    """`a`, summed over the axes along which `shape` broadcasts to it."""
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    return a.sum(tuple(i for i, size in enumerate(padded) if size != a.shape[i])).reshape(shape)


def mean_check(
    generator: Callable[[int], Any], mu: float, sigma: float, nsamples: int = 1_000_000
) -> bool:
    """Whether the mean of `generator(nsamples)` is within three standard errors of `mu`."""
    return bool(abs(np.mean(np.asarray(generator(nsamples))) - mu) < 3 * sigma / nsamples**0.5)


def var_check(generator: Callable[[int], Any], sigma: float, nsamples: int = 1_000_000) -> bool:
    """Whether the variance is within three of a normal sample's standard errors of `sigma**2`."""
    variance = np.var(np.asarray(generator(nsamples)), ddof=1)
    return bool(abs(variance - sigma**2) < 3 * sigma**2 * (2 / (nsamples - 1)) ** 0.5)
