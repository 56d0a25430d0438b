"""Pooling over one to three spatial axes.

`strides` defaults to `pool_size`, and `ceil_mode` keeps windows that reach past the end. The order
of `layout` and `ceil_mode` differs between these classes exactly as it does in MXNet.
`padding` is in numbers, or is named as for a convolution.
"""

from typing import Any, ClassVar

from hybrid.nn.layers.spatial import Padding, Sizes, SpatialLayer


class _Pooling(SpatialLayer):
    _pool_type: ClassVar[str]

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Padding = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        kernel = self._per_axis("pool_size", pool_size, least=1)
        if_even = "To keep the windows that reach past the end, use ceil_mode=True"
        if ceil_mode and isinstance(padding, str) and padding == "same":
            raise ValueError(f"{type(self).__name__}: padding='same' cannot have ceil_mode=True")
        self._kwargs: dict[str, Any] = {
            "kernel": kernel,
            "stride": self._per_axis("strides", pool_size if strides is None else strides, least=1),
            "pad": self._padding("padding", padding, kernel, if_even),
            "global_pool": False,
            "pool_type": self._pool_type,
            "layout": self._checked_layout(layout),
            "pooling_convention": "full" if ceil_mode else "valid",
        }

    def _alias(self) -> str:
        return "pool"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        options = self._kwargs
        return (
            f"{type(self).__name__}(size={options['kernel']}, stride={options['stride']}, "
            f"padding={options['pad']}, ceil_mode={options['pooling_convention'] == 'full'}, "
            f"global_pool={options['global_pool']}, pool_type={options['pool_type']}, "
            f"layout={options['layout']})"
        )


class MaxPool1D(_Pooling):
    """The maximum of each window of `(batch, channels, width)`."""

    _rank, _pool_type = 1, "max"


class MaxPool2D(_Pooling):
    """The maximum of each window of `(batch, channels, height, width)`."""

    _rank, _pool_type = 2, "max"


class MaxPool3D(_Pooling):
    """The maximum of each window of `(batch, channels, depth, height, width)`."""

    _rank, _pool_type = 3, "max"

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode, **kwargs)


class SumPool1D(_Pooling):
    """The sum of each window of `(batch, channels, width)`."""

    _rank, _pool_type = 1, "sum"


class SumPool2D(_Pooling):
    """The sum of each window of `(batch, channels, height, width)`."""

    _rank, _pool_type = 2, "sum"


class SumPool3D(_Pooling):
    """The sum of each window of `(batch, channels, depth, height, width)`."""

    _rank, _pool_type = 3, "sum"


class _AvgPooling(_Pooling):
    """`count_include_pad` says whether the padding counts in a window's size."""

    _pool_type = "avg"

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode, **kwargs)
        self._kwargs["count_include_pad"] = count_include_pad


class AvgPool1D(_AvgPooling):
    """The mean of each window of `(batch, channels, width)`."""

    _rank = 1

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Padding = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            pool_size, strides, padding, ceil_mode, layout, count_include_pad, **kwargs
        )


class AvgPool2D(_AvgPooling):
    """The mean of each window of `(batch, channels, height, width)`."""

    _rank = 2


class AvgPool3D(_AvgPooling):
    """The mean of each window of `(batch, channels, depth, height, width)`."""

    _rank = 3


class _GlobalPooling(_Pooling):
    """One window covers everything, and each spatial axis is left with size 1."""

    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(1, None, 0, layout, True, **kwargs)
        self._kwargs["global_pool"] = True


class GlobalMaxPool1D(_GlobalPooling):
    """The maximum over the width."""

    _rank, _pool_type = 1, "max"


class GlobalMaxPool2D(_GlobalPooling):
    """The maximum over height and width."""

    _rank, _pool_type = 2, "max"


class GlobalMaxPool3D(_GlobalPooling):
    """The maximum over depth, height and width."""

    _rank, _pool_type = 3, "max"


class GlobalAvgPool1D(_GlobalPooling):
    """The mean over the width."""

    _rank, _pool_type = 1, "avg"


class GlobalAvgPool2D(_GlobalPooling):
    """The mean over height and width."""

    _rank, _pool_type = 2, "avg"


class GlobalAvgPool3D(_GlobalPooling):
    """The mean over depth, height and width."""

    _rank, _pool_type = 3, "avg"
