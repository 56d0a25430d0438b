"""Automatic names, such as `dense0_`, and automatic notes. Scopes belong to the calling thread."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import Self


class Names:
    """Counts the uses of each hint. Inside `with`, it names new symbols."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._counters: dict[str, itertools.count[int]] = defaultdict(itertools.count)

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + (name or f"{hint}{next(self._counters[hint])}")

    def __enter__(self) -> Self:
        _scopes.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.stack.pop()


class AttrScope:
    """Inside `with`, every new symbol gets these notes."""

    def __init__(self, **notes: str) -> None:
        if not all(isinstance(text, str) for text in notes.values()):
            raise ValueError(f"a symbol's attributes must be strings, got {notes}")
        self._notes = notes

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        return self._notes | dict(attr or {})

    def __enter__(self) -> Self:
        _scopes.notes.append(scoped_notes() | self._notes)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.notes.pop()


_outermost = Names()


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack = [_outermost]
        self.notes: list[dict[str, str]] = [{}]


_scopes = _Scopes()


def current_names() -> Names:
    return _scopes.stack[-1]


def scoped_notes() -> dict[str, str]:
    return _scopes.notes[-1]


def unique_name(name: str | None, hint: str) -> str:
    return current_names().get(name, hint)


def operator_node_name(name: str | None, operator: str) -> str:
    hint = operator.lower().replace("_scalar", "scalar")
    return unique_name(name, hint)
