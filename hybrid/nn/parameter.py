"""Parameters: named arrays that a block owns, with one copy on each of their contexts."""

from __future__ import annotations

import operator
import threading
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hybrid import ndarray as nd
from hybrid.core.context import Context, cpu, current_context
from hybrid.core.dtypes import TRAITS, DType, as_dtype
from hybrid.core.errors import DeferredInitializationError, MXNetError, OperandError, user_line
from hybrid.core.state import Modes, state
from hybrid.core.value import Shape, from_numpy
from hybrid.ndarray import NDArray
from hybrid.nn import initializer
from hybrid.nn.initializer import InitDesc, Initializer
from hybrid.nn.optimizer_choice import NO_OPTIMIZER, are_alike, checked_choice, describe_choice
from hybrid.nn.revision import Revised
from hybrid.symbol import Symbol
from hybrid.symbol.graph import OpNode
from hybrid.symbol.trace import outside_trace

Contexts: TypeAlias = Context | Iterable[Context] | None
Init: TypeAlias = Initializer | str

# Shared by all parameters, so that each can still be copied and pickled.
_initializing = threading.RLock()


class NotInitializedError(MXNetError, ValueError, AssertionError):
    """A parameter has no values. MXNet raises each of these, and GluonCV catches ValueError."""


class ParameterMismatchError(OperandError, AssertionError):
    """A name, shape or dtype does not fit a parameter. MXNet raises AssertionError for these."""


class _Postponed(NamedTuple):
    """The arguments of an `initialize()` that waits for a shape."""

    init: Initializer
    default_init: Initializer
    contexts: list[Context]


def _as_contexts(ctx: Contexts) -> list[Context]:
    if ctx is None:
        return [current_context()]
    if isinstance(ctx, Context):
        return [ctx]
    contexts: list[Any] = list(ctx) if isinstance(ctx, Iterable) else [ctx]
    if not contexts or not all(isinstance(context, Context) for context in contexts):
        raise TypeError(f"ctx must be a context such as cpu(), or a list of them, got {ctx!r}")
    return list(dict.fromkeys(contexts))


def _as_shape(shape: int | Sequence[int]) -> Shape:
    sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    if min(sizes, default=0) >= 0:
        return sizes
    if min(sizes) < -1:
        raise ValueError(f"a parameter cannot have the shape {sizes}; 0 stands for an unknown size")
    return tuple(max(size, 0) for size in sizes)


