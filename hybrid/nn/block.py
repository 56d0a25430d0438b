"""Block: a tree of layers and their parameters."""

from __future__ import annotations

import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from hybrid.core.context import Context
from hybrid.core.errors import user_line
from hybrid.core.graph import without_collection
from hybrid.core.state import state
from hybrid.nn import checkpoint, outline, summary
from hybrid.nn.arguments import leaves_of, same_plain_value
from hybrid.nn.explain import gathering
from hybrid.nn.parameter import Parameter
from hybrid.nn.parameter_dict import ParameterDict
from hybrid.nn.revision import Revised
from hybrid.nn.scopes import Frame, Prefix, innermost, inside
from hybrid.symbol.names import Names
from hybrid.symbol.traced import Traced


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.tracing: list[Block] = []  # Blocks whose forward pass is being traced.
        self.inferring: list[Block] = []  # Blocks whose own infer_shape() is running.


scopes = _Scopes()
_ABSENT = object()
_NESTS = (list, tuple, dict)


class HookHandle:
    """Removes a hook, on `detach()` or at the end of a `with` block."""

    def __init__(self, block: Block, hooks: dict[HookHandle, Any], hook: Any) -> None:
        self._block, self._hooks, self._made_at = block, hooks, user_line()
        hooks[self] = hook
        block._revise()

    def detach(self) -> None:
        self._hooks.pop(self, None)
        self._block._revise()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()


