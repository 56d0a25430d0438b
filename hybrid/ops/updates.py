"""Optimizers' steps as operators. Each returns the new weight, and updates its state in place.

A negative limit means none. The `mp_` forms work on `weight32`, a float32 copy of the weight.
"""

from typing import Any

from hybrid.core import primitives as p
from hybrid.core.errors import OperandError
from hybrid.core.value import Value
from hybrid.ops import descent
from hybrid.ops.checks import check_float
from hybrid.ops.registry import State, operator

_LAZY = ("lazy_update",)  # Concerns sparse gradients only.


def _limit(given: float) -> float | None:
    return given if given >= 0 else None


def _numbers(wd: float, rescale: float, clip: float) -> dict[str, Any]:
    return {"wd": wd, "rescale": rescale, "clip": _limit(clip)}


def _one_number(name: str, x: Value) -> Value:
    if x.size != 1:
        raise OperandError(f"{name} must hold one number, but has shape {x.shape}")
    return p.reshape(x, ())


def _corrections(beta1: float, beta2: float, t: int) -> dict[str, Any]:
    if t < 1 or not (0 <= beta1 < 1 and 0 <= beta2 < 1):
        raise OperandError(f"t counts from 1 and betas lie in [0, 1); got {t}, {beta1}, {beta2}")
    return descent.bias_corrections(beta1, beta2, t)


def _check_alike(weight: Value, *others: Value) -> None:
    for x in (weight, *others):
        check_float(x.dtype)
        if x.shape != weight.shape:
            raise OperandError(f"the weight has shape {weight.shape}, but another input {x.shape}")


def _run(
    formula: descent.Formula, weight: Value, grad: Value, *states: State, **numbers: Any
) -> Value:
    arrays = [grad, weight, *(state.value for state in states)]
    result, *updates = descent.run_widened(formula, arrays, **numbers)
    for state, update in zip(states, updates, strict=True):
        state.updated = p.detach(update)
    return result


def _step(
    formula: descent.Formula, weight: Value, grad: Value, *states: State, **numbers: Any
) -> Value:
    _check_alike(weight, grad, *(state.value for state in states))
    return _run(formula, weight, grad, *states, **numbers)


def _rounded(weight: Value, weight32: State, precise: Value) -> Value:
    _check_alike(weight, precise)
    weight32.updated = p.detach(precise)
    return p.cast(precise, weight.dtype)


