"""The RNN operator: stacked recurrent layers, with all their weights in one vector."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from hybrid.core import primitives as p
from hybrid.core.dtypes import INT64
from hybrid.core.errors import OperandError
from hybrid.core.value import Shape, Value
from hybrid.ops.activations import dropout
from hybrid.ops.checks import check_positive, check_rank
from hybrid.ops.creation import positions
from hybrid.ops.precision import widen_floats
from hybrid.ops.registry import operator
from hybrid.ops.sequences import optional_inputs_in_order, time_steps
from hybrid.ops.slicing import concat

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}


class Piece(NamedTuple):
    """One weight or bias of one direction of one layer."""

    cell: str  # "l0" for the first layer, and "r0" for its reverse direction.
    role: str  # Such as "i2h_weight".
    shape: Shape

    @property
    def name(self) -> str:
        return f"{self.cell}_{self.role}"


@dataclass(frozen=True)
class Stack:
    """The sizes of stacked layers, and MXNet's order of their parameters."""

    mode: str
    hidden: int
    layers: int
    bidirectional: bool = False
    projection: int | None = None

    @property
    def directions(self) -> str:
        return "lr" if self.bidirectional else "l"

    @property
    def width(self) -> int:
        """The size of one direction's output."""
        return self.projection or self.hidden

    def state_shapes(self, batch: int) -> list[Shape]:
        sizes = [self.width, self.hidden] if self.mode == "lstm" else [self.width]
        return [(self.layers * len(self.directions), batch, size) for size in sizes]

    def pieces(self, inputs: int) -> Iterator[Piece]:
        """Cell by cell."""
        rows = GATES[self.mode] * self.hidden
        for layer in range(self.layers):
            columns = self.width * len(self.directions) if layer else inputs
            for cell in (f"{direction}{layer}" for direction in self.directions):
                yield Piece(cell, "i2h_weight", (rows, columns))
                yield Piece(cell, "h2h_weight", (rows, self.width))
                yield Piece(cell, "i2h_bias", (rows,))
                yield Piece(cell, "h2h_bias", (rows,))
                if self.projection:
                    yield Piece(cell, "h2r_weight", (self.projection, self.hidden))

    def packed(self, inputs: int) -> list[Piece]:
        """As in the vector: all weights, and then all biases."""
        return sorted(self.pieces(inputs), key=lambda piece: piece.role.endswith("bias"))

    def size(self, inputs: int) -> int:
        """The length of the vector, without a walk over what may be an absurd number of layers."""
        rows, count = GATES[self.mode] * self.hidden, len(self.directions)
        columns = inputs + (self.layers - 1) * count * self.width
        each = rows * (self.width + 2) + (self.projection or 0) * self.hidden
        return count * (rows * columns + self.layers * each)


def _product(x: Value, weight: Value) -> Value:
    """(1, rows, inputs) times the transpose of (outputs, inputs)."""
    return p.matmul(x, p.flip_matrices(p.reshape(weight, (1, *weight.shape))))


@dataclass
class _Cell:
    """One direction of one layer. A state is a list of (1, batch, size) values."""

    stack: Stack
    weights: dict[str, Value]
    limits: tuple[float, float] | None
    clip_nan: bool

    def run(
        self, x: Value, state: list[Value], lengths: Value | None, reverse: bool
    ) -> tuple[Value, list[Value]]:
        steps, batch, inputs = x.shape
        bias = self.weights["i2h_bias"]
        if self.stack.mode != "gru":  # There, the reset gate scales the other bias.
            bias = bias + self.weights["h2h_bias"]
        fed = _product(p.reshape(x, (1, steps * batch, inputs)), self.weights["i2h_weight"]) + bias
        outputs = time_steps(p.reshape(fed, (steps, batch, bias.size)))
        for time in reversed(range(steps)) if reverse else range(steps):
            new = self._step(outputs[time], state)
            if lengths is None:
                outputs[time], state = new[0], new
            else:
                within = lengths > time
                outputs[time] = p.where(within, new[0], 0)
                state = [p.where(within, *pair) for pair in zip(new, state, strict=True)]
        return p.concat(outputs, 0), state

    def _step(self, fed: Value, state: list[Value]) -> list[Value]:
        recurrent = _product(state[0], self.weights["h2h_weight"])
        if self.stack.mode == "lstm":
            enter, forget, candidate, leave = self._gates(fed + recurrent)
            memory = self._clip(p.sigmoid(forget) * state[1] + p.sigmoid(enter) * p.tanh(candidate))
            output = p.sigmoid(leave) * p.tanh(memory)
            if self.stack.projection:
                output = _product(output, self.weights["h2r_weight"])
            return [output, memory]
        if self.stack.mode == "gru":
            new, old = self._gates(fed), self._gates(recurrent + self.weights["h2h_bias"])
            reset, keep = p.sigmoid(new[0] + old[0]), p.sigmoid(new[1] + old[1])
            return [(1 - keep) * p.tanh(new[2] + reset * old[2]) + keep * state[0]]
        return [(p.relu if self.stack.mode == "rnn_relu" else p.tanh)(fed + recurrent)]

    def _gates(self, x: Value) -> list[Value]:
        size = self.stack.hidden
        starts = range(0, x.shape[2], size)
        return [p.slice_along(x, 2, range(start, start + size)) for start in starts]

    def _clip(self, memory: Value) -> Value:
        if self.limits is None:
            return memory
        lowest, highest = self.limits
        if self.clip_nan:
            memory = p.where(p.equal(memory, memory), memory, lowest)
        return p.minimum(p.maximum(memory, lowest), highest)


