"""Checks of a symbol's outputs and gradients.

A `location` holds the arguments' values, as a list in their order or as a dict. NumPy arrays in it
are cast to `dtype`, unless that is "asnumpy".
"""

import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid.compat.executor import Executor, Requests, bind, requests_by_name, simple_bind
from hybrid.compat.left_out import SPARSE
from hybrid.compat.test_utils.comparing import (
    Tolerance,
    assert_almost_equal,
    default_numeric_eps,
    get_tolerance,
)
from hybrid.core import random
from hybrid.core.context import Context, current_context
from hybrid.ndarray import NDArray
from hybrid.symbol import Symbol


def _by_name(what: str, given: Any, names: Sequence[str], some: bool = False) -> dict[str, Any]:
    is_dict = isinstance(given, Mapping)
    if (is_dict and given.keys() - set(names)) or (not some and len(given) != len(names)):
        got = list(given) if is_dict else f"{len(given)} arrays"
        raise ValueError(f"{what} is for {list(names)}, but holds {got}")
    return dict(given if is_dict else zip(names, given, strict=False))


def _array(given: Any, ctx: Context, dtype: Any) -> NDArray:
    if isinstance(given, NDArray):
        return given.as_in_context(ctx)
    keeps_type = isinstance(dtype, str) and dtype == "asnumpy"
    return nd.array(given, ctx, np.asarray(given).dtype if keeps_type else dtype)


def _bound(
    sym: Symbol,
    location: Any,
    aux_states: Any,
    ctx: Context | None,
    dtype: Any,
    grad_req: Requests = "null",
) -> Executor:
    """An executor whose gradients start as noise, so that one left unwritten is noticed."""
    ctx = ctx or current_context()
    args, states = (
        {name: _array(x, ctx, dtype) for name, x in _by_name(what, given, names).items()}
        for what, given, names in (
            ("location", location, sym.list_arguments()),
            ("aux_states", aux_states or {}, sym.list_auxiliary_states()),
        )
    )
    requests = requests_by_name(grad_req, sym.list_arguments())
    grads = {
        name: nd.array(np.random.normal(0, 0.01, x.shape), ctx, x.dtype)
        for name, x in args.items()
        if requests[name] != "null"
    }
    return bind(sym, ctx, args, grads, requests, states)


def _gradients(executor: Executor) -> dict[str, NDArray]:
    return {name: grad for name, grad in executor.grad_dict.items() if grad is not None}


def _backward(executor: Executor, seeds: Sequence[NDArray | None]) -> dict[str, np.ndarray]:
    """The gradients, less what was there before where they are added to it."""
    before = {name: grad.asnumpy() for name, grad in _gradients(executor).items()}
    executor.backward(seeds)
    return {
        name: grad.asnumpy() - before[name] if executor._requests[name] == "add" else grad.asnumpy()
        for name, grad in _gradients(executor).items()
    }


def _refuse_sparse(stypes: Any) -> None:
    if set(stypes.values() if isinstance(stypes, Mapping) else stypes or ()) - {"default"}:
        SPARSE.refuse("a sparse gradient")


