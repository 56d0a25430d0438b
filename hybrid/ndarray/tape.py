"""The leaves of the autograd tape: arrays that gather a gradient."""

from hybrid.core import primitives as p
from hybrid.core.errors import user_line
from hybrid.core.state import Modes, state
from hybrid.core.value import Origin, Spec, Value
from hybrid.ndarray.ndarray import NDArray
from hybrid.ndarray.storage import claim


class Variable(Origin):
    """Where backward() leaves an array's gradient."""

    is_leaf = True

    def __init__(self, like: Value, adds: bool, grad: NDArray | None) -> None:
        super().__init__()
        self.serial = -1  # Before all its readers, even those of a trace that is older than it.
        self._spec, self._ctx = Spec(like.shape, like.dtype), like.ctx
        self._adds, self._grad = adds, grad
        self.fresh = False  # Whether a backward pass has reached it since the last update.

    @property
    def grad(self) -> NDArray:
        if self._grad is None:  # Made on demand, so that prediction pays nothing for it.
            with Modes(trace=None, recorder=None):
                self._grad = NDArray._wrap(self._zeros())
        return self._grad

    def _zeros(self) -> Value:
        return p.full(self._spec.shape, 0, self._spec.dtype, self._ctx)

    def _fits(self, grad: Value) -> bool:
        old = self.grad._storage
        is_alike = (old.value.shape, old.value.dtype) == (grad.shape, grad.dtype)
        return is_alike and old.value.ctx is grad.ctx and not old.is_shared

    def deposit(self, grad: Value | None) -> None:
        grad = self._zeros() if grad is None else grad.with_origin(None)
        if self._grad is None:
            self._grad = NDArray._wrap(grad)
        elif not self._adds and self._grad._window is None and self._fits(grad):
            self._grad._storage.succeed(claim(grad))  # What `_write` comes to, in half the time.
        else:
            self._grad._write(self._grad._read() + grad if self._adds else grad)
        self.fresh = True


def attach(array: NDArray, grad_req: str, grad: NDArray | None = None) -> None:
    """Cut `array` off from its history, and make it a leaf unless `grad_req` is "null"."""
    if grad_req not in ("write", "add", "null"):
        raise ValueError(
            f"grad_req must be 'write', 'add' or 'null', got {grad_req!r} (at {user_line()})"
        )
    if state.trace is not None and grad is not None:
        state.trace.interrupt("calls mark_variables()")
    if state.trace is not None and state.trace.attach_to_input(array, grad_req):
        return
    value = array._read()
    if state.trace is not None:  # A graph has its tape in its nodes, so the cut must be one.
        value = p.detach(value)
    leaf = array._variable = (
        None if grad_req == "null" else Variable(value, grad_req == "add", grad)
    )
    if array._window is None:
        array._storage.value = value.with_origin(leaf)
    else:
        array._window.value = value.with_origin(leaf)
        array._window.leaf, array._window.detached = leaf, True


def attach_grad(self: NDArray, grad_req: str = "write", stype: str | None = None) -> None:
    """Have backward() write, or add, this array's gradient to `.grad`."""
    if stype not in (None, "default"):
        raise ValueError(f"sparse gradients ({stype!r}) are not supported (at {user_line()})")
    attach(self, grad_req)


def get_grad(self: NDArray) -> NDArray | None:
    """The gradient, or None before attach_grad()."""
    if state.trace is not None and self._storage.trace is state.trace:
        state.trace.interrupt("reads an array's gradient")
    return None if self._variable is None else self._variable.grad


def get_fresh_grad(self: NDArray) -> bool:
    return self._variable is not None and self._variable.fresh


def set_fresh_grad(self: NDArray, fresh: bool) -> None:
    if self._variable is not None:
        self._variable.fresh = fresh
