"""Copies of one computation, in threads and in other processes, and a sum over all of them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.context import Array
from hybrid.core.dispatch import apply
from hybrid.core.errors import MXNetError, user_line
from hybrid.core.state import state
from hybrid.core.streams import download
from hybrid.core.value import Shaped, Spec, Value


class Ranks(NamedTuple):
    size: int
    sum: Callable[[np.ndarray, str], np.ndarray]  # (this rank's part, what it is doing)


ranks = Ranks(1, lambda part, activity: part)  # Replaced when this process joins others.


class AbandonedError(MXNetError):
    """A shard waited for one that had ended, perhaps by an error of its own."""


class Team:
    """The threads that each run one shard of a batch."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.sums = 0  # How many have been finished.
        self._changed = threading.Condition()
        self._offers: dict[int, tuple[AllSum, np.ndarray]] = {}
        self._total = np.empty(0)
        self._is_disbanded = False

    def sum(self, index: int, step: "AllSum", part: np.ndarray) -> np.ndarray:
        with self._changed:
            self._offers[index], before = (step, part), self.sums
            if len(self._offers) == self.size:
                self._finish_sum(step)
            self._changed.wait_for(lambda: self.sums > before or self._is_disbanded)
            if self.sums == before:
                raise AbandonedError(
                    f"shard {index} waits at {step.key!r} for a shard that ended without reaching "
                    f"it. All must pass through the same SyncBatchNorm layers (at {user_line()})"
                )
            return self._total.copy()

    def _finish_sum(self, step: "AllSum") -> None:
        # In the order of the shards, so that the bits do not depend on which came first.
        offers, self._offers = [self._offers[i] for i in range(self.size)], {}
        for other, _ in offers:
            if other != step:
                raise MXNetError(
                    f"one shard is at {step.key!r} while another is at {other.key!r}. All must "
                    f"pass through the same SyncBatchNorm layers in order (at {user_line()})"
                )
        self._total = step.over_ranks(np.sum([part for _, part in offers], axis=0), self.size)
        self.sums += 1
        self._changed.notify_all()

    def disband(self) -> None:
        """A member has ended, so no more sums can be finished."""
        with self._changed:
            self._is_disbanded = True
            self._changed.notify_all()


class Shard(NamedTuple):
    team: Team
    number: int


def count_threads() -> int:
    return 1 if state.shard is None else state.shard.team.size


def count_replicas() -> int:
    """How many devices are at work on the batch of which this thread has a part."""
    return count_threads() * ranks.size


@dataclass(frozen=True)
class AllSum(p.Opaque):
    """The sum of the input over `devices` replicas: all of them, or those of this process."""

    key: str
    devices: int
    is_backward: bool = False
    allowed_when_strict = True
    keeps_order = True

    def __str__(self) -> str:
        return "all_sum"

    def infer(self, *inputs: Shaped) -> Spec:
        return Spec(inputs[0].shape, inputs[0].dtype)

    def compute(self, xp: Any, *inputs: Array) -> Array:
        if self.devices not in (count_threads(), count_replicas()):
            raise MXNetError(
                f"{self.key!r} shares its statistics among {self.devices} devices, but the batch "
                f"is on {count_replicas()}. Run all its shards at once, by mx.parallel's "
                "parallel_apply(block, shards, sync=True) or under mpiexec, and use only the "
                f"results that it returns (at {user_line()})"
            )
        part = inputs[0] if xp is np else download(inputs[0])
        if (shard := state.shard) is None:
            return xp.asarray(self.over_ranks(part, threads=1))
        return xp.asarray(shard.team.sum(shard.number, self, part))

    def over_ranks(self, part: np.ndarray, threads: int) -> np.ndarray:
        if self.devices == threads:
            return part
        # Without the key: a layer's name depends on what else its process has built.
        direction = "backward" if self.is_backward else "forward"
        return ranks.sum(part, f"is in a SyncBatchNorm's {direction} pass, on {part.size} numbers")

    def grad(self, wrt: int, g: Value, out: Value, *inputs: Value) -> Value:
        return apply(AllSum(self.key, self.devices, is_backward=True), g)
