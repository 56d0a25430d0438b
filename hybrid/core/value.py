"""Values: the immutable arrays that primitives take and return."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np

from hybrid.core.context import Array, Context, to_device
from hybrid.core.dtypes import DType
from hybrid.core.errors import MXNetError, user_line
from hybrid.core.state import state

if TYPE_CHECKING:
    from hybrid.core.graph import Node

Shape: TypeAlias = tuple[int, ...]


class Spec(NamedTuple):
    shape: Shape
    dtype: DType


class Shaped(Protocol):
    """What a shape rule may look at."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


class Version:
    """One state of a buffer, shared by every value that views it. A write starts a new one."""

    __slots__ = ("overwritten", "owned")

    def __init__(self, owned: bool = False) -> None:
        self.overwritten = False
        self.owned = owned  # An NDArray may write to it, so no other may adopt it.


_serials = itertools.count()


class Origin:
    """A step on the autograd tape: where values came from, and how gradients go back."""

    __slots__ = ("inputs", "serial")
    is_leaf = False  # Whether it is an array with a gradient attached.

    def __init__(self, inputs: Sequence[Value] = ()) -> None:
        self.inputs: Sequence[Value] | None = inputs  # None once a backward pass has freed it.
        self.serial = next(_serials)

    def sources(self, port: int) -> Iterable[int]:
        """The inputs on which output `port` depends."""
        return range(len(self.inputs or ()))

    def pull(self, grads: Mapping[int, Value], needed: Sequence[bool]) -> Sequence[Value | None]:
        """The gradients of the needed inputs, given those of some outputs. None means zero."""
        raise NotImplementedError

    def release(self) -> None:
        self.inputs = None


# Filled by the elementwise primitives, which are themselves defined over values.
ARITHMETIC: dict[str, Callable[..., Value]] = {}


def _arithmetic(name: str, reflected: bool = False) -> Callable[[Value, Value | float], Value]:
    if reflected:
        return lambda self, other: ARITHMETIC[name](other, self)
    return lambda self, other: ARITHMETIC[name](self, other)


class Value:
    """An array that never changes. It holds `data`, or stands for a graph's `node`."""

    __slots__ = ("ctx", "data", "dtype", "node", "origin", "port", "shape", "version")

    def __init__(
        self,
        shape: Shape,
        dtype: DType,
        ctx: Context,
        data: Array = None,
        version: Version | None = None,
        node: Node | None = None,
    ) -> None:
        self.shape, self.dtype, self.ctx = shape, dtype, ctx
        self.data, self.version, self.node = data, version or Version(), node
        self.origin: Origin | None = None
        self.port = 0
        if node is not None and state.recorder is not None:
            state.recorder.values.append(self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_origin(self, origin: Origin | None, port: int = 0) -> Value:
        """The same numbers at another place on the tape."""
        twin = Value(self.shape, self.dtype, self.ctx, self.data, self.version, self.node)
        twin.origin, twin.port = origin, port
        return twin

    def read(self) -> Array:
        if self.version.overwritten:
            raise MXNetError(
                f"an array of shape {self.shape} that the backward pass needs was overwritten "
                f"after the forward pass. Call backward() before changing it (at {user_line()})"
            )
        if self.data is None:
            raise MXNetError(f"this array is from a trace that failed (at {user_line()})")
        return self.data

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", reflected=True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", reflected=True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("div"), _arithmetic("div", reflected=True)
    __lt__, __gt__ = _arithmetic("less"), _arithmetic("less", reflected=True)
    __le__, __ge__ = _arithmetic("less_equal"), _arithmetic("less_equal", reflected=True)
    __and__, __or__ = _arithmetic("both"), _arithmetic("either")

    def __neg__(self) -> Value:
        return ARITHMETIC["neg"](self)


def from_numpy(host: np.ndarray, ctx: Context) -> Value:
    """A value that takes over `host`."""
    return Value(host.shape, host.dtype, ctx, to_device(host, ctx))
