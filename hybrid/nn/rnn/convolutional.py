"""Cells whose products are convolutions, and whose states are feature maps."""

from collections.abc import Sequence
from typing import Any

from hybrid.nn.layers.spatial import Padding, Sizes, SpatialLayer
from hybrid.nn.parameter import Init
from hybrid.nn.parameter_dict import ParameterDict
from hybrid.nn.rnn.cells import GatedCell, GRUStep, LSTMStep, PlainStep, checked_activation
from hybrid.nn.rnn.sequences import StateInfo
from hybrid.ops.windows import spans


class _ConvCell(GatedCell, SpatialLayer):
    """`input_shape` is that of one sample at one step. `h2h_kernel` is odd, to keep the size.

    `i2h_pad` is in numbers, or is "valid", "same" or "full".
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Sizes,
        h2h_kernel: Sizes,
        i2h_pad: Padding = 0,
        i2h_dilate: Sizes = 1,
        h2h_dilate: Sizes = 1,
        i2h_weight_initializer: Init | None = None,
        h2h_weight_initializer: Init | None = None,
        i2h_bias_initializer: Init | None = "zeros",
        h2h_bias_initializer: Init | None = "zeros",
        conv_layout: str | None = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._activation = checked_activation(activation)
        self._conv_layout = self._checked_layout(conv_layout)
        self._channel_axis = self._conv_layout.index("C")
        self._hidden_channels, self._input_shape = hidden_channels, tuple(input_shape)
        if len(input_shape) != self._rank + 1:
            raise ValueError(
                f"{type(self).__name__}: input_shape must have the axes {self._conv_layout[1:]}, "
                f"got {input_shape}"
            )
        i2h = self._window("i2h", i2h_kernel, i2h_dilate)
        h2h = self._window("h2h", h2h_kernel, h2h_dilate)
        if any(size % 2 == 0 for size in h2h["kernel"]):
            raise ValueError(f"{type(self).__name__}: h2h_kernel must be odd, got {h2h_kernel}")
        i2h_spans, h2h_spans = (spans(w["kernel"], w["dilate"]) for w in (i2h, h2h))
        i2h["pad"] = self._padding("i2h_pad", i2h_pad, i2h_spans, "Give the padding in numbers")
        h2h["pad"] = tuple(span // 2 for span in h2h_spans)
        self._windows = {"i2h": i2h, "h2h": h2h}
        extents = list(input_shape)
        self._in_channels = extents.pop(self._channel_axis - 1)
        axes = zip(extents, i2h["pad"], i2h_spans, strict=True)
        self._extents = [extent + 2 * pad - span + 1 for extent, pad, span in axes]
        if min(self._extents) < 1:
            raise ValueError(
                f"{type(self).__name__}: an i2h_kernel spanning {i2h_spans} does not fit in "
                f"{tuple(extents)} padded by {i2h['pad']}"
            )
        rows = self._gates * hidden_channels
        self._add_parameters(
            self._laid_out(rows, self._in_channels, i2h["kernel"]),
            self._laid_out(rows, hidden_channels, h2h["kernel"]),
            *(i2h_weight_initializer, h2h_weight_initializer),
            *(i2h_bias_initializer, h2h_bias_initializer),
        )

    def state_info(self, batch_size: int = 0) -> list[StateInfo]:
        shape = self._laid_out(batch_size, self._hidden_channels, self._extents)
        return [{"shape": shape, "__layout__": self._conv_layout} for _ in range(self._state_count)]

    def _window(self, role: str, kernel: Sizes, dilate: Sizes) -> dict[str, tuple[int, ...]]:
        return {
            "kernel": self._per_axis(f"{role}_kernel", kernel, least=1),
            "dilate": self._per_axis(f"{role}_dilate", dilate, least=1),
        }

    def _laid_out(self, first: int, channels: int, extents: Sequence[int]) -> tuple[int, ...]:
        shape = [first, *extents]
        shape.insert(self._channel_axis, channels)
        return tuple(shape)

    def _product(self, F: Any, role: str, x: Any, weight: Any, bias: Any) -> Any:
        options = {"num_filter": self._gates * self._hidden_channels, "layout": self._conv_layout}
        return F.Convolution(
            x, weight, bias, name=self._node(role), **options, **self._windows[role]
        )

    def __repr__(self) -> str:
        sizes = f"{self._in_channels} -> {self._gates * self._hidden_channels}"
        return f"{type(self).__name__}({sizes}, {self._activation}, {self._conv_layout})"


class _ConvRNNCell(PlainStep, _ConvCell):
    def _alias(self) -> str:
        return "conv_rnn"


class _ConvLSTMCell(LSTMStep, _ConvCell):
    def _alias(self) -> str:
        return "conv_lstm"


class _ConvGRUCell(GRUStep, _ConvCell):
    def _alias(self) -> str:
        return "conv_gru"


class Conv1DRNNCell(_ConvRNNCell):
    """A plain recurrent cell over `(batch, channels, width)`."""

    _rank = 1


class Conv2DRNNCell(_ConvRNNCell):
    """A plain recurrent cell over `(batch, channels, height, width)`."""

    _rank = 2


class Conv3DRNNCell(_ConvRNNCell):
    """A plain recurrent cell over `(batch, channels, depth, height, width)`."""

    _rank = 3


class Conv1DLSTMCell(_ConvLSTMCell):
    """An LSTM cell over `(batch, channels, width)`."""

    _rank = 1


class Conv2DLSTMCell(_ConvLSTMCell):
    """An LSTM cell over `(batch, channels, height, width)`."""

    _rank = 2


class Conv3DLSTMCell(_ConvLSTMCell):
    """An LSTM cell over `(batch, channels, depth, height, width)`."""

    _rank = 3


class Conv1DGRUCell(_ConvGRUCell):
    """A GRU cell over `(batch, channels, width)`."""

    _rank = 1


class Conv2DGRUCell(_ConvGRUCell):
    """A GRU cell over `(batch, channels, height, width)`."""

    _rank = 2


class Conv3DGRUCell(_ConvGRUCell):
    """A GRU cell over `(batch, channels, depth, height, width)`."""

    _rank = 3
