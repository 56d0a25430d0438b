"""MXNet's symbol JSON: a list of nodes, each after its inputs, with every attribute as text."""

import copy
import json
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from hybrid.core.errors import FormatError, MXNetError, OperandError
from hybrid.formats.atomic import FileName, atomic_write
from hybrid.formats.reading import open_to_read
from hybrid.ops.attributes import Subgraphs
from hybrid.ops.registry import OPERATORS, Attributes, Operator, find_operator
from hybrid.symbol import Symbol
from hybrid.symbol.graph import MOST_OUTPUTS, OpNode
from hybrid.symbol.symbol import BARE_NOTES

_Entry: TypeAlias = tuple[OpNode, int]

MOST_BYTES = 256 * 2**20
MOST_NODES = 1_000_000
MOST_DEPTH = 32  # Of subgraphs.

_WRITTEN_VERSION = 10901
_UNSTAMPED_VERSION = 800
_ARGMAX_COUNTS_BACKWARDS_FROM = 905  # Until then, axis=-1 meant the flattened array.
# A graph runs where its inputs are. MXNet too reads this attribute only in eager calls.
_DEVICE = "ctx"
_INPUT_COUNT = "num_args"  # It counts subgraphs too.
_GRAPHS = "subgraphs"
_AMP_CASTS = ("amp_cast", "amp_multicast")


def load(fname: FileName) -> Symbol:
    """The symbol in a JSON file written here or by MXNet."""
    with open_to_read(fname) as file:
        return _parse(file.read(MOST_BYTES + 1), os.fspath(fname))


def load_json(json_str: str) -> Symbol:
    """The symbol that a JSON text describes."""
    if not isinstance(json_str, str):
        raise TypeError(f"load_json takes a string, got {type(json_str).__name__}")
    return _parse(json_str, "the symbol JSON")


def save(symbol: Symbol, fname: FileName, remove_amp_cast: bool = True) -> None:
    """Write the graph to a JSON file, which MXNet can read too."""
    text = to_json(symbol, remove_amp_cast)
    with atomic_write(fname) as file:
        file.write(text.encode())


def to_json(symbol: Symbol, remove_amp_cast: bool = True) -> str:
    """The graph as JSON text, one node a line."""
    nodes = symbol._nodes()
    if remove_amp_cast and any(node.kind in _AMP_CASTS for node in nodes):
        symbol = _without_amp_casts(symbol)
        nodes = symbol._nodes()
    positions = {id(node): i for i, node in enumerate(nodes)}
    lines = ",\n    ".join(_dumps(_describe(node, positions)) for node in nodes)
    rest = {
        "arg_nodes": [i for i, node in enumerate(nodes) if node.operator is None],
        "heads": [[positions[id(node)], index, 0] for node, index in symbol._entries],
        "attrs": {"mxnet_version": ["int", _WRITTEN_VERSION]},
    }
    fields = "".join(f',\n  "{key}": {_dumps(value)}' for key, value in rest.items())
    return f'{{\n  "nodes": [\n    {lines}\n  ]{fields}\n}}'


def _without_amp_casts(symbol: Symbol) -> Symbol:
    def skip(entry: _Entry) -> _Entry:
        node, index = entry
        return node.inputs[index] if node.kind in _AMP_CASTS else entry

    copied = copy.deepcopy(symbol)
    for node in copied._nodes():
        node.inputs = list(map(skip, node.inputs))
    return Symbol(list(map(skip, copied._entries)))


def reduce_symbol(symbol: Symbol) -> tuple[Any, ...]:
    """Pickles hold a symbol as JSON, which has no depth."""
    return load_json, (to_json(symbol, remove_amp_cast=False),)


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # MXNet cannot read \u escapes.


def _describe(node: OpNode, positions: Mapping[int, int]) -> dict[str, Any]:
    operator = node.operator
    inputs = [[positions[id(source)], index, 0] for source, index in node.inputs]
    if operator is None:
        texts = dict(node.notes)
    else:
        # MXNet refuses a key that the operator does not know, unless it has underscores.
        texts = {key if _is_note(key) else f"__{key}__": text for key, text in node.notes.items()}
        texts |= _attribute_texts(operator, node.attributes, len(inputs))
        for entry, name in zip(inputs, operator.input_names(node.attributes), strict=False):
            entry[2] = int(name in operator.signature.states)  # Marks an input that is updated.
    described: dict[str, Any] = {"op": operator.name if operator else "null", "name": node.name}
    if texts:
        described["attrs"] = dict(sorted(texts.items()))
    described["inputs"] = inputs
    if _GRAPHS in node.attributes:
        described[_GRAPHS] = [json.loads(to_json(graph)) for graph in node.attributes[_GRAPHS]]
    return described


