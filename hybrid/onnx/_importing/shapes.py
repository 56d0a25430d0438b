"""ONNX's operators that make tensors, or give their elements another shape or order."""

import math
from typing import Literal

import numpy as np

from hybrid.core.dtypes import FLOAT32, INT64, DType
from hybrid.core.errors import OperandError
from hybrid.onnx._importing.rules import rule
from hybrid.onnx._importing.tensors import F, Tensor, along, padded

_MOST_ELEMENTS = 2**32


def _checked(shape: list[int]) -> tuple[int, ...]:
    if min(shape, default=0) < 0 or math.prod(shape) > _MOST_ELEMENTS:
        raise OperandError(f"cannot make a tensor of shape {shape}: it holds 0 to 2**32 elements")
    return tuple(shape)


@rule("Shape", reads_shape=True)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return Tensor(np.array(x.shape[start:end], INT64))


@rule("Size", reads_shape=True)
def size_of(x: Tensor) -> Tensor:
    return Tensor(np.array(x.size, INT64))


@rule("ConstantOfShape")
def constant_of_shape(shape: list[int], *, value: Tensor | None = None) -> Tensor:
    return _broadcast((value or Tensor(np.zeros(1, FLOAT32))).reshape(()), shape)


@rule("Range")
def arange(start: np.ndarray, limit: float, delta: float) -> Tensor:
    first = start.item()
    if delta == 0:
        raise OperandError("the step of a range cannot be 0")
    _checked([max(0, math.ceil((limit - first) / delta))])
    return Tensor(F.arange(first, limit, delta, dtype=start.dtype))


@rule("EyeLike")
def eye_like(x: Tensor, *, dtype: DType | None = None, k: int = 0) -> Tensor:
    return Tensor(F.eye(*x.shape, k=k, dtype=x.dtype if dtype is None else dtype))


@rule("RandomUniform", is_random=True)
def uniform(*, shape: list[int], dtype: DType = FLOAT32, low: float = 0, high: float = 1) -> Tensor:
    return Tensor(F.random.uniform(low, high, _checked(shape), dtype), len(shape))


@rule("RandomNormal", is_random=True)
def normal(
    *, shape: list[int], dtype: DType = FLOAT32, mean: float = 0, scale: float = 1
) -> Tensor:
    return Tensor(F.random.normal(mean, scale, _checked(shape), dtype), len(shape))


@rule("RandomUniformLike", is_random=True)
def uniform_like(
    x: Tensor, *, dtype: DType | None = None, low: float = 0, high: float = 1
) -> Tensor:
    return uniform(
        shape=list(x.shape), dtype=x.dtype if dtype is None else dtype, low=low, high=high
    )


@rule("RandomNormalLike", is_random=True)
def normal_like(
    x: Tensor, *, dtype: DType | None = None, mean: float = 0, scale: float = 1
) -> Tensor:
    dtype = x.dtype if dtype is None else dtype
    return normal(shape=list(x.shape), dtype=dtype, mean=mean, scale=scale)


@rule("Reshape")
def reshape(
    x: Tensor, shape: list[int], *, allowzero: int = 0, rebatch: tuple[int, int] | None
) -> Tensor:
    """`rebatch` is the batch size that the file fixes and that of this call, if they differ."""
    if rebatch and (*shape[:1], *x.shape[:1]) == rebatch:
        shape = [rebatch[1], *shape[1:]]
    if not allowzero and 0 in shape[x.rank :]:
        raise OperandError(f"{shape} keeps the size of an axis that {x.shape} lacks")
    sizes = [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape)]
    if sizes.count(-1) == 1 and (others := -math.prod(sizes)) > 0 and x.size % others == 0:
        if x.size and min(sizes) == -1 and sizes[0] in (-1, *x.shape[:1]):
            # MXNet's 0 and -1 mean the same, and let a symbol fit other sizes.
            return Tensor(F.reshape(x.array, (-1 if sizes[0] == -1 else 0, *shape[1:])))
        sizes[sizes.index(-1)] = x.size // others
    return x.reshape(sizes)


