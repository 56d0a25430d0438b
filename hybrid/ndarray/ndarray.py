"""NDArray: MXNet's mutable array, with views and assignment, over immutable values."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hybrid.core import primitives as p
from hybrid.core.context import Context, current_context, to_host, wait_for_devices
from hybrid.core.dtypes import BOOL, COMPLEX64, INT64, as_dtype, is_complex, is_inexact
from hybrid.core.errors import MXNetError, OperandError, user_line
from hybrid.core.state import Modes, state
from hybrid.core.value import Shape, Value, from_numpy
from hybrid.ndarray.gathering import Gathering, parse_gathering
from hybrid.ndarray.indexing import Subscript, parse_subscript, without_masks
from hybrid.ndarray.storage import Storage, Window, claim, run_named
from hybrid.ndarray.transfer import transfer
from hybrid.ops import casting
from hybrid.ops.methods import Methods, is_number
from hybrid.ops.registry import OPERATORS

if TYPE_CHECKING:
    from hybrid.ndarray.tape import Variable


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[NDArray, Any], Any]:
    def method(self: NDArray, other: Any) -> Any:
        result = operation(self, other)
        if result is NotImplemented:
            return result
        self._write(result._read())
        return self

    return method


class NDArray(Methods):
    """An array on one device. Make one with `nd.array`, `nd.zeros` or any other operator."""

    _storage: Storage
    _window: Window | None  # Set if this is a view.
    _variable: Variable | None = None
    _fresh_grad: bool  # Whether backward() has written `.grad` since the last update.
    stype: ClassVar[str] = "default"
    writable: ClassVar[bool] = True

    def __init__(self, storage: Storage, window: Window | None = None) -> None:
        self._storage, self._window = storage, window

    @staticmethod
    def _wrap(value: Value) -> NDArray:
        return _make(Storage(value, state.trace), None)

    def _live(self) -> NDArray:
        """Itself, or its stand-in if it comes from outside the current trace."""
        trace = state.trace
        return self if trace is None or self._storage.trace is trace else trace.capture(self)

    def _read(self) -> Value:
        live = self._live()
        value = live._storage.value
        return value if live._window is None else live._window.read(value)

    @property
    def _spec(self) -> Value:
        """A value with the right shape, dtype and context, though perhaps outdated."""
        return self._storage.value if self._window is None else self._window.value

    def _view(self, value: Value, offset: int = 0, detached: bool = False) -> NDArray:
        live = self._live()
        if not value.size:
            return NDArray._wrap(value)
        if live._window is not None:
            offset, detached = offset + live._window.offset, detached or live._window.detached
        return _make(live._storage, Window(offset, value, live._storage.value, detached))

    def _write_is_recorded(self, value: Value) -> bool:
        return state.recording and (value.origin is not None or self._read().origin is not None)

    def _write(self, value: Value, keep_old: bool = False) -> None:
        """Take on `value`. With `keep_old`, a backward pass can still read the former one."""
        spec = self._spec
        if value.dtype != spec.dtype and casting.converts(value.dtype, spec.dtype):
            value = run_named("amp_cast", value, dtype=spec.dtype)
        if (value.shape, value.dtype, value.ctx) != (spec.shape, spec.dtype, spec.ctx):
            raise OperandError(
                f"cannot write {value.dtype}{value.shape} on {value.ctx} into "
                f"{spec.dtype}{spec.shape} on {spec.ctx} (at {user_line()})"
            )
        recorded = self._write_is_recorded(value)
        if state.trace is not None:
            state.trace.will_write(self._live()._storage, recorded)
        live = self._live()
        storage, window, old = live._storage, live._window, live._storage.value
        if recorded and any(o and o.is_leaf for o in (old.origin, live._read().origin)):
            raise MXNetError(
                "an array with a gradient attached cannot be changed in place while autograd "
                f"records. Use autograd.pause(), or make a new array (at {user_line()})"
            )
        if recorded or keep_old or state.trace is not None:
            with Modes(recording=recorded):
                new = value if window is None else window.merge(old, value)
            if not recorded:
                new = p.detach(new) if old.origin is None else _at_place_of(new, old)
            storage.replace(new)
        elif window is None and not storage.is_shared:
            storage.succeed(claim(value))
        else:
            storage.overwrite(live._offset, value.shape, ..., value)

    @property
    def _offset(self) -> int:
        return 0 if self._window is None else self._window.offset

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def ndim(self) -> int:
        return self._spec.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        """The element type as a class, such as `numpy.float32`."""
        return self._spec.dtype.type

    @property
    def context(self) -> Context:
        return self._spec.ctx

    ctx = context

    @property
    def T(self) -> Any:
        return self if self.ndim < 2 else self.transpose()

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def asnumpy(self) -> np.ndarray:
        """A copy in NumPy."""
        value = self._read() if state.trace is None else state.trace.look_at(self)
        return to_host(value.read(), value.ctx)

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        if self._spec.size != 1:
            raise ValueError(f"an array of shape {self.shape} is not one number (at {user_line()})")
        return self.asnumpy().reshape(())[()]

    def __bool__(self) -> bool:
        return self._spec.size != 0 and bool(self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __complex__(self) -> complex:
        return complex(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an NDArray can only be copied to NumPy, not viewed")
        return np.asarray(self.asnumpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return array, (self.asnumpy(), self.context, self.dtype)

    def __repr__(self) -> str:
        return f"\n{self.asnumpy()}\n<NDArray {'x'.join(map(str, self.shape))} @{self.context}>"

    def wait_to_read(self) -> None:
        """Wait until the array has been computed."""
        wait_for_devices()

    def copy(self) -> Any:
        return self._call("_copy", self)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if not copy and as_dtype(dtype) == self._spec.dtype:
            return self
        return self._call("Cast", self, dtype=dtype)

    def tostype(self, stype: str) -> Any:
        """A copy. Only "default" storage exists."""
        return self._call("cast_storage", self, stype)

    def as_nd_ndarray(self) -> NDArray:
        return self

    def as_in_context(self, context: Context) -> NDArray:
        """Itself if it is on `context`, and otherwise a copy there."""
        return self if context is self.context else self.copyto(context)

    as_in_ctx = as_in_context

    def copyto(self, other: NDArray | Context) -> NDArray:
        """Copy into another array, or into a new one on a context."""
        if isinstance(other, NDArray):
            other._write(self.as_in_context(other.context).astype(other.dtype, False)._read())
            return other
        if not isinstance(other, Context):
            raise TypeError(f"expected an NDArray or a context, got {other!r} (at {user_line()})")
        if other is self.context:
            return NDArray._wrap(run_named("_copy", self._read()))
        if state.trace is not None:
            state.trace.interrupt(f"moves an array from {self.context} to {other}")
        return NDArray._wrap(transfer(self._read(), other))

    def reshape(self, *shape: Any, **kwargs: Any) -> NDArray:
        """A view with another shape, given as a tuple or as numbers, in `nd.reshape`'s codes."""
        if shape:
            kwargs["shape"] = shape[0] if len(shape) == 1 else shape
        attributes = OPERATORS["Reshape"].read_attributes(kwargs)
        return self._view(run_named("Reshape", self._read(), **attributes))

    def detach(self) -> NDArray:
        """A view that gradients do not pass through."""
        with Modes(recording=False):
            value = run_named("BlockGrad", self._read())
        return self._view(value, detached=True)

    def __getitem__(self, key: Any) -> Any:
        """As in MXNet, the result is a view if it is one stretch of memory, and else a copy."""
        if isinstance(key, slice) and key.start is key.stop is key.step is None:
            return self
        subscript = self._parse(key)
        if isinstance(subscript, Gathering):
            return NDArray._wrap(subscript.read(self._select(subscript.subscript)))
        value, offset = self._select(subscript), subscript.offset
        return NDArray._wrap(value) if offset is None else self._view(value, offset)

    def __setitem__(self, key: Any, given: Any) -> None:
        subscript = self._parse(key)
        if isinstance(subscript, Gathering):
            self._scatter(subscript, given)
        else:
            target = run_named("slice", self._read(), **subscript.bounds)
            self._assign(subscript, self._fit(given, subscript.shape, target))

    def _parse(self, key: Any) -> Subscript | Gathering:
        items, shape = key if isinstance(key, tuple) else (key,), self._spec.shape
        if not any(isinstance(item, _INDEX_ARRAYS) for item in items):
            return parse_subscript(items, shape)
        items = _as_indices(items, shape, self.context)
        if not any(isinstance(item, Value) for item in items):
            return parse_subscript(items, shape)
        return parse_gathering(items, shape)

    def _select(self, subscript: Subscript) -> Value:
        value = run_named("slice", self._read(), **subscript.bounds)
        for axis in subscript.added:
            value = run_named("expand_dims", value, axis=axis)
        return run_named("squeeze", value, axis=subscript.dropped) if subscript.dropped else value

    def _can_write_in_place(self, update: Value) -> bool:
        return state.trace is None and not self._write_is_recorded(update)

    def _assign(self, subscript: Subscript, update: Value) -> None:
        if subscript.is_everything:
            self._write(update)
        elif self._can_write_in_place(update):
            index = p.as_index(subscript.region)
            self._storage.overwrite(self._offset, subscript.of, index, update)
        else:
            self._write(run_named("_slice_assign", self._read(), update, **subscript.bounds))

    def _scatter(self, gathering: Gathering, given: Any) -> None:
        subscript = gathering.subscript
        selected = self._select(subscript)
        update = self._fit(given, gathering.shape, gathering.read(selected))
        # CuPy does not say which of two writes to one place wins.
        if self.context.device_type == "cpu" and self._can_write_in_place(update):
            with self._storage.editing(self._offset, subscript.of) as stretch:
                gathering.write(stretch[p.as_index(subscript.region)], update.read())
        else:
            target = run_named("slice", self._read(), **subscript.bounds)
            merged = gathering.merge(selected, update)
            self._assign(subscript, run_named("reshape_like", merged, target))

    def _fit(self, given: Any, wanted: Shape, target: Value) -> Value:
        """What is assigned, broadcast to `wanted`, in the type and the shape of `target`."""
        if is_number(given):
            filled = run_named("_plus_scalar", run_named("zeros_like", target), scalar=given)
            if filled.dtype == target.dtype:
                return filled
            return run_named("Cast", filled, dtype=target.dtype)  # Booleans have become integers.
        if not isinstance(given, NDArray):
            given = array(given, self.context, self.dtype)
        update: Value = given.as_in_context(self.context).astype(self.dtype, False)._read()
        shape = update.shape
        while len(shape) > len(wanted) and shape[0] == 1:
            shape = shape[1:]
        try:
            p.check_broadcasts(shape, wanted)
        except OperandError as reason:
            raise OperandError(f"assignment: {reason} (at {user_line()})") from None
        if not target.size:
            return target
        if update.size != target.size:
            update = run_named("Reshape", update, shape=(1,) * (len(wanted) - len(shape)) + shape)
            update = run_named("broadcast_to", update, shape=wanted)
        return run_named("reshape_like", update, target)

    __iadd__ = _in_place(Methods.__add__)
    __isub__ = _in_place(Methods.__sub__)
    __imul__ = _in_place(Methods.__mul__)
    __itruediv__ = _in_place(Methods.__truediv__)
    __imod__ = _in_place(Methods.__mod__)


