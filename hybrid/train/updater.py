"""The Updater, which holds what an optimizer remembers about each weight."""

import io
from typing import Any

from hybrid.core.context import Context
from hybrid.core.errors import OperandError, user_line
from hybrid.ndarray import NDArray
from hybrid.train.optimizer import Optimizer
from hybrid.train.snapshot import Memory, Snapshot, describe, layout_of, loading
from hybrid.train.update import update_weight, updating_together


class Updater:
    """Applies an optimizer, and keeps its state for each index.

    Updaters that share an optimizer count their updates apart if they have different numbers
    `copy`. By default that is the device number of the first weight.
    """

    def __init__(self, optimizer: Optimizer, copy: int | None = None) -> None:
        self.optimizer, self._copy = optimizer, copy
        self.states: dict[Any, Any] = {}
        self._layouts: dict[Any, tuple[Any, ...]] = {}
        self._contexts: dict[Any, Context] = {}

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        """Update one weight, or each of a list of them."""
        if isinstance(index, list | tuple):
            with updating_together():
                for arguments in zip(index, grad, weight, strict=True):
                    self(*arguments)
            return
        ctx, layout = weight.context, layout_of(weight, self.optimizer)
        if self._copy is None:
            self._copy = ctx.device_id
        self.optimizer._set_current_context(self._copy)
        if index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        elif (before := self._layouts.get(index, layout)) != layout:
            raise OperandError(
                f"the optimizer's state number {index} is for a weight of {describe(before)}, "
                f"but this one has {describe(layout)} (at {user_line()})"
            )
        elif self._contexts.get(index) is not ctx:
            self.states[index] = self.sync_state_context(self.states[index], ctx)
        self._contexts[index] = ctx
        if self.states[index] is not None:
            self._layouts[index] = layout
        update_weight(self.optimizer, index, weight, grad, self.states[index])

    def sync_state_context(self, state: Any, context: Context) -> Any:
        """`state`, with copies on `context` in place of its arrays."""
        if type(state) in (list, tuple):
            return type(state)(self.sync_state_context(part, context) for part in state)
        if type(state) is dict:
            return {key: self.sync_state_context(part, context) for key, part in state.items()}
        return state.copyto(context) if isinstance(state, NDArray) else state

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states and update counts, and with `dump_optimizer` its settings and schedule."""
        return Snapshot.of(self.optimizer, [self._memory()], dump_optimizer).encode()

    def set_states(self, states: bytes) -> None:
        """Go on from what `get_states` gave."""
        with loading("the optimizer's states"):
            self._resume(Snapshot.decode(io.BytesIO(states)))

    def _resume(self, snapshot: Snapshot) -> None:
        snapshot.restore(self.optimizer)
        self._recall(snapshot.memories[0])

    def _memory(self) -> Memory:
        self.optimizer._set_current_context(self._copy or 0)
        counts = {index: int(n) for index, n in self.optimizer._index_update_count.items()}
        return Memory(self.states, self._layouts, counts, self.optimizer._progress)

    def _recall(self, memory: Memory) -> None:
        """Each state is copied when it is first used, so several updaters may recall one memory."""
        self.states, self._layouts, self._contexts = dict(memory.states), dict(memory.layouts), {}
        copy = self._copy = self._copy or 0
        self.optimizer._all_index_update_counts[copy] = dict(memory.counts)
        self.optimizer._all_progress[copy] = dict(memory.progress)
        self.optimizer._set_current_context(copy)


def get_updater(optimizer: Optimizer) -> Updater:
    """A function `(index, grad, weight)` that applies `optimizer`."""
    return Updater(optimizer)
