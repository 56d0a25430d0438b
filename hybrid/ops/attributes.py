"""Reading operator attributes, from Python calls and from the text in symbol JSON.

An attribute's annotation says how: `int`, `float`, `complex`, `bool`, `str`, `DType`, `Context`, a
`Literal` of choices, `tuple[X, ...]` (a lone X is a tuple of one), and any of them `| None`.
"""

import ast
import contextlib
import numbers
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

import numpy as np

from hybrid.core.context import Context
from hybrid.core.dtypes import DType, as_dtype

Reader: TypeAlias = Callable[[Any], Any]  # Raises ValueError, saying what it expected.

_WORDS = {"true": True, "false": False, "none": None}
_LONGEST_TEXT = 4096


class Subgraphs(tuple[Any, ...]):
    """The symbols that a loop or a branch runs. JSON holds them beside the attributes."""


def parse_literal(given: Any) -> Any:
    """The number, boolean, None or sequence that a text spells. Other values pass through."""
    if not isinstance(given, str):
        return given
    text = given.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if text.lower().lstrip("+-") in ("inf", "nan"):
        return float(text)
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"at most {_LONGEST_TEXT} characters")
    try:
        return ast.literal_eval(text.replace("L", ""))  # Python 2 wrote (3L, 3L).
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return given


def _integer(given: Any) -> int:
    number = parse_literal(given)
    if not isinstance(number, numbers.Real) or not float(number).is_integer():
        raise ValueError("an integer")
    return int(number)  # type: ignore[call-overload, no-any-return]


def _number(given: Any) -> float:
    number = parse_literal(given)
    if isinstance(number, numbers.Integral | np.bool_):
        return int(number)  # Stays exact for int64 arrays.
    if not isinstance(number, numbers.Real):
        raise ValueError("a number")
    return float(number)


def _real_or_complex(given: Any) -> complex:
    number = parse_literal(given)
    if isinstance(number, str) and "j" in number:  # No literal spells (1+infj).
        with contextlib.suppress(ValueError):
            number = complex(number)
    return complex(number) if isinstance(number, complex | np.complexfloating) else _number(number)


def _boolean(given: Any) -> bool:
    flag = parse_literal(given)
    if not isinstance(flag, numbers.Integral | np.bool_):
        raise ValueError("True or False")
    return bool(flag)


def _instance_of(kind: type, described: str) -> Reader:
    def read(given: Any) -> Any:
        if not isinstance(given, kind):
            raise ValueError(described)
        return given

    return read


def _dtype(given: Any) -> DType:
    try:
        return as_dtype(given)
    except ValueError as error:
        raise ValueError(f"a dtype ({error})") from None


def _choice(choices: tuple[Any, ...]) -> Reader:
    def read(given: Any) -> Any:
        value = given if isinstance(choices[0], str) else parse_literal(given)
        if value not in choices:
            raise ValueError("one of " + ", ".join(map(repr, choices)))
        return value

    return read


def _tuple_of(read_item: Reader) -> Reader:
    def read(given: Any) -> tuple[Any, ...]:
        items = parse_literal(given)
        if isinstance(items, str) or not isinstance(items, Iterable):
            items = (items,)
        try:
            return tuple(map(read_item, items))
        except ValueError as error:
            raise ValueError(f"a tuple, each item {error}") from None

    return read


def _optional(read: Reader) -> Reader:
    def is_none(given: Any) -> bool:
        return given is None or (isinstance(given, str) and given.strip() == "None")

    return lambda given: None if is_none(given) else read(given)


_PLAIN: dict[Any, Reader] = {
    int: _integer,
    float: _number,
    complex: _real_or_complex,
    bool: _boolean,
    str: _instance_of(str, "a string"),
    Context: _instance_of(Context, "a context, such as cpu() or gpu(0)"),
    DType: _dtype,
    Subgraphs: _instance_of(Subgraphs, "graphs"),
}


def reader_for(annotation: Any) -> Reader:
    form, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if form in (types.UnionType, typing.Union):
        (present,) = (argument for argument in arguments if argument is not type(None))
        return _optional(reader_for(present))
    if form is Literal:
        return _choice(arguments)
    if form is tuple:
        return _tuple_of(reader_for(arguments[0]))
    return _PLAIN[annotation]
