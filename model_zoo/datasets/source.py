"""What the reader of each format gives: labels as their files state them, not yet checked."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from model_zoo.datasets.stored import StoredPhoto

# Numbers stand for names where a data set has none, so a stray large one must not make a list.
MOST_CLASSES = 100_000


class Mark(NamedTuple):
    """One object."""

    class_name: str
    corners: tuple[float, float, float, float]
    difficult: bool = False
    crowd: bool = False


@dataclass(frozen=True)
class Entry:
    """One photo's labels."""

    name: str
    photo: StoredPhoto
    label_file: str | None
    marks: list[Mark]
    stated_size: tuple[float, float] | None = None
    """The width and height that the label file records."""
    relative: bool = False
    """Whether corners are fractions of the photo, rather than pixels."""


Part = Callable[[], list[Entry]]


@dataclass(frozen=True)
class Source:
    """A data set. Its parts are read when they are asked for."""

    classes: tuple[str, ...]
    splits: dict[str, Part]
    """By the names that the data gives them."""
    everything: Part
    numbered: bool = False
    """Whether the classes have no names, and so are called "0", "1" and so on."""


def class_key(name: str) -> str:
    """Names with the same key mean the same class."""
    return " ".join(name.casefold().split())


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """Each class once, in order of first appearance and in its most frequent spelling."""
    counts = Counter(names)
    spellings: dict[str, list[str]] = {}
    for name in counts:
        spellings.setdefault(class_key(name), []).append(name)
    return tuple(max(group, key=counts.__getitem__) for group in spellings.values())


def name_at(index: int, names: tuple[str, ...] | None) -> str:
    """The name of a class that a label gives by number."""
    if names is None:
        return str(index)
    return names[index] if 0 <= index < len(names) else f"number {index}"


def numbered_classes(marks: Iterable[Mark]) -> tuple[str, ...]:
    """Names for the classes of a data set that has only numbers."""
    used = {int(mark.class_name) for mark in marks}
    return tuple(map(str, range(max((n for n in used if n < MOST_CLASSES), default=-1) + 1)))
