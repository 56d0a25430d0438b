"""Blocks made of other blocks, or of a function."""

from collections.abc import Callable, Iterator
from typing import Any, Self

from hybrid import ndarray as nd
from hybrid.nn.block import Block
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.parameter_dict import ParameterDict


class _Chain(Block):
    """Children that run in order, and are indexed like a list."""

    _only_chains_children = True

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        if isinstance(prefix, Block):
            raise TypeError(f"{type(self).__name__} takes its layers through add()")
        super().__init__(prefix=prefix, params=params)

    def add(self, *blocks: Block) -> None:
        """Append blocks."""
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(tuple(self._children.values()))

    def __getitem__(self, key: int | slice) -> Any:
        """One block, or for a slice a new container of the same blocks."""
        blocks = list(self._children.values())
        if not isinstance(key, slice):
            return blocks[key]
        part = self._empty_copy()
        part.add(*blocks[key])
        return part

    def _empty_copy(self) -> Self:
        return type(self)(prefix=self.prefix)

    def _run_children(self, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x


class Sequential(_Chain):
    """Runs blocks one after another."""

    def forward(self, x: Any) -> Any:
        return self._run_children(x)


class HybridSequential(_Chain, HybridBlock):
    """Runs hybrid blocks one after another. Hybridized, they are compiled together."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self._run_children(x)


class _Branches(_Chain):
    """Children that all get the same input. Their outputs are joined along `axis`."""

    def __init__(
        self, axis: int = -1, prefix: str | None = None, params: ParameterDict | None = None
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self.axis = axis

    def _empty_copy(self) -> Self:
        part = super()._empty_copy()
        part.axis = self.axis
        return part

    def _join(self, F: Any, x: Any) -> Any:
        return F.concat(*(block(x) for block in self._children.values()), dim=self.axis)


class Concurrent(_Branches, Sequential):
    """Runs blocks side by side, and concatenates their outputs along `axis`."""

    def forward(self, x: Any) -> Any:
        return self._join(nd, x)


class HybridConcurrent(_Branches, HybridSequential):
    """Runs hybrid blocks side by side, and concatenates their outputs along `axis`."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self._join(F, x)


def _function_name(function: object) -> str:
    if isinstance(function, str):
        if not callable(getattr(nd, function, None)):
            raise ValueError(f"there is no operator {function!r}")
        return function
    if not callable(function):
        raise ValueError(f"expected a function or the name of an operator, got {function!r}")
    return str(getattr(function, "__name__", type(function).__name__))


class Lambda(Block):
    """A block from `function(*arrays)`, or from the name of an operator."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._func_name = _function_name(function)
        self._func = getattr(nd, function) if isinstance(function, str) else function

    def forward(self, *args: Any) -> Any:
        return self._func(*args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"


class HybridLambda(HybridBlock):
    """A hybrid block from `function(F, *arrays)`, or from the name of an operator."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._func_name = _function_name(function)
        self._func = function

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        if isinstance(self._func, str):
            return getattr(F, self._func)(x, *args)
        return self._func(F, x, *args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"
