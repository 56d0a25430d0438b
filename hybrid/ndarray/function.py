"""Function: an operation whose gradient the user writes."""

import copy
from collections.abc import Sequence
from typing import Any

from hybrid.core.errors import user_line
from hybrid.ndarray.foreign import Backward, call_foreign
from hybrid.ndarray.invoke import Pending
from hybrid.ndarray.ndarray import NDArray


class Function:
    """Define `forward` and `backward` on NDArrays, and call an instance.

    Both always run eagerly, also inside a hybridized block, so they may use `asnumpy()`.
    """

    saved_tensors: tuple[Any, ...] = ()

    def __init__(self) -> None:
        self.saved_tensors = ()

    def save_for_backward(self, *args: Any) -> None:
        """Keep these for `backward`, as `saved_tensors`."""
        self.saved_tensors = args

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def backward(self, *output_grads: Any) -> Any:
        """The gradient of each input that is an array, given that of each output."""
        raise NotImplementedError(f"{type(self).__name__} must define backward()")

    def __call__(self, *inputs: Any) -> Any:
        given = [x.resolve() if isinstance(x, Pending) else x for x in inputs]
        values = [x._read() for x in given if isinstance(x, NDArray)]
        plain = {i: x for i, x in enumerate(given) if not isinstance(x, NDArray)}
        if not values:
            raise TypeError(f"{type(self).__name__} needs an NDArray as input (at {user_line()})")
        count, is_single = len(given), True

        def forward(arrays: list[NDArray]) -> tuple[Sequence[Any], Backward]:
            nonlocal is_single
            rest = iter(arrays)
            results = self.forward(*(plain[i] if i in plain else next(rest) for i in range(count)))
            is_single = not isinstance(results, list | tuple)
            kept = copy.copy(self)  # The next call may come before this one's backward pass.
            return _listed(results), lambda grads: _listed(kept.backward(*grads))

        outputs = tuple(map(NDArray._wrap, call_foreign(type(self).__name__, forward, values)))
        return outputs[0] if is_single else outputs


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]
