"""`F` when eager: NDArray, and a function for every operator."""

from typing import TYPE_CHECKING
from typing import Any as _Any

from hybrid.core.context import wait_for_devices as waitall
from hybrid.ndarray import autograd as _autograd
from hybrid.ndarray import control as _control
from hybrid.ndarray import exchange as _exchange
from hybrid.ndarray import methods as _methods
from hybrid.ndarray import tape as _tape
from hybrid.ndarray.exchange import from_dlpack, from_numpy, to_dlpack_for_read, to_dlpack_for_write
from hybrid.ndarray.invoke import Pending as _Pending
from hybrid.ndarray.invoke import invoke as _invoke
from hybrid.ndarray.ndarray import NDArray, array
from hybrid.ops import namespace as _namespace

__all__ = [
    "NDArray",
    "array",
    "from_dlpack",
    "from_numpy",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "waitall",
]

if TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...

else:
    # These are built on NDArray, so it cannot define them itself.
    NDArray._call = _Pending._call = staticmethod(_invoke)
    NDArray.attach_grad = _tape.attach_grad
    NDArray.backward = _autograd.backward_method
    NDArray.grad = property(_tape.get_grad)
    NDArray._fresh_grad = property(_tape.get_fresh_grad, _tape.set_fresh_grad)
    NDArray.to_dlpack_for_read = to_dlpack_for_read
    NDArray.to_dlpack_for_write = to_dlpack_for_write
    NDArray.__dlpack__, NDArray.__dlpack_device__ = _exchange.export, _exchange.device
    _namespace.add_methods()
    _methods.attach()
    _namespace.populate(__name__, _invoke)
    _namespace.add_functions(
        f"{__name__}.contrib", _control.foreach, _control.while_loop, _control.cond
    )
