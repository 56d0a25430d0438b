"""Convolutions and transposed convolutions over one to three spatial axes."""

from typing import Any

from hybrid.nn.layers.activations import Activation, optional_activation
from hybrid.nn.layers.spatial import Sizes, SpatialLayer
from hybrid.nn.parameter import Init, Parameter


class Filters(SpatialLayer):
    """The options, weight shapes and description that all convolution layers share."""

    act: Activation | None

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes,
        padding: Sizes,
        dilation: Sizes,
        groups: int,
        layout: str | None,
        use_bias: bool,
        in_channels: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if channels < 1 or groups < 1 or channels % groups or in_channels % groups:
            raise ValueError(
                f"{type(self).__name__}: channels={channels} must be positive, and it and "
                f"in_channels={in_channels} must be multiples of groups={groups}"
            )
        self._channels, self._in_channels = channels, in_channels
        self._kwargs: dict[str, Any] = {
            "kernel": self._per_axis("kernel_size", kernel_size, least=1),
            "stride": self._per_axis("strides", strides, least=1),
            "dilate": self._per_axis("dilation", dilation, least=1),
            "pad": self._per_axis("padding", padding, least=0),
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": self._checked_layout(layout),
        }

    def __repr__(self) -> str:
        options = self._kwargs
        parts = [
            f"{self._known_in_channels()} -> {self._channels}",
            f"kernel_size={options['kernel']}",
            f"stride={options['stride']}",
            any(options["pad"]) and f"padding={options['pad']}",
            max(options["dilate"]) > 1 and f"dilation={options['dilate']}",
            any(options.get("adj", ())) and f"output_padding={options['adj']}",
            options["num_group"] > 1 and f"groups={options['num_group']}",
            options["no_bias"] and "bias=False",
            self.act is not None and repr(self.act),
        ]
        return f"{type(self).__name__}({', '.join(part for part in parts if part)})"

    def _parameter(self, name: str, shape: tuple[int, ...], init: Init | None) -> Parameter:
        return self.params.get(name, shape=shape, init=init, allow_deferred_init=True)

    def _laid_out(self, whole: int, grouped: int) -> tuple[int, ...]:
        shape = [whole, *self._kwargs["kernel"]]
        shape.insert(self._kwargs["layout"].index("C"), grouped // self._kwargs["num_group"])
        return tuple(shape)

    def _grouped_size(self, weight: Parameter) -> int | None:
        per_group = weight._size(self._kwargs["layout"].index("C"))
        return per_group and per_group * self._kwargs["num_group"]

    def _known_in_channels(self) -> int | None:
        raise NotImplementedError


class _Conv(Filters):
    """The layout defaults to channels first. An `in_channels` of 0 is inferred."""

    _op_name = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Init | None = None,
        bias_initializer: Init | None = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        window = (kernel_size, strides, padding, dilation, groups, layout)
        super().__init__(channels, *window, use_bias, in_channels, **kwargs)
        with self.name_scope():
            self.weight = self._parameter("weight", self._weight_shape(), weight_initializer)
            self.bias = self._parameter("bias", (channels,), bias_initializer) if use_bias else None
            self.act = optional_activation(activation)

    def _alias(self) -> str:
        return "conv"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = getattr(F, self._op_name)(x, weight, bias, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)

    def _weight_shape(self) -> tuple[int, ...]:
        return self._laid_out(self._channels, self._in_channels)

    def _known_in_channels(self) -> int | None:
        return self._grouped_size(self.weight)


class _ConvTranspose(_Conv):
    """`output_padding` is added at the far end of each spatial axis of the result."""

    _op_name = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Init | None = None,
        bias_initializer: Init | None = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        window = (kernel_size, strides, padding, dilation, groups, layout)
        weights = (use_bias, weight_initializer, bias_initializer, in_channels)
        super().__init__(channels, *window, activation, *weights, **kwargs)
        self._kwargs["adj"] = self._per_axis("output_padding", output_padding, least=0)

    def _weight_shape(self) -> tuple[int, ...]:
        return self._laid_out(self._in_channels, self._channels)

    def _known_in_channels(self) -> int | None:
        return self.weight._size(0)


class Conv1D(_Conv):
    """Convolves `(batch, channels, width)`."""

    _rank = 1


class Conv2D(_Conv):
    """Convolves `(batch, channels, height, width)`."""

    _rank = 2


class Conv3D(_Conv):
    """Convolves `(batch, channels, depth, height, width)`."""

    _rank = 3


class Conv1DTranspose(_ConvTranspose):
    """The transpose of `Conv1D`, which enlarges its input by `strides`."""

    _rank = 1


class Conv2DTranspose(_ConvTranspose):
    """The transpose of `Conv2D`, which enlarges its input by `strides`."""

    _rank = 2


class Conv3DTranspose(_ConvTranspose):
    """The transpose of `Conv3D`, which enlarges its input by `strides`."""

    _rank = 3
