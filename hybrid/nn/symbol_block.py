"""SymbolBlock: a HybridBlock made from a symbol, or from the files that `export` wrote."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from hybrid.core.context import Context
from hybrid.core.dtypes import DType
from hybrid.core.errors import FormatError, user_line
from hybrid.core.value import Shape
from hybrid.formats import symbol_json
from hybrid.nn import initializer
from hybrid.nn.arguments import leaves_of, map_leaves
from hybrid.nn.export import write_model
from hybrid.nn.hybrid_block import HybridBlock
from hybrid.nn.parameter_dict import ParameterDict
from hybrid.symbol import Group, Symbol, var
from hybrid.symbol.graph import Entry, OpNode, substitute
from hybrid.symbol.infer import infer_types
from hybrid.symbol.replay import replay


class SymbolBlock(HybridBlock):
    """Runs `outputs` on `inputs`. Other variables become parameters, shared with `params`."""

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__()
        self._prefix, self._params = "", ParameterDict("", params)
        self._prefix_is_path, self._params._ignores_scopes = False, True  # The graph has names.
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            outputs = outputs[0]
        self._symbol = Group(list(leaves_of(outputs)))
        self._output_counts = map_leaves(len, outputs)
        given = Group(list(leaves_of(inputs)))._entries
        if computed := [node.name for node, _ in given if node.operator is not None]:
            raise ValueError(f"inputs must be variables, and '{computed[0]}' is not")
        self._input_names = [node.name for node, _ in given]

        states = set(self._symbol.list_auxiliary_states())
        nodes = self._symbol._nodes()
        typed = {node.name: dtype for node, _ in given if (dtype := node.noted_dtype) is not None}
        types = infer_types(nodes, typed)
        for node in nodes:
            if node.operator is None and node.name not in self._input_names:
                shared = params is not None and node.name in params
                options = {} if shared else _parameter_options(node, node.name in states, types)
                self.params.get(node.name, **options)
        # As in MXNet, checkpoints leave out the start that all the names have in common.
        common = len(os.path.commonprefix(list(self.params.keys())))  # noqa: RUF071 (not paths)
        self._variable_names = {name[common:]: name for name in self.params}
        self._reg_params = {key: self.params[name] for key, name in self._variable_names.items()}

    @staticmethod
    def imports(
        symbol_file: str | os.PathLike[str],
        input_names: str | Sequence[str],
        param_file: str | os.PathLike[str] | None = None,
        ctx: Context | list[Context] | None = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> SymbolBlock:
        """Load a model that `export` or MXNet's `Module` saved."""
        symbol = symbol_json.load(symbol_file)
        names = [input_names] if isinstance(input_names, str) else input_names
        variables = symbol.list_inputs()
        if not set(names) & set(variables):
            raise FormatError(f"{symbol_file} has no input {names}; it starts with {variables[:3]}")
        try:
            block = SymbolBlock(symbol, [var(name) for name in names])
        except FormatError as reason:
            raise FormatError(f"{symbol_file}: {reason}") from None
        if param_file is not None:
            block.load_parameters(param_file, ctx, allow_missing, ignore_extra, True, "saved")
        return block

    def hybrid_forward(self, F: Any, /, *args: Any, **parameters: Any) -> Any:
        arrays = [leaf for leaf in leaves_of(args) if leaf is not None]
        if len(arrays) != len(self._input_names):
            raise TypeError(
                f"expected the inputs {self._input_names}, got {len(arrays)} (at {user_line()})"
            )
        variables = {self._variable_names[key]: array for key, array in parameters.items()}
        outputs = iter(
            replay(self._symbol, variables | dict(zip(self._input_names, arrays, strict=True)))
        )

        def take(count: int) -> Any:
            return next(outputs) if count == 1 else [next(outputs) for _ in range(count)]

        return map_leaves(take, self._output_counts)

    def cast(self, dtype: Any) -> None:
        """Suit the parameters to inputs of `dtype`. Among float16, BatchNorm's stay float32."""
        inputs = {name: var(name, dtype=dtype)._entries[0] for name in self._input_names}
        self._cast_to_fit(Symbol(substitute(self._symbol._entries, inputs)))

    def reset_ctx(self, ctx: Context | list[Context]) -> None:
        """Move all parameters to these contexts."""
        self.collect_params().reset_ctx(ctx)

    def export(
        self,
        path: str | os.PathLike[str],
        epoch: int = 0,
        remove_amp_cast: bool = True,
        input_shapes: Sequence[Shape] | None = None,
    ) -> tuple[str, str]:
        if input_shapes is not None:
            return super().export(path, epoch, remove_amp_cast, input_shapes)
        arrays = {name: parameter._reduce() for name, parameter in self.params.items()}
        return write_model(self._symbol, arrays, os.fspath(path), epoch, remove_amp_cast)

    def __repr__(self) -> str:
        symbol: Symbol = self._symbol
        return f"SymbolBlock({self._input_names} -> {symbol.list_outputs()})"


def _is_initializer(text: str | None) -> bool:
    """MXNet never reads this note here, so graphs hold anything in it, such as an object's repr."""
    try:
        return text is not None and initializer.create(text) is not None
    except (ValueError, TypeError):
        return False


def _parameter_options(
    variable: OpNode, is_state: bool, types: dict[Entry, DType]
) -> dict[str, Any]:
    notes = variable.notes
    options: dict[str, Any] = {"allow_deferred_init": True}
    if is_state:
        options["grad_req"] = "null"
    if _is_initializer(notes.get("__init__")):
        options["init"] = notes["__init__"]
    if shape := variable.noted_shape:
        options["shape"] = shape
    if (variable, 0) in types:
        options["dtype"] = types[variable, 0].type
    return options
