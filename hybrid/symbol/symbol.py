"""Symbol: outputs of an operator graph."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from hybrid.core.dtypes import TRAITS, as_dtype
from hybrid.core.errors import MXNetError, OperandError, user_line
from hybrid.core.state import state
from hybrid.ndarray.invoke import invoke
from hybrid.ndarray.ndarray import NDArray
from hybrid.ops.methods import Methods
from hybrid.ops.registry import Operator, find_operator
from hybrid.symbol.graph import Entry, OpNode, substitute, to_networkx
from hybrid.symbol.infer import infer_shapes, infer_types
from hybrid.symbol.names import operator_node_name, scoped_notes

if TYPE_CHECKING:
    import networkx as nx
# MXNet's names for the nodes that `+` and its kin make. Models are cut at such names.
_ARITHMETIC_HINTS = {
    "broadcast_add": "_plus",
    "broadcast_sub": "_minus",
    "broadcast_mul": "_mul",
    "broadcast_div": "_div",
}
# Notes that code and old files also spell without their underscores.
BARE_NOTES = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")

# One item for each argument, each output and each auxiliary state.
_Inferred: TypeAlias = tuple[list[Any], list[Any], list[Any]]


class NotImplementedForSymbol(MXNetError, TypeError):
    """A symbol was asked for something that only an array has."""


def _needs_an_array(what: str) -> Callable[..., Any]:
    def method(self: Symbol, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedForSymbol(
            f"a Symbol has no value, so it has no {what}; use an NDArray, which bind() and eval() "
            f"give (at {user_line()})"
        )

    return method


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
        names = {node: node.output_names for node in dict(self._entries)}
        return [names[node][index] for node, index in self._entries]

    def list_inputs(self) -> list[str]:
        return [node.name for node in self._nodes() if node.operator is None]

    def list_auxiliary_states(self) -> list[str]:
        """The variables that operators update, such as running means."""
        return [node.name for node in _variables(self._nodes())[1]]

    def list_arguments(self) -> list[str]:
        return [node.name for node in _variables(self._nodes())[0]]

    def get_internals(self) -> Symbol:
        """A group of every variable and intermediate output."""
        return Symbol([(node, i) for node in self._nodes() for i in range(node.output_count)])

    def get_children(self) -> Symbol | None:
        inputs = [entry for node in dict(self._entries) for entry in node.inputs]
        return Symbol(inputs) if inputs else None

    def attr(self, key: str) -> str | None:
        return self.list_attr().get(f"__{key}__" if key in BARE_NOTES else key)

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        if recursive:  # MXNet refuses it too.
            raise ValueError("list_attr is for one node. For those behind it too, use attr_dict()")
        return _texts(self._entries[0][0])

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes of every node that has any, by its name."""
        return {node.name: texts for node in self._nodes() if (texts := _texts(node))}

    def _set_attr(self, **notes: str) -> None:
        self._entries[0][0].notes.update(_as_notes(notes))

    def debug_str(self) -> str:
        """The graph as text, one node a line."""
        lines = []
        for node in self._nodes():
            inputs = [f"{n.name}[{i}]" if n.output_count > 1 else n.name for n, i in node.inputs]
            inputs += [f"{key}={value}" for key, value in node.attributes.items()]
            made = f"{node.kind}({', '.join(inputs)})" if node.operator else "variable"
            lines.append(f"{node.name} = {made}")
        return "\n".join([*lines, f"return {', '.join(self.list_outputs())}"])

    def infer_shape(self, *args: Any, **kwargs: Any) -> _Inferred | tuple[None, None, None]:
        """The shapes of the arguments, outputs and states, or three Nones if some stay unknown."""
        found = self._shapes(args, kwargs, partial=False)
        if unknown := [n for n, s in zip(self.list_arguments(), found[0], strict=True) if not s]:
            warnings.warn(f"the shapes of {unknown[:10]} cannot be inferred", stacklevel=2)
        return found if all(map(all, found)) else (None, None, None)

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> _Inferred:
        """As `infer_shape`, with () for an unknown shape and 0 for an unknown size."""
        return self._shapes(args, kwargs, partial=True)

    def infer_type(self, *args: Any, **kwargs: Any) -> _Inferred | tuple[None, None, None]:
        """The types of the arguments, outputs and states, or three Nones if some stay unknown."""
        found = self.infer_type_partial(*args, **kwargs)
        return found if all(map(all, found)) else (None, None, None)

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> _Inferred:
        """As `infer_type`, with None for an unknown type."""
        given = {name: as_dtype(dtype) for name, dtype in self._by_name(args, kwargs).items()}
        types = infer_types(self._nodes(), given)
        return self._listed({entry: dtype.type for entry, dtype in types.items()}, None)

    def _shapes(self, args: Sequence[Any], kwargs: dict[str, Any], partial: bool) -> _Inferred:
        given = {name: as_shape(name, shape) for name, shape in self._by_name(args, kwargs).items()}
        return self._listed(infer_shapes(self._nodes(), given, partial), ())

    def _listed(self, found: Mapping[Entry, Any], unknown: Any) -> _Inferred:
        arguments, states = (
            [found.get((node, 0), unknown) for node in part] for part in _variables(self._nodes())
        )
        return arguments, [found.get(entry, unknown) for entry in self._entries], states

    def _by_name(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """What a call says about each variable, in the order of the arguments or by keyword."""
        names = self.list_arguments()
        if args and kwargs:
            raise TypeError(f"give variables by position or by name, not both (at {user_line()})")
        if len(args) > len(names):
            raise OperandError(f"got {len(args)} arguments for {names} (at {user_line()})")
        if unknown := sorted(kwargs.keys() - set(self.list_inputs())):
            raise OperandError(
                f"the symbol has no variable {unknown[0]!r}; its first are {names[:10]} "
                f"(at {user_line()})"
            )
        named = kwargs or dict(zip(names, args, strict=False))
        return {name: given for name, given in named.items() if given is not None}

    def __call__(self, *args: Symbol, name: str | None = None, **kwargs: Symbol) -> Symbol:
        """A copy of the graph with these symbols in place of its variables."""
        given = {key: _only_entry(x, key) for key, x in self._by_name(args, kwargs).items()}
        result = Symbol(substitute(self._entries, given))
        if name is not None and self._entries[0][0].operator is not None:
            result._entries[0][0].name = name
        return result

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

    __bool__ = _needs_an_array("truth to test")
    asnumpy = _needs_an_array("asnumpy()")
    asscalar = _needs_an_array("asscalar()")
    as_in_context = _needs_an_array("as_in_context()")
    backward = _needs_an_array("backward()")
    wait_to_read = _needs_an_array("wait_to_read()")

    def copy(self) -> Any:
        return self._call("_copy", self)

    def detach(self) -> Any:
        return self._call("BlockGrad", self)

    def __deepcopy__(self, memo: Any) -> Symbol:
        return Symbol(substitute(self._entries, {}))

    def __repr__(self) -> str:
        return f"<Symbol {self.name or 'group ' + str([node.name for node, _ in self._entries])}>"


def _variables(nodes: Sequence[OpNode]) -> tuple[list[OpNode], list[OpNode]]:
    """The arguments, and the auxiliary states."""
    states = {source for node in nodes for source in node.states}
    variables = [node for node in nodes if node.operator is None]
    return [v for v in variables if v not in states], [v for v in variables if v in states]


def _texts(node: OpNode) -> dict[str, str]:
    texts = {key: str(value) for key, value in node.attributes.items() if key != "subgraphs"}
    return texts | node.notes


def _only_entry(symbol: object, taker: str) -> Entry:
    if not isinstance(symbol, Symbol) or len(symbol._entries) != 1:
        raise TypeError(
            f"{taker}: expected a Symbol with one output, got "
            f"{symbol if isinstance(symbol, Symbol) else type(symbol).__name__} "
            f"(at {user_line()})"
        )
    return symbol._entries[0]


def as_shape(name: str, given: Any) -> tuple[int, ...]:
    """The shape that a user gave for the variable `name`, with 0 for an unknown size."""
    if not isinstance(given, tuple | list) or not all(hasattr(n, "__index__") for n in given):
        raise TypeError(
            f"the shape of {name!r} must be a tuple of integers, got {given!r} (at {user_line()})"
        )
    return tuple(max(int(size), 0) for size in given)


def is_shapeless(given: object) -> bool:
    """Whether this is a plain symbol, as opposed to a traced array or anything else."""
    return isinstance(given, Symbol) and not isinstance(given, NDArray)


def _as_notes(given: Mapping[str, Any]) -> dict[str, str]:
    return {
        f"__{key}__" if key in BARE_NOTES else key: str(value)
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
        raise ValueError(
            f"sparse storage ({stype!r}) is not supported; leave stype out (at {user_line()})"
        )
    if unknown := [key for key in kwargs if not (key.startswith("__") and key.endswith("__"))]:
        raise ValueError(f"var has no argument {unknown[0]!r} (at {user_line()})")
    notes = {
        "__shape__": None if shape is None else tuple(map(int, shape)),
        "__dtype__": None if dtype is None else TRAITS[as_dtype(dtype)].flag,
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
        "lr_mult": lr_mult,
        "wd_mult": wd_mult,
    }
    texts = _as_notes(scoped_notes()) | _as_notes(notes) | _as_notes({**(attr or {}), **kwargs})
    return Symbol([(OpNode(None, name, notes=texts), 0)])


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
    name = operator_node_name(kwargs.pop("name", None), hint or operator_name)
    notes = {key: kwargs.pop(key) for key in list(kwargs) if key in BARE_NOTES or key[:2] == "__"}
    notes = _as_notes(scoped_notes() | notes | (kwargs.pop("attr", None) or {}))
    out = kwargs.pop("out", None)
    operator = find_operator(operator_name, kwargs)
    if out is not None:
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
    else:
        missing = operator.input_names(attributes)[len(given) :]
        given += [_implicit(operator, name, key, notes) for key in missing]
    entries = [_only_entry(symbol, operator.name) for symbol in given]
    return outputs_of(OpNode(operator, name, attributes, entries, notes))


def outputs_of(node: OpNode) -> Symbol:
    return Symbol([(node, i) for i in range(node.output_count)])


def _implicit(operator: Operator, node_name: str, key: str, notes: dict[str, str]) -> Symbol:
    init = json.dumps([operator.initial[key], {}]) if key in operator.initial else None
    return var(f"{node_name}_{key}", attr=notes, init=init)
