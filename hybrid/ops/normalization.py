"""Normalisation by batch, layer, instance, group or length."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

from hybrid.core import primitives as p
from hybrid.core.dispatch import apply
from hybrid.core.dtypes import FLOAT64, math_dtype
from hybrid.core.errors import OperandError
from hybrid.core.replicas import AllSum
from hybrid.core.state import Modes, state
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import axis_of, check_float, check_positive, check_rank
from hybrid.ops.creation import ones_like
from hybrid.ops.precision import widen, widen_floats
from hybrid.ops.reductions import mean_and_variance
from hybrid.ops.registry import OPERATORS, State, operator
from hybrid.ops.slicing import pad

_AFFINE = ("gamma", "beta")
_RUNNING = ("moving_mean", "moving_var")


def _one_per_channel(*names: str) -> Callable[..., dict[str, Shape]]:
    def weights(data: Shape, axis: int = 1, **_: Any) -> dict[str, Shape]:
        return dict.fromkeys(names, (data[axis_of(axis, len(data))],))

    return weights


def _with_statistics(*names: str) -> Callable[..., Sequence[str]]:
    return lambda output_mean_var, **_: ["output", *names] if output_mean_var else ["output"]


def _spread_along(axis: int, data: Value, *vectors: Value) -> list[Value]:
    """Parameters that broadcast along `axis` of `data`. Those of float16 data may be float32."""
    check_float(data.dtype)
    for vector in vectors:
        if vector.dtype not in (data.dtype, math_dtype(data.dtype)):
            raise OperandError(
                f"dtypes {data.dtype} and {vector.dtype} differ; cast one with astype()"
            )
    shape = [n if i == axis else 1 for i, n in enumerate(data.shape)]
    return [p.reshape(widen(vector), shape) for vector in vectors]


def _scale_and_shift(x: Value, gamma: Value, beta: Value, mean: Value, inverse: Value) -> Value:
    """The form that the compiler folds into a convolution before it."""
    scale = gamma * inverse
    return x * scale + (beta - mean * scale)


def _batch_norm_gradient(
    g: Value, x: Value, gamma: Value, beta: Value, mean: Value, inverse: Value
) -> tuple[Value | None, ...]:
    """Two passes over the data, where the derived gradient takes three.

    `mean` and `inverse` get nothing, as their share is in the gradient of `x`. They are still on
    the tape as functions of `x`, so this rule can itself be differentiated.
    """
    axes = [axis for axis, size in enumerate(mean.shape) if size == 1]
    count = math.prod(x.shape[axis] for axis in axes)
    beta_grad = p.reduce("sum", g, axes)
    gamma_grad = p.reduce("sum", g * (x - mean), axes) * inverse
    scale = gamma * inverse
    slope, offset = scale * inverse * gamma_grad / -count, scale * beta_grad / -count
    return g * scale + (x - mean) * slope + offset, gamma_grad, beta_grad, None, None


def _move_towards(running: State, batch: Value, momentum: float) -> None:
    old = running.value
    new = widen(old) * momentum + p.reshape(batch, old.shape) * (1 - momentum)
    running.updated = p.detach(p.cast(new, old.dtype))


@operator(
    "BatchNorm",
    "CuDNNBatchNorm",
    weights=_one_per_channel(*_AFFINE, *_RUNNING),
    outputs=_with_statistics("mean", "var"),
    hints=["cudnn_off", "min_calib_range", "max_calib_range"],
    initial={"moving_mean": "zero", "moving_var": "one"},
)
def batch_norm(
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: State,
    moving_var: State,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
) -> list[Value]:
    """Normalises each channel, then scales it by `gamma` and shifts it by `beta`.

    Training uses the batch's mean and variance, and moves the running ones towards them.
    Prediction and `use_global_stats` use the running ones. `fix_gamma` takes `gamma` to be 1.
    `output_mean_var` adds the mean and the inverse standard deviation, without gradients.
    """
    axis = axis_of(axis, data.ndim)
    running = p.detach(moving_mean.value), p.detach(moving_var.value)
    gamma = ones_like(gamma) if fix_gamma else gamma
    gamma, beta, mean, variance = _spread_along(axis, data, gamma, beta, *running)
    x = widen(data)
    if state.training and not use_global_stats and x.size:
        mean, variance = mean_and_variance(x, tuple(i for i in range(x.ndim) if i != axis))
        inverse = 1 / p.sqrt(variance + eps)
        with Modes(recording=False):
            _move_towards(moving_mean, mean, momentum)
            _move_towards(moving_var, variance, momentum)
            y = _scale_and_shift(x, gamma, beta, mean, inverse)
        y = p.custom_gradient(y, _batch_norm_gradient, x, gamma, beta, mean, inverse)
    else:
        inverse = 1 / p.sqrt(variance + eps)
        y = _scale_and_shift(x, gamma, beta, mean, inverse)
    statistics = (mean, inverse) if output_mean_var else ()
    vectors = (p.stop_gradient(p.reshape(value, (value.size,))) for value in statistics)
    return [p.cast(y, data.dtype), *vectors]


def _batch_norm_relu(*inputs: Any, **attributes: Any) -> list[Value]:
    """BatchNorm and then a ReLU."""
    y, *statistics = batch_norm(*inputs, **attributes)
    return [p.relu(y), *statistics]


_batch_norm_relu.__wrapped__ = batch_norm  # type: ignore[attr-defined]  # It has the same arguments.
OPERATORS["_contrib_BatchNormWithReLU"] = replace(
    OPERATORS["BatchNorm"], function=_batch_norm_relu, name="_contrib_BatchNormWithReLU", aliases=()
)


@operator(
    "BatchNorm_v1",
    weights=_one_per_channel(*_AFFINE, *_RUNNING),
    outputs=_with_statistics("mean", "var"),
    initial={"moving_mean": "zero", "moving_var": "one"},
)
def batch_norm_v1(
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: State,
    moving_var: State,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
) -> list[Value]:
    """`BatchNorm` on axis 1, whose third output is the variance itself."""
    options = (eps, momentum, fix_gamma, use_global_stats, output_mean_var)
    results = batch_norm(data, gamma, beta, moving_mean, moving_var, *options)
    if output_mean_var:
        results[2] = p.relu(1 / (results[2] * results[2]) - eps)
    return results


def _shared_moments(x: Value, all_sum: AllSum) -> tuple[Value, Value]:
    """Each channel's mean and variance over the parts of all devices, which may differ in size."""
    axes = (0, *range(2, x.ndim))
    count = math.prod(x.shape[axis] for axis in axes)
    own_mean = p.reduce("sum", x, axes) / max(count, 1)
    centred = x - own_mean
    # One message, in float64, where the squared mean can be taken off again with little loss.
    mean, spread = (
        p.cast(y, FLOAT64) for y in (own_mean, p.reduce("sum", centred * centred, axes))
    )
    parts = p.full_like(mean, count), mean * count, spread + mean * mean * count
    sums = apply(all_sum, apply(p.Concat(0), *parts))
    total, first, second = (p.slice_along(sums, 0, range(i, i + 1)) for i in range(len(parts)))
    mean = first / total
    return p.cast(mean, x.dtype), p.cast(p.relu(second / total - mean * mean), x.dtype)