@operator("sgd_update", hints=_LAZY)
def sgd_update(
    weight: Value,
    grad: Value,
    lr: float,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Value:
    """`weight - lr * (clip(rescale_grad * grad) + wd * weight)`."""
    return _step(descent.sgd, weight, grad, lr=lr, **_numbers(wd, rescale_grad, clip_gradient))


@operator("mp_sgd_update", hints=_LAZY)
def mp_sgd_update(
    weight: Value,
    grad: Value,
    weight32: State,
    lr: float,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Value:
    """`sgd_update` on a float32 copy."""
    precise = sgd_update(weight32.value, grad, lr, wd, rescale_grad, clip_gradient)
    return _rounded(weight, weight32, precise)


def _register_with_momentum(name: str, formula: descent.Formula, described: str) -> None:
    @operator(name, hints=_LAZY)
    def plain(
        weight: Value,
        grad: Value,
        mom: State,
        lr: float,
        momentum: float = 0,
        wd: float = 0,
        rescale_grad: float = 1,
        clip_gradient: float = -1,
    ) -> Value:
        numbers = _numbers(wd, rescale_grad, clip_gradient)
        return _step(formula, weight, grad, mom, lr=lr, momentum=momentum, **numbers)

    @operator(f"mp_{name}", hints=_LAZY)
    def mixed(
        weight: Value,
        grad: Value,
        mom: State,
        weight32: State,
        lr: float,
        momentum: float = 0,
        wd: float = 0,
        rescale_grad: float = 1,
        clip_gradient: float = -1,
    ) -> Value:
        precise = plain(weight32.value, grad, mom, lr, momentum, wd, rescale_grad, clip_gradient)
        return _rounded(weight, weight32, precise)

    plain.__doc__, mixed.__doc__ = described, f"`{name}` on a float32 copy."


_register_with_momentum("sgd_mom_update", descent.sgd, "A step of SGD with momentum.")
_register_with_momentum("nag_mom_update", descent.nag, "A step with Nesterov's momentum.")


@operator("signsgd_update")
def signsgd_update(
    weight: Value,
    grad: Value,
    lr: float,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Value:
    """`weight - lr * (sign(grad) + wd * weight)`. Scaling and clipping leave a sign as it is."""
    return _step(descent.signsgd, weight, grad, lr=lr, wd=wd)


@operator("signum_update")
def signum_update(
    weight: Value,
    grad: Value,
    mom: State,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    wd_lh: float = 0,
) -> Value:
    """A step of `lr` by the sign of the gradient's moving average."""
    numbers = _numbers(wd, rescale_grad, clip_gradient)
    return _step(
        descent.signum, weight, grad, mom, lr=lr, rate=1 - momentum, wd_lh=wd_lh, **numbers
    )


@operator("adam_update", hints=_LAZY)
def adam_update(
    weight: Value,
    grad: Value,
    mean: State,
    var: State,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Value:
    """A step of Adam. The caller includes the bias correction in `lr`."""
    numbers = _numbers(wd, rescale_grad, clip_gradient)
    numbers |= descent.moment_numbers(beta1, beta2, epsilon)
    return _step(descent.adam, weight, grad, mean, var, lr=lr, **numbers)


@operator("_adamw_update")
def adamw_update(
    weight: Value,
    grad: Value,
    mean: State,
    var: State,
    rescale_grad: Value,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
) -> Value:
    """`weight - eta * (Adam's step + wd * weight)`, unless `rescale_grad` is 0 or not finite."""
    numbers = _numbers(eta * wd, 1, clip_gradient) | descent.moment_numbers(beta1, beta2, epsilon)
    numbers["rescale"] = _one_number("rescale_grad", rescale_grad)
    return _step(descent.adamw, weight, grad, mean, var, lr=eta * lr, **numbers)


@operator("_mp_adamw_update")
def mp_adamw_update(
    weight: Value,
    grad: Value,
    mean: State,
    var: State,
    weight32: State,
    rescale_grad: Value,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
) -> Value:
    """`adamw_update` on a float32 copy."""
    numbers = lr, eta, beta1, beta2, epsilon, wd, clip_gradient
    precise = adamw_update(weight32.value, grad, mean, var, rescale_grad, *numbers)
    return _rounded(weight, weight32, precise)


@operator("rmsprop_update")
def rmsprop_update(
    weight: Value,
    grad: Value,
    n: State,
    lr: float,
    gamma1: float = 0.95,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    clip_weights: float = -1,
) -> Value:
    """A step of RMSProp."""
    numbers = _numbers(wd, rescale_grad, clip_gradient)
    numbers |= {"rate": 1 - gamma1, "epsilon": epsilon, "clip_weights": _limit(clip_weights)}
    return _step(descent.rmsprop, weight, grad, n, lr=lr, **numbers)


@operator("rmspropalex_update")
def rmspropalex_update(
    weight: Value,
    grad: Value,
    n: State,
    g: State,
    delta: State,
    lr: float,
    gamma1: float = 0.95,
    gamma2: float = 0.9,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    clip_weights: float = -1,
) -> Value:
    """A step of centered RMSProp, with momentum `gamma2`."""
    numbers = _numbers(wd, rescale_grad, clip_gradient) | {"lr": lr, "momentum": gamma2}
    numbers |= {"rate": 1 - gamma1, "epsilon": epsilon, "clip_weights": _limit(clip_weights)}
    return _step(descent.centered_rmsprop, weight, grad, n, g, delta, **numbers)


@operator("ftrl_update")
def ftrl_update(
    weight: Value,
    grad: Value,
    z: State,
    n: State,
    lr: float,
    lamda1: float = 0.01,
    beta: float = 1,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Value:
    """A step of FTRL."""
    numbers = _numbers(wd, rescale_grad, clip_gradient)
    return _step(descent.ftrl, weight, grad, z, n, lr=lr, lamda1=lamda1, beta=beta, **numbers)


@operator("ftml_update")
def ftml_update(
    weight: Value,
    grad: Value,
    d: State,
    v: State,
    z: State,
    lr: float,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    *,
    t: int,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_grad: float = -1,
) -> Value:
    """Step number `t` of FTML."""
    numbers = _numbers(wd, rescale_grad, clip_grad) | _corrections(beta1, beta2, t)
    numbers |= descent.moment_numbers(beta1, beta2, epsilon)
    return _step(descent.ftml, weight, grad, d, v, z, lr=lr, **numbers)


@operator("_contrib_group_adagrad_update")
def group_adagrad_update(
    weight: Value,
    grad: Value,
    history: State,
    lr: float,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    epsilon: float = 1e-5,
) -> Value:
    """A step of AdaGrad with one element of `history` for each row."""
    _check_alike(weight, grad)
    if history.value.size != weight.shape[0]:
        raise OperandError(f"history needs one element for each of the {weight.shape[0]} rows")
    numbers = {"lr": lr, "rescale": rescale_grad, "clip": _limit(clip_gradient), "epsilon": epsilon}
    return _run(descent.group_adagrad, weight, grad, history, **numbers)


@operator("lamb_update_phase1")
def lamb_update_phase1(
    weight: Value,
    grad: Value,
    mean: State,
    var: State,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    *,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Value:
    """The direction of step number `t` of LAMB."""
    numbers = _numbers(wd, rescale_grad, clip_gradient)
    numbers |= descent.moment_numbers(beta1, beta2, epsilon)
    numbers |= _corrections(beta1, beta2, t) if bias_correction else descent.NO_CORRECTIONS
    return _step(descent.lamb_direction, weight, grad, mean, var, **numbers)


@operator("mp_lamb_update_phase1")
def mp_lamb_update_phase1(
    weight: Value,
    grad: Value,
    mean: State,
    var: State,
    weight32: Value,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    *,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
) -> Value:
    """`lamb_update_phase1` on a float32 copy."""
    return lamb_update_phase1(
        weight32,
        grad,
        mean,
        var,
        beta1,
        beta2,
        epsilon,
        t=t,
        bias_correction=bias_correction,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("lamb_update_phase2")
def lamb_update_phase2(
    weight: Value,
    g: Value,
    r1: Value,
    r2: Value,
    lr: float,
    lower_bound: float = -1,
    upper_bound: float = -1,
) -> Value:
    """LAMB's step in the direction `g`. `r1` and `r2` are the norms of `weight` and of `g`."""
    norms = {"weight_norm": _one_number("r1", r1), "direction_norm": _one_number("r2", r2)}
    bounds = {"lower": _limit(lower_bound), "upper": _limit(upper_bound)}
    return _step(descent.lamb_step, weight, g, lr=lr, **norms, **bounds)


@operator("mp_lamb_update_phase2")
def mp_lamb_update_phase2(
    weight: Value,
    g: Value,
    r1: Value,
    r2: Value,
    weight32: State,
    lr: float,
    lower_bound: float = -1,
    upper_bound: float = -1,
) -> Value:
    """`lamb_update_phase2` on a float32 copy."""
    precise = lamb_update_phase2(weight32.value, g, r1, r2, lr, lower_bound, upper_bound)
    return _rounded(weight, weight32, precise)
