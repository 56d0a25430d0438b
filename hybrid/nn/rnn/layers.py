"""RNN, LSTM and GRU: stacked recurrent layers that take a whole sequence."""

import itertools
from collections.abc import Callable
from typing import Any

from hybrid.core.errors import OperandError, user_line
from hybrid.ndarray import NDArray
from hybrid.nn.choices import one_of
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.parameter import Init, Parameter
from hybrid.nn.rnn import sequences
from hybrid.nn.rnn.sequences import StateInfo
from hybrid.ops.recurrent import Stack


class _RecurrentLayer(HybridBlock):
    """`layer(x)` gives the outputs, and `layer(x, states)` gives them with the last states.

    `dropout` acts between the layers. An `input_size` of 0 is inferred. With
    `use_sequence_length=True`, a call also takes each sample's length as `sequence_length`.
    """

    def __init__(
        self,
        stack: Stack,
        layout: str,
        dropout: float,
        input_size: int,
        initializers: dict[str, Init | None],
        dtype: Any,
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if stack.hidden < 1 or stack.layers < 1 or not 0 <= dropout <= 1:
            raise ValueError(
                f"{type(self).__name__}: hidden_size={stack.hidden} and num_layers={stack.layers} "
                f"must be positive, and dropout={dropout} between 0 and 1"
            )
        self._stack, self._layout = stack, one_of("layout", layout, "TNC", "NTC")
        self._hidden_size, self._num_layers, self._mode = stack.hidden, stack.layers, stack.mode
        self._input_size, self._dir = input_size, len(stack.directions)
        self._dropout, self._use_sequence_length = dropout, use_sequence_length
        self._clipping: dict[str, Any] = {}
        for piece in stack.pieces(input_size):
            options = {"init": initializers[piece.role], "allow_deferred_init": True}
            parameter = self.params.get(piece.name, shape=piece.shape, dtype=dtype, **options)
            setattr(self, piece.name, parameter)

    @property
    def _first_weight(self) -> Parameter:
        return self._reg_params["l0_i2h_weight"]

    def state_info(self, batch_size: int = 0) -> list[StateInfo]:
        """The shape, layout and type of each state."""
        common = {"__layout__": "LNC", "dtype": self._first_weight.dtype.name}
        return [{"shape": shape, **common} for shape in self._stack.state_shapes(batch_size)]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] | None = None, **kwargs: Any
    ) -> list[Any]:
        """The first states: zeros, or what `func(name=, shape=, dtype=, **kwargs)` makes."""
        names = (f"{self.prefix}h0_{i}" for i in itertools.count())
        return sequences.make_states(self.state_info(batch_size), names, func, kwargs)

    def infer_shape(self, *args: Any) -> None:
        self._check_input(args[0])
        for direction in self._stack.directions:
            self._reg_params[f"{direction}0_i2h_weight"].shape = (0, args[0]._spec.shape[2])

    def forward(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        if (sequence_length is not None) != self._use_sequence_length:
            raise ValueError(
                f"{type(self).__name__} takes a sequence_length if, and only if, it was made with "
                "use_sequence_length=True"
            )
        if states is not None:
            states = [states] if sequences.is_tensor(states) else list(states)
            if len(states) != (count := len(self.state_info())):
                raise ValueError(
                    f"{type(self).__name__} takes a list of {count} state(s), got {len(states)}. "
                    "begin_state() makes one"
                )
        return super().forward(inputs, states, sequence_length)

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any = None, sequence_length: Any = None, **weights: Any
    ) -> Any:
        def swapped(x: Any) -> Any:
            return x if self._layout == "TNC" else F.swapaxes(x, dim1=0, dim2=1)

        if isinstance(inputs, NDArray):
            self._check_input(inputs)
        stack = self._stack
        flat = (F.reshape(weights[piece.name], shape=-1) for piece in stack.packed(0))
        output, *last_states = F.RNN(
            swapped(inputs),
            F._internal._rnn_param_concat(*flat, dim=0),
            *(states or self.begin_state(func=F.zeros)),
            sequence_length=sequence_length,
            use_sequence_length=self._use_sequence_length,
            mode=stack.mode,
            state_size=stack.hidden,
            num_layers=stack.layers,
            bidirectional=stack.bidirectional,
            projection_size=stack.projection,
            p=self._dropout,
            state_outputs=True,
            **self._clipping,
        )
        return swapped(output) if states is None else (swapped(output), last_states)

    def _check_input(self, x: NDArray) -> None:
        shape, size = x._spec.shape, self._first_weight._size(1)
        if len(shape) != 3 or size not in (None, shape[2]):
            raise OperandError(
                f"{type(self).__name__} takes three axes, {self._layout}, with "
                f"C = {size or 'any'}, got the shape {shape} (at {user_line()})"
            )

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """MXNet's checkpoints name them as if the layer were a stack of cells."""
        named = {}
        for piece in self._stack.pieces(0):
            side = f"{piece.cell[0]}_cell." if self._stack.bidirectional else ""
            path = f"{prefix}{'.' if prefix else ''}_unfused.{piece.cell[1:]}.{side}{piece.role}"
            named[path] = self._reg_params[piece.name]
        return named

    def __repr__(self) -> str:
        parts = [
            f"{self._first_weight._size(1)} -> {self._hidden_size}",
            self._layout,
            self._num_layers > 1 and f"num_layers={self._num_layers}",
            self._dropout > 0 and f"dropout={self._dropout}",
            self._stack.bidirectional and "bidirectional",
        ]
        return f"{type(self).__name__}({', '.join(part for part in parts if part)})"


