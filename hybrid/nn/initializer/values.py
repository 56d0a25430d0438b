"""Initializers that fill an array with fixed or random values."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid.compiler import jit
from hybrid.core import primitives as p
from hybrid.core import random
from hybrid.core.dtypes import FLOAT32, FLOAT64, is_complex, real_dtype
from hybrid.core.value import Shape, Value
from hybrid.ndarray import NDArray
from hybrid.nn.choices import one_of
from hybrid.nn.initializer.base import Initializer, alias, register


def _require_matrix(initializer: Initializer, name: str, arr: NDArray) -> None:
    if arr.ndim < 2:
        raise ValueError(
            f"{type(initializer).__name__} needs at least two axes, but {name!r} has shape "
            f"{arr.shape}. Give that parameter an initializer of its own"
        )


def _fill(arr: NDArray, distribution: Callable[..., Value], scale: float, shift: float = 0) -> None:
    if distribution is random.normal and not scale >= 0:
        raise ValueError(f"a standard deviation cannot be {scale}")
    like = arr._spec
    wide = FLOAT64 if real_dtype(like.dtype) == FLOAT64 else FLOAT32
    numbers = [p.constant(number, wide, like.ctx) for number in (scale, shift)]
    (drawn,) = _drawing(distribution, like.shape)(*numbers)
    if is_complex(like.dtype):  # The parts share the variance.
        (other,) = _drawing(distribution, like.shape)(*numbers)
        drawn = p.compose(drawn, other) * math.sqrt(0.5)
    arr._write(p.cast(drawn, like.dtype))


@functools.lru_cache(maxsize=1024)
def _drawing(distribution: Callable[..., Value], shape: Shape) -> Callable[..., tuple[Value, ...]]:
    """One kernel, where NumPy would make a dozen passes over 64-bit words."""
    return jit(lambda scale, shift: [distribution(shape, scale.dtype, scale.ctx) * scale + shift])


@register
@alias("zeros")
class Zero(Initializer):
    """Zeros."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    """Ones."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """A number, or an array that broadcasts to the parameter's shape."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = self.value


@register
class Uniform(Initializer):
    """Uniform draws between `-scale` and `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _fill(arr, random.uniform, 2 * self.scale, -self.scale)


@register
class Normal(Initializer):
    """Normal draws with mean 0 and standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _fill(arr, random.normal, self.sigma)


@register
class Xavier(Initializer):
    """Draws with the bound, or the standard deviation, `sqrt(magnitude / fan)`.

    `factor_type` says whether `fan` counts a unit's inputs, its outputs or the mean of both.
    """

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = one_of("rnd_type", rnd_type, "uniform", "gaussian")
        self.factor_type = one_of("factor_type", factor_type, "avg", "in", "out")
        self.magnitude = float(magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _require_matrix(self, name, arr)
        outputs, inputs, *window = arr.shape
        channels = {"avg": (inputs + outputs) / 2, "in": inputs, "out": outputs}[self.factor_type]
        scale = math.sqrt(self.magnitude / (channels * math.prod(window)))
        if self.rnd_type == "uniform":
            _fill(arr, random.uniform, 2 * scale, -scale)
        else:
            _fill(arr, random.normal, scale)


@register
class MSRAPrelu(Xavier):
    """He's normal initialization, for layers before a leaky ReLU with this `slope`."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Orthogonal(Initializer):
    """A random orthogonal matrix times `scale`. All axes but the first count as its columns."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale = scale
        self.rand_type = one_of("rand_type", rand_type, "uniform", "normal")

    def _init_weight(self, name: str, arr: NDArray) -> None:
        shape = (arr.shape[0], math.prod(arr.shape[1:]))
        if self.rand_type == "uniform":
            drawn = nd.random.uniform(-1, 1, shape=shape, dtype="float64", ctx=arr.context)
        else:
            drawn = nd.random.normal(0, 1, shape=shape, dtype="float64", ctx=arr.context)
        left, _, right = np.linalg.svd(drawn.asnumpy(), full_matrices=False)
        # The product, unlike either factor, does not depend on the signs that LAPACK picks.
        arr[:] = (self.scale * left @ right).reshape(arr.shape)


@register
class Bilinear(Initializer):
    """The kernel with which a 2-D transposed convolution interpolates linearly."""

    def __init__(self) -> None:
        super().__init__()

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim != 4:
            raise ValueError(f"Bilinear needs four axes, but {name!r} has shape {arr.shape}")
        factor = math.ceil(arr.shape[3] / 2)
        centre = factor - (1 + factor % 2) / 2
        rows, columns = (1 - abs(np.arange(size) - centre) / factor for size in arr.shape[2:])
        arr[:] = np.broadcast_to(np.outer(rows, columns), arr.shape)


@register
class LSTMBias(Initializer):
    """An LSTM's bias: `forget_bias` for the forget gate, and zero for the other three."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        hidden, rest = divmod(arr.shape[0], 4)
        if rest:
            raise ValueError(f"LSTMBias needs four equal gates, but {name!r} has shape {arr.shape}")
        arr[:] = 0
        arr[hidden : 2 * hidden] = self.forget_bias