def _attribute_texts(operator: Operator, attributes: Attributes, inputs: int) -> dict[str, str]:
    defaults = operator.signature.defaults
    texts = {
        name: str(value)
        for name, value in attributes.items()
        # MXNet does not take "None" for every attribute that may be left out.
        if name not in (_DEVICE, _GRAPHS)
        and not (value is None and defaults.get(name, ...) is None)
    }
    if operator.signature.variadic and ("num_outputs" not in texts or _GRAPHS in attributes):
        texts[_INPUT_COUNT] = str(inputs + len(attributes.get(_GRAPHS, ())))
    return texts


def _is_note(key: str) -> bool:
    return key.startswith("__") and key.endswith("__")


def _parse(text: str | bytes, source: str) -> Symbol:
    try:
        return _read_graph(_document(text))
    except FormatError as reason:
        raise FormatError(f"cannot load {source}: {reason}") from None


def _document(text: str | bytes) -> object:
    if len(text) > MOST_BYTES:
        raise FormatError(f"it is larger than the {MOST_BYTES >> 20} MiB that a graph may take")
    try:
        return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except RecursionError:
        raise FormatError("it is not valid JSON for a graph (it is nested too deeply)") from None
    except ValueError as reason:
        raise FormatError(f"it is not valid JSON ({reason})") from None


def refusals(text: bytes) -> list[tuple[int, str]]:
    """Each reason to refuse a node, with how many nodes come before the first that it hits."""
    document = _document(text)
    nodes: list[OpNode] = []
    found: dict[tuple[str, str], list[tuple[int, str]]] = {}
    written, version = 0, _version(document)
    anything = OpNode(None, "")
    anything.output_count = MOST_OUTPUTS
    for record in _records(document):
        try:
            nodes.append(_read_node(record, nodes, version))
        except MXNetError as reason:
            kind, name = _field(record, "op", str), _field(record, "name", str)
            found.setdefault((kind, str(reason).splitlines()[0]), []).append((written, name))
            nodes.append(anything)
        written += 1 + sum(len(_records(inner)) for inner in _field(record, "subgraphs", list, []))
    return [
        (place, f"{kind} (node {name!r}{f' and {len(rest)} more' if rest else ''}): {why}")
        for (kind, why), ((place, name), *rest) in found.items()
    ]


def _records(document: object) -> list[Any]:
    records: list[Any] = _field(document, "nodes", list)
    if len(records) > MOST_NODES:
        raise FormatError(f"it has {len(records)} nodes, and a graph may have {MOST_NODES}")
    return records


def _field(record: object, key: str, kind: type, default: object = None) -> Any:
    value = record.get(key, default) if isinstance(record, dict) else None
    if not isinstance(value, kind):
        raise FormatError(f"expected a JSON object with a {kind.__name__} under {key!r}")
    return value


def _read_graph(document: object, version: int | None = None, depth: int = 0) -> Symbol:
    if depth > MOST_DEPTH:
        raise FormatError(f"loops and branches may be nested {MOST_DEPTH} deep")
    records, version = _records(document), version or _version(document)
    nodes: list[OpNode] = []
    for position, record in enumerate(records):
        try:
            nodes.append(_read_node(record, nodes, version, depth))
        except (FormatError, OperandError) as reason:
            name = record.get("name") if isinstance(record, dict) else None
            raise FormatError(f"node {position} ({name!r:.200}): {reason}") from None
    heads = [_read_entry(entry, nodes) for entry in _field(document, "heads", list)]
    if not heads:
        raise FormatError("the graph has no outputs")
    return Symbol(heads)


def _version(document: object) -> int:
    match _field(document, "attrs", dict, {}).get("mxnet_version"):
        case ["int", int(version)]:
            return version
    return _UNSTAMPED_VERSION


def _read_entry(entry: object, nodes: list[OpNode]) -> _Entry:
    match entry:
        case [int(position), int(index), *_] if 0 <= position < len(nodes):
            node = nodes[position]
            outputs = node.output_count
            if not 0 <= index < outputs:
                raise FormatError(f"{node.name!r} has {outputs} outputs, but {index} is asked for")
            return node, index
    raise FormatError(f"{entry!r:.200} is not a reference to one of the {len(nodes)} earlier nodes")


