"""Cells made of several others, whose states they hold in one flat list."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hybrid.nn.rnn import sequences
from hybrid.nn.rnn.base import HybridRecurrentCell, RecurrentCell
from hybrid.nn.rnn.sequences import StateInfo


class _Composite(RecurrentCell):
    @property
    def _cells(self) -> list[Any]:
        return list(self._children.values())

    def state_info(self, batch_size: int = 0) -> list[StateInfo]:
        return [info for cell in self._cells for info in cell.state_info(batch_size)]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] | None = None, **kwargs: Any
    ) -> list[Any]:
        options = {"batch_size": batch_size, **({} if func is None else {"func": func}), **kwargs}
        return [state for cell in self._cells for state in cell.begin_state(**options)]

    def _with_states(self, states: Sequence[Any] | None) -> Iterator[tuple[Any, Any]]:
        """Each cell with its share of `states`."""
        counts = [len(cell.state_info()) for cell in self._cells]
        if states is not None and len(states) != sum(counts):
            raise ValueError(
                f"{type(self).__name__} takes a list of {sum(counts)} state(s), got {len(states)}"
            )
        start = 0
        for cell, count in zip(self._cells, counts, strict=True):
            yield cell, None if states is None else list(states[start : start + count])
            start += count


class _Stacked(_Composite):
    def add(self, cell: RecurrentCell) -> None:
        """Put a cell on top."""
        self.register_child(cell)

    def __len__(self) -> int:
        return len(self._children)

    def __getitem__(self, index: int) -> Any:
        return self._cells[index]

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        # Layer by layer, since a bidirectional one needs the whole sequence.
        self.reset()
        last_states = []
        for position, (cell, states) in enumerate(self._with_states(begin_state), start=1):
            merge = merge_outputs if position == len(self) else None
            inputs, states = cell.unroll(length, inputs, states, layout, merge, valid_length)
            last_states += states
        return inputs, last_states

    def _step(self, inputs: Any, states: Sequence[Any]) -> tuple[Any, list[Any]]:
        next_states = []
        for cell, own in self._with_states(states):
            inputs, own = cell(inputs, own)
            next_states += own
        return inputs, next_states


class SequentialRNNCell(_Stacked):
    """Feeds each cell's output to the next cell."""

    def forward(self, inputs: Any, states: Any) -> Any:
        self._counter += 1
        return self._step(inputs, states)


class HybridSequentialRNNCell(_Stacked, HybridRecurrentCell):
    """Feeds each cell's output to the next cell. Hybridized, a step of all is one plan."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return self._step(inputs, states)


class BidirectionalCell(_Composite, HybridRecurrentCell):
    """Unrolls `l_cell` forwards and `r_cell` backwards, and joins their outputs' channels."""

    def __init__(
        self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(prefix="")
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")
        self._output_prefix = output_prefix

    def forward(self, inputs: Any, states: Any) -> Any:
        raise NotImplementedError("a BidirectionalCell needs the whole sequence: use unroll()")

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        self.reset()
        axis = sequences.time_axis(layout)
        steps = sequences.as_steps(inputs, length, axis)
        F = sequences.namespace_for(steps[0])

        def turned(forwards: list[Any]) -> list[Any]:
            if valid_length is None:
                return forwards[::-1]
            backwards = F.SequenceReverse(sequences.merged(forwards, 0), valid_length, True)
            return sequences.as_steps(backwards, len(steps), 0)

        (left, left_states), (right, right_states) = self._with_states(begin_state)
        options = (layout, False, valid_length)
        ahead, left_states = left.unroll(length, steps, left_states, *options)
        behind, right_states = right.unroll(length, turned(steps), right_states, *options)
        outputs = [
            F.concat(*pair, dim=1, name=f"{self._output_prefix}t{time}")
            for time, pair in enumerate(zip(ahead, turned(behind), strict=True))
        ]
        merge = valid_length is not None if merge_outputs is None else merge_outputs
        return sequences.as_outputs(outputs, length, axis, merge), left_states + right_states

    def __repr__(self) -> str:
        return "{}(forward={}, backward={})".format(type(self).__name__, *self._cells)
