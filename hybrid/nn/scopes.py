"""The scopes in which blocks and parameters get their names. They belong to the calling thread."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from hybrid.core.errors import user_line
from hybrid.nn.optimizer_choice import checked_choice
from hybrid.nn.sharing import Ledger, Redirect
from hybrid.symbol.names import Names, current_names

if TYPE_CHECKING:
    from hybrid.nn.parameter_dict import ParameterDict

clock = itertools.count()


class Prefix(NamedTuple):
    """The start of some names. Gluon's are like `net0_dense0_`, and paths like `net/dense0/`."""

    text: str = ""
    is_path: bool = False

    def __add__(self, part: str) -> Prefix:  # type: ignore[override]
        if self.is_path and part:
            part = part.removesuffix("_").removesuffix("/") + "/"
        return Prefix(self.text + part, self.is_path)


class Frame(NamedTuple):
    """What a block takes from the innermost scope."""

    blocks: Prefix
    parameters: Prefix  # It differs from the other below a block that was given `params`.
    shared: ParameterDict | None
    names: Names
    opened: int | None = None  # When the NameScope began, unless a block's scope lies within it.


class _Open(threading.local):
    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.ledger: Ledger | None = None
        self.optimizer: Any = None


_open = _Open()


def innermost() -> Frame:
    return _open.frames[-1] if _open.frames else Frame(Prefix(), Prefix(), None, current_names())


def current_ledger() -> Ledger | None:
    return _open.ledger


def current_optimizer() -> Any:
    return _open.optimizer


@contextmanager
def inside(frame: Frame) -> Iterator[None]:
    _open.frames.append(frame)
    try:
        yield
    finally:
        _open.frames.pop()


@contextmanager
def _keeping_ledger() -> Iterator[Ledger]:
    if _open.ledger is not None:
        yield _open.ledger
        return
    ledger = _open.ledger = Ledger()
    try:
        yield ledger
    finally:
        _open.ledger = None
    ledger.close()


def _with_paths(frame: Frame) -> Frame:
    blocks, parameters = Prefix(frame.blocks.text, True), Prefix(frame.parameters.text, True)
    return frame._replace(blocks=blocks, parameters=parameters)


def _as_path(name: object, what: str, may_be_empty: bool = False) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a string, got {name!r} (at {user_line()})")
    if may_be_empty and not name:
        return ""
    if not all(name.removesuffix("/").split("/")):
        raise ValueError(
            f"{what} must be a name, or a path such as 'g/b', got {name!r} (at {user_line()})"
        )
    return name.removesuffix("/") + "/"


class _Scope:
    """A `with` block that can be entered any number of times."""

    def __init__(self) -> None:
        self._entered: dict[int, list[AbstractContextManager[None]]] = {}

    def _scope(self) -> AbstractContextManager[None]:
        raise NotImplementedError

    def __enter__(self) -> Self:
        scope = self._scope()
        scope.__enter__()
        self._entered.setdefault(threading.get_ident(), []).append(scope)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._entered[threading.get_ident()].pop().__exit__(*exception)


class NameScope(_Scope):
    """Inside `with`, blocks, parameters and outputs are named `name/...`, and numbered afresh.

    Parameters that name no optimizer of their own get `optimizer`.
    """

    def __init__(self, name: str, optimizer: Any = None) -> None:
        super().__init__()
        self._path = _as_path(name, "the name of a NameScope")
        self._optimizer = checked_choice(optimizer)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer, optimizer = _with_paths(innermost()), _open.optimizer
        blocks, parameters = outer.blocks + self._path, outer.parameters + self._path
        frame = Frame(blocks, parameters, outer.shared, Names(), next(clock))
        _open.optimizer = self._optimizer or optimizer
        try:
            with _keeping_ledger(), inside(frame), Names(blocks.text):
                yield
        finally:
            _open.optimizer = optimizer


class ParameterSharing(_Scope):
    """Inside `with ParameterSharing({"b": "a"})`, what is made under `b` uses `a`'s parameters.

    Both sides are relative to the enclosing scope, which "" stands for, and may be paths such as
    "g/b". A layer's name is a scope too. A mapping that matches nothing is an error.
    """

    def __init__(self, mapping: Mapping[str, str]) -> None:
        super().__init__()
        if not isinstance(mapping, Mapping):
            raise TypeError(f"ParameterSharing takes a dict such as {{'b': 'a'}}, got {mapping!r}")
        self._line = user_line()
        self._entries = [
            (
                _as_path(source, "a scope that shares"),
                _as_path(target, "a scope that is shared", may_be_empty=True),
                repr({source: target}),
            )
            for source, target in mapping.items()
        ]

    @contextmanager
    def _scope(self) -> Iterator[None]:
        frame = _with_paths(innermost())
        base = frame.parameters.text
        redirects = [Redirect(base + a, base + b, text, self._line) for a, b, text in self._entries]
        with _keeping_ledger() as ledger, inside(frame):
            ledger.begin(redirects)
            try:
                yield
            except BaseException:
                ledger.drop(redirects)
                raise
            ledger.end(redirects)