def _unpack(stack: Stack, vector: Value, inputs: int) -> dict[str, dict[str, Value]]:
    cells: dict[str, dict[str, Value]] = defaultdict(dict)
    start = 0
    for cell, role, shape in stack.packed(inputs):
        stop = start + math.prod(shape)
        cells[cell][role] = p.reshape(p.slice_along(vector, 0, range(start, stop)), shape)
        start = stop
    return cells


def _first_state(name: str, given: Value, shape: Shape, like: Value) -> Value:
    if given.shape == (shape[0], 0, shape[2]):  # MXNet's graphs hold zeros of an unknown batch.
        return p.full(shape, 0, like.dtype, like.ctx)
    if given.shape != shape:
        raise OperandError(f"this data needs a {name} of shape {shape}, got {given.shape}")
    p.common_dtype([given, like])
    return given


def _limits(mode: str, lowest: float | None, highest: float | None) -> tuple[float, float] | None:
    if lowest is None and highest is None:
        return None
    if mode != "lstm" or lowest is None or highest is None or lowest > highest:
        raise OperandError("clipping needs an LSTM, and lstm_state_clip_min <= lstm_state_clip_max")
    return lowest, highest


def _inputs_in_use(mode: str, use_sequence_length: bool, **_: Any) -> list[str]:
    return ["state_cell"] * (mode == "lstm") + ["sequence_length"] * use_sequence_length


def _outputs(mode: str, state_outputs: bool, **_: Any) -> list[str]:
    states = ["state_output", "statecell_output"] if mode == "lstm" else ["state_output"]
    return ["output", *states] if state_outputs else ["output"]


def _input_shapes(
    data: Shape,
    mode: str,
    state_size: int,
    num_layers: int,
    bidirectional: bool,
    projection_size: int | None,
    **_: Any,
) -> dict[str, Shape]:
    check_rank(data, 3, 3)
    check_positive(state_size=state_size, num_layers=num_layers)
    if projection_size is not None and (mode != "lstm" or projection_size < 1):
        raise OperandError("projection_size needs an LSTM, and must be positive")
    stack = Stack(mode, state_size, num_layers, bidirectional, projection_size)
    states = dict(zip(("state", "state_cell"), stack.state_shapes(data[1]), strict=False))
    return {"parameters": (stack.size(data[2]),), "sequence_length": (data[1],), **states}


@operator(
    "RNN",
    uses=_inputs_in_use,
    outputs=_outputs,
    weights=_input_shapes,
    flexible=["state", "state_cell"],
)
def rnn(
    data: Value,
    parameters: Value,
    state: Value,
    state_cell: Value | None = None,
    sequence_length: Value | None = None,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: Literal["gru", "lstm", "rnn_relu", "rnn_tanh"],
    p: float = 0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
) -> list[Value]:
    """Recurrent layers over (time, batch, inputs), with dropout of rate `p` between them.

    States are (layers * directions, batch, size); a batch of 0 stands for zeros. Beyond its
    `sequence_length`, a sample's output is 0 and its state rests.
    """
    stack = Stack(mode, state_size, num_layers, bidirectional, projection_size)
    limits = _limits(mode, lstm_state_clip_min, lstm_state_clip_max)
    given = {"state": state} | ({} if state_cell is None else {"state_cell": state_cell})
    states = [
        _first_state(*named, shape, data)
        for named, shape in zip(given.items(), stack.state_shapes(data.shape[1]), strict=True)
    ]
    x, vector, *states = widen_floats(data, parameters, *states)
    cells = {
        name: _Cell(stack, weights, limits, lstm_state_clip_nan)
        for name, weights in _unpack(stack, vector, data.shape[2]).items()
    }
    results = _run_layers(stack, cells, x, states, sequence_length, p)
    return _narrowed(results if state_outputs else results[:1], data)


def _narrowed(results: list[Value], like: Value) -> list[Value]:
    return [p.cast(result, like.dtype) for result in results]


def _run_layers(
    stack: Stack,
    cells: dict[str, _Cell],
    x: Value,
    states: list[Value],
    lengths: Value | None,
    rate: float,
) -> list[Value]:
    steps, batch, _ = x.shape
    if not steps:
        raise OperandError("the sequences have no steps")
    if lengths is not None:
        lengths = p.reshape(p.cast(lengths, INT64), (1, batch, 1))
        # Padding that holds NaN must not reach the gradients of the weights.
        x = p.where(positions(x.shape, 0, x.ctx) < lengths, x, 0)
    firsts, lasts = zip(*map(time_steps, states), strict=True), []
    for layer in range(stack.layers):
        x, outputs = dropout(x, rate) if layer else x, []
        for direction in stack.directions:
            cell = cells[f"{direction}{layer}"]
            output, last = cell.run(x, list(next(firsts)), lengths, reverse=direction == "r")
            outputs.append(output)
            lasts.append(last)
        x = p.concat(outputs, 2)
    return [x, *(p.concat(kind, 0) for kind in zip(*lasts, strict=True))]


optional_inputs_in_order("RNN", "RNN")


@operator("_rnn_param_concat")
def pack_parameters(*data: Value, dim: int = 1, num_args: int | None = None) -> Value:
    """`Concat`, under the name that Gluon's graphs use for an RNN's parameters."""
    return concat(*data, dim=dim, num_args=num_args)