_INDEX_ARRAYS = (NDArray, np.ndarray, list, tuple, range)


def _as_indices(items: Sequence[Any], shape: Shape, ctx: Context) -> tuple[Any, ...]:
    """`items` with a `Value` for each array. Masks are read, which ends a trace."""

    def is_on_host(item: Any) -> bool:
        if isinstance(item, NDArray):
            return item._spec.dtype == BOOL
        return isinstance(item, _INDEX_ARRAYS)

    def converted(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return array(item, ctx, INT64)._read() if item.ndim else int(item)
        return item.as_in_context(ctx)._read() if isinstance(item, NDArray) else item

    hosted = [np.asarray(item) if is_on_host(item) else item for item in items]
    return tuple(map(converted, without_masks(hosted, shape)))


def _make(storage: Storage, window: Window | None) -> NDArray:
    return NDArray(storage, window) if state.trace is None else state.trace.wrap(storage, window)


def _at_place_of(new: Value, old: Value) -> Value:
    return new.with_origin(old.origin, old.port) if new.node is None else p.in_place_of(new, old)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A new array with these numbers: float32 or complex64, unless they are another NDArray's."""
    ctx = current_context() if ctx is None else Context(ctx)
    if isinstance(source_array, NDArray):
        moved = source_array.as_in_context(ctx)
        converted: NDArray = moved.astype(source_array.dtype if dtype is None else dtype)
        return converted
    with np.errstate(all="ignore"):
        given = np.asarray(source_array)
        if given.dtype.kind in "OSU":  # Such as the fields of a text file.
            with contextlib.suppress(TypeError, ValueError):
                given = given.astype(np.float64)
        if given.dtype.kind not in "biu" and not is_inexact(given.dtype):
            raise TypeError(f"nd.array needs numbers, got {given.dtype} (at {user_line()})")
        if is_complex(given.dtype):
            dtype = COMPLEX64 if dtype is None else as_dtype(dtype)
            if not is_complex(dtype):
                raise TypeError(
                    f"an array of {dtype} needs real numbers, got {given.dtype} (at {user_line()})"
                )
        host = np.array(given, as_dtype(dtype), order="C", ndmin=1)
    value = from_numpy(host, ctx)
    return NDArray._wrap(value) if state.trace is None else state.trace.constant(value)