def _read_texts(record: object, *keys: str) -> dict[str, str]:
    texts = {name: text for key in keys for name, text in _field(record, key, dict, {}).items()}
    for name, text in texts.items():
        if not isinstance(text, str):
            raise FormatError(f"the attribute {name!r} must be a string, got {text!r:.200}")
    return {f"__{name}__" if name in BARE_NOTES else name: text for name, text in texts.items()}


def _read_node(record: Any, nodes: list[OpNode], version: int, depth: int = 0) -> OpNode:
    kind, name = _field(record, "op", str), _field(record, "name", str)
    inputs = [_read_entry(entry, nodes) for entry in _field(record, "inputs", list)]
    texts = _read_texts(record, "param", "attr", "attrs")
    if kind == "null":
        if inputs:
            raise FormatError("a variable cannot have inputs")
        return OpNode(None, name, {}, [], texts)
    if kind not in OPERATORS:
        raise FormatError(f"the operator {kind!r:.200} is not supported{_way_round(kind, texts)}")
    # Files that keep the operator's attributes under "param" have only notes under "attr".
    remarks = _read_texts(record, "attr") if "param" in record else {}
    notes = {
        key: texts.pop(key)
        for key in list(texts)
        if _is_note(key) or key in remarks or key.endswith(BARE_NOTES)
    }
    old_argmax = kind in ("argmax", "argmin") and version < _ARGMAX_COUNTS_BACKWARDS_FROM
    if old_argmax and texts.get("axis") == "-1":
        del texts["axis"]
    operator = find_operator(kind, texts)
    graphs = [_read_graph(inner, version, depth + 1) for inner in _field(record, _GRAPHS, list, [])]
    attributes = _read_attributes(operator, texts, len(inputs), Subgraphs(graphs))
    if not operator.signature.variadic:
        names = operator.input_names(attributes)
        inputs += _unlisted_states(operator, name, names[len(inputs) :])
        _hand_notes_to_weights(notes, dict(zip(names, inputs, strict=False)))
    return OpNode(operator, name, attributes, inputs, notes)


def _way_round(kind: str, texts: Mapping[str, str]) -> str:
    if "quantize" in kind or "quantized" in texts:
        return ". This is an int8 graph: load the float model instead"
    if kind.startswith(("_sg_", "_TensorRT")):
        return ". This graph was partitioned for a back end: load the model as it was before that"
    if kind.startswith(("_np_", "_npi_", "_npx_")):
        return ". It belongs to the NumPy interface (mx.np): export a model written with mx.nd"
    return ""


def _read_attributes(
    operator: Operator, texts: dict[str, str], inputs: int, graphs: Subgraphs
) -> Attributes:
    signature, inputs = operator.signature, inputs + len(graphs)
    texts.pop(_DEVICE, None)
    if signature.variadic:
        # MXNet leaves weights out of the count.
        if operator.weights is None and texts.get(_INPUT_COUNT, str(inputs)) != str(inputs):
            raise FormatError(f"it has {inputs} inputs, but {_INPUT_COUNT} says otherwise")
        if _INPUT_COUNT not in signature.readers:
            texts.pop(_INPUT_COUNT, None)
    if not signature.readers:
        texts.clear()  # MXNet saves the stray keywords of such a call, and never reads them.
    for name in [name for name, text in texts.items() if text == "None"]:
        if name in signature.defaults and not _takes_none(operator, name):
            del texts[name]
    return operator.read_attributes({**texts, _GRAPHS: graphs} if graphs else texts)


def _takes_none(operator: Operator, attribute: str) -> bool:
    try:
        return operator.signature.readers[attribute]("None") is None
    except ValueError:
        return False


def _unlisted_states(operator: Operator, name: str, missing: list[str]) -> list[_Entry]:
    """Before MXNet 0.9, states such as BatchNorm's moving statistics were not listed as inputs."""
    if not operator.signature.states.issuperset(missing):
        return []
    notes = {state: {"__init__": f'["{init}", {{}}]'} for state, init in operator.initial.items()}
    return [(OpNode(None, f"{name}_{state}", {}, [], notes.get(state, {})), 0) for state in missing]


def _hand_notes_to_weights(notes: dict[str, str], inputs: Mapping[str, _Entry]) -> None:
    """In old files, `weight_lr_mult` on an operator stands for `__lr_mult__` on its weight."""
    for role, (source, _) in inputs.items() if notes else ():
        for note in BARE_NOTES:
            if source.operator is None and f"{role}_{note}" in notes:
                source.notes[f"__{note}__"] = notes.pop(f"{role}_{note}")
