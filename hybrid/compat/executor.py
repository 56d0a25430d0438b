"""`mxnet.executor`: a symbol bound to arrays, and run as a compiled plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from hybrid import ndarray as nd
from hybrid.compat.left_out import PLACEMENT, SPARSE
from hybrid.core.context import Context, current_context
from hybrid.core.dtypes import DType, as_dtype
from hybrid.core.errors import MXNetError, OperandError, user_line
from hybrid.core.state import Modes
from hybrid.core.value import Shape, Value
from hybrid.ndarray import NDArray, autograd
from hybrid.nn import HybridBlock
from hybrid.symbol.infer import Inference
from hybrid.symbol.replay import replay
from hybrid.symbol.symbol import Symbol, as_shape

__all__ = ["Executor"]

Arrays: TypeAlias = Sequence[NDArray | None] | Mapping[str, NDArray] | None
Requests: TypeAlias = str | Sequence[str] | Mapping[str, str]


class _Graph(HybridBlock):
    """Weights are not among its arguments, so that a plan folds and packs them only once."""

    def __init__(self, symbol: Symbol, arrays: Mapping[str, NDArray]) -> None:
        super().__init__(prefix="")
        weights = {weight.name for node in symbol._nodes() for weight in node.weights}
        self._symbol, self._arrays = symbol, dict(arrays)
        self._inputs = [name for name in arrays if name not in weights]
        self.hybridize()

    def run(self) -> list[NDArray]:
        outputs: list[NDArray] = self(*[self._arrays[name] for name in self._inputs])
        return outputs

    def hybrid_forward(self, F: Any, *inputs: NDArray) -> list[NDArray]:
        return replay(self._symbol, self._arrays | dict(zip(self._inputs, inputs, strict=True)))


class Executor:
    """What `Symbol.bind` returns. Write into its arrays, call `forward`, and read `outputs`."""

    def __init__(
        self,
        symbol: Symbol,
        ctx: Context,
        args: dict[str, NDArray],
        grads: dict[str, NDArray],
        requests: dict[str, str],
        states: dict[str, NDArray],
    ) -> None:
        self._symbol, self._ctx, self._requests = symbol, ctx, requests
        self.arg_dict, self.aux_dict = args, states
        self.grad_dict = {name: grads.get(name) for name in args}
        self.arg_arrays, self.aux_arrays = list(args.values()), list(states.values())
        self.grad_arrays = list(self.grad_dict.values())
        for name, array in (*args.items(), *states.items(), *grads.items()):
            if array.context is not ctx:
                raise _refusal(f"{name!r} is on {array.context}, but the executor is on {ctx}")
        for name, grad in grads.items():
            if grad.shape != args[name].shape:
                raise _refusal(f"{name!r} is {args[name].shape}, but its gradient is {grad.shape}")
        arrays = args | states
        shapes = {name: array.shape for name, array in arrays.items()}
        values = Inference(symbol._nodes(), shapes, _dtypes(arrays)).values
        self._output_specs = [values.get(entry) for entry in symbol._entries]
        # Gradients are attached to views, which leaves the user's arrays as they were.
        self._leaves = {name: args[name].detach() for name in grads if requests[name] != "null"}
        for name, leaf in self._leaves.items():
            autograd.mark_variables(leaf, grads[name], requests[name])
        self._predictor = _Graph(symbol, arrays)
        self._trainer = _Graph(symbol, arrays | self._leaves) if self._leaves else self._predictor
        self._heads: list[NDArray] | None = None  # The outputs of a recorded forward pass.

    @cached_property
    def outputs(self) -> list[NDArray]:
        """Each forward pass overwrites these arrays. They are zero before the first."""
        return [_zeros(spec, self._ctx) for spec in self._output_specs]

    @property
    def output_dict(self) -> dict[str, NDArray]:
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Copy the keywords into the arguments of those names, and compute the outputs."""
        with Modes(recording=False):
            for name, given in kwargs.items():
                if name not in self.arg_dict:
                    raise TypeError(f"the symbol has no argument {name!r} (at {user_line()})")
                copy_into(self.arg_dict[name], given, name)
            recorded = bool(is_train and self._leaves)
            self._heads = None
            results = self._run(recorded, bool(is_train))
            self._heads = results if recorded else None
            for i, (output, result) in enumerate(zip(self.outputs, results, strict=True)):
                if (output.shape, output.dtype) == (result.shape, result.dtype):
                    result.copyto(output)
                else:  # Its shape depends on data.
                    self.outputs[i] = result.copy()
        return self.outputs

    def _run(self, recording: bool, training: bool) -> list[NDArray]:
        with Modes(recording=recording, training=training), self._ctx:
            return (self._trainer if recording else self._predictor).run()

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Leave the gradients of the last forward pass in `grad_arrays`."""
        if not self._leaves:
            return
        if self._heads is None:  # The forward pass was a prediction, and saved nothing.
            self._heads = self._run(recording=True, training=False)
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        given = [out_grads] if isinstance(out_grads, NDArray) else list(out_grads or ())
        seeds = [seed if seed is None else seed.as_in_context(self._ctx) for seed in given]
        seeds += [None] * (len(self._heads) - len(seeds))
        for leaf in self._leaves.values():
            leaf._fresh_grad = False
        if any(head._read().origin is not None for head in self._heads):
            autograd.backward(self._heads, seeds, retain_graph=True, train_mode=is_train)
        with Modes(recording=False):
            for name, leaf in self._leaves.items():
                if not leaf._fresh_grad and self._requests[name] == "write":
                    leaf.grad[:] = 0

    def copy_params_from(
        self,
        arg_params: Mapping[str, NDArray],
        aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy arrays into the arguments and states of the same names."""
        for given, own in ((arg_params, self.arg_dict), (aux_params or {}, self.aux_dict)):
            for name, array in given.items():
                if name in own:
                    copy_into(own[name], array, name)
                elif not allow_extra_params:
                    raise _refusal(f"the symbol has no {name!r}; allow_extra_params skips such")

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Shape
    ) -> Executor:
        """An executor for other input shapes, which shares every array whose shape stays."""
        arrays = self.arg_dict | self.aux_dict
        nodes = self._symbol._nodes()
        weights = {weight.name for node in nodes for weight in node.weights}
        values = _variable_values(self._symbol, kwargs, _dtypes(arrays), otherwise=arrays)

        def resized(name: str, array: NDArray) -> NDArray:
            value = values[name]
            if value.shape == array.shape:
                return array
            change = f"{name!r} would change from {array.shape} to {value.shape}"
            if name in weights and name not in kwargs and not partial_shaping:
                raise _refusal(f"{change}; pass partial_shaping=True if that is meant")
            if value.size > array.size and not allow_up_sizing:
                raise _refusal(f"{change}; pass allow_up_sizing=True to let it grow")
            if value.size > array.size:
                return _zeros(value, self._ctx)
            view: NDArray = array.reshape(-1)[: value.size].reshape(value.shape)
            return view

        args, grads, states = (
            {name: resized(name, array) for name, array in part.items() if array is not None}
            for part in (self.arg_dict, self.grad_dict, self.aux_dict)
        )
        return Executor(self._symbol, self._ctx, args, grads, self._requests, states)

    def debug_str(self) -> str:
        return self._symbol.debug_str()


