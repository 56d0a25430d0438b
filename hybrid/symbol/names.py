"""Automatic names, such as `dense0_` and `net0_relu1`. Scopes belong to the calling thread."""

import itertools
import threading
from collections import defaultdict


class Names:
    """Counts the uses of each hint. Inside `with`, it names new symbols."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._counters: dict[str, itertools.count[int]] = defaultdict(itertools.count)

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + (name or f"{hint}{next(self._counters[hint])}")

    def __enter__(self) -> None:
        _scopes.stack.append(self)

    def __exit__(self, *exception: object) -> None:
        _scopes.stack.pop()


_outermost = Names()


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack = [_outermost]


_scopes = _Scopes()


def unique_name(name: str | None, hint: str) -> str:
    return _scopes.stack[-1].get(name, hint)


def operator_node_name(name: str | None, operator: str) -> str:
    hint = operator.lower().replace("_scalar", "scalar")
    return unique_name(name, hint)