@operator(
    "_contrib_SyncBatchNorm",
    weights=_one_per_channel(*_AFFINE, *_RUNNING),
    outputs=_with_statistics("mean", "var"),
    initial={"moving_mean": "zero", "moving_var": "one"},
)
def sync_batch_norm(
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: State,
    moving_var: State,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    ndev: int = 1,
    *,
    key: str,
) -> list[Value]:
    """`BatchNorm_v1` with the statistics of a batch that is spread over `ndev` devices.

    Those are the threads of `parallel_apply`, or the ranks of MPI, or the threads of all ranks.
    """
    check_positive(ndev=ndev)
    if ndev == 1 or not state.training or use_global_stats:
        options = (eps, momentum, fix_gamma, use_global_stats, output_mean_var)
        return batch_norm_v1(data, gamma, beta, moving_mean, moving_var, *options)
    gamma, beta = _spread_along(1, data, ones_like(gamma) if fix_gamma else gamma, beta)
    x = widen(data)
    mean, variance = _shared_moments(x, AllSum(key, ndev))
    with Modes(recording=False):
        _move_towards(moving_mean, mean, momentum)
        _move_towards(moving_var, variance, momentum)
    y = (x - mean) * (gamma / p.sqrt(variance + eps)) + beta
    statistics = (mean, variance) if output_mean_var else ()
    vectors = (p.stop_gradient(p.reshape(value, (value.size,))) for value in statistics)
    return [p.cast(y, data.dtype), *vectors]


