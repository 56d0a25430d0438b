"""The base classes of recurrent cells."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hybrid.core.dtypes import FLOAT32
from hybrid.core.state import state
from hybrid.ndarray import NDArray
from hybrid.nn.block import Block
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.layers.activations import activate
from hybrid.nn.rnn import sequences
from hybrid.nn.rnn.memory import Memory
from hybrid.nn.rnn.sequences import StateInfo

# These only number the names of nodes, so plans outlast their changes.
_BOOKKEEPING = ("_counter", "_init_counter", "_modified")


class RecurrentCell(Block):
    """One time step: `output, states = cell(input, states)`, with the batch on the first axis.

    A subclass defines `state_info`.
    """

    _counter = _init_counter = -1
    _modified = False
    _memory: Memory | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.reset()

    def _will_assign(self, name: str, value: Any) -> None:
        if name not in _BOOKKEEPING:
            super()._will_assign(name, value)

    def reset(self) -> None:
        """Get ready for a new sequence."""
        self._counter = self._init_counter = -1
        if self._memory is not None:
            self._memory.restore({})
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def state_info(self, batch_size: int = 0) -> list[StateInfo]:
        """The shape and layout of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info()")

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] | None = None, **kwargs: Any
    ) -> list[Any]:
        """The first states: zeros, or what `func(name=, shape=, **kwargs)` makes."""
        return sequences.make_states(self.state_info(batch_size), self._state_names(), func, kwargs)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        """The outputs and the last states for `length` steps of `inputs`, an array or a list.

        `merge_outputs` asks for one array and not a list. Beyond its `valid_length` a sample's
        outputs are zero, and its states are those of its last valid step, or the first if none is.
        """
        self.reset()
        axis = sequences.time_axis(layout)
        steps = sequences.as_steps(inputs, length, axis)
        if isinstance(valid_length, NDArray):
            steps = sequences.with_finite_padding(steps, valid_length)
        first = states = self._first_states(steps[0], begin_state)
        outputs, history = [], []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
            if valid_length is not None:
                history.append(states)
        if valid_length is not None:
            kinds = zip(first, zip(*history, strict=True), strict=True)
            states = [sequences.last_valid(*kind, valid_length) for kind in kinds]
        return sequences.as_outputs(outputs, len(steps), axis, merge_outputs, valid_length), states

    def forward(self, inputs: Any, states: Any, *args: Any, **kwargs: Any) -> Any:
        self._counter += 1
        return super().forward(inputs, states, *args, **kwargs)

    def _state_names(self) -> Iterator[str]:
        for self._init_counter in itertools.count(self._init_counter + 1):  # noqa: B020
            yield f"{self.prefix}begin_state_{self._init_counter}"

    def _first_states(self, step: Any, given: Sequence[Any] | None) -> list[Any]:
        if given is not None:
            return [given] if sequences.is_tensor(given) else list(given)
        own = next((parameter.dtype for parameter in self.collect_params().values()), FLOAT32)
        if isinstance(step, NDArray) and state.trace is None:
            with step.context:
                return self.begin_state(batch_size=step.shape[0], dtype=own)

        def zeros(shape: Sequence[int], dtype: Any = own, **_: Any) -> Any:
            if 0 not in shape:
                return sequences.namespace_for(step).zeros(shape, dtype=dtype)
            return sequences.zeros_for_batch(step, shape, dtype)

        return self.begin_state(batch_size=0, func=zeros)

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        """Apply an activation, given as a name, a block or a function."""
        if isinstance(activation, str):
            return activate(F, inputs, activation, **kwargs)
        return activation(inputs)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell that defines `hybrid_forward(self, F, inputs, states, **parameters)`."""

    def forward(self, inputs: Any, states: Any, *args: Any, **kwargs: Any) -> Any:
        if self._active and state.trace is None and (memories := self._memories()):
            # What the cells remember enters and leaves the plan like any other array.
            before = [memory.contents() for memory in memories]
            result, after = super().forward(inputs, states, *args, _remembered=before, **kwargs)
            for memory, contents in zip(memories, after, strict=True):
                memory.restore(contents)
            return result
        return super().forward(inputs, states, *args, **kwargs)

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if "_remembered" not in kwargs:
            return super()._run(args, kwargs)
        kwargs, memories = dict(kwargs), self._memories()
        for memory, contents in zip(memories, kwargs.pop("_remembered"), strict=True):
            memory.restore(contents)
        return super()._run(args, kwargs), [memory.contents() for memory in memories]

    def _memories(self) -> list[Memory]:
        cells = (block for _, block in self._descendants() if isinstance(block, RecurrentCell))
        return [cell._memory for cell in cells if cell._memory is not None]
