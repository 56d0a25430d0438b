"""Filling the argument structs of kernel templates. Their C declarations are the only copy."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from hybrid.compiler.printer import read_source


@functools.cache
def _field_names(file: str, struct: str) -> list[str]:
    text = re.sub(r"//.*", "", read_source(file))
    (fields,) = re.findall(r"typedef struct \{([^{}]*)\} " + struct + ";", text)
    return re.findall(r"(\w+)(?:\[\w+\])?\s*[,;]", fields)


class Struct:
    """Values for a struct whose fields are all 64 bits wide, arrays of such, or such structs."""

    def __init__(self, file: str, name: str, /, **fields: Any) -> None:
        names = _field_names(file, name)
        assert fields.keys() == set(names), f"{name} in {file}: {fields.keys() ^ set(names)}"
        self._values = [fields[name] for name in names]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)


def flatten(fields: Any, into: list[Any]) -> list[Any]:
    """Append the leaves of nested structs, lists and plain tuples."""
    for item in fields:
        if type(item) in (Struct, list, tuple):
            flatten(item, into)
        else:
            into.append(item)
    return into
