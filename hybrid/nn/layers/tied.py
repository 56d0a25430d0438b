"""A layer over the weight of another."""

from typing import Any

from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.layers.activations import optional_activation
from hybrid.nn.layers.basic import Dense
from hybrid.nn.parameter import Init, Parameter


class TransposedDense(HybridBlock):
    """`activation(x @ weight + bias)`, with the weight of the Dense layer `tied`.

    It maps `tied`'s outputs back to the size of its inputs, along the last axis, as an adjoint
    network or a tied decoder does. Without a bias it is the adjoint of `tied`'s product.
    """

    def __init__(
        self,
        tied: Dense,
        activation: str | None = None,
        use_bias: bool = False,
        bias_initializer: Init | None = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(tied, Dense):
            raise TypeError(f"TransposedDense is tied to a Dense layer, got {type(tied).__name__}")
        self.weight = weight = tied.weight
        weight._users = (*(weight._users or [weight.name]), f"{self.params.prefix}weight")
        self.params._hold(weight._users[-1], weight)
        with self.name_scope():
            self.bias: Parameter | None = None
            if use_bias:
                options = {"dtype": weight.dtype, "allow_deferred_init": True}
                shape = (weight._size(1) or 0,)
                self.bias = self.params.get("bias", shape=shape, init=bias_initializer, **options)
            self.act = optional_activation(activation)

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        turned = F.transpose(weight)
        options = {"num_hidden": self.weight._size(1) or 0, "no_bias": bias is None}
        y = F.FullyConnected(x, turned, bias, flatten=False, name="fwd", **options)
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        sizes = f"{self.weight._size(0)} -> {self.weight._size(1)}"
        return f"{type(self).__name__}({sizes}, {self.act or 'linear'})"
