"""Convolutions that learn where to sample their input."""

import math
from typing import Any, ClassVar

from hybrid.nn.choices import one_of
from hybrid.nn.layers.activations import optional_activation
from hybrid.nn.layers.convolution import Filters
from hybrid.nn.layers.spatial import Sizes
from hybrid.nn.parameter import Init, Parameter
from hybrid.nn.parameter_dict import ParameterDict


class _Deformable(Filters):
    """An ordinary convolution of the input gives the offset of each tap of a second one.

    The channels form `num_deformable_group` groups, each with offsets of its own.
    """

    _rank = 2
    _op_name: ClassVar[str]
    _maps_per_tap: ClassVar[int]

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes = (1, 1),
        strides: Sizes = (1, 1),
        padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Init | None = None,
        bias_initializer: Init | None = "zeros",
        offset_weight_initializer: Init | None = "zeros",
        offset_bias_initializer: Init | None = "zeros",
        offset_use_bias: bool = True,
        op_name: str | None = None,
        adj: None = None,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        window = (kernel_size, strides, padding, dilation, groups, one_of("layout", layout, "NCHW"))
        super().__init__(channels, *window, use_bias, in_channels, prefix=prefix, params=params)
        one_of("op_name", op_name or self._op_name, self._op_name)
        if adj is not None:
            raise ValueError(f"{type(self).__name__} has no transposed form, so adj must be None")
        self._taps = num_deformable_group * math.prod(self._kwargs["kernel"])
        maps = self._taps * self._maps_per_tap
        self._kwargs_offset = self._kwargs | {"num_filter": maps, "no_bias": not offset_use_bias}
        self._kwargs["num_deformable_group"] = num_deformable_group

        def pair(
            name: str, size: int, weight: Init | None, bias: Init | None, biased: bool
        ) -> tuple[Parameter, Parameter | None]:
            return (
                self._parameter(f"{name}_weight", self._laid_out(size, in_channels), weight),
                self._parameter(f"{name}_bias", (size,), bias) if biased else None,
            )

        with self.name_scope():
            self.offset_weight, self.offset_bias = pair(
                "offset", maps, offset_weight_initializer, offset_bias_initializer, offset_use_bias
            )
            self.deformable_conv_weight, self.deformable_conv_bias = pair(
                "deformable_conv", channels, weight_initializer, bias_initializer, use_bias
            )
            self.act = optional_activation(activation)

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        maps = F.Convolution(x, offset_weight, offset_bias, **self._kwargs_offset)
        inputs = (x, *self._sampling(F, maps), deformable_conv_weight, deformable_conv_bias)
        y = getattr(F.contrib, self._op_name)(*inputs, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)

    def _sampling(self, F: Any, maps: Any) -> list[Any]:
        return [maps]

    def _known_in_channels(self) -> int | None:
        return self._grouped_size(self.deformable_conv_weight)


class DeformableConvolution(_Deformable):
    """A 2-D convolution whose taps move by learned offsets."""

    _op_name, _maps_per_tap = "DeformableConvolution", 2

    def _alias(self) -> str:
        return "deformable_conv"


class ModulatedDeformableConvolution(_Deformable):
    """A deformable convolution that also learns a factor between 0 and 2 for each tap."""

    _op_name, _maps_per_tap = "ModulatedDeformableConvolution", 3

    def _alias(self) -> str:
        return "modulated_deformable_conv"

    def _sampling(self, F: Any, maps: Any) -> list[Any]:
        offsets = F.slice_axis(maps, axis=1, begin=0, end=2 * self._taps)
        logits = F.slice_axis(maps, axis=1, begin=2 * self._taps, end=None)
        return [offsets, F.sigmoid(logits) * 2]