def simple_forward(
    sym: Symbol, ctx: Context | None = None, is_train: bool = False, **inputs: Any
) -> Any:
    """The output in NumPy, or a list if there are several."""
    outputs = [x.asnumpy() for x in _bound(sym, inputs, None, ctx, None).forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_symbolic_forward(
    sym: Symbol,
    location: Any,
    expected: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    aux_states: Any = None,
    ctx: Context | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[NDArray]:
    """Raise unless a prediction gives the `expected` outputs, and return the outputs."""
    outputs, names = _bound(sym, location, aux_states, ctx, dtype).forward(), sym.list_outputs()
    wanted = _by_name("expected", expected, names, some=True)
    for name, output in zip(names, outputs, strict=True):
        if name in wanted:
            labels = f"expected {name}", f"computed {name}"
            assert_almost_equal(wanted[name], output, rtol, atol, labels, equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Symbol,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    aux_states: Any = None,
    grad_req: Requests = "write",
    ctx: Context | None = None,
    grad_stypes: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, NDArray]:
    """Raise unless the arguments get the `expected` gradients, and return the gradients."""
    _refuse_sparse(grad_stypes)
    executor = _bound(sym, location, aux_states, ctx, dtype, grad_req)
    outputs, names = executor.forward(is_train=True), sym.list_outputs()
    given = [out_grads] if isinstance(out_grads, NDArray) else out_grads or ()
    heads = _by_name("out_grads", given, names, some=True)
    seeds = [
        nd.array(heads[name], x.context, x.dtype) if name in heads else None
        for name, x in zip(names, outputs, strict=True)
    ]
    grads = _backward(executor, seeds)
    for name, wanted in _by_name("expected", expected, sym.list_arguments(), some=True).items():
        if name in grads:
            labels = f"expected gradient of {name}", "computed"
            assert_almost_equal(wanted, grads[name], rtol, atol, labels, equal_nan)
    return _gradients(executor)


def _differences(
    executor: Executor, name: str, weights: Sequence[Any], step: float, is_train: bool
) -> np.ndarray:
    """Central differences of the weighted sum of the outputs, by each element of an argument."""
    array, place = executor.arg_dict[name], random.get_state()
    states = {key: state.copy() for key, state in executor.aux_dict.items()}
    centre = array.asnumpy()
    slopes = np.zeros(centre.shape)

    def outputs_at(index: tuple[int, ...], shift: float) -> tuple[float, list[np.ndarray]]:
        moved = centre.copy()
        moved[index] += shift
        random.set_state(place)  # Dropout must drop the same elements every time.
        outputs = executor.forward(is_train, **{name: moved})
        executor.copy_params_from({}, states)
        return float(moved[index]), [x.asnumpy().astype(np.float64) for x in outputs]

    for index in np.ndindex(centre.shape) if centre.dtype.kind == "f" else ():
        (right, above), (left, below) = outputs_at(index, step / 2), outputs_at(index, -step / 2)
        if right == left:
            raise ValueError(f"a step of {step} is lost in {name}{list(index)} = {centre[index]}")
        rises = (np.sum((a - b) * w) for a, b, w in zip(above, below, weights, strict=True))
        slopes[index] = sum(rises) / (right - left)
    array[:] = centre
    random.set_state(place)
    return slopes


def numeric_grad(
    executor: Executor,
    location: Mapping[str, Any],
    aux_states: Mapping[str, Any] | None = None,
    eps: float = 1e-4,
    use_forward_train: bool = True,
    dtype: Any = np.float32,
) -> dict[str, np.ndarray]:
    """The gradients of the sum of the first output, by central differences of width `eps`."""
    executor.copy_params_from(location, aux_states)
    weights = [float(i == 0) for i in range(len(executor.outputs))]
    return {
        name: _differences(executor, name, weights, eps, use_forward_train).astype(dtype)
        for name in location
    }


def check_numeric_gradient(
    sym: Symbol,
    location: Any,
    aux_states: Any = None,
    numeric_eps: Tolerance = None,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    grad_nodes: Sequence[str] | Mapping[str, str] | None = None,
    use_forward_train: bool = True,
    ctx: Context | None = None,
    grad_stype_dict: Any = None,
    dtype: Any = np.float32,
) -> None:
    """Raise unless the gradients of a random projection of the outputs match finite differences.

    `grad_nodes` lists the arguments to check, or maps them to a `grad_req`.
    """
    _refuse_sparse(grad_stype_dict)
    chosen = sym.list_arguments() if grad_nodes is None else grad_nodes
    requests = chosen if isinstance(chosen, Mapping) else dict.fromkeys(chosen, "write")
    _by_name("grad_nodes", requests, sym.list_arguments(), some=True)
    executor = _bound(sym, location, aux_states, ctx, dtype, requests)
    seeds = [nd.array(np.random.rand(*x.shape) + 0.1, x.context, x.dtype) for x in executor.outputs]
    weights = [seed.asnumpy() for seed in seeds]
    slopes = {}
    for name, array in _gradients(executor).items():
        step = get_tolerance(array, numeric_eps, default_numeric_eps())
        slopes[name] = _differences(executor, name, weights, step, use_forward_train)
    executor.forward(use_forward_train)
    for name, grad in _backward(executor, seeds).items():
        if grad.dtype.kind == "f":
            labels = f"finite differences by {name}", "backward"
            assert_almost_equal(slopes[name], grad, rtol, atol, labels)


def check_consistency(
    sym: Symbol | Sequence[Symbol],
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: Requests = "write",
    arg_params: Mapping[str, Any] | None = None,
    aux_params: Mapping[str, Any] | None = None,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    raise_on_err: bool = True,
    ground_truth: Mapping[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> dict[str, Any]:
    """Raise unless several bindings agree, in prediction and in training.

    Each of `ctx_list` holds keywords for `simple_bind`. The most precise binding is the reference
    unless `ground_truth` is given. Returns the reference's outputs and gradients by name.
    """
    symbols = [sym] * len(ctx_list) if isinstance(sym, Symbol) else sym
    if len(ctx_list) < 2 or len(symbols) != len(ctx_list):
        raise ValueError("check_consistency needs two or more bindings, and a symbol for each")
    pairs = zip(symbols, ctx_list, strict=True)
    executors = [simple_bind(symbol, grad_req=grad_req, **options) for symbol, options in pairs]
    draw = np.random.uniform if use_uniform else np.random.normal
    first, low = executors[0], -scale if use_uniform else 0
    values: dict[str, Any] = {
        n: draw(low, scale, x.shape).astype(rand_type) for n, x in first.arg_dict.items()
    }
    values |= dict.fromkeys(first.aux_dict, 0) | dict(arg_params or {}) | dict(aux_params or {})
    for executor in executors:
        for name, array in (executor.arg_dict | executor.aux_dict).items():
            array[:] = values[name]
    # float16 holds these exactly, so that every binding gets the same ones.
    heads = [np.random.uniform(-1, 1, x.shape).astype(np.float16) for x in first.outputs]
    best = int(np.argmax([np.dtype(x.outputs[0].dtype).itemsize for x in executors]))
    names, place = symbols[0].list_outputs(), random.get_state()

    def results(executor: Executor, is_train: bool) -> dict[str, NDArray]:
        random.set_state(place)
        outputs = dict(zip(names, executor.forward(is_train), strict=True))
        if not is_train:
            return outputs
        pairs = zip(heads, executor.outputs, strict=True)
        executor.backward([nd.array(head, x.context, x.dtype) for head, x in pairs])
        return outputs | _gradients(executor)

    for is_train in (False, True) if _gradients(first) else (False,):
        found = [results(executor, is_train) for executor in executors]
        truth = dict(ground_truth or found[best])
        for i, arrays in enumerate(found):
            for name in arrays if ground_truth or i != best else ():
                labels = f"{name} of binding {i} (is_train={is_train})", "the reference"
                try:
                    assert_almost_equal(arrays[name], truth[name], rtol, atol, labels, equal_nan)
                except AssertionError as difference:
                    if raise_on_err:
                        raise
                    warnings.warn(str(difference), stacklevel=2)
    return truth


def check_speed(
    sym: Symbol,
    location: Mapping[str, Any] | None = None,
    ctx: Context | None = None,
    N: int = 20,
    grad_req: Requests | None = None,
    typ: str = "whole",
    **kwargs: Any,
) -> float:
    """Mean seconds for a prediction ("forward"), or for both passes ("whole"), once warm."""
    if typ not in ("whole", "forward"):
        raise ValueError(f"typ must be 'whole' or 'forward', got {typ!r}")
    options = kwargs | {name: x.shape for name, x in (location or {}).items()}
    executor = simple_bind(sym, ctx or current_context(), grad_req or "write", **options)
    for name, array in executor.arg_dict.items():
        array[:] = (location or {}).get(name, np.random.normal(size=array.shape))

    def seconds(count: int) -> float:
        started = time.perf_counter()
        for _ in range(count):
            outputs = executor.forward(is_train=typ == "whole")
            if typ == "whole":
                executor.backward(outputs)
        nd.waitall()
        return (time.perf_counter() - started) / count

    seconds(1)
    return seconds(N)


def same_symbol_structure(sym1: Symbol, sym2: Symbol) -> bool:
    """Whether two symbols have the same operators in the same order."""
    first, second = ([node.operator for node in sym._nodes()] for sym in (sym1, sym2))
    return first == second
