"""Layers that enlarge feature maps, or pool them at every offset and weave the results back."""

from typing import Any

from hybrid.nn.choices import one_of
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.layers.spatial import Sizes, SpatialLayer


class _UpSampling(SpatialLayer):
    def __init__(self, factor: Sizes = 2, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._kwargs: dict[str, Any] = {
            "factor": self._per_axis("factor", factor, least=1),
            "layout": self._checked_layout(layout),
        }

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.upsample(x, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return _described(self, self._kwargs)


class _Unpool(SpatialLayer):
    def __init__(self, pool_size: Sizes = 2, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._kwargs: dict[str, Any] = {
            "pool_size": self._per_axis("pool_size", pool_size, least=1),
            "layout": self._checked_layout(layout),
        }

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.unpool(x, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return _described(self, self._kwargs)


class _FragmentPool(SpatialLayer):
    """`strides` defaults to `pool_size`. `pool_type` is "max", "avg" or "sum"."""

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        pool_type: str = "max",
        layout: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs: dict[str, Any] = {
            "pool_size": self._per_axis("pool_size", pool_size, least=1),
            "strides": self._per_axis("strides", pool_size if strides is None else strides, 1),
            "pool_type": one_of("pool_type", pool_type, "max", "avg", "sum"),
            "layout": self._checked_layout(layout),
        }

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.fragment_pool(x, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return _described(self, self._kwargs)


def _described(layer: HybridBlock, options: dict[str, Any]) -> str:
    return f"{type(layer).__name__}({', '.join(f'{k}={v}' for k, v in options.items())})"


class UpSampling1D(_UpSampling):
    """Repeats each element `factor` times along the width."""

    _rank = 1


class UpSampling2D(_UpSampling):
    """Repeats each element `factor` times along height and width."""

    _rank = 2


class UpSampling3D(_UpSampling):
    """Repeats each element `factor` times along depth, height and width."""

    _rank = 3


class Unpool1D(_Unpool):
    """Spreads the elements among zeros: a width `s` becomes `s*p + p - 1`."""

    _rank = 1


class Unpool2D(_Unpool):
    """Spreads the pixels among zeros: each size `s` becomes `s*p + p - 1`."""

    _rank = 2


class Unpool3D(_Unpool):
    """Spreads the voxels among zeros: each size `s` becomes `s*p + p - 1`."""

    _rank = 3


class FragmentPool1D(_FragmentPool):
    """Pools a signal at every offset, and stacks the fragments on the batch axis."""

    _rank = 1


class FragmentPool2D(_FragmentPool):
    """Pools an image at every offset, and stacks the fragments on the batch axis."""

    _rank = 2


class FragmentPool3D(_FragmentPool):
    """Pools a volume at every offset, and stacks the fragments on the batch axis."""

    _rank = 3


class FragmentsToDense(HybridBlock):
    """Weaves fragments back into one map. Give the strides of each fragment pooling, in order."""

    def __init__(
        self, strides: Sizes, *later: Sizes, layout: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._strides, self._layout = (strides, *later), layout

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.fragments_to_dense(x, *self._strides, layout=self._layout, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self._strides))})"
