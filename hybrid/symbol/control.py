"""Loops and branches over symbols: MXNet's three operators that hold graphs of their own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from hybrid.core import primitives as p
from hybrid.core.errors import OperandError, user_line
from hybrid.core.value import Value
from hybrid.ndarray import NDArray, control
from hybrid.ndarray.control import as_arguments, leaves, nested_like
from hybrid.ops.attributes import Subgraphs
from hybrid.ops.registry import OPERATORS, Attributes, Operator
from hybrid.symbol.graph import Entry, OpNode
from hybrid.symbol.names import AttrScope, operator_node_name, scoped_notes, unique_name
from hybrid.symbol.replay import replay
from hybrid.symbol.symbol import Symbol, compose, is_shapeless, outputs_of, var

_OWNER = "__subgraph_name__"
_Places = tuple[int, ...]  # Positions among the inputs of an operator or of a subgraph.


def _operator(name: str) -> Callable[[Callable[..., Any]], None]:
    def register(function: Callable[..., Any]) -> None:
        OPERATORS[name] = Operator(function, name, outputs=lambda num_outputs, **_: num_outputs)

    return register


def _picked(items: Sequence[Any], places: Sequence[int]) -> list[Any]:
    if not all(0 <= place < len(items) for place in places):
        raise OperandError(f"the positions {places} do not fit {len(items)} inputs")
    return [items[place] for place in places]


def _run(graph: Symbol, arrays: Sequence[NDArray], outputs: int) -> list[NDArray]:
    names = graph.list_inputs()
    if (len(names), len(graph)) != (len(arrays), outputs):
        raise OperandError(f"its subgraph does not take {len(arrays)} arrays and give {outputs}")
    return replay(graph, dict(zip(names, arrays, strict=True)))


def _graphs(subgraphs: Subgraphs, count: int) -> Sequence[Symbol]:
    if len(subgraphs) != count:
        raise OperandError(f"needs {count} subgraphs, got {len(subgraphs)}")
    return subgraphs


def _arrays(values: Sequence[Value]) -> list[NDArray]:
    return list(map(NDArray._wrap, values))


def _values(arrays: Any) -> list[Value]:
    return [array._read() for array in leaves(arrays)]


@_operator("_foreach")
def _foreach(
    *data: Value,
    subgraphs: Subgraphs,
    num_outputs: int,
    num_out_data: int,
    in_data_locs: _Places,
    in_state_locs: _Places,
    remain_locs: _Places,
) -> list[Value]:
    (graph,), arrays = _graphs(subgraphs, 1), _arrays(data)
    places = (*in_data_locs, *in_state_locs, *remain_locs)
    if sorted(places) != list(range(len(arrays))):
        raise OperandError(f"the positions {places} do not fit {len(arrays)} inputs")
    order = sorted(range(len(places)), key=places.__getitem__)
    first, last = len(in_data_locs), len(arrays) - len(remain_locs)

    def body(step: list[NDArray], states: list[NDArray]) -> tuple[Any, Any]:
        results = _run(graph, _picked([*step, *states, *arrays[last:]], order), num_outputs)
        return results[:num_out_data], results[num_out_data:]

    return _values(control.foreach(body, arrays[:first], arrays[first:last]))


@_operator("_while_loop")
def _while_loop(
    *data: Value,
    subgraphs: Subgraphs,
    num_outputs: int,
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: _Places,
    func_input_locs: _Places,
    func_var_locs: _Places,
) -> list[Value]:
    (test, graph), arrays = _graphs(subgraphs, 2), _arrays(data)
    changing = _picked(func_input_locs, func_var_locs)

    def inputs(variables: Sequence[NDArray], places: _Places) -> list[NDArray]:
        current = dict(zip(changing, variables, strict=True))
        return _picked([current.get(i, array) for i, array in enumerate(arrays)], places)

    def step(*variables: NDArray) -> tuple[Any, Any]:
        results = _run(graph, inputs(variables, func_input_locs), num_outputs)
        return results[:num_out_data], results[num_out_data:]

    def holds(*variables: NDArray) -> NDArray:
        return _run(test, inputs(variables, cond_input_locs), 1)[0]

    outputs, last = control.while_loop(holds, step, _picked(arrays, changing), max_iterations)
    if num_out_data and not outputs:  # A node has all its outputs even if no step ran.
        shapes = [((max_iterations, *x.shape), x.dtype, x.ctx) for x in _values(step(*last)[0])]
        return [p.full(shape, 0, dtype, ctx) for shape, dtype, ctx in shapes] + _values(last)
    return _values([outputs, last])


@_operator("_cond")
def _cond(
    *data: Value,
    subgraphs: Subgraphs,
    num_outputs: int,
    cond_input_locs: _Places,
    then_input_locs: _Places,
    else_input_locs: _Places,
) -> list[Value]:
    (test, then, otherwise), arrays = _graphs(subgraphs, 3), _arrays(data)
    return _values(
        control.cond(
            _run(test, _picked(arrays, cond_input_locs), 1)[0],
            lambda: _run(then, _picked(arrays, then_input_locs), num_outputs),
            lambda: _run(otherwise, _picked(arrays, else_input_locs), num_outputs),
        )
    )


class _Body:
    """A graph that a user's function builds, cut off from all that was there before it."""

    def __init__(self, name: str, outer: Sequence[Symbol] = ()) -> None:
        self._name = unique_name(None, name)
        self.scope = AttrScope(**{_OWNER: self._name})
        self.stand_ins = [var(f"{self._name}_input{i}") for i in range(len(outer))]
        self._variables: dict[Entry, OpNode] = {}
        self._outer = {
            s._entries[0][0]: x._entries[0] for s, x in zip(self.stand_ins, outer, strict=True)
        }

    def close(self, heads: Sequence[Symbol]) -> None:
        """Sets `graph`, its `variables`, and the entries outside that are their `inputs`."""
        if not heads or not all(is_shapeless(head) and len(head) == 1 for head in heads):
            raise TypeError(f"{self._name} must give symbols of one output each (at {user_line()})")
        with self.scope:  # MXNet takes no head that is a variable, or that comes twice.
            copies = [head.copy() for head in heads]
        self.graph = Symbol([copy._entries[0] for copy in copies])
        for node in self.graph._nodes():
            if self._owns(node):
                node.inputs = list(map(self._inside, node.inputs))
        self.variables = [node for node in self.graph._nodes() if node.operator is None]
        self.inputs = [self._outer[node] for node in self.variables]

    def places_of(self, stand_ins: Sequence[Symbol]) -> _Places:
        nodes = [symbol._entries[0][0] for symbol in stand_ins]
        if not set(nodes) <= set(self.variables):
            raise OperandError(f"{self._name} must use all the data it is given (at {user_line()})")
        return tuple(map(self.variables.index, nodes))

    def _owns(self, node: OpNode) -> bool:
        return node.operator is not None and node.notes.get(_OWNER) == self._name

    def _inside(self, entry: Entry) -> Entry:
        if self._owns(entry[0]) or entry[0] in self._outer:
            return entry
        if entry not in self._variables:
            self._variables[entry] = OpNode(None, f"{self._name}_input{len(self._outer)}")
            self._outer[self._variables[entry]] = entry
        return self._variables[entry], 0


