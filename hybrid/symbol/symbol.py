"""Symbol: outputs of an operator graph."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import networkx as nx

from hybrid.core.dtypes import TRAITS, as_dtype
from hybrid.core.errors import user_line
from hybrid.core.state import state
from hybrid.ndarray.invoke import invoke
from hybrid.ndarray.ndarray import NDArray
from hybrid.ops.methods import Methods
from hybrid.ops.registry import OPERATORS, Operator
from hybrid.symbol.graph import Entry, OpNode, to_networkx
from hybrid.symbol.names import operator_node_name

# MXNet's names for the nodes that `+` and its kin make. Models are cut at such names.
_ARITHMETIC_HINTS = {
    "broadcast_add": "_plus",
    "broadcast_sub": "_minus",
    "broadcast_mul": "_mul",
    "broadcast_div": "_div",
}
_NOTES = ("lr_mult", "wd_mult", "ctx_group")


class Symbol(Methods):
    """A computation that has not been run. `[]` and iteration select among its outputs."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._given_entries = list(entries)

    @property
    def _entries(self) -> list[Entry]:
        return self._given_entries

    @property
    def graph(self) -> nx.DiGraph[OpNode]:
        """The operators and variables behind this symbol, with an edge to each user."""
        return to_networkx(self._entries)

    def _nodes(self) -> list[OpNode]:
        return list(self.graph)

    def _call(self, operator: str, /, *args: Any, **kwargs: Any) -> Any:
        return compose(operator, args, kwargs)

    def _combine(self, operator: str, other: Methods) -> Any:
        return compose(operator, (self, other), {}, _ARITHMETIC_HINTS.get(operator))

    @property
    def name(self) -> str | None:
        """The name of its node, or None for a group of several."""
        nodes = {node for node, _ in self._entries}
        return nodes.pop().name if len(nodes) == 1 else None

    def list_outputs(self) -> list[str]:
        return [node.output_names[index] for node, index in self._entries]

    def list_inputs(self) -> list[str]:
        return [node.name for node in self._nodes() if node.operator is None]

    def list_auxiliary_states(self) -> list[str]:
        """The variables that operators update, such as running means."""
        nodes = self._nodes()
        states = {source for node in nodes for source in node.states}
        return [node.name for node in nodes if node.operator is None and node in states]

    def list_arguments(self) -> list[str]:
        states = set(self.list_auxiliary_states())
        return [name for name in self.list_inputs() if name not in states]

    def get_internals(self) -> Symbol:
        """A group of every variable and intermediate output."""
        return Symbol([(node, i) for node in self._nodes() for i in range(len(node.output_names))])

    def get_children(self) -> Symbol | None:
        inputs = [entry for node in dict(self._entries) for entry in node.inputs]
        return Symbol(inputs) if inputs else None

    def attr(self, key: str) -> str | None:
        return self.list_attr().get(key)

    def list_attr(self) -> dict[str, str]:
        node, _ = self._entries[0]
        return {key: str(value) for key, value in node.attributes.items()} | node.notes

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        if shape:
            kwargs["shape"] = shape[0] if len(shape) == 1 else shape
        return self._call("reshape", self, **kwargs)

    def astype(self, dtype: Any) -> Any:
        return self._call("cast", self, dtype=dtype)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            names = self.list_outputs()
            if names.count(key) != 1:
                raise ValueError(f"{names.count(key)} outputs are named '{key}' (at {user_line()})")
            key = names.index(key)
        return Symbol(self._entries[key] if isinstance(key, slice) else [self._entries[key]])

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Any]:
        return (Symbol([entry]) for entry in self._entries)

    def __bool__(self) -> bool:
        raise TypeError(f"a Symbol has no value to test (at {user_line()})")

    def __deepcopy__(self, memo: Any) -> Symbol:
        return self  # Nothing changes a symbol.

    def __repr__(self) -> str:
        return f"<Symbol {self.name or 'group ' + str([node.name for node, _ in self._entries])}>"


