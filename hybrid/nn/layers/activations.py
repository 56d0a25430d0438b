"""Activation functions as layers."""

from typing import Any

from hybrid.nn import initializer
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.parameter import Init

_QUARTER = initializer.Constant(0.25)


class Activation(HybridBlock):
    """One of "relu", "sigmoid", "tanh", "softrelu" and "softsign"."""

    def __init__(self, activation: str, **kwargs: Any) -> None:
        if not isinstance(activation, str):
            raise TypeError(f"activation must be a name such as 'relu', got {activation!r}")
        self._act_type = activation  # First, since the block is named after it.
        super().__init__(**kwargs)

    def _alias(self) -> str:
        return self._act_type

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(x, act_type=self._act_type, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._act_type})"


def optional_activation(activation: str | None) -> Activation | None:
    """The child of a layer that takes `activation=`."""
    return None if activation is None else Activation(activation, prefix=f"{activation}_")


class LeakyReLU(HybridBlock):
    """`x` where it is positive, and `alpha * x` elsewhere."""

    def __init__(self, alpha: float, **kwargs: Any) -> None:
        if alpha < 0:
            raise ValueError(f"LeakyReLU: alpha must not be negative, got {alpha}")
        super().__init__(**kwargs)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="leaky", slope=self._alpha, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._alpha})"


class PReLU(HybridBlock):
    """A leaky ReLU that learns its slope: one in all, or one for each of `in_channels`."""

    def __init__(
        self, alpha_initializer: Init | None = _QUARTER, in_channels: int = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.alpha = self.params.get(
            "alpha", shape=(in_channels,), init=alpha_initializer, allow_deferred_init=True
        )

    def hybrid_forward(self, F: Any, x: Any, alpha: Any) -> Any:
        return F.LeakyReLU(x, gamma=alpha, act_type="prelu", name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(in_channels={self.alpha._size(0)})"


class ELU(HybridBlock):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="elu", slope=self._alpha)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._alpha})"


class SELU(HybridBlock):
    """The ELU, scaled so that it keeps a mean of 0 and a variance of 1."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="selu", name="fwd")

    def __repr__(self) -> str:
        return type(self).__name__


class GELU(HybridBlock):
    """`x` times the standard normal distribution function of `x`."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="gelu", name="fwd")

    def __repr__(self) -> str:
        return type(self).__name__


class Swish(HybridBlock):
    """`x * sigmoid(beta * x)`."""

    def __init__(self, beta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._beta = beta

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x * F.sigmoid(self._beta * x, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._beta})"
