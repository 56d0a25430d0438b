"""HybridBlock: a block whose forward pass can be traced and compiled."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from hybrid import ndarray, symbol
from hybrid.compiler import Plan
from hybrid.core.context import Context, current_context
from hybrid.core.errors import OperandError, is_library_file
from hybrid.core.state import state
from hybrid.core.value import Shape
from hybrid.ndarray import NDArray
from hybrid.ndarray.invoke import Pending
from hybrid.nn import blame
from hybrid.nn.arguments import fill, hollow, leaves_of
from hybrid.nn.block import Block, scopes
from hybrid.nn.export import graph_of, trace_shapes, write_model
from hybrid.nn.parameter import Parameter
from hybrid.nn.parameter_dict import ParameterDict
from hybrid.nn.plans import PlanCache
from hybrid.nn.sharing import explain_sharing
from hybrid.ops import casting
from hybrid.symbol.infer import infer_types
from hybrid.symbol.symbol import is_shapeless

# MXNet's switches for its own executor. Every plan here is static, and is one native call.
_ALWAYS_ON = (
    "clear",
    "static_alloc",
    "static_shape",
    "inline_limit",
    "forward_bulk_size",
    "backward_bulk_size",
)


class HybridBlock(Block):
    """Define `hybrid_forward(self, F, x, *args, **parameters)`, then call `hybridize()`.

    `F` is `nd` when eager and `sym` in a trace. Parameters held as attributes arrive by keyword.
    """

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._plans: PlanCache | None = None

    @property
    def _active(self) -> bool:
        return self._plans is not None

    @contextmanager
    def _eagerly(self) -> Iterator[None]:
        plans, self._plans = self._plans, None
        try:
            yield
        finally:
            self._plans = plans

    def register_child(self, block: Block, name: str | None = None) -> None:
        if not isinstance(block, HybridBlock):
            raise ValueError(
                f"the children of a HybridBlock must be HybridBlocks, and {type(block).__name__} "
                "is not. For a Sequential, use HybridSequential"
            )
        super().register_child(block, name)

    def hybridize(
        self,
        active: bool = True,
        backend: None = None,
        *,
        strict: bool = False,
        tune: bool = False,
        tf32: bool | None = None,
        **options: Any,
    ) -> None:
        """Compile this block for each kind of call, or with `active=False` stop doing so.

        Code that cannot be compiled runs eagerly after one warning. With `strict` it raises.
        With `tune`, CPU plans time their close choices of algorithm, and remember the winners.
        `tf32` lets a GPU multiply float32 on tensor cores, at 11 bits. The default is HYBRID_TF32.
        """
        if backend is not None:
            raise NotImplementedError(
                f"hybridize() has no back end {backend!r}. Leave it out: it compiles everything"
            )
        if unknown := [name for name in options if name not in _ALWAYS_ON]:
            raise TypeError(f"hybridize() has no option {unknown[0]!r}")
        self._plans = PlanCache(strict, tune, tf32) if active else None
        # Subclasses that override this need not know of these until they are asked for.
        asked = {name: True for name, given in (("strict", strict), ("tune", tune)) if given}
        asked |= {} if tf32 is None else {"tf32": tf32}
        super().hybridize(active, **options, **asked)

    def _clear_cached_op(self) -> None:
        self._revise()

    def plan(self, *args: Any, **kwargs: Any) -> Plan:
        """The compiled forward pass for these arguments in the current mode. It can be printed."""
        return (self._plans or PlanCache(strict=True)).plan(self, args, kwargs)

    def infer_shape(self, *args: Any) -> None:
        """Work out the parameters' unknown shapes from example inputs, computing nothing."""
        trace_shapes(self, args)

    def infer_type(self, *args: Any) -> None:
        """Cast the parameters to the types that follow from those of example inputs."""
        nest, arrays = hollow(args)
        inputs = [symbol.var(f"data{i}", dtype=x.dtype) for i, x in enumerate(arrays)]
        self._cast_to_fit(symbol.Group(list(leaves_of(self(*fill(nest, inputs))))))

    def _cast_to_fit(self, graph: symbol.Symbol) -> None:
        parameters, nodes = self.collect_params(), copy.deepcopy(graph)._nodes()
        variables = [node for node in nodes if node.operator is None and node.name in parameters]
        for variable in variables:
            variable.notes.pop("__dtype__", None)
        types = infer_types(nodes, {})
        for variable in variables:
            if (variable, 0) in types:
                parameters[variable.name].cast(types[variable, 0])

    def export(
        self,
        path: str | os.PathLike[str],
        epoch: int = 0,
        remove_amp_cast: bool = True,
        input_shapes: Sequence[Shape] | None = None,
    ) -> tuple[str, str]:
        """Write `path-symbol.json` and `path-0000.params`, for prediction, and return their names.

        The graph fits any batch size, unless `input_shapes` fixes the shape of each input. It has
        the casts of `amp.init()` only with `remove_amp_cast=False`.
        """
        with casting.suspended() if remove_amp_cast else nullcontext():
            graph, _, arrays = graph_of(self, input_shapes)
        return write_model(graph, arrays, os.fspath(path), epoch, remove_amp_cast)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._plans is not None and state.trace is None and not _any_shapeless(args):
            return self._plans.call(self, args, kwargs)
        return self._run(args, kwargs)

    def hybrid_forward(self, F: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward()")

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run `hybrid_forward` itself: on symbols, in a trace, or eagerly."""
        if _any_shapeless(args):
            variables = {name: parameter.var() for name, parameter in self._reg_params.items()}
            with self.name_scope():
                return self.hybrid_forward(symbol, *args, **kwargs, **variables)
        arrays = (leaf for leaf in leaves_of((args, kwargs)) if isinstance(leaf, NDArray))
        ctx = next((array.context for array in arrays), None) or current_context()
        try:
            if type(self).infer_shape is not HybridBlock.infer_shape:
                self._infer_own_shapes(args)
            parameters = {
                name: _array_of(parameter, ctx) for name, parameter in self._reg_params.items()
            }
            with ctx:
                if state.trace is None:
                    return self.hybrid_forward(ndarray, *args, **kwargs, **parameters)
                return self._run_traced(args, kwargs | parameters)
        except OperandError as error:
            explain_sharing(error, self._reg_params.values())
            raise

    def _infer_own_shapes(self, args: Sequence[Any]) -> None:
        # An override may call the inherited method, which comes back here.
        if self in scopes.inferring or all(p._arrays for p in self._reg_params.values()):
            return
        scopes.inferring.append(self)
        try:
            self.infer_shape(*args)
        finally:
            scopes.inferring.pop()

    def _run_traced(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        state.trace.watched.append(self)
        is_users = not is_library_file(blame.code_of(self).co_filename)
        if is_users and scopes.tracing:
            blame.check_global_random(scopes.tracing[-1])
        scopes.tracing.append(self)
        try:
            with self.name_scope():
                output = self.hybrid_forward(symbol, *args, **kwargs)
            if is_users or len(scopes.tracing) == 1:
                blame.check_global_random(self)
            return output
        finally:
            scopes.tracing.pop()


def _any_shapeless(args: Sequence[Any]) -> bool:
    return not (args and type(args[0]) is NDArray) and any(map(is_shapeless, leaves_of(args)))


def _array_of(parameter: Parameter, ctx: Context) -> NDArray | Pending:
    if not parameter._is_deferred and (parameter._arrays or not _only_shapes_matter()):
        return parameter.data(ctx)._live()
    if not parameter.shape or not all(parameter.shape):
        return Pending(parameter.name, parameter.shape, partial(_create, parameter, ctx))
    return _create(parameter, ctx, parameter.shape)


def _only_shapes_matter() -> bool:
    return state.trace is not None and not state.trace.is_replayed


def _create(parameter: Parameter, ctx: Context, shape: Shape) -> NDArray:
    parameter.shape = shape
    if not parameter._is_deferred and not parameter._arrays:  # infer_shape() before initialize().
        zeros: NDArray = ndarray.zeros(shape, ctx, parameter.dtype)
        return zeros
    parameter._finish_deferred_init()
    return parameter.data(ctx)._live()