def is_shapeless(given: object) -> bool:
    """Whether this is a plain symbol, as opposed to a traced array or anything else."""
    return isinstance(given, Symbol) and not isinstance(given, NDArray)


def _as_notes(given: Mapping[str, Any]) -> dict[str, str]:
    return {
        f"__{key}__" if key in _NOTES else key: str(value)
        for key, value in given.items()
        if value is not None
    }


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Sequence[int] | None = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Symbol:
    """A named input. Other keywords must be notes of the form `__key__`."""
    if not isinstance(name, str):
        raise TypeError(f"a variable's name must be a string, got {name!r} (at {user_line()})")
    if stype not in (None, "default"):
        raise ValueError(f"sparse storage ({stype!r}) is not supported (at {user_line()})")
    if unknown := [key for key in kwargs if not (key.startswith("__") and key.endswith("__"))]:
        raise ValueError(f"var has no argument {unknown[0]!r} (at {user_line()})")
    notes = {
        "__shape__": None if shape is None else tuple(map(int, shape)),
        "__dtype__": None if dtype is None else TRAITS[as_dtype(dtype)].flag,
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
        "lr_mult": lr_mult,
        "wd_mult": wd_mult,
    }
    notes = _as_notes(notes) | _as_notes({**(attr or {}), **kwargs})
    return Symbol([(OpNode(None, name, notes=notes), 0)])


def Group(symbols: Sequence[Symbol]) -> Symbol:
    """One symbol with the outputs of all of these."""
    if not symbols or not all(isinstance(symbol, Symbol) for symbol in symbols):
        raise TypeError(f"expected a list of one or more symbols (at {user_line()})")
    return Symbol([entry for symbol in symbols for entry in symbol._entries])


def call(operator_name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`sym.X(*args, **kwargs)`. Inside a hybridized block's forward pass it acts on arrays."""
    in_block = state.trace is not None or state.resumed
    if in_block and not any(map(is_shapeless, (*args, *kwargs.values()))):
        return invoke(operator_name, *args, **kwargs)
    return compose(operator_name, args, kwargs)


def compose(
    operator_name: str, args: Sequence[Any], kwargs: dict[str, Any], hint: str | None = None
) -> Symbol:
    """A new node. Inputs that are left out become variables, named after it."""
    operator = OPERATORS[operator_name]
    name = operator_node_name(kwargs.pop("name", None), hint or operator_name)
    notes = {key: kwargs.pop(key) for key in list(kwargs) if key in _NOTES or key[:2] == "__"}
    notes = _as_notes(notes | (kwargs.pop("attr", None) or {}))
    if kwargs.pop("out", None) is not None:
        raise operator.error("a symbol cannot be written to `out`")
    given, attributes = operator.bind(args, kwargs)
    if not operator.signature.variadic:
        named = dict(zip(operator.signature.inputs, given, strict=True))
        used = operator.input_names(attributes)
        if extra := [
            key for key, symbol in named.items() if symbol is not None and key not in used
        ]:
            raise operator.error(f"with these arguments does not take the input {extra[0]}")
        given = [
            _implicit(operator, name, key, notes) if named[key] is None else named[key]
            for key in used
        ]
    for symbol in given:
        if not isinstance(symbol, Symbol) or len(symbol._entries) != 1:
            raise TypeError(
                f"{operator.name}: expected a Symbol with one output, got "
                f"{symbol if isinstance(symbol, Symbol) else type(symbol).__name__} "
                f"(at {user_line()})"
            )
    return outputs_of(OpNode(operator, name, attributes, [s._entries[0] for s in given], notes))


def outputs_of(node: OpNode) -> Symbol:
    return Symbol([(node, i) for i in range(len(node.output_names))])


def _implicit(operator: Operator, node_name: str, key: str, notes: dict[str, str]) -> Symbol:
    init = json.dumps([operator.initial[key], {}]) if key in operator.initial else None
    return var(f"{node_name}_{key}", attr=notes, init=init)
