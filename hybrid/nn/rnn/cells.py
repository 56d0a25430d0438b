"""Cells with weights: the plain RNN, the LSTM and the GRU, over dense or other products."""

from typing import Any, ClassVar

from hybrid.nn.layers.activations import check_elementwise
from hybrid.nn.parameter import Init, Parameter
from hybrid.nn.parameter_dict import ParameterDict
from hybrid.nn.rnn import sequences
from hybrid.nn.rnn.base import HybridRecurrentCell
from hybrid.nn.rnn.sequences import StateInfo


class GatedCell(HybridRecurrentCell):
    """Multiplies the input by `i2h_weight` and the first state by `h2h_weight`.

    Subclasses say what that product is, and how the two results make the next states.
    """

    _gates: ClassVar[int]
    _state_count: ClassVar[int] = 1
    _channel_axis = 1
    _activation: Any = "tanh"
    _recurrent_activation: Any = "sigmoid"

    def _add_parameters(
        self, i2h: tuple[int, ...], h2h: tuple[int, ...], *initializers: Init | None
    ) -> None:
        if i2h[0] < 1:
            raise ValueError(f"{type(self).__name__}: the hidden size must be at least 1")
        self.i2h_weight = self._parameter("i2h_weight", i2h, initializers[0])
        self.h2h_weight = self._parameter("h2h_weight", h2h, initializers[1])
        self.i2h_bias = self._parameter("i2h_bias", i2h[:1], initializers[2])
        self.h2h_bias = self._parameter("h2h_bias", i2h[:1], initializers[3])

    def _parameter(self, name: str, shape: tuple[int, ...], init: Init | None) -> Parameter:
        return self.params.get(name, shape=shape, init=init, allow_deferred_init=True)

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> tuple[Any, list[Any]]:
        states = [states] if sequences.is_tensor(states) else states
        if len(states) != self._state_count:
            raise ValueError(
                f"{type(self).__name__} takes a list of {self._state_count} state(s), got "
                f"{len(states)}. begin_state() makes one"
            )
        states = [sequences.with_batch_of(inputs, given) for given in states]
        fed = self._product(F, "i2h", inputs, i2h_weight, i2h_bias)
        recurrent = self._product(F, "h2h", states[0], h2h_weight, h2h_bias)
        states = self._advance(F, fed, recurrent, states)
        return states[0], states

    def _product(self, F: Any, role: str, x: Any, weight: Any, bias: Any) -> Any:
        raise NotImplementedError

    def _advance(self, F: Any, fed: Any, recurrent: Any, states: list[Any]) -> list[Any]:
        raise NotImplementedError

    def _node(self, name: str) -> str:
        return f"t{self._counter}_{name}"

    def _split(self, F: Any, x: Any, name: str) -> Any:
        return F.split(x, num_outputs=self._gates, axis=self._channel_axis, name=self._node(name))

    def _gate(self, F: Any, x: Any, name: str) -> Any:
        return self._get_activation(F, x, self._recurrent_activation, name=self._node(name))

    def _squash(self, F: Any, x: Any, name: str) -> Any:
        return self._get_activation(F, x, self._activation, name=self._node(name))


def checked_activation(activation: Any) -> Any:
    """A wrong name is refused when a cell is made. Blocks and functions pass."""
    if isinstance(activation, str):
        check_elementwise(activation)
    return activation


class PlainStep(GatedCell):
    _gates = 1

    def _advance(self, F: Any, fed: Any, recurrent: Any, states: list[Any]) -> list[Any]:
        return [self._squash(F, F.elemwise_add(fed, recurrent), "out")]


class LSTMStep(GatedCell):
    _gates, _state_count = 4, 2

    def _advance(self, F: Any, fed: Any, recurrent: Any, states: list[Any]) -> list[Any]:
        enter, forget, candidate, leave = self._split(F, F.elemwise_add(fed, recurrent), "slice")
        kept = F.elemwise_mul(self._gate(F, forget, "f"), states[1])
        added = self._gate(F, enter, "i") * self._squash(F, candidate, "c")
        memory = F.elemwise_add(kept, added, name=self._node("state"))
        shown = self._squash(F, memory, "state_act")
        return [F.elemwise_mul(self._gate(F, leave, "o"), shown, name=self._node("out")), memory]


class GRUStep(GatedCell):
    _gates = 3

    def _advance(self, F: Any, fed: Any, recurrent: Any, states: list[Any]) -> list[Any]:
        new, old = self._split(F, fed, "i2h_slice"), self._split(F, recurrent, "h2h_slice")
        reset = self._gate(F, F.elemwise_add(new[0], old[0]), "r_act")
        keep = self._gate(F, new[1] + old[1], "z_act")
        candidate = self._squash(F, new[2] + reset * old[2], "h_act")
        return [F.elemwise_add((1 - keep) * candidate, keep * states[0], name=self._node("out"))]