def _standardize(
    data: Value, gamma: Value, beta: Value, axis: int, over: Sequence[int], eps: float
) -> list[Value]:
    """The normalised data with parameters along `axis`, its mean, and its standard deviation."""
    gamma, beta = _spread_along(axis, data, gamma, beta)
    x = widen(data)
    mean, variance = mean_and_variance(x, tuple(over))
    deviation = p.sqrt(variance + eps)
    y = (x - mean) * (1 / deviation) * gamma + beta
    return [p.cast(value, data.dtype) for value in (y, mean, deviation)]


@operator("LayerNorm", weights=_one_per_channel(*_AFFINE), outputs=_with_statistics("mean", "std"))
def layer_norm(
    data: Value,
    gamma: Value,
    beta: Value,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> list[Value]:
    """Normalises along `axis`. `output_mean_var` adds the mean and the standard deviation."""
    axis = axis_of(axis, data.ndim)
    y, *statistics = _standardize(data, gamma, beta, axis, [axis], eps)
    return [y, *map(p.stop_gradient, statistics)] if output_mean_var else [y]


@operator("InstanceNorm", weights=_one_per_channel(*_AFFINE))
def instance_norm(data: Value, gamma: Value, beta: Value, eps: float = 1e-3) -> Value:
    """Normalises each channel of each sample over its spatial axes."""
    check_rank(data.shape, 3)
    return _standardize(data, gamma, beta, 1, range(2, data.ndim), eps)[0]


def _one_per_group(data: Shape, num_groups: int, **_: Any) -> dict[str, Shape]:
    check_rank(data, 2)
    check_positive(num_groups=num_groups)
    if data[1] % num_groups:
        raise OperandError(f"num_groups={num_groups} must divide the {data[1]} channels")
    return dict.fromkeys(_AFFINE, (num_groups,))


@operator("GroupNorm", weights=_one_per_group, outputs=_with_statistics("mean", "std"))
def group_norm(
    data: Value,
    gamma: Value,
    beta: Value,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> list[Value]:
    """Normalises each group of channels of each sample. The parameters are one per group."""
    batch, channels, *extents = data.shape
    grouped = p.reshape(data, (batch, num_groups, channels // num_groups, *extents))
    y, *statistics = _standardize(grouped, gamma, beta, 1, range(2, grouped.ndim), eps)
    wanted = statistics if output_mean_var else []
    matrices = (p.stop_gradient(p.reshape(value, (batch, num_groups))) for value in wanted)
    return [p.reshape(y, data.shape), *matrices]


@operator("L2Normalization")
def l2_normalization(
    data: Value, eps: float = 1e-10, mode: Literal["instance", "channel", "spatial"] = "instance"
) -> Value:
    """Scales to unit length each sample, each position's channels, or each channel's map."""
    check_rank(data.shape, 3 if mode == "spatial" else 2)
    axes = {"instance": range(1, data.ndim), "channel": [1], "spatial": range(2, data.ndim)}[mode]
    (x,) = widen_floats(data)
    return p.cast(x / p.sqrt(p.reduce("sum", x * x, axes) + eps), data.dtype)


@operator("LRN")
def local_response_norm(
    data: Value, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2, *, nsize: int
) -> Value:
    """data / (knorm + alpha * the mean square of the `nsize` channels around each) ** beta."""
    check_rank(data.shape, 4, 4)
    if nsize < 1 or nsize % 2 == 0:
        raise OperandError(f"nsize must be odd and positive, got {nsize}")
    (x,) = widen_floats(data)
    channels = x.shape[1]
    reach = min(nsize // 2, channels)
    squares = pad(x * x, "constant", (0, 0, reach, reach, 0, 0, 0, 0))
    around = (p.along(x.shape, 1, range(i, i + channels)) for i in range(2 * reach + 1))
    total = functools.reduce(p.add, (p.take_slice(squares, region) for region in around))
    return p.cast(x * p.power(total * (alpha / nsize) + knorm, -beta), data.dtype)