@rule("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if axis == 1 and x.rank:
        return Tensor(F.flatten(x.array))
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@rule("Squeeze")
def squeeze(x: Tensor, axes: list[int] | None = None) -> Tensor:
    chosen = {*map(x.axis, axes)} if axes else {i for i, n in enumerate(x.shape) if n == 1}
    return Tensor(F.squeeze(x.array, sorted(chosen)), x.rank - len(chosen)) if chosen else x


@rule("Unsqueeze")
def unsqueeze(x: Tensor, axes: list[int]) -> Tensor:
    rank, array = x.rank + len(axes), x.array
    if not all(-rank <= axis < rank for axis in axes):
        raise OperandError(f"axes {axes} are out of range for {rank} axes")
    if not x.rank:
        return Tensor(x.with_rank(rank), rank)
    for axis in sorted(axis % rank for axis in axes):
        array = F.expand_dims(array, axis)
    return Tensor(array)


@rule("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.like(F.transpose(x.array, perm or ()))


def _broadcast(x: Tensor, shape: list[int]) -> Tensor:
    target = _checked(list(np.broadcast_shapes(x.shape, _checked(shape))))
    if 0 in target:
        return Tensor(F.zeros(target, dtype=x.dtype))
    return Tensor(F.broadcast_to(x.with_rank(len(target)), target)) if target else x


rule("Expand")(_broadcast)


@rule("Tile")
def tile(x: Tensor, repeats: list[int]) -> Tensor:
    _checked([n * count for n, count in zip(x.shape, repeats, strict=True)])
    return x.like(F.tile(x.array, repeats or (1,)))


@rule("Concat")
def concat(first: Tensor, *others: Tensor, axis: int) -> Tensor:
    return Tensor(F.concat(*(x.array for x in (first, *others)), dim=first.axis(axis)))


def cut(x: Tensor, axis: int, lengths: list[int]) -> list[Tensor]:
    if sum(lengths) != x.shape[axis] or min(lengths, default=0) < 0:
        raise OperandError(f"parts of {lengths} do not make up axis {axis} of {x.shape}")
    ends, array = np.cumsum(lengths).tolist(), x.array
    return [
        Tensor(F.slice_axis(array, axis, end - n, end))
        for n, end in zip(lengths, ends, strict=True)
    ]


def chunks(size: int, length: int) -> list[int]:
    return [min(length, size - start) for start in range(0, size, length)]


@rule("Split", outputs=None)
def split(
    x: Tensor, split: list[int] | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    axis = x.axis(axis)
    size = x.shape[axis]
    lengths = split or [*chunks(size, max(-(-size // outputs), 1)), *[0] * outputs][:outputs]
    return tuple(cut(x, axis, lengths))


@rule("Slice")
def take_slice(
    x: Tensor,
    starts: list[int],
    ends: list[int],
    axes: list[int] | None = None,
    steps: list[int] | None = None,
) -> Tensor:
    parts: list[tuple[int | None, ...]] = [(None, None, None)] * x.rank
    chosen = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    for axis, start, end, step in chosen:
        size = x.shape[axis := x.axis(axis)]
        if step < 0:  # ONNX then still takes the first element, where Python takes none.
            start = max(start, -size)
        # "To the end" is written as a huge number, which MXNet cannot read.
        is_open = abs(end) >= 2**31 - 1 and (end > 0) == (step > 0)
        parts[axis] = start, None if is_open else end, step
    return x.like(F.slice(x.array, *zip(*parts, strict=True))) if parts else x


@rule("Pad")
def pad(
    x: Tensor,
    pads: list[int],
    value: float = 0,
    axes: list[int] | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Tensor:
    chosen = list(map(x.axis, axes or range(x.rank)))
    widths = [(0, 0)] * x.rank
    for axis, *pair in zip(chosen, pads[: len(chosen)], pads[len(chosen) :], strict=True):
        widths[axis] = pair[0], pair[1]
    _checked([n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)])
    if mode != "wrap":
        return x.like(padded(x.array, widths, mode, value))
    array = padded(x.array, [(min(before, 0), min(after, 0)) for before, after in widths])
    for axis, ((before, after), size) in enumerate(zip(widths, array.shape, strict=True)):
        if before > 0 or after > 0:
            places = F.arange(-max(before, 0), size + max(after, 0), dtype=INT64)
            array = F.take(array, places, axis, "wrap")
    return x.like(array)


@rule("Trilu")
def triangle(x: Tensor, k: int = 0, *, upper: int = 1) -> Tensor:
    rows, columns = (F.arange(n, dtype=INT64) for n in x.shape[-2:])
    offsets = F.expand_dims(columns, 0) - F.expand_dims(rows, 1)
    kept = Tensor(offsets >= k if upper else offsets <= k).with_rank(x.rank)
    array = x.array
    return x.like(F.where(F.broadcast_like(kept, array), array, F.zeros_like(array)))


@rule("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    array = x.array
    if mode == "CRD":
        groups = F.reshape(array, (0, -4, -1, blocksize**2, 0, 0))
        array = F.reshape(F.swapaxes(groups, 1, 2), (0, -3, 0, 0))
    return Tensor(F.depth_to_space(array, blocksize))


@rule("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int) -> Tensor:
    return Tensor(F.space_to_depth(x.array, blocksize))


@rule("OneHot")
def one_hot(indices: Tensor, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    _checked([indices.size, depth])
    index = indices.astype(INT64).array
    marks = F.one_hot(index + (index < 0) * depth, depth)
    off, on = (along(values.array, 0, slice(i, i + 1)) for i in (0, 1))
    choices = (F.broadcast_like(Tensor(x).with_rank(marks.ndim), marks) for x in (on, off))
    chosen = F.where(marks, *choices)
    return Tensor(F.moveaxis(chosen, -1, axis) if indices.rank else F.reshape(chosen, -1))
