"""Layers that normalize, then scale by `gamma` and shift by `beta`.

`scale` and `center` say whether those two are learned. An `in_channels` of 0 is inferred.
"""

import warnings
from typing import Any

from hybrid.core.dtypes import FLOAT32, HALVES, as_dtype
from hybrid.core.errors import user_line
from hybrid.core.replicas import count_replicas
from hybrid.core.state import state
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.parameter import Init, Parameter
from hybrid.nn.parameter_dict import ParameterDict


class _Normalization(HybridBlock):
    _kwargs: dict[str, Any]
    gamma: Parameter
    beta: Parameter

    def _vector(
        self, name: str, size: int, init: Init | None, learned: bool, **options: Any
    ) -> Parameter:
        grad_req = "write" if learned else "null"
        return self.params.get(
            name, grad_req=grad_req, shape=(size,), init=init, allow_deferred_init=True, **options
        )

    def __repr__(self) -> str:
        shown = dict(self._kwargs)
        if "num_groups" not in shown:
            shown["in_channels"] = self.gamma._size(0)
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in shown.items())})"


class BatchNorm(_Normalization):
    """Normalizes each channel over the batch in training, and by running statistics otherwise.

    Each training pass keeps `momentum` of the running statistics. With `use_global_stats`,
    training uses them too, and leaves them unchanged.
    """

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Init | None = "zeros",
        gamma_initializer: Init | None = "ones",
        running_mean_initializer: Init | None = "zeros",
        running_variance_initializer: Init | None = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "axis": axis,
            "eps": epsilon,
            "momentum": momentum,
            "fix_gamma": not scale,
            "use_global_stats": use_global_stats,
        }
        self.in_channels = in_channels

        def vector(name: str, init: Init | None, learned: bool) -> Parameter:
            return self._vector(name, in_channels, init, learned, differentiable=learned)

        self.gamma = vector("gamma", gamma_initializer, scale)
        self.beta = vector("beta", beta_initializer, center)
        self.running_mean = vector("running_mean", running_mean_initializer, False)
        self.running_var = vector("running_var", running_variance_initializer, False)

    def cast(self, dtype: Any) -> None:
        """Among 16-bit layers its parameters stay float32, as statistics need the range."""
        super().cast(FLOAT32 if as_dtype(dtype) in HALVES else dtype)

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return F.BatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class BatchNormReLU(BatchNorm):
    """BatchNorm and then a ReLU. The compiler fuses the two layers just as well."""

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        inputs = (x, gamma, beta, running_mean, running_var)
        return F.contrib.BatchNormWithReLU(*inputs, name="fwd", **self._kwargs)


class SyncBatchNorm(BatchNorm):
    """BatchNorm with the statistics of a whole batch, whose shards are on several devices.

    By default those are all the threads of `parallel_apply`, on all ranks. `num_devices` can also
    be the number of threads, which keeps ranks apart, or 1, which shares nothing.
    """

    def __init__(
        self,
        in_channels: int = 0,
        num_devices: int | None = None,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Init | None = "zeros",
        gamma_initializer: Init | None = "ones",
        running_mean_initializer: Init | None = "zeros",
        running_variance_initializer: Init | None = "ones",
        **kwargs: Any,
    ) -> None:
        options = (momentum, epsilon, center, scale, use_global_stats)
        affine = (beta_initializer, gamma_initializer)
        running = (running_mean_initializer, running_variance_initializer)
        super().__init__(1, *options, *affine, *running, in_channels, **kwargs)
        del self._kwargs["axis"]
        self._kwargs |= {"ndev": num_devices or 1, "key": self.prefix}
        self._shares_with_all = not num_devices

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        inputs = (x, gamma, beta, running_mean, running_var)
        options = self._kwargs
        if self._shares_with_all and state.training and not options["use_global_stats"]:
            options = options | {"ndev": count_replicas()}
            if state.shard is None and len(self.gamma._arrays) > 1:
                warnings.warn(
                    "SyncBatchNorm is called on one of its devices at a time, so they share no "
                    f"statistics. Run the shards by mx.parallel.parallel_apply (at {user_line()})",
                    stacklevel=1,
                )
        return F.contrib.SyncBatchNorm(*inputs, name="fwd", **options)


class LayerNorm(_Normalization):
    """Normalizes along `axis`."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Init | None = "zeros",
        gamma_initializer: Init | None = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon = axis, epsilon
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma, beta, axis=self._axis, eps=self._epsilon)


class InstanceNorm(_Normalization):
    """Normalizes each channel of each sample. The channels lie along `axis`."""

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Init | None = "zeros",
        gamma_initializer: Init | None = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon = axis, epsilon
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        def swap_channels(y: Any) -> Any:
            return y if self._axis == 1 else F.swapaxes(y, 1, self._axis)

        y = F.InstanceNorm(swap_channels(x), gamma, beta, eps=self._epsilon, name="fwd")
        return swap_channels(y)


class GroupNorm(_Normalization):
    """Normalizes each group of channels of each sample. It has one `gamma` and `beta` a group."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Init | None = "zeros",
        gamma_initializer: Init | None = "ones",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._kwargs = {"eps": epsilon, "num_groups": num_groups, "center": center, "scale": scale}
        self._num_groups, self._epsilon = num_groups, epsilon
        self.gamma = self._vector("gamma", num_groups, gamma_initializer, scale)
        self.beta = self._vector("beta", num_groups, beta_initializer, center)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(data, gamma, beta, num_groups=self._num_groups, eps=self._epsilon)
