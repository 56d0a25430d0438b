"""Reading einsum's subscripts, and choosing the order in which its operands are multiplied."""

import functools
import string
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from hybrid.core.errors import OperandError
from hybrid.core.value import Shape

# One for each axis: a letter, or for an axis under "..." its place from their end, as "-1".
Labels: TypeAlias = tuple[str, ...]
Search: TypeAlias = Literal["auto", "greedy", "optimal", "none"]

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # In NumPy's order.
_DOTS = "..."
_MOST_OPERANDS = 64
_MOST_OPERANDS_FOR_OPTIMAL = 8  # That search takes factorial time.


class Equation(NamedTuple):
    terms: tuple[Labels, ...]
    result: Labels
    shape: Shape  # Of the result.


def split_subscripts(subscripts: str, operands: int) -> tuple[list[str], str | None]:
    """The term of each operand, and that of the result if there is one. It needs no shapes."""
    if operands > _MOST_OPERANDS:
        raise OperandError(f"takes at most {_MOST_OPERANDS} operands, got {operands}")
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    for term in (*terms, result):
        if stray := [c for c in term.replace(_DOTS, "", 1) if c not in LETTERS]:
            raise OperandError(
                f"the subscripts {subscripts!r:.200} are malformed at {stray[0]!r}: a term holds "
                "letters and at most one '...', and one '->' may come before the result's term"
            )
    if len(terms) != operands:
        raise OperandError(
            f"the subscripts {subscripts!r:.200} describe {len(terms)} operand(s), "
            f"but there are {operands}"
        )
    for letter, count in Counter(result.replace(_DOTS, "")).items():
        if count > 1:
            raise OperandError(f"the result's subscripts {result!r:.200} name {letter!r} twice")
        if letter not in given:
            raise OperandError(f"the result's subscript {letter!r} is in no operand's {given!r}")
    return terms, result if arrow else None


def _spelled_out(term: str, unnamed: int) -> Labels:
    before, _, after = term.partition(_DOTS)
    return (*before, *map(str, range(-unnamed, 0)), *after)


def _count_unnamed(term: str, shape: Shape, position: int) -> int:
    """How many axes the term's "..." stands for."""
    unnamed = len(shape) - len(term.replace(_DOTS, ""))
    if not term and shape == (1,):  # MXNet's scalar.
        return 0
    if unnamed < 0 or (unnamed and _DOTS not in term):
        raise OperandError(
            f"the subscripts {term!r:.200} name {len(shape) - unnamed} axes, but operand "
            f"{position} has {len(shape)}: its shape is {shape}"
        )
    return unnamed


def _sizes(terms: Sequence[Labels], shapes: Sequence[Shape]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    first_seen: dict[str, int] = {}
    for i, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        own: dict[str, int] = {}
        for label, size in zip(term, shape, strict=False):
            if own.setdefault(label, size) != size:
                raise OperandError(
                    f"subscript {label!r} takes a diagonal of operand {i}, but its axes have "
                    f"sizes {own[label]} and {size}"
                )
            if sizes.get(label, 1) == 1:
                sizes[label], first_seen[label] = size, i
            elif size not in (1, sizes[label]):
                axis = f"subscript {label!r}" if label in LETTERS else f"axis {label} of '...'"
                raise OperandError(
                    f"{axis} has size {sizes[label]} in operand {first_seen[label]}, "
                    f"but size {size} in operand {i}"
                )
    return sizes


@functools.lru_cache(maxsize=1024)
def read_equation(subscripts: str, shapes: tuple[Shape, ...]) -> Equation:
    texts, result = split_subscripts(subscripts, len(shapes))
    unnamed = [_count_unnamed(text, shapes[i], i) for i, text in enumerate(texts)]
    if result is None:
        counts = Counter("".join(texts))
        result = _DOTS + "".join(letter for letter in LETTERS if counts[letter] == 1)
    if max(unnamed) and _DOTS not in result:
        raise OperandError(
            f"'...' stands for {max(unnamed)} axes, so the result's subscripts {result!r} need "
            "it too. To sum over those axes, give them letters"
        )
    terms, labels = tuple(map(_spelled_out, texts, unnamed)), _spelled_out(result, max(unnamed))
    sizes = _sizes(terms, shapes)
    return Equation(terms, labels, tuple(sizes[label] for label in labels))


@functools.lru_cache(maxsize=1024)
def contraction_path(
    terms: tuple[Labels, ...], shapes: tuple[Shape, ...], result: Labels, search: Search
) -> list[tuple[int, ...]]:
    """Steps that each take these positions out of the list of operands, and append a product."""
    if len(terms) <= 2 or search == "none":
        return [tuple(range(len(terms)))]
    if search == "optimal" and len(terms) > _MOST_OPERANDS_FOR_OPTIMAL:
        raise OperandError(
            f"optimize='optimal' takes at most {_MOST_OPERANDS_FOR_OPTIMAL} operands, got "
            f"{len(terms)}; leave it out"
        )
    import opt_einsum  # type: ignore[import-untyped]  # Here, to keep `import hybrid` quick.

    labels = dict.fromkeys(label for term in terms for label in term)
    symbols = {label: opt_einsum.get_symbol(i) for i, label in enumerate(labels)}
    *given, wanted = ("".join(symbols[label] for label in term) for term in (*terms, result))
    filled = [tuple(max(n, 1) for n in shape) for shape in shapes]  # It divides by their cost.
    equation = f"{','.join(given)}->{wanted}"
    path, _ = opt_einsum.contract_path(equation, *filled, shapes=True, optimize=search)
    return [tuple(sorted(step)) for step in path]
