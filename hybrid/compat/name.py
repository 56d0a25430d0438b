"""`mxnet.name`: scopes that name new symbols and blocks."""

from hybrid.symbol.names import Names, current_names

__all__ = ["NameManager", "Prefix"]


class _Current:
    def __get__(self, instance: object, owner: type) -> Names:
        return current_names()


class NameManager(Names):
    """Inside `with`, automatic names count from zero. A subclass may define `get(name, hint)`."""

    current = _Current()


class Prefix(NameManager):
    """Inside `with`, every name starts with `prefix`."""
