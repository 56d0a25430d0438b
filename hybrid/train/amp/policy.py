"""Turning mixed precision on and off, and MXNet's lists of operators."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from hybrid.core.dtypes import HALVES, DType, as_dtype
from hybrid.core.errors import OperandError
from hybrid.nn import revision
from hybrid.ops import casting
from hybrid.ops.casting import Condition, Policy, Rule
from hybrid.ops.registry import OPERATORS, Operator

Names: TypeAlias = Sequence[str] | None
Conditions: TypeAlias = Sequence[Condition] | None


def init(
    target_dtype: Any = "float16",
    target_precision_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    fp32_ops: Names = None,
) -> None:
    """From now on, cast each operator's inputs to the type that suits it, in every thread.

    A list that is given replaces `list_lp16_ops`, `list_conditional_fp32_ops` or `list_fp32_ops`.
    """
    _install(policy_for(target_dtype, target_precision_ops, conditional_fp32_ops, fp32_ops))


def reset() -> None:
    """Undo `init`. A trainer that was given to `init_trainer` goes on scaling its losses."""
    _install(None)


def _install(policy: Policy | None) -> None:
    if policy is not None and casting.installed is not None:
        policy.scales_losses = casting.installed.scales_losses
    if policy != casting.installed:
        casting.installed = policy
        revision.settings._revise()


def policy_for(target_dtype: Any, halves: Names, conditions: Conditions, singles: Names) -> Policy:
    half = _check_target(target_dtype)
    replaced = {Rule.HALF: halves, Rule.SINGLE: singles}
    # What a list no longer names still has to get inputs of one type.
    overrides = {
        operator.name: Rule.WIDEST
        for operator in OPERATORS.values()
        if replaced.get(casting.default_rule(operator)) is not None
    }
    chosen: dict[str, Rule] = {}
    for rule, names in replaced.items():
        if isinstance(names, str):
            raise TypeError(f"expected a list of operators' names, got {names!r}")
        for name in names or ():
            if chosen.setdefault(_operator(name).name, rule) is not rule:
                raise ValueError(f"{name} is listed both for {half} and for float32")
    checked = casting.CONDITIONS if conditions is None else tuple(map(_checked, conditions))
    return Policy(overrides | chosen, checked, half)


def _check_target(dtype: Any) -> DType:
    with suppress(OperandError):
        if (half := as_dtype(dtype)) in HALVES:
            return half
    raise ValueError(f"target_dtype must be 'float16' or 'bfloat16', got {dtype!r}")


def _operator(name: str) -> Operator:
    if name not in OPERATORS:
        raise ValueError(f"there is no operator {name!r}. Name it as symbol JSON does")
    return OPERATORS[name]


def _checked(condition: Condition) -> Condition:
    if len(condition) != 3 or not isinstance(condition[2], list | tuple):
        raise ValueError(f"expected (operator, argument, list of values), got {condition!r}")
    name, key, values = condition
    operator = _operator(name)
    if key not in operator.signature.readers:
        raise ValueError(f"{name} has no argument {key!r}")
    try:
        return operator.name, key, tuple(map(operator.signature.readers[key], values))
    except ValueError as expected:
        raise ValueError(f"{key} of {name} must be {expected}, got {values!r}") from None


def _listed(target_dtype: Any, *rules: Rule) -> list[str]:
    _check_target(target_dtype)
    return sorted({x.name for x in OPERATORS.values() if casting.default_rule(x) in rules})


def list_lp16_ops(target_dtype: Any) -> list[str]:
    """The operators that take the 16-bit type by default."""
    return _listed(target_dtype, Rule.HALF)


def list_fp32_ops(target_dtype: Any) -> list[str]:
    """The operators that take float32 by default."""
    return _listed(target_dtype, Rule.SINGLE)


def list_lp16_fp32_ops(target_dtype: Any) -> list[str]:
    """The operators that run in either type. Products among them narrow mixed inputs."""
    return _listed(target_dtype, Rule.AS_GIVEN, Rule.NARROWEST)


def list_widest_type_cast(target_dtype: Any) -> list[str]:
    """The operators that widen mixed inputs."""
    return _listed(target_dtype, Rule.WIDEST)


def list_conditional_fp32_ops(target_dtype: Any) -> list[Condition]:
    """Each operator, argument and values of it for which the operator takes float32."""
    _check_target(target_dtype)
    return [(name, key, list(values)) for name, key, values in casting.CONDITIONS]


def list_loss_output_functions(target_dtype: Any) -> list[str]:
    """The operators that make their own gradient, which `scale_loss` cannot reach."""
    _check_target(target_dtype)
    return list(casting.LOSS_HEADS)