class Parameter(Revised):
    """An array of a block, and its gradient.

    A size of 0 in `shape` is unknown. With `allow_deferred_init`, `initialize()` then takes effect
    in the first forward pass. `grad_req` says whether a backward pass overwrites the gradient
    ("write"), adds to it ("add") or leaves it out ("null"). An optimizer multiplies its learning
    rate by `lr_mult` and its weight decay by `wd_mult`. With an `optimizer`, a Trainer uses that
    one in place of its own.
    """

    _optimizer: Any = None
    _declared_with: Any = None  # The optimizer that it was made with.
    _users: tuple[str, ...] = ()  # The names by which scopes asked for it.

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: int | Sequence[int] | None = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Init | None = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
        optimizer: Any = None,
    ) -> None:
        super().__init__()
        for storage in {stype, grad_stype} - {"default"}:
            raise ValueError(
                f"parameter {name!r}: sparse storage ({storage!r}) is not supported. Leave out "
                "stype and grad_stype, or sparse_grad: dense arrays give the same results"
            )
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._shape = None if shape is None else _as_shape(shape)
        self._dtype = as_dtype(dtype)
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._grad_req = self._checked_grad_req(grad_req)
        self._arrays: dict[Context, NDArray] = {}
        self._postponed: _Postponed | None = None
        self._var: Symbol | None = None
        self._optimizer = self._declared_with = checked_choice(optimizer)

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_var": None}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.__dict__.update(fields)
        self._adopt(list(self._arrays.values()))  # A copied array has no gradient attached.

    @property
    def shape(self) -> Shape | None:
        """Assigning to it fills in unknown sizes. A known size cannot change."""
        return self._shape

    @shape.setter
    def shape(self, shape: int | Sequence[int]) -> None:
        new, old = _as_shape(shape), self._shape
        if old:
            pairs = zip(new, old, strict=False)
            if len(new) != len(old) or any(a and b and a != b for a, b in pairs):
                raise self._wrong_shape(new)
            new = tuple(map(max, new, old))
        self._shape = new

    @property
    def dtype(self) -> DType:
        """Assigning to it is the same as `cast`."""
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        req = self._checked_grad_req(req)
        if req != self._grad_req:
            self._grad_req = req
            self._adopt(list(self._arrays.values()))

    @property
    def optimizer(self) -> Any:
        """An Optimizer, a name, a name and a dict of arguments, or "none" for no updates.

        None means the Trainer's.
        """
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Any) -> None:
        old, new = self._optimizer, checked_choice(optimizer)
        if len(self._users) > 1 and old and new and not are_alike(old, new):
            raise ParameterMismatchError(
                f"{' and '.join(map(repr, self._users))} share one parameter, which has "
                f"{describe_choice(old)}, and cannot also have {describe_choice(new)}. To "
                f"change it for all of them, set it to None first (at {user_line()})"
            )
        self._optimizer = new

    @property
    def _is_trained(self) -> bool:
        return self._grad_req != "null" and self._optimizer != NO_OPTIMIZER

    def initialize(
        self,
        init: Init | None = None,
        ctx: Contexts = None,
        default_init: Init | None = None,
        force_reinit: bool = False,
    ) -> None:
        """Fill it on each context, by `init`, else its own `init`, else `default_init`.

        With none of them, it is drawn by `Uniform()`.
        """
        if self._arrays and not force_reinit:
            warnings.warn(
                f"parameter {self.name!r} is already initialized and keeps its values. "
                f"Pass force_reinit=True to replace them (at {user_line()})",
                stacklevel=2,
            )
            return
        default = initializer.create(default_init or "uniform")
        chosen = initializer.create(init or self.init or default)
        request = _Postponed(chosen, default, _as_contexts(ctx))
        if self._has_known_shape:
            self._fill(request)
        elif self._allow_deferred_init:
            self._postponed = request
            self._adopt([])
        else:
            raise ValueError(
                f"cannot initialize parameter {self.name!r}, since its shape {self.shape} is not "
                "known. Give all its sizes, or allow_deferred_init=True"
            )

    def data(self, ctx: Context | None = None) -> NDArray:
        """Its array on `ctx`. That defaults to its only context, or else to the current one."""
        arrays = self._arrays or self._initialized_arrays()
        if state.trace is not None:  # A block may read a parameter that is not below it.
            state.trace.watched.append(self)
        if ctx is None and len(arrays) == 1:
            return next(iter(arrays.values()))
        ctx = ctx or current_context()
        if ctx not in arrays:
            raise MXNetError(
                f"parameter {self.name!r} is needed on {ctx}, but is only on {list(arrays)}. Move "
                f"the data with as_in_context(), or it with reset_ctx() (at {user_line()})"
            )
        return arrays[ctx]

    def list_data(self) -> list[NDArray]:
        """Its array on each context."""
        arrays = list((self._arrays or self._initialized_arrays()).values())
        if state.trace is not None:
            state.trace.watched.append(self)
        return arrays

    def grad(self, ctx: Context | None = None) -> NDArray:
        """The gradient of `data(ctx)`."""
        grad: NDArray | None = self.data(ctx).grad
        if grad is None:
            raise MXNetError(f"parameter {self.name!r} has no gradient, since grad_req is 'null'")
        return grad

    def list_grad(self) -> list[NDArray]:
        """Its gradient on each context."""
        return [self.grad(ctx) for ctx in self._initialized_arrays()]

    def list_ctx(self) -> list[Context]:
        """The contexts that it is on, or will be on once its shape is known."""
        postponed = self._postponed
        return list(postponed.contexts if postponed else self._initialized_arrays())

    def set_data(self, data: NDArray | np.ndarray) -> None:
        """Overwrite it in place, on every context."""
        if not self._arrays and self._postponed is None:
            raise self._not_initialized()
        self._check_shape(data.shape)
        if not self._arrays:
            self._place(data, self.list_ctx())
            return
        with Modes(recording=False):
            for array in self._arrays.values():
                array[:] = data

    def zero_grad(self) -> None:
        """Set its gradients, if it has any, to zero."""
        if self._arrays and self._grad_req != "null":
            with Modes(recording=False):
                for grad in self.list_grad():
                    grad[:] = 0

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move it to these contexts."""
        contexts = _as_contexts(ctx)
        if self._postponed is not None:
            self._postponed = self._postponed._replace(contexts=contexts)
        else:
            self._place(self._reduce(), contexts)

    def cast(self, dtype: Any) -> None:
        """Convert it, and its gradient, to `dtype`."""
        dtype = as_dtype(dtype)
        if dtype == self._dtype:
            return
        with outside_trace():
            old = list(self._arrays.values())
            new = [array.astype(dtype) for array in old]
            self._dtype = dtype
            self._adopt(new)
            if self._grad_req == "add":  # Otherwise the next backward pass overwrites it.
                for array in old:
                    self.grad(array.context)[:] = array.grad

    def var(self) -> Symbol:
        """The variable that stands for it in graphs: always the same one."""
        with _initializing:
            if self._var is None:
                self._var = Symbol([(OpNode(None, self.name, {}, [], {}), 0)])
            ((node, _),) = self._var._entries
            node.notes.update(self._notes())
        return self._var

    def _size(self, axis: int) -> int | None:
        return (self._shape[axis] or None) if self._shape else None

    @property
    def _has_known_shape(self) -> bool:
        return bool(self._shape and all(self._shape))

    @property
    def _is_deferred(self) -> bool:
        """`initialize()` was called, and has yet to take effect."""
        return self._postponed is not None

    def _finish_deferred_init(self) -> None:
        with _initializing:
            if self._postponed is None:
                return
            if not self._has_known_shape:
                raise DeferredInitializationError(
                    f"parameter {self.name!r} has the shape {self.shape}, and its unknown sizes "
                    "cannot be inferred. Give them, as in_units or in_channels of a layer do "
                    f"(at {user_line()})"
                )
            self._fill(self._postponed)

    def _check_loadable(self, data: NDArray, cast_dtype: bool = False) -> None:
        self._check_shape(data.shape)
        if not cast_dtype and np.dtype(data.dtype) != self._dtype:
            raise ParameterMismatchError(
                f"parameter {self.name!r} is {self._dtype}, but was saved as "
                f"{np.dtype(data.dtype)}. Pass cast_dtype=True to convert it"
            )

    def _load_init(
        self, data: NDArray, ctx: Contexts, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        """Take a saved value, initialized or not. With `ctx` None it stays where it is."""
        if dtype_source not in ("current", "saved"):
            raise ValueError(f"dtype_source must be 'current' or 'saved', got {dtype_source!r}")
        self._check_loadable(data, cast_dtype)
        present = self.list_ctx() if self._arrays or self._postponed else [cpu()]
        contexts = present if ctx is None else _as_contexts(ctx)
        if dtype_source == "saved":
            self.cast(data.dtype)
        if set(contexts) == set(self._arrays):
            self.set_data(data)
        else:
            self._place(data, contexts)

    def _reduce(self) -> NDArray:
        """A copy on the CPU. Copies that differ, as running statistics do, are averaged."""
        arrays = self.list_data()
        with outside_trace():
            if len(arrays) == 1:
                return arrays[0].copyto(cpu())
            copies = [array.asnumpy() for array in arrays]
            if all(np.array_equal(copy, copies[0]) for copy in copies[1:]):
                return arrays[0].copyto(cpu())
            return nd.array(np.mean(copies, axis=0, dtype=np.float64), cpu(), self._dtype)

    def _fill(self, request: _Postponed) -> None:
        # Drawn once, on the CPU, so that every context starts from the same values.
        is_ours = all(
            type(init).__module__ == initializer.Uniform.__module__ for init in request[:2]
        )
        with outside_trace(may_draw=not is_ours), cpu():
            data = NDArray._wrap(from_numpy(np.zeros(self._shape or (), self._dtype), cpu()))
            request.default_init(InitDesc(self.name, {"__init__": request.init}), data)
            self._hold([data.as_in_context(ctx) for ctx in request.contexts])

    def _place(self, data: NDArray | np.ndarray, contexts: list[Context]) -> None:
        with outside_trace():
            self._hold([nd.array(data, ctx, self._dtype) for ctx in contexts])

    def _hold(self, arrays: list[NDArray]) -> None:
        self._shape = arrays[0].shape
        self._adopt(arrays)
        self._postponed = None  # Last, since other threads read the arrays once they see this.

    def _adopt(self, arrays: list[NDArray]) -> None:
        with outside_trace(may_draw=False):
            for array in arrays:
                array.attach_grad(self._grad_req)
        self._arrays = {array.context: array for array in arrays}
        self._revise()

    def _initialized_arrays(self) -> dict[Context, NDArray]:
        if self._postponed is not None and self._has_known_shape:
            self._finish_deferred_init()
        if not self._arrays:
            raise self._not_initialized()
        return self._arrays

    def _not_initialized(self) -> MXNetError:
        if self._postponed is not None:
            return DeferredInitializationError(
                f"parameter {self.name!r} has no values yet, since its shape {self.shape} is "
                "inferred in the first forward pass. Run one, or give the layer its in_units or "
                f"in_channels (at {user_line()})"
            )
        return NotInitializedError(
            f"parameter {self.name!r} is not initialized. Call initialize() or load_parameters() "
            f"on the network first (at {user_line()})"
        )

    def _check_shape(self, shape: Shape) -> None:
        own = self._shape or (0,) * len(shape)
        if len(own) != len(shape) or any(a not in (0, b) for a, b in zip(own, shape, strict=True)):
            raise self._wrong_shape(shape)

    def _wrong_shape(self, shape: Shape) -> ParameterMismatchError:
        return ParameterMismatchError(
            f"parameter {self.name!r} has the shape {self._shape}, which does not fit {shape} "
            f"(at {user_line()})"
        )

    def _checked_grad_req(self, req: str) -> str:
        if req not in ("write", "add", "null"):
            raise ValueError(f"grad_req must be 'write', 'add' or 'null', got {req!r}")
        return req if self._differentiable else "null"

    def _notes(self) -> dict[str, str]:
        notes = {
            "__dtype__": str(TRAITS[self._dtype].flag),
            "__lr_mult__": str(self.lr_mult),
            "__wd_mult__": str(self.wd_mult),
            "__storage_type__": "0",
        }
        if self._shape is not None:
            notes["__shape__"] = str(self._shape)
        if isinstance(self.init, str):
            notes["__init__"] = self.init
        elif self.init is not None:
            # Arrays belong in the .params file.
            plain = (str, int, float, type(None))
            if all(isinstance(value, plain) for value in self.init._kwargs.values()):
                notes["__init__"] = self.init.dumps()
        return notes


class Constant(Parameter):
    """A parameter with a given value, which gets no gradient and is never trained."""

    def __init__(self, name: str, value: Any) -> None:
        with outside_trace():
            self.value: NDArray = value if isinstance(value, NDArray) else nd.array(value, cpu())
        super().__init__(
            name,
            shape=self.value.shape,
            dtype=self.value.dtype,
            init=initializer.Constant(self.value),
            differentiable=False,
        )
