"""A perceptron that also gives the gradient of its output."""

from collections.abc import Iterable, Sequence
from typing import Any

from hybrid import autograd, nd, nn


class AdjointMLP(nn.HybridBlock):
    """Sigmoid layers of `hidden` units, then a linear one of `outputs`.

    `net(x)` gives the outputs. `net(x, selector)` gives them with the gradient of
    `sum(selector * outputs)` with respect to `x`. A selector has a number for each output, and is
    one vector for the batch or a row for each sample. A loss may use either result.
    """

    def __init__(
        self, hidden: Sequence[int], outputs: int = 1, in_units: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(hidden, Iterable):
            raise TypeError(f"AdjointMLP: hidden must list each layer's units, got {hidden!r}")
        self._outputs = outputs
        with self.name_scope():
            self.layers = nn.HybridSequential(prefix="")
            for units, given in zip(hidden, (in_units, *hidden), strict=False):
                self.layers.add(nn.Dense(units, "sigmoid", in_units=given))
            self.layers.add(nn.Dense(outputs, in_units=(in_units, *hidden)[-1]))

    def hybrid_forward(self, F: Any, x: Any, selector: Any = None) -> Any:
        if selector is None:
            return self.layers(x)
        count = self._outputs
        if not isinstance(selector, nd.NDArray):
            selector = nd.array(selector, x.context, x.dtype)
        if selector.shape not in ((count,), (1, count), (len(x), count)):
            raise ValueError(
                f"AdjointMLP: the selector must have the shape ({count},) or {(len(x), count)}, "
                f"one number for each output, got {selector.shape}"
            )
        rows = F.reshape(F.cast(selector, x.dtype), (-1, count))
        seed = F.broadcast_to(rows, (len(x), count))
        y, (gradient,) = autograd.value_and_grad(self.layers, x, head_grads=seed)
        return y, gradient
