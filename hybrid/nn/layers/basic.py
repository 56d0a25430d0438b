"""Dense, Embedding, Dropout, Flatten and Identity."""

from collections.abc import Sequence
from typing import Any

from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.layers.activations import optional_activation
from hybrid.nn.parameter import Init, Parameter


class Dense(HybridBlock):
    """`activation(x @ weight.T + bias)`, with a weight of shape `(units, in_units)`.

    With `flatten`, all axes of `x` but the first count as its inputs; otherwise only the last.
    An `in_units` of 0 is inferred in the first forward pass.
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Init | None = None,
        bias_initializer: Init | None = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if units < 1:
            raise ValueError(f"Dense: units must be at least 1, got {units}")
        self._units, self._in_units, self._flatten = units, in_units, flatten
        common = {"dtype": dtype, "allow_deferred_init": True}
        with self.name_scope():
            self.weight = self.params.get(
                "weight", shape=(units, in_units), init=weight_initializer, **common
            )
            self.bias: Parameter | None = None
            if use_bias:
                self.bias = self.params.get("bias", shape=(units,), init=bias_initializer, **common)
            self.act = optional_activation(activation, 1 if flatten else -1, units)
        if self.act is not None:
            self.act.cast(dtype)

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        options = {"num_hidden": self._units, "no_bias": bias is None, "flatten": self._flatten}
        y = F.FullyConnected(x, weight, bias, name="fwd", **options)
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        sizes = f"{self.weight._size(1)} -> {self._units}"
        return f"{type(self).__name__}({sizes}, {self.act or 'linear'})"


class Embedding(HybridBlock):
    """Replaces each index by that row of a weight of shape `(input_dim, output_dim)`."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Init | None = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if sparse_grad:
            raise NotImplementedError(
                "Embedding: sparse gradients are not supported. Leave out sparse_grad: the outputs "
                "and gradients are the same, but an optimizer then updates every row"
            )
        if input_dim < 1 or output_dim < 1:
            raise ValueError(f"Embedding: sizes must be positive, got {input_dim} and {output_dim}")
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim, "dtype": dtype}
        self.weight = self.params.get(
            "weight", shape=(input_dim, output_dim), init=weight_initializer, dtype=dtype
        )

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._kwargs["dtype"] = self.weight.dtype.name

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return "{}({input_dim} -> {output_dim}, {dtype})".format(
            type(self).__name__, **self._kwargs
        )


class Dropout(HybridBlock):
    """In training, zeroes elements with probability `rate`, and scales up the others.

    One draw is shared along each of `axes`.
    """

    def __init__(self, rate: float, axes: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 <= rate <= 1:
            raise ValueError(f"Dropout: rate must be between 0 and 1, got {rate}")
        self._rate, self._axes = rate, axes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if self._rate == 0:
            return F.identity(x)
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"


class Flatten(HybridBlock):
    """Merges all axes but the first."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)

    def __repr__(self) -> str:
        return type(self).__name__


class Identity(HybridBlock):
    """Returns its input, as the shortcut in a `HybridConcurrent` does."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x
