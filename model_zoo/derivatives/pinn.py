"""A physics-inspired model of a device, and its loss."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from hybrid import autograd, nn


class PiNN(nn.HybridBlock):
    """The product of a sigmoid branch and a tanh branch, which is 0 wherever the tanh input is.

    `net(sigmoid_input, tanh_input)` takes two arrays of (batch, features). The lists give the
    units of each branch's layers, and both end with the number of outputs. The tanh branch has no
    biases, and each of its products also feeds the sigmoid layer of the same depth.
    """

    def __init__(self, sigmoid_units: Sequence[int], tanh_units: Sequence[int], **kwargs: Any):
        super().__init__(**kwargs)
        sigmoid_units = _listed("PiNN: sigmoid_units", sigmoid_units, "each layer's units")
        tanh_units = _listed("PiNN: tanh_units", tanh_units, "each layer's units")
        given = f"got {sigmoid_units=} and {tanh_units=}"
        if not sigmoid_units or len(sigmoid_units) != len(tanh_units):
            raise ValueError(f"PiNN: the branches must have the same depth, of at least 1; {given}")
        if sigmoid_units[-1] != tanh_units[-1]:
            raise ValueError(f"PiNN: both branches must end with the number of outputs; {given}")
        with self.name_scope():
            self.sigmoid = _layers("sigmoid_", sigmoid_units, use_bias=True)
            self.tanh = _layers("tanh_", tanh_units, use_bias=False)
            self.links = _layers("link_", sigmoid_units, use_bias=False)

    def hybrid_forward(self, F: Any, sigmoid_input: Any, tanh_input: Any) -> Any:
        s, t = sigmoid_input, tanh_input
        for sigmoid, tanh, link in zip(self.sigmoid, self.tanh, self.links, strict=True):
            t = tanh(t)
            s, t = F.sigmoid(F.elemwise_add(sigmoid(s), link(t))), F.tanh(t)
        return s * t

    def derivatives(self, sigmoid_input: Any, tanh_input: Any, selector: Any = None) -> Any:
        """The outputs, and the gradients of `sum(selector * outputs)` with respect to both inputs.

        `selector` has the shape of the outputs, and is all ones by default.
        """
        y, gradients = autograd.value_and_grad(self, sigmoid_input, tanh_input, head_grads=selector)
        return y, *gradients


def _listed(name: str, given: Iterable[int], what: str) -> list[int]:
    if not isinstance(given, Iterable):
        raise TypeError(f"{name} must list {what}, got {given!r}")
    return list(given)


def _layers(prefix: str, units: Sequence[int], use_bias: bool) -> nn.HybridSequential:
    layers = nn.HybridSequential(prefix=prefix)
    with layers.name_scope():
        layers.add(*(nn.Dense(n, use_bias=use_bias) for n in units))
    return layers


class PiNNLoss(nn.HybridBlock):
    """A PiNN with its loss, one number for each sample, so that a step is one plan each way.

    It is called with the two inputs and any of three targets, whose terms are added: `values`,
    and the derivatives `d_sigmoid` and `d_tanh` of the outputs' sum with respect to each input.

    Each error is multiplied by `largest / |target|`, but at most by `max_scale`, where `largest`
    is that of its column in the batch. The `norm`, "l1" or "l2", then takes its size or its square.

    `rising_sigmoid` and `rising_tanh` list columns of the inputs. Where such an input is positive,
    a negative derivative of any output along it costs `penalty` times its size.
    """

    def __init__(
        self,
        net: PiNN,
        norm: str = "l2",
        max_scale: float = 1.0,
        rising_sigmoid: Sequence[int] | None = None,
        rising_tanh: Sequence[int] | None = None,
        penalty: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if norm not in ("l1", "l2"):
            raise ValueError(f"PiNNLoss: norm must be 'l1' or 'l2', got {norm!r}")
        if not 1 <= max_scale < math.inf:
            raise ValueError(f"PiNNLoss: max_scale must be finite and at least 1, got {max_scale}")
        if not 0 <= penalty < math.inf:
            raise ValueError(f"PiNNLoss: penalty must be finite and not negative, got {penalty}")
        self.net = net
        self._norm, self._max_scale, self._penalty = norm, max_scale, penalty
        rising = {"rising_sigmoid": rising_sigmoid, "rising_tanh": rising_tanh}
        self._rising = {
            name: () if given is None else tuple(_listed(f"PiNNLoss: {name}", given, "columns"))
            for name, given in rising.items()
        }

    def hybrid_forward(
        self,
        F: Any,
        sigmoid_input: Any,
        tanh_input: Any,
        values: Any = None,
        d_sigmoid: Any = None,
        d_tanh: Any = None,
    ) -> Any:
        inputs = F.flatten(sigmoid_input), F.flatten(tanh_input)
        targets = {"values": values, "d_sigmoid": d_sigmoid, "d_tanh": d_tanh}
        if all(target is None for target in targets.values()):
            raise ValueError("PiNNLoss needs a target: values, d_sigmoid or d_tanh")
        is_penalized = any(self._rising.values())
        if d_sigmoid is None and d_tanh is None and not is_penalized:
            return self._distance(F, "values", self.net(*inputs), values)
        y, *slopes = self.net.derivatives(*inputs)
        terms = [
            self._distance(F, name, found, target)
            for found, (name, target) in zip((y, *slopes), targets.items(), strict=True)
            if target is not None
        ]
        for own in self._slopes_of_each(F, inputs, y, slopes) if is_penalized else ():
            for x, slope, name in zip(inputs, own, self._rising, strict=True):
                terms += self._falls(F, name, x, slope)
        return F.add_n(*terms)

    def _distance(self, F: Any, name: str, found: Any, target: Any) -> Any:
        if target.shape != found.shape and (*target.shape, 1) != found.shape:
            raise ValueError(f"PiNNLoss: {name} needs the shape {found.shape}, got {target.shape}")
        target = F.reshape_like(target, found)
        error = found - target
        if self._max_scale > 1 and target.size:
            size = F.abs(F.stop_gradient(target))
            largest = F.max(size, axis=0, keepdims=True)
            # A column of zeros has no scale, and 0 / 0 is never chosen.
            scale = F.where(size < largest, largest / size, F.ones_like(size))
            error = error * F.minimum(scale, self._max_scale)
        return F.mean(F.abs(error) if self._norm == "l1" else F.square(error), axis=0, exclude=True)

    def _slopes_of_each(self, F: Any, inputs: tuple[Any, Any], y: Any, of_sum: Any) -> list[Any]:
        """In their sum, one output's rise could hide another's fall."""
        count = y.shape[1]
        if count == 1:
            return [of_sum]
        columns = F.broadcast_like(F.reshape(F.arange(count, dtype=y.dtype), (1, -1)), y)
        return [self.net.derivatives(*inputs, selector=columns == i)[1:] for i in range(count)]

    def _falls(self, F: Any, name: str, x: Any, slope: Any) -> list[Any]:
        columns, width = self._rising[name], x.shape[1]
        if not all(-width <= i < width for i in columns):
            raise ValueError(f"PiNNLoss: {name} is {columns}, but that input has {width} column(s)")
        return [self._penalty * F.relu(-slope[:, i]) * (x[:, i] > 0) for i in columns]