class _DenseCell(GatedCell):
    """An `input_size` of 0 is inferred."""

    _projection_size: int | None = None

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Init | None = None,
        h2h_weight_initializer: Init | None = None,
        i2h_bias_initializer: Init | None = "zeros",
        h2h_bias_initializer: Init | None = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._hidden_size, self._input_size = hidden_size, input_size
        rows = self._gates * hidden_size
        shapes = (rows, input_size), (rows, self._projection_size or hidden_size)
        weights = (i2h_weight_initializer, h2h_weight_initializer)
        self._add_parameters(*shapes, *weights, i2h_bias_initializer, h2h_bias_initializer)

    def state_info(self, batch_size: int = 0) -> list[StateInfo]:
        sizes = (self._projection_size or self._hidden_size, self._hidden_size)
        return [{"shape": (batch_size, n), "__layout__": "NC"} for n in sizes[: self._state_count]]

    def _product(self, F: Any, role: str, x: Any, weight: Any, bias: Any) -> Any:
        rows = self._gates * self._hidden_size
        return F.FullyConnected(x, weight, bias, num_hidden=rows, name=self._node(role))

    def _described(self) -> str:
        return f"{self.i2h_weight._size(1)} -> {self.i2h_weight._size(0)}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._described()})"


class RNNCell(PlainStep, _DenseCell):
    """`activation(W x + b + U h + c)`. The activation is a name, a block or a function."""

    def __init__(
        self,
        hidden_size: int,
        activation: Any = "tanh",
        i2h_weight_initializer: Init | None = None,
        h2h_weight_initializer: Init | None = None,
        i2h_bias_initializer: Init | None = "zeros",
        h2h_bias_initializer: Init | None = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        weights = (i2h_weight_initializer, h2h_weight_initializer)
        biases = (i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(hidden_size, *weights, *biases, input_size, prefix, params)
        self._activation = checked_activation(activation)

    def _alias(self) -> str:
        return "rnn"

    def _described(self) -> str:
        return f"{super()._described()}, {self._activation}"


class LSTMCell(LSTMStep, _DenseCell):
    """Its states are the output and the memory. Its gates are input, forget, candidate, output."""

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Init | None = None,
        h2h_weight_initializer: Init | None = None,
        i2h_bias_initializer: Init | None = "zeros",
        h2h_bias_initializer: Init | None = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        weights = (i2h_weight_initializer, h2h_weight_initializer)
        biases = (i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(hidden_size, *weights, *biases, input_size, prefix, params)
        self._activation = checked_activation(activation)
        self._recurrent_activation = checked_activation(recurrent_activation)

    def _alias(self) -> str:
        return "lstm"


class GRUCell(GRUStep, _DenseCell):
    """Its gates are reset, update and candidate. The reset gate acts after the product."""

    def _alias(self) -> str:
        return "gru"


class LSTMPCell(LSTMStep, _DenseCell):
    """An LSTM whose output `h2r_weight` projects to `projection_size`."""

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Init | None = None,
        h2h_weight_initializer: Init | None = None,
        h2r_weight_initializer: Init | None = None,
        i2h_bias_initializer: Init | None = "zeros",
        h2h_bias_initializer: Init | None = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        if projection_size < 1:
            raise ValueError(f"LSTMPCell: projection_size must be positive, got {projection_size}")
        self._projection_size = projection_size  # First, since it shapes `h2h_weight`.
        weights = (i2h_weight_initializer, h2h_weight_initializer)
        biases = (i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(hidden_size, *weights, *biases, input_size, prefix, params)
        shape = (projection_size, hidden_size)
        self.h2r_weight = self._parameter("h2r_weight", shape, h2r_weight_initializer)
        for listed in (self._reg_params, self.params._params):  # MXNet lists the biases last.
            for name in [name for name in listed if name.endswith("_bias")]:
                listed[name] = listed.pop(name)

    def _alias(self) -> str:
        return "lstmp"

    def hybrid_forward(self, F: Any, *args: Any, **weights: Any) -> tuple[Any, list[Any]]:
        projection = weights.pop("h2r_weight")
        hidden, (_, memory) = super().hybrid_forward(F, *args, **weights)
        options = {"num_hidden": self._projection_size, "no_bias": True}
        output = F.FullyConnected(hidden, projection, name=self._node("projected"), **options)
        return output, [output, memory]

    def _described(self) -> str:
        return f"{super()._described()} -> {self._projection_size}"
