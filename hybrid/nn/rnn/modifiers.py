"""Dropout between cells, and cells that change how another one behaves."""

from collections.abc import Callable, Sequence
from typing import Any

from hybrid.core.state import Modes, state
from hybrid.nn.parameter_dict import ParameterDict
from hybrid.nn.rnn import sequences
from hybrid.nn.rnn.base import HybridRecurrentCell, RecurrentCell
from hybrid.nn.rnn.containers import BidirectionalCell
from hybrid.nn.rnn.memory import Memory
from hybrid.nn.rnn.sequences import StateInfo
from hybrid.symbol.symbol import is_shapeless


def _check_rates(**rates: float) -> None:
    for name, rate in rates.items():
        if not 0 <= rate <= 1:
            raise ValueError(f"{name} must be between 0 and 1, got {rate}")


def _drops(rate: float, x: Any) -> bool:
    """A plain symbol may be run in training later."""
    return rate > 0 and (state.training or is_shapeless(x))


def _is_bidirectional(cell: RecurrentCell) -> bool:
    return any(isinstance(block, BidirectionalCell) for _, block in cell._descendants())


class DropoutCell(HybridRecurrentCell):
    """Dropout, as a cell with no states. One draw is shared along `axes` of what it is given."""

    def __init__(
        self,
        rate: float,
        axes: Sequence[int] = (),
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        _check_rates(rate=rate)
        self._rate, self._axes = rate, axes

    def _alias(self) -> str:
        return "dropout"

    def state_info(self, batch_size: int = 0) -> list[StateInfo]:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        if self._rate > 0:
            inputs = F.Dropout(inputs, p=self._rate, axes=self._axes, name=f"t{self._counter}_fwd")
        return inputs, states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        if not (sequences.is_tensor(inputs) if merge_outputs is None else merge_outputs):
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        self.reset()
        axis = sequences.time_axis(layout)
        outputs, _ = self(sequences.merged(inputs, axis), [])
        return sequences.as_outputs(outputs, length, axis, True, valid_length), []

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"


class ModifierCell(HybridRecurrentCell):
    """The base of cells that wrap `base_cell`, and have its parameters and states."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell

    @property
    def params(self) -> ParameterDict:
        return self.base_cell.params

    def state_info(self, batch_size: int = 0) -> list[StateInfo]:
        return self.base_cell.state_info(batch_size)

    def begin_state(
        self, batch_size: Any = 0, func: Callable[..., Any] | None = None, **kwargs: Any
    ) -> list[Any]:
        if callable(batch_size):  # In MXNet, `func` comes first for modifiers alone.
            batch_size, func = 0, batch_size
        options = {} if func is None else {"func": func}
        return self.base_cell.begin_state(batch_size=batch_size, **options, **kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell})"


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, states = self.base_cell(inputs, states)
        return F.elemwise_add(output, inputs, name=f"t{self._counter}_fwd"), states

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
        inner, states = self.base_cell.unroll(
            length, inputs, begin_state, layout, merge_outputs, valid_length
        )
        merge_outputs, inner = sequences.is_tensor(inner), sequences.merged(inner, axis)
        outputs = sequences.namespace_for(inner).elemwise_add(inner, sequences.merged(inputs, axis))
        return sequences.as_outputs(outputs, length, axis, merge_outputs, valid_length), states


class ZoneoutCell(ModifierCell):
    """In training, each element of the output and states keeps its last value at these rates."""

    _memory: Memory

    def __init__(
        self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        if _is_bidirectional(base_cell):
            raise ValueError("zoneout acts on steps: apply it to the cells in a BidirectionalCell")
        _check_rates(zoneout_outputs=zoneout_outputs, zoneout_states=zoneout_states)
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states
        self._memory = Memory()

    def _alias(self) -> str:
        return "zoneout"

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        def mixed(new: Any, old: Any, rate: float) -> Any:
            return F.where(F.Dropout(F.ones_like(new), p=rate), new, old)

        output, next_states = self.base_cell(inputs, states)
        if _drops(self.zoneout_outputs, inputs):
            last = self._memory.recall("output")
            output = mixed(
                output, F.zeros_like(output) if last is None else last, self.zoneout_outputs
            )
            self._memory.keep("output", output)
        if _drops(self.zoneout_states, inputs):
            next_states = [
                mixed(new, sequences.with_batch_of(inputs, old), self.zoneout_states)
                for new, old in zip(next_states, states, strict=True)
            ]
        return output, next_states

    def __repr__(self) -> str:
        rates = f"p_out={self.zoneout_outputs}, p_state={self.zoneout_states}"
        return f"{type(self).__name__}({rates}, {self.base_cell})"


class VariationalDropoutCell(ModifierCell):
    """Dropout on the input, the first state and the output, with the same masks until `reset()`."""

    _memory: Memory

    def __init__(
        self,
        base_cell: RecurrentCell,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        if drop_states and _is_bidirectional(base_cell):
            raise ValueError(
                "drop_states acts on steps: give it to the cells in a BidirectionalCell"
            )
        _check_rates(drop_inputs=drop_inputs, drop_states=drop_states, drop_outputs=drop_outputs)
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states, self.drop_outputs = (
            drop_inputs,
            drop_states,
            drop_outputs,
        )
        self._memory = Memory()

    def _alias(self) -> str:
        return "vardrop"

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        if self.drop_states:
            first = sequences.with_batch_of(inputs, states[0])
            states = [self._masked(F, "state", first, self.drop_states), *states[1:]]
        output, states = self.base_cell(self._masked(F, "input", inputs, self.drop_inputs), states)
        return self._masked(F, "output", output, self.drop_outputs), states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        if self.drop_states:
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        # With no steps of its own, it suits a bidirectional base too.
        self.reset()
        axis = sequences.time_axis(layout)
        x = sequences.merged(inputs, axis)
        F = sequences.namespace_for(x)
        x = F.Dropout(x, p=self.drop_inputs, axes=(axis,)) if self.drop_inputs else x
        y, states = self.base_cell.unroll(length, x, begin_state, layout, True, valid_length)
        y = F.Dropout(y, p=self.drop_outputs, axes=(axis,)) if self.drop_outputs else y
        return sequences.as_outputs(y, length, axis, merge_outputs), states

    def _masked(self, F: Any, name: str, x: Any, rate: float) -> Any:
        if not _drops(rate, x):
            return x
        mask = self._memory.recall(name)
        if mask is None:
            # Off the tape, so that it outlasts the backward pass of one step.
            with Modes(recording=False):
                mask = F.Dropout(F.ones_like(x), p=rate)
            self._memory.keep(name, mask)
        return F.elemwise_mul(x, mask)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"