def _refusal(reason: str) -> OperandError:
    return OperandError(f"{reason} (at {user_line()})")


def _dtypes(arrays: Mapping[str, NDArray]) -> dict[str, DType]:
    return {name: as_dtype(array.dtype) for name, array in arrays.items()}


def _zeros(like: Value | None, ctx: Context) -> NDArray:
    zeros: NDArray = nd.zeros(like.shape, ctx, like.dtype) if like else nd.zeros(1, ctx)
    return zeros


def copy_into(target: NDArray, given: Any, name: str) -> None:
    """Overwrite the bound array `name`, from any context and type but only the same shape."""
    array = given if isinstance(given, NDArray) else nd.array(given, target.context, target.dtype)
    if array.shape != target.shape:
        raise _refusal(f"{name!r} is bound with the shape {target.shape}, but got {array.shape}")
    if array is not target:
        array.copyto(target)


def _named(what: str, given: Any, names: Sequence[str], optional: bool = False) -> dict[str, Any]:
    """A list in the order of `names`, or a dict, as a dict in that order."""
    if isinstance(given, list | tuple):
        if len(given) != len(names):
            raise _refusal(f"{what} has {len(given)} items, for the {len(names)} of {names[:10]}")
        given = dict(zip(names, given, strict=True))
    elif given is not None and not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a list or a dict, got {type(given).__name__}")
    found = {name: given[name] for name in names if given and given.get(name) is not None}
    if not optional and (missing := [name for name in names if name not in found]):
        raise _refusal(f"{what} lacks {missing[:10]}")
    return found


def _arrays(what: str, given: Arrays, names: Sequence[str], optional: bool = False) -> Any:
    found = _named(what, given, names, optional)
    for name, array in found.items():
        if not isinstance(array, NDArray):
            raise TypeError(f"{what}[{name!r}] must be an NDArray, got {type(array).__name__}")
    return found


