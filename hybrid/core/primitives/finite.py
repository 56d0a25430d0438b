"""A check that raises on NaN and infinity."""

from dataclasses import dataclass

from hybrid.core.context import Array
from hybrid.core.dispatch import apply
from hybrid.core.dtypes import INT64
from hybrid.core.errors import MXNetError, user_line
from hybrid.core.primitives import elementwise as e
from hybrid.core.primitives.indexed import CheckRange
from hybrid.core.primitives.reduction import reduce
from hybrid.core.state import Modes, state
from hybrid.core.value import Value

_FAULTS = {1: "an infinity", 2: "NaN"}


class NotFiniteError(MXNetError, FloatingPointError):
    """An array that was checked holds NaN or an infinity."""


@dataclass(frozen=True)
class CheckFinite(CheckRange):
    """The range is that of a number for the worst element: 0, or a key of `_FAULTS`."""

    label: str

    def check(self, *extremes: Array) -> None:
        if worst := int(extremes[-1].item()):
            raise NotFiniteError(
                f"{self.operator}: '{self.label}' holds {_FAULTS[worst]}\n  at {self.line}"
            )

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value | None:
        return None if wrt else g


def require_finite(x: Value, label: str) -> None:
    """Raise now or, in a graph, when its plan ends, whether or not anything reads `x`."""
    with Modes(recording=False):
        zero = x - x  # NaN for an infinity too.
        faults = e.where(e.not_equal(x, x), 2, e.cast(e.not_equal(zero, zero), INT64))
        worst = reduce("max", faults, range(x.ndim))
        done = apply(CheckFinite(range(1), "check_finite", user_line(), label), worst, worst, worst)
    if state.recorder is not None and done.node is not None:
        state.recorder.checks.append(done.node)