class Block(Revised):
    """The base of all layers and models. Define `forward`, and assign children as attributes."""

    _child_names: Names
    _prefix_is_path = False
    _only_chains_children = False  # Such a block has no row in a summary.

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        self._empty_prefix = prefix == ""
        outer = innermost()
        if prefix is None:
            prefix = outer.names.get(None, self._alias()) + "_"
        if params is not None:
            self._params = ParameterDict._at(params._place, params)
        else:
            self._params = ParameterDict._at(outer.parameters + prefix, outer.shared)
        self._prefix, self._prefix_is_path = outer.blocks + prefix
        self._child_names = Names()
        self._children: dict[str, Block] = {}
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: dict[HookHandle, Callable[..., Any]] = {}
        self._forward_pre_hooks: dict[HookHandle, Callable[..., Any]] = {}

    def _alias(self) -> str:
        return type(self).__name__.lower()

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        return self._prefix.removesuffix("/" if self._prefix_is_path else "_")

    @property
    def params(self) -> ParameterDict:
        """This block's own parameters, without its children's."""
        return self._params

    @property
    def _active(self) -> bool:
        """Whether this block itself is hybridized."""
        return False

    @contextmanager
    def _eagerly(self) -> Iterator[None]:
        yield

    @contextmanager
    def name_scope(self) -> Iterator[None]:
        """Blocks and symbols made inside get this block's prefix."""
        if self._empty_prefix:
            yield
            return
        own, params = Prefix(self.prefix, self._prefix_is_path), self.params
        frame = Frame(own, params._place, params._shared, self._child_names)
        with inside(frame), Names(self._prefix):
            yield

    if not TYPE_CHECKING:  # Hidden, so that type checkers still report unknown attributes.

        def __setattr__(self, name: str, value: Any) -> None:
            self._will_assign(name, value)
            super().__setattr__(name, value)

    def _will_assign(self, name: str, value: Any) -> None:
        before = self.__dict__.get(name, _ABSENT)
        for kind in (Block, Parameter):
            if isinstance(value, kind) and "_children" not in self.__dict__:
                raise AttributeError(f"call super().__init__() before assigning '{name}'")
            if isinstance(before, kind) and not isinstance(value, kind):
                raise TypeError(
                    f"'{name}' is a {kind.__name__}, and cannot become a {type(value).__name__}"
                )
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
        if state.trace is not None and any(isinstance(x, Traced) for x in leaves_of(value)):
            state.trace.interrupt(f"keeps an array in '{name}'")
        if not same_plain_value(before, value) and self not in scopes.tracing:
            self._revise()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._children.pop(name, None)
        self._reg_params.pop(name, None)
        self._revise()

    def register_child(self, block: Block, name: str | None = None) -> None:
        """Add a child that is not held in an attribute."""
        name = str(len(self._children)) if name is None else name
        if self._children.get(name) is not block:
            self._children[name] = block
            self._revise()

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(block, inputs)` before each forward pass."""
        return HookHandle(self, self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(block, inputs, output)` after each forward pass."""
        return HookHandle(self, self._forward_hooks, hook)

    def _descendants(self) -> Iterator[tuple[str, Block]]:
        """Itself and every block below it, each with its path, such as "features.0."."""
        pending: list[tuple[str, Block]] = [("", self)]
        while pending:
            path, block = pending.pop()
            yield path, block
            pending += [
                (f"{path}{key}.", child) for key, child in reversed(block._children.items())
            ]

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """The parameters of this block and its children, or those whose names match `select`."""
        self._warn_of_hidden_blocks()
        found = ParameterDict._at(self._params._place)
        found.update(self.params._matching(select) if select else self.params)
        for child in self._children.values():
            found.update(child.collect_params(select))
        return found

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """Parameters by their attribute paths, which is how checkpoints name them."""
        path = f"{prefix}." if prefix else ""
        named = {path + key: parameter for key, parameter in self._reg_params.items()}
        for key, child in self._children.items():
            named |= child._collect_params_with_prefix(path + key)
        return named

    def _warn_of_hidden_blocks(self) -> None:
        for name, value in self.__dict__.items():
            if not isinstance(value, _NESTS) or not value or name in ("_children", "_reg_params"):
                continue
            held = {leaf for leaf in leaves_of(value) if isinstance(leaf, Block)}
            if held and held - {block for _, block in self._descendants()}:
                warnings.warn(
                    f"{type(self).__name__}.{name} holds blocks whose parameters will not be "
                    "trained or saved. Use a HybridSequential, or register_child()",
                    stacklevel=3,
                )

    @without_collection()
    def initialize(
        self,
        init: Any = None,
        ctx: Context | list[Context] | None = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Initialise all parameters. `init` serves those with no initializer of their own."""
        options = {} if init is None else {"init": init}
        self.collect_params().initialize(
            ctx=ctx, verbose=verbose, force_reinit=force_reinit, **options
        )

    def hybridize(self, active: bool = True, **options: Any) -> None:
        """Hybridize every HybridBlock below this one. A plain Block's own code stays eager."""
        for child in self._children.values():
            child.hybridize(active, **options)

    def cast(self, dtype: Any) -> None:
        """Change the type of all parameters."""
        for child in self._children.values():
            child.cast(dtype)
        for parameter in self.params.values():
            parameter.cast(dtype)
        self._revise()

    def apply(self, fn: Callable[[Block], Any]) -> Self:
        """Call `fn` on every block of the tree, children first."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    save_parameters = checkpoint.save_parameters
    load_parameters = load_params = checkpoint.load_parameters
    save_params = checkpoint.save_params
    load_dict = checkpoint.load_dict
    save = outline.save
    load = outline.load
    summary = summary.summary
    explain = gathering.explain

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._forward_pre_hooks and not self._forward_hooks:
            return self.forward(*args, **kwargs)
        if state.trace is not None and state.trace.is_replayed:  # A plan would skip the hooks.
            first = next(iter(self._forward_pre_hooks or self._forward_hooks))
            state.trace.interrupt(f"puts a hook on '{self.name}'", first._made_at)
        for hook in tuple(self._forward_pre_hooks.values()):  # A hook may detach itself.
            hook(self, args)
        output = self.forward(*args, **kwargs)
        for hook in tuple(self._forward_hooks.values()):
            hook(self, args, output)
        return output

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def __repr__(self) -> str:
        lines = "".join(f"({name}): {child!r}\n" for name, child in self._children.items())
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')})"
