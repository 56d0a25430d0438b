"""The inputs on which a model is traced and checked."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from hybrid import ndarray
from hybrid.core.context import Context, current_context
from hybrid.core.dtypes import BOOL, DType, as_dtype, is_complex, is_float
from hybrid.core.value import Shape, Value
from hybrid.ndarray import NDArray
from hybrid.nn.arguments import hollow
from hybrid.nn.block import Block
from hybrid.nn.suitable import context_of, float_type_of

Shapes: TypeAlias = Sequence[int] | Sequence[Sequence[int]]
Nest: TypeAlias = Any  # A call's (args, kwargs), with a `Slot` for each array.
_PIXEL_RANGES = ((0, 1), (-2, 2), (0, 255))
_PATCHES = 24


def example_call(
    block: Block, shape: Shapes | None, dtype: Any, inputs: Any
) -> tuple[Nest, list[NDArray]]:
    """What is not given is as in the block's last traced call, if it has had one."""
    plans, ctx = getattr(block, "_plans", None), context_of(block) or current_context()
    nest, earlier = plans.example if plans and plans.example else (None, [])
    if inputs is not None:
        if shape is not None or dtype is not None:
            raise ValueError("inputs have their own shapes and types: leave out shape and dtype")
        given = inputs if isinstance(inputs, list | tuple) else [inputs]
        arrays = [ndarray.array(x, ctx, x.dtype) for x in given]
    else:
        if shape is None and nest is None:
            raise ValueError("give the input's shape, such as shape=(1, 3, 224, 224)")
        shapes = [x.shape for x in earlier] if shape is None else _as_shapes(shape)
        dtypes = _dtypes(block, dtype, len(shapes), earlier)
        arrays = [
            random_array(*spec, ctx, i) for i, spec in enumerate(zip(shapes, dtypes, strict=True))
        ]
    if nest is None or len(earlier) != len(arrays):
        nest, _ = hollow((tuple(arrays), {}))
    return nest, arrays


def random_array(shape: Shape, dtype: DType, ctx: Context, seed: int) -> NDArray:
    """Floats are in [0, 1) and wide integers are 0 or 1, so that both are valid as indices."""
    rng, end = np.random.default_rng(seed), 128 if dtype.itemsize == 1 and dtype != BOOL else 2
    drawn = rng.random(shape, np.float32) * 0.99 if is_float(dtype) else rng.integers(0, end, shape)
    if is_complex(dtype):
        drawn = rng.random(shape) + 1j * rng.random(shape)
    array: NDArray = ndarray.array(drawn.astype(dtype), ctx, dtype)
    return array


def patchworks(arrays: Sequence[NDArray]) -> Iterator[list[NDArray]]:
    """Other inputs to try. A detector finds nothing in noise, but something among rectangles."""
    rng = np.random.default_rng(0)
    is_image = [x.ndim == 4 and is_float(x._spec.dtype) for x in arrays]
    for low, high in _PIXEL_RANGES if any(is_image) else ():
        yield [
            ndarray.array(low + (high - low) * _patchwork(x.shape, rng), x.context, x._spec.dtype)
            if replaced
            else x
            for x, replaced in zip(arrays, is_image, strict=True)
        ]


def _patchwork(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    image = np.zeros(shape, np.float32)
    for _ in range(_PATCHES):
        rows, cols = (slice(*sorted(rng.integers(0, n + 1, 2))) for n in shape[2:])
        image[..., rows, cols] = rng.random((*shape[:2], 1, 1))
    return image


def repeated(array: NDArray, shape: Shape) -> NDArray:
    """Grown to `shape` with its own elements, which the model is known to take."""
    host = array.asnumpy()
    padding = [(0, n - m) for n, m in zip(shape, host.shape, strict=True)]
    grown: NDArray = ndarray.array(np.pad(host, padding, "wrap"), array.context, host.dtype)
    return grown


def specs_of(arrays: Sequence[NDArray]) -> list[Value]:
    return [Value(x.shape, x._spec.dtype, x.context) for x in arrays]


def _as_shapes(given: Any) -> list[Shape]:
    try:
        several = given if isinstance(given[0], Sequence) else [given]
        shapes = [tuple(map(operator.index, shape)) for shape in several]
        if all(shape and min(shape) > 0 for shape in shapes):
            return shapes
    except (TypeError, IndexError, KeyError):
        pass
    raise ValueError(
        "shape must hold positive sizes, such as (1, 3, 224, 224), or one such tuple for each "
        f"input; got {given!r}"
    )


def _dtypes(block: Block, given: Any, count: int, earlier: Sequence[Value]) -> list[DType]:
    if isinstance(given, list | tuple):
        if len(given) != count:
            raise ValueError(f"got {len(given)} types for {count} inputs")
        return list(map(as_dtype, given))
    if given is not None:
        return [as_dtype(given)] * count
    if len(earlier) == count:
        return [x.dtype for x in earlier]
    return [float_type_of(block)] * count
