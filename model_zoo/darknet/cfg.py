"""Reading a `.cfg` file into sections, whose errors name the file and the line."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NoReturn, TypeVar

import hybrid as mx

_LARGEST_TEXT = 2**20  # Bytes. YOLOv4's cfg has 12,000.
_SYNONYMS = {"network": "net", "conv": "convolutional", "max": "maxpool", "avg": "avgpool"}

_Number = TypeVar("_Number", int, float)


class DarknetError(mx.MXNetError):
    """A Darknet file is missing, damaged or not supported. The message names it."""


@dataclass
class Section:
    kind: str
    file: Path
    line: int
    options: dict[str, tuple[str, int]] = field(default_factory=dict)  # A value and its line.

    def fail(self, problem: str, key: str | None = None) -> NoReturn:
        line = self.options[key][1] if key in self.options else self.line
        raise DarknetError(f"{self.file}, line {line}: [{self.kind}] {problem}")

    def text(self, key: str, default: str | None = None) -> str:
        if key in self.options:
            return self.options[key][0]
        if default is None:
            self.fail(f"needs {key}=")
        return default

    def numbers(self, key: str, kind: Callable[[str], _Number]) -> list[_Number]:
        text = self.text(key)
        try:
            values = [kind(part) for part in text.removesuffix(",").split(",")]
            if all(map(math.isfinite, values)):
                return values
        except (ValueError, OverflowError):
            pass
        self.fail(f"cannot read {key}={text} as {'whole ' if kind is int else ''}numbers", key)

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        if default is not None and key not in self.options:
            return default
        value, *more = self.numbers(key, int)
        if more or value < least:
            self.fail(f"needs one number from {least} up, not {key}={self.text(key)}", key)
        return value

    def real(self, key: str, default: float) -> float:
        return self.numbers(key, float)[0] if key in self.options else default

    def flag(self, key: str) -> bool:
        return bool(self.integer(key, 0, least=0))

    def refuse(self, keys: str, unless: str = "0") -> None:
        """Refuse options that would change the result. Most others only steer training."""
        for key in keys.split():
            if self.text(key, unless) != unless:
                self.fail(f"{key}={self.text(key)} is not supported", key)


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise DarknetError(f"cannot read {path}: {error.strerror or error}") from None


def read_lines(path: Path) -> list[str]:
    with opened(path) as file:
        content = file.read(_LARGEST_TEXT + 1)
    if len(content) > _LARGEST_TEXT or b"\0" in content:
        raise DarknetError(f"{path} is not a text file of at most {_LARGEST_TEXT:,} bytes")
    return [line.decode("utf-8-sig", "replace").strip() for line in content.splitlines()]


def read_cfg(path: Path) -> list[Section]:
    """The `[net]` section, and then one for each layer."""
    sections: list[Section] = []
    for number, line in enumerate(read_lines(path), 1):
        text = re.sub(r"\s|[#;].*", "", line)
        key, equals, value = text.partition("=")
        if text.startswith("[") and text.endswith("]"):
            sections.append(Section(_SYNONYMS.get(text[1:-1], text[1:-1]), path, number))
        elif equals and sections:
            sections[-1].options.setdefault(key, (value, number))  # Darknet keeps the first.
        elif text:
            expected = "[section] or key=value" if sections else "[net]"
            raise DarknetError(f"{path}, line {number}: expected {expected}, got {line[:40]!r}")
    if not sections or sections[0].kind != "net":
        raise DarknetError(f"{path} does not begin with a [net] section")
    return sections
