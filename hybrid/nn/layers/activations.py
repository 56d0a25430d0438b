"""Activation functions as layers."""

import re
from typing import Any

from hybrid.core.errors import OperandError
from hybrid.nn import initializer
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.parameter import Init

_QUARTER = initializer.Constant(0.25)
# The operator and arguments for each name. They are MXNet's, so that it can run an export.
_ELEMENTWISE: dict[str, tuple[str, dict[str, Any]]] = {
    "abs": ("abs", {}),
    "elu": ("LeakyReLU", {"act_type": "elu", "slope": 1.0}),
    "gelu": ("LeakyReLU", {"act_type": "gelu"}),
    "linear": ("identity", {}),
    "selu": ("LeakyReLU", {"act_type": "selu"}),
    "softplus": ("Activation", {"act_type": "softrelu"}),
    **{
        name: ("Activation", {"act_type": name})
        for name in ("relu", "sigmoid", "softrelu", "softsign", "tanh")
    },
}


def _pieces(name: str) -> int:
    """How many channels the named activation makes into one. It refuses an unknown name."""
    if match := re.fullmatch(r"maxout(?: ?([1-9][0-9]{0,5}))?", name):
        return int(match[1] or 2)
    if name not in _ELEMENTWISE and name != "prelu":
        known = ", ".join(sorted([*_ELEMENTWISE, "maxout", "prelu"]))
        raise OperandError(f"unknown activation {name!r}. The known ones are {known}")
    return 1


def check_elementwise(name: str) -> None:
    """For a user of activations that has no place for a parameter, or for fewer channels."""
    if name not in _ELEMENTWISE:
        _pieces(name)
        raise OperandError(
            f"the activation {name!r} needs a layer of its own, such as nn.Activation({name!r})"
        )


def activate(F: Any, x: Any, activation: str, **kwargs: Any) -> Any:
    """The named function of each element."""
    check_elementwise(activation)
    operator, options = _ELEMENTWISE[activation]
    return getattr(F, operator)(x, **options, **kwargs)


class Activation(HybridBlock):
    """One of abs, elu, gelu, linear, maxout, prelu, relu, selu, sigmoid, softplus, softsign, tanh.

    "softrelu" is "softplus". Along `axis`, "prelu" learns a slope for each of `in_channels`, which
    is inferred if 0, and "maxout" keeps the larger of each two channels, or "maxout 3" of three.
    """

    def __init__(self, activation: str, axis: int = 1, in_channels: int = 0, **kwargs: Any) -> None:
        if not isinstance(activation, str):
            raise TypeError(f"activation must be a name such as 'relu', got {activation!r}")
        self._act_type = activation  # First, since the block is named after it.
        self._pieces, self._axis = _pieces(activation), axis
        if in_channels % self._pieces:
            raise ValueError(
                f"{activation!r} needs a multiple of {self._pieces} channels, got {in_channels}"
            )
        super().__init__(**kwargs)
        if activation == "prelu":
            self.alpha = self.params.get(
                "alpha", shape=(in_channels,), init=_QUARTER, allow_deferred_init=True
            )

    def _alias(self) -> str:
        return self._act_type.replace(" ", "")

    def hybrid_forward(self, F: Any, x: Any, alpha: Any = None) -> Any:
        def swap_channels(y: Any) -> Any:
            return y if self._axis == 1 else F.swapaxes(y, 1, self._axis)

        if alpha is not None:
            return swap_channels(F.LeakyReLU(swap_channels(x), alpha, act_type="prelu", name="fwd"))
        if self._act_type.startswith("maxout"):
            return F.maxout(x, pieces=self._pieces, axis=self._axis, name="fwd")
        return activate(F, x, self._act_type, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._act_type})"


def optional_activation(
    activation: str | None, axis: int = 1, channels: int = 0
) -> Activation | None:
    """The child of a layer that takes `activation=`, and has its `channels` along `axis`."""
    if activation is None:
        return None
    return Activation(activation, axis, channels, prefix=f"{activation}_".replace(" ", ""))


class Maxout(HybridBlock):
    """The largest of each run of `pieces` channels along `axis`."""

    def __init__(self, pieces: int = 2, axis: int = 1, **kwargs: Any) -> None:
        if pieces < 1:
            raise ValueError(f"Maxout: pieces must be at least 1, got {pieces}")
        super().__init__(**kwargs)
        self._pieces, self._axis = pieces, axis

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.maxout(x, pieces=self._pieces, axis=self._axis, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._pieces}, axis={self._axis})"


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
