"""Mixed precision's policy: the float type in which each operator takes its inputs."""

import enum
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from hybrid.core.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from hybrid.core.errors import user_line
from hybrid.core.state import state
from hybrid.core.value import Value
from hybrid.ops.registry import Attributes, Operator

Condition: TypeAlias = tuple[str, str, Sequence[object]]  # An operator, an attribute, its values.


class Rule(enum.Enum):
    HALF = enum.auto()
    SINGLE = enum.auto()
    WIDEST = enum.auto()
    NARROWEST = enum.auto()
    AS_GIVEN = enum.auto()


def _each(rule: Rule, *names: str) -> dict[str, Rule]:
    return dict.fromkeys(" ".join(names).split(), rule)


# By the module of `hybrid.ops` that defines an operator, so that a new one joins its family.
_BY_FAMILY = {
    **_each(Rule.NARROWEST, "attention products contractions"),
    **_each(Rule.WIDEST, "binary sampling"),
    **_each(
        Rule.SINGLE,
        "reductions softmax normalization linalg factorizations signals hurst",  # Long sums.
        "heads ctc densities hawkes",  # Losses and likelihoods.
        "boxes multibox proposals regions warped_regions warping bilateral",  # Coordinates.
        "custom",  # The user's code was written for float32.
    ),
}
_BY_NAME = {
    **_each(Rule.HALF, "Convolution Deconvolution FullyConnected RNN"),
    **_each(
        Rule.SINGLE,
        # A modest input gives a result that float16 cannot hold, or can only just tell apart.
        "exp expm1 sinh cosh tan gamma gammaln square reciprocal rsqrt rcbrt _rdiv_scalar",
        "broadcast_power _power _power_scalar _rpower_scalar _contrib_quadratic smooth_l1",
        "broadcast_hypot _hypot _hypot_scalar cumsum _hierarchical_softmax",
        "log log2 log10 log1p arcsin arccos arccosh arctanh erfinv",
        # They give or take positions, and float16 counts only to 2048.
        "topk argsort _contrib_arange_like _sample_multinomial",
        "_contrib_DeformableConvolution _contrib_ModulatedDeformableConvolution",
    ),
    **_each(
        Rule.WIDEST,
        "Concat stack _rnn_param_concat UpSampling LeakyReLU complex",
        "_slice_assign _scatter_set_nd _contrib_index_copy fill_element_0index",
    ),
    **_each(
        Rule.AS_GIVEN,
        "max min",  # Exact in any type.
        # Their statistics are float32 whatever the data is.
        "BatchNorm BatchNorm_v1 _contrib_BatchNormWithReLU _contrib_SyncBatchNorm",
    ),
}
CONDITIONS: tuple[Condition, ...] = (
    ("Activation", "act_type", ("softrelu",)),
    ("LeakyReLU", "act_type", ("elu", "selu")),
)
# These make up their own gradient, so a scaled loss does not reach it.
LOSS_HEADS = (
    *("SoftmaxOutput", "SVMOutput", "MakeLoss", "make_loss"),
    *("LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"),
)
# Inputs that choose among numbers, and are not computed with.
_SELECTORS = ("condition", "sequence_length", "indices", "index_vector")


def default_rule(operator: Operator) -> Rule:
    family = operator.function.__module__.rpartition(".")[2]
    return _BY_NAME.get(operator.name) or _BY_FAMILY.get(family, Rule.AS_GIVEN)


def operand_positions(operator: Operator, names: Sequence[str], count: int) -> list[int]:
    """Which of `count` inputs with these names a rule applies to."""
    if operator.signature.variadic:
        return list(range(count))
    kept = (*_SELECTORS, *operator.signature.states)
    return [i for i, name in enumerate(names) if name not in kept]


@dataclass
class Policy:
    overrides: Mapping[str, Rule] = field(default_factory=dict)  # By `Operator.name`.
    conditions: Sequence[Condition] = CONDITIONS  # Calls that take float32 whatever their rule.
    half: DType = FLOAT16
    scales_losses: bool = False

    def rule(self, operator: Operator, attributes: Attributes) -> Rule:
        for name, key, values in self.conditions:
            if (
                name == operator.name
                and attributes.get(key, operator.signature.defaults.get(key)) in values
            ):
                return Rule.SINGLE
        return self.overrides.get(operator.name) or default_rule(operator)

    def casts(
        self, operator: Operator, inputs: Sequence[Value | None], attributes: Attributes
    ) -> dict[int, DType]:
        """The type for each input of a call that has to change, by position."""
        if self.scales_losses and state.recording and operator.name in LOSS_HEADS:
            warnings.warn(
                f"{operator.name} makes its own gradient, which amp.scale_loss() cannot scale, so "
                f"steps would be far too small. Use a loss of gluon.loss (at {user_line()})",
                stacklevel=1,
            )
        rule = self.rule(operator, attributes)
        if rule is Rule.AS_GIVEN:
            return {}
        positions = operand_positions(operator, operator.signature.inputs, len(inputs))
        types = {i: x.dtype for i in positions if (x := inputs[i]) is not None}
        present = set(types.values())
        is_by_peers = rule in (Rule.WIDEST, Rule.NARROWEST)
        if FLOAT64 in present or (is_by_peers and not {self.half, FLOAT32} <= present):
            return {}
        is_widening = rule in (Rule.SINGLE, Rule.WIDEST)
        source, target = (self.half, FLOAT32) if is_widening else (FLOAT32, self.half)
        return {i: target for i, dtype in types.items() if dtype == source}


class _Thread(threading.local):
    is_suspended = False


_thread = _Thread()
installed: Policy | None = None  # For the whole process.


def current() -> Policy | None:
    return None if installed is None or _thread.is_suspended else installed


def converts(result: DType, target: DType) -> bool:
    """Whether `+=` and `out=` may cast a result, as its type was not the user's choice."""
    return (policy := current()) is not None and {result, target} == {policy.half, FLOAT32}


@contextmanager
def suspended() -> Iterator[None]:
    """Nothing is cast in this thread. It is for traces that are not kept as plans."""
    before, _thread.is_suspended = _thread.is_suspended, True
    try:
        yield
    finally:
        _thread.is_suspended = before