def _by_role(*initializers: Init | None) -> dict[str, Init | None]:
    roles = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias", "h2r_weight")
    return dict(zip(roles, initializers, strict=False))


class RNN(_RecurrentLayer):
    """Layers of `activation(W x + b + U h + c)`, with "relu" or "tanh"."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Init | None = None,
        h2h_weight_initializer: Init | None = None,
        i2h_bias_initializer: Init | None = "zeros",
        h2h_bias_initializer: Init | None = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        mode = "rnn_" + one_of("activation", activation, "relu", "tanh")
        stack = Stack(mode, hidden_size, num_layers, bidirectional)
        weights = (i2h_weight_initializer, h2h_weight_initializer)
        initializers = _by_role(*weights, i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(stack, layout, dropout, input_size, initializers, dtype, **kwargs)


class LSTM(_RecurrentLayer):
    """LSTM layers. Their outputs may be projected, and their memory clipped at each step."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Init | None = None,
        h2h_weight_initializer: Init | None = None,
        i2h_bias_initializer: Init | None = "zeros",
        h2h_bias_initializer: Init | None = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Init | None = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        stack = Stack("lstm", hidden_size, num_layers, bidirectional, projection_size or None)
        weights = (i2h_weight_initializer, h2h_weight_initializer)
        biases = (i2h_bias_initializer, h2h_bias_initializer)
        initializers = _by_role(*weights, *biases, h2r_weight_initializer)
        super().__init__(stack, layout, dropout, input_size, initializers, dtype, **kwargs)
        self._clipping = {
            "lstm_state_clip_min": state_clip_min,
            "lstm_state_clip_max": state_clip_max,
            "lstm_state_clip_nan": state_clip_nan,
        }


class GRU(_RecurrentLayer):
    """GRU layers."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Init | None = None,
        h2h_weight_initializer: Init | None = None,
        i2h_bias_initializer: Init | None = "zeros",
        h2h_bias_initializer: Init | None = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        stack = Stack("gru", hidden_size, num_layers, bidirectional)
        weights = (i2h_weight_initializer, h2h_weight_initializer)
        initializers = _by_role(*weights, i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(stack, layout, dropout, input_size, initializers, dtype, **kwargs)