def requests_by_name(
    grad_req: Requests, names: Sequence[str], default: str = "null"
) -> dict[str, str]:
    if isinstance(grad_req, str):
        return dict.fromkeys(names, grad_req)
    return dict.fromkeys(names, default) | _named("grad_req", grad_req, names, optional=True)


def _variable_values(
    symbol: Symbol,
    shapes: Mapping[str, Any],
    dtypes: Mapping[str, DType],
    otherwise: Mapping[str, NDArray] | None = None,
) -> dict[str, Value]:
    """The shape and type of each variable. One that nothing decides is as in `otherwise`."""
    nodes = symbol._nodes()
    given = {name: as_shape(name, x) for name, x in symbol._by_name((), dict(shapes)).items()}
    variables = [node for node in nodes if node.operator is None]
    while True:
        values = Inference(nodes, given, dtypes).values
        unknown = [node.name for node in variables if (node, 0) not in values]
        if not unknown:
            return {node.name: values[node, 0] for node in variables}
        if otherwise is None or unknown[0] in given:
            raise MXNetError(
                f"the shapes of {unknown[:10]} do not follow from {given}; give them too "
                f"(at {user_line()})"
            )
        given[unknown[0]] = otherwise[unknown[0]].shape


def bind(
    self: Symbol,
    ctx: Context,
    args: Arrays,
    args_grad: Arrays = None,
    grad_req: Requests = "write",
    aux_states: Arrays = None,
    group2ctx: Mapping[str, Context] | None = None,
    shared_exec: Executor | None = None,
) -> Executor:
    """An executor over these very arrays, given as lists or by name.

    A plan holds its scratch memory only while it runs, so `shared_exec` has none to lend.
    """
    if not isinstance(ctx, Context):
        raise TypeError(f"ctx must be a context such as cpu(), got {ctx!r} (at {user_line()})")
    if any(other is not ctx for other in (group2ctx or {}).values()):
        PLACEMENT.refuse("bind")
    names = self.list_arguments()
    with Modes(recording=False):
        return Executor(
            self,
            ctx,
            _arrays("args", args, names),
            _arrays("args_grad", args_grad, names, optional=True),
            requests_by_name(grad_req, names),
            _arrays("aux_states", aux_states, self.list_auxiliary_states()),
        )


def simple_bind(
    self: Symbol,
    ctx: Context,
    grad_req: Requests = "write",
    type_dict: Mapping[str, Any] | None = None,
    stype_dict: Mapping[str, str] | None = None,
    group2ctx: Mapping[str, Context] | None = None,
    shared_arg_names: Sequence[str] | None = None,
    shared_exec: Executor | None = None,
    shared_buffer: dict[str, NDArray] | None = None,
    **kwargs: Shape,
) -> Executor:
    """An executor over new arrays of zeros, whose shapes follow from those given by keyword.

    It takes the states and the `shared_arg_names` of `shared_exec`, and whatever fits in
    `shared_buffer`, to which it adds its other arguments.
    """
    if set((stype_dict or {}).values()) - {"default"}:
        SPARSE.refuse("simple_bind")
    dtypes = {name: as_dtype(dtype) for name, dtype in (type_dict or {}).items()}
    values = _variable_values(self, kwargs, dtypes)
    names = self.list_arguments()
    requests = requests_by_name(grad_req, names)
    lent = dict(shared_buffer or {})
    lent_grads: dict[str, NDArray | None] = {}
    if shared_exec is not None:
        for name in shared_exec.arg_dict.keys() & set(shared_arg_names or ()):
            lent[name], lent_grads[name] = shared_exec.arg_dict[name], shared_exec.grad_dict[name]
        lent |= shared_exec.aux_dict

    def provide(name: str, offered: NDArray | None) -> NDArray:
        value = values[name]
        fits = offered is not None and (offered.shape, offered.dtype) == (value.shape, value.dtype)
        return offered if fits and offered is not None else _zeros(value, ctx)

    arrays = {name: provide(name, lent.get(name)) for name in values}
    grads = {n: provide(n, lent_grads.get(n)) for n in names if requests[n] != "null"}
    if shared_buffer is not None:
        shared_buffer.update({name: arrays[name] for name in names})
    return bind(self, ctx, arrays, grads, requests, arrays, group2ctx)


def evaluate(self: Symbol, ctx: Context | None = None, **kwargs: NDArray) -> list[NDArray]:
    """The outputs for the variables given by keyword."""
    return bind(self, ctx or current_context(), kwargs, aux_states=kwargs).forward()
