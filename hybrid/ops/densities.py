"""Probability densities. As in MXNet, samples are taken to lie where the density is not zero.

The samples have the shape of the parameters, or one more axis for several samples of each.
"""

import math
from collections.abc import Callable

from hybrid.core import primitives as p
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.checks import check_same_shape
from hybrid.ops.precision import widen_floats
from hybrid.ops.registry import Function, operator


def _pdf(name: str) -> Callable[[Function], Function]:
    return operator(f"_random_pdf_{name}", f"random_pdf_{name}")


def _aligned(parameters: Shape, samples: Shape) -> Shape:
    if parameters not in (samples, samples[:-1]):
        raise OperandError(f"samples of shape {samples} do not fit parameters of {parameters}")
    return parameters if parameters == samples else (*parameters, 1)


def _density(logarithm: Callable[..., Value], is_log: bool, sample: Value, *given: Value) -> Value:
    check_same_shape(*given)
    x, *parameters = widen_floats(sample, *given)
    shape = _aligned(given[0].shape, sample.shape)
    result = p.broadcast(logarithm(x, *(p.reshape(a, shape) for a in parameters)), x.shape)
    return p.cast(result if is_log else p.exp(result), sample.dtype)


def _times_log(factor: Value, x: Value) -> Value:
    """factor * log(x), which is zero where both are."""
    return factor * p.log(p.where(p.equal(factor, 0) & p.equal(x, 0), 1, x))


@_pdf("uniform")
def uniform(sample: Value, low: Value, high: Value, is_log: bool = False) -> Value:
    """The density of the uniform distribution."""
    return _density(lambda x, a, b: x * 0 - p.log(b - a), is_log, sample, low, high)


@_pdf("normal")
def normal(sample: Value, mu: Value, sigma: Value, is_log: bool = False) -> Value:
    """The density of the normal distribution."""

    def logarithm(x: Value, mu: Value, sigma: Value) -> Value:
        z = (x - mu) / sigma
        return -z * z / 2 - p.log(sigma * math.sqrt(2 * math.pi))

    return _density(logarithm, is_log, sample, mu, sigma)


@_pdf("exponential")
def exponential(sample: Value, lam: Value, is_log: bool = False) -> Value:
    """The density of the exponential distribution with rate `lam`."""
    return _density(lambda x, rate: p.log(rate) - rate * x, is_log, sample, lam)


@_pdf("gamma")
def gamma(sample: Value, alpha: Value, beta: Value, is_log: bool = False) -> Value:
    """The density of the gamma distribution. Here `beta` is the rate, and not the scale."""

    def logarithm(x: Value, a: Value, rate: Value) -> Value:
        return a * p.log(rate) + _times_log(a - 1, x) - rate * x - p.lgamma(a)

    return _density(logarithm, is_log, sample, alpha, beta)


def _poisson(x: Value, rate: Value) -> Value:
    x = p.stop_gradient(x)  # A count has no slope.
    return _times_log(x, rate) - rate - p.lgamma(x + 1)


@_pdf("poisson")
def poisson(sample: Value, lam: Value, is_log: bool = False) -> Value:
    """The chances of counts under the Poisson distribution."""
    return _density(_poisson, is_log, sample, lam)


def _negative_binomial(x: Value, k: Value, chance: Value) -> Value:
    x = p.stop_gradient(x)
    ways = p.lgamma(x + k) - p.lgamma(x + 1) - p.lgamma(k)
    return ways + k * p.log(chance) + _times_log(x, 1 - chance)


@_pdf("negative_binomial")
def negative_binomial(sample: Value, k: Value, p: Value, is_log: bool = False) -> Value:
    """The chances of counts of failures before the `k`th success, which has chance `p`."""
    return _density(_negative_binomial, is_log, sample, k, p)


@_pdf("generalized_negative_binomial")
def generalized_negative_binomial(
    sample: Value, mu: Value, alpha: Value, is_log: bool = False
) -> Value:
    """The chances of counts under the negative binomial with mean `mu` and dispersion `alpha`."""

    def logarithm(x: Value, mu: Value, alpha: Value) -> Value:
        return _negative_binomial(x, 1 / alpha, 1 / (mu * alpha + 1))

    return _density(logarithm, is_log, sample, mu, alpha)


@_pdf("dirichlet")
def dirichlet(sample: Value, alpha: Value, is_log: bool = False) -> Value:
    """The density of the Dirichlet distribution. The last axis holds the categories."""
    if sample.shape[-1] != alpha.shape[-1]:
        raise OperandError("sample and alpha must have equal last axes")
    x, a = widen_floats(sample, alpha)
    a = p.reshape(a, (*_aligned(a.shape[:-1], x.shape[:-1]), a.shape[-1]))
    last = (x.ndim - 1,)
    result = p.reduce("sum", _times_log(a - 1, x) - p.lgamma(a), last)
    result = p.reshape(result + p.lgamma(p.reduce("sum", a, last)), x.shape[:-1] or (1,))
    return p.cast(result if is_log else p.exp(result), sample.dtype)