def _carried(new: Any, old: Sequence[Symbol], name: str) -> list[Symbol]:
    """Tying each state to its predecessor makes that an input, even if nothing else reads it."""
    if len(leaves(new)) != len(old):
        raise OperandError(f"{name}: a step must return {len(old)} states (at {user_line()})")
    return [compose("reshape_like", pair, {}) for pair in zip(leaves(new), old, strict=True)]


def _node(
    kind: str, bodies: Sequence[_Body], inputs: Sequence[Entry], **attributes: Any
) -> list[Symbol]:
    given: Attributes = {"subgraphs": Subgraphs(body.graph for body in bodies), **attributes}
    given["num_outputs"] = len(bodies[-1].graph)
    name, notes = operator_node_name(None, kind), dict(scoped_notes())
    return list(outputs_of(OpNode(OPERATORS[kind], name, given, inputs, notes)))


def _shared_inputs(bodies: Sequence[_Body]) -> tuple[list[Entry], list[_Places]]:
    inputs = list(dict.fromkeys(entry for body in bodies for entry in body.inputs))
    return inputs, [tuple(map(inputs.index, body.inputs)) for body in bodies]


@functools.wraps(control.foreach)
def foreach(body: Callable[..., Any], data: Any, init_states: Any, name: str = "foreach") -> Any:
    outer, count = leaves([data, init_states]), len(leaves(data))
    if not any(map(is_shapeless, outer)):
        return control.foreach(body, data, init_states, name)
    inner = _Body(name, outer)
    steps, states = inner.stand_ins[:count], inner.stand_ins[count:]
    with inner.scope:
        outputs, new = body(nested_like(data, steps), nested_like(init_states, states))
        inner.close(leaves(outputs) + _carried(new, states, name))
    looped, given = inner.places_of(inner.stand_ins), len(leaves(outputs))
    rest = tuple(i for i in range(len(inner.inputs)) if i not in looped)
    results = _node(
        *("_foreach", [inner], _picked(inner.inputs, looped + rest)),
        num_out_data=given,
        in_data_locs=looped[:count],
        in_state_locs=looped[count:],
        remain_locs=rest,
    )
    return nested_like(outputs, results[:given]), nested_like(new, results[given:])


