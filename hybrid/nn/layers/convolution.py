"""Convolutions and transposed convolutions over one to three spatial axes."""

from typing import Any

from hybrid.nn.layers.activations import Activation, optional_activation
from hybrid.nn.layers.spatial import Padding, Sizes, SpatialLayer
from hybrid.nn.parameter import Init, Parameter
from hybrid.ops.windows import spans


class Filters(SpatialLayer):
    """The options, weight shapes and description that all convolution layers share."""

    act: Activation | None
    _if_even: str | None = "Give the padding in numbers"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes,
        padding: Padding,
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
        kernel = self._per_axis("kernel_size", kernel_size, least=1)
        dilate = self._per_axis("dilation", dilation, least=1)
        self._spans = spans(kernel, dilate)
        self._is_same = isinstance(padding, str) and padding == "same"
        self._kwargs: dict[str, Any] = {
            "kernel": kernel,
            "stride": self._per_axis("strides", strides, least=1),
            "dilate": dilate,
            "pad": self._padding("padding", padding, self._spans, self._if_even),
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
            "padding=same"
            if self._is_same
            else any(options["pad"]) and f"padding={options['pad']}",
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
    """The layout defaults to channels first. An `in_channels` of 0 is inferred.

    `padding` is in numbers, or "valid" for none, "full" for the kernel's span less 1, or "same",
    which takes a size `n` to `ceil(n / stride)`.
    """

    _op_name, _if_even = "Convolution", None

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Padding = 0,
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
            axis = self._kwargs["layout"].index("C")
            self.act = optional_activation(activation, axis, channels)

    def _alias(self) -> str:
        return "conv"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = getattr(F, self._op_name)(
            self._extended(F, x), weight, bias, name="fwd", **self._kwargs
        )
        return y if self.act is None else self.act(y)

    def _extended(self, F: Any, x: Any) -> Any:
        """The operator pads both ends alike, and "same" with an even span needs one more zero."""
        if not self._is_same or all(span % 2 for span in self._spans):
            return x
        after = [0, *(1 - span % 2 for span in self._spans)]
        after.insert(self._kwargs["layout"].index("C"), 0)
        return F.pad(x, mode="constant", pad_width=[n for width in after for n in (0, width)])

    def _weight_shape(self) -> tuple[int, ...]:
        return self._laid_out(self._channels, self._in_channels)

    def _known_in_channels(self) -> int | None:
        return self._grouped_size(self.weight)


class _ConvTranspose(_Conv):
    """`output_padding` is added at the far end of each spatial axis of the result.

    A named `padding` gives the transpose of the convolution that has it. So "valid" enlarges,
    "full" shrinks, and "same" takes a size `n` to `n * stride`.
    """

    _op_name = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Padding = 0,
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
        if self._is_same:
            self._kwargs["adj"] = self._same_output_padding()

    def _same_output_padding(self) -> tuple[int, ...]:
        name, strides = type(self).__name__, self._kwargs["stride"]
        if any(self._kwargs["adj"]):
            raise ValueError(f"{name}: padding='same' sets the size, so output_padding must be 0")
        extra = tuple(step - 2 + span % 2 for step, span in zip(strides, self._spans, strict=True))
        if min(extra) < 0:
            raise ValueError(
                f"{name}: padding='same' needs an odd kernel where the stride is 1, since an even "
                f"one has no centre. This one spans {self._spans}, with strides {strides}"
            )
        return extra

    def _extended(self, F: Any, x: Any) -> Any:
        return x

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
