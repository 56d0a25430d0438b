"""Tables of subclasses by name."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]

_Class = TypeVar("_Class", bound=type)
_tables: dict[type, dict[str, type]] = defaultdict(dict)


def get_registry(base_class: type) -> dict[str, type]:
    return dict(_tables[base_class])


def get_register_func(base_class: type, nickname: str) -> Callable[..., type]:
    """A class decorator that registers a subclass under its name, in any case."""

    def register(klass: type, name: str | None = None) -> type:
        if not issubclass(klass, base_class):
            raise TypeError(f"a {nickname} must derive from {base_class.__name__}, got {klass!r}")
        _tables[base_class][(name or klass.__name__).lower()] = klass
        return klass

    return register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Callable[[_Class], _Class]]:
    """`alias(*names)` gives a class decorator that registers a subclass under those names."""
    register = get_register_func(base_class, nickname)

    def alias(*names: str) -> Callable[[_Class], _Class]:
        def decorate(klass: _Class) -> _Class:
            for name in names:
                register(klass, name)
            return klass

        return decorate

    return alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function that makes an instance from a name and arguments, or from those as JSON."""

    def create(*args: Any, **kwargs: Any) -> Any:
        wanted, *rest = args or (kwargs.pop(nickname),)
        if isinstance(wanted, base_class):
            return wanted
        if isinstance(wanted, str) and wanted.startswith(("[", "{")):
            wanted = json.loads(wanted)
        if isinstance(wanted, dict):
            return create(**wanted)
        if isinstance(wanted, list):
            return create(wanted[0], **wanted[1])
        table = _tables[base_class]
        if not isinstance(wanted, str) or wanted.lower() not in table:
            raise ValueError(f"there is no {nickname} {wanted!r}; there are {', '.join(table)}")
        return table[wanted.lower()](*rest, **kwargs)

    return create