@functools.wraps(control.while_loop)
def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> Any:
    if not any(map(is_shapeless, leaves(loop_vars))):
        return control.while_loop(cond, func, loop_vars, max_iterations, name)
    most = control.check_loop(loop_vars, max_iterations, name)
    # Copies, so that a variable differs from any other use of its first value.
    outer = [symbol.copy() for symbol in leaves(loop_vars)]
    test, step = _Body(f"{name}_cond", outer), _Body(f"{name}_func", outer)
    with test.scope:
        test.close([cond(*as_arguments(nested_like(loop_vars, test.stand_ins)))])
    with step.scope:
        outputs, new = func(*as_arguments(nested_like(loop_vars, step.stand_ins)))
        step.close(leaves(outputs) + _carried(new, step.stand_ins, name))
    (inputs, places), given = _shared_inputs([test, step]), len(leaves(outputs))
    results = _node(
        *("_while_loop", [test, step], inputs),
        num_out_data=given,
        max_iterations=most,
        cond_input_locs=places[0],
        func_input_locs=places[1],
        func_var_locs=step.places_of(step.stand_ins),
    )
    return nested_like(outputs, results[:given]), nested_like(new, results[given:])


@functools.wraps(control.cond)
def cond(
    pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond"
) -> Any:
    if not is_shapeless(pred):
        return control.cond(pred, then_func, else_func, name)
    bodies = [_Body(f"{name}_{part}") for part in ("pred", "then", "else")]
    functions: list[Callable[[], Any]] = [lambda: pred, then_func, else_func]
    for body, function in zip(bodies, functions, strict=True):
        with body.scope:
            body.close(leaves(outputs := function()))
    if len(bodies[1].graph) != len(bodies[2].graph):
        raise OperandError(
            f"{name}: the branches give different numbers of outputs (at {user_line()})"
        )
    inputs, places = _shared_inputs(bodies)
    names = ("cond_input_locs", "then_input_locs", "else_input_locs")
    return nested_like(
        outputs, _node("_cond", bodies, inputs, **dict(zip(names, places, strict=True)))
    )
