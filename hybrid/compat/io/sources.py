"""Where the image iterators find their examples: a `.rec` file, a `.lst` file, or a list."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid.core.errors import FormatError
from hybrid.formats.atomic import FileName
from hybrid.formats.recordio import RecordReader, read_index, unpack


def read_list(path: FileName) -> dict[int, tuple[np.ndarray, str]]:
    """The labels and path for each key of a `.lst` file."""
    entries = {}
    with open(path, errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                key, first, *others, name = line.strip().split("\t")
                entries[int(key)] = np.array([first, *others], np.float64), name
            except ValueError:
                raise FormatError(
                    f"{path} is not an image list: line {number} is not a key, labels and a path "
                    f"with tabs between them, but {line[:60]!r}"
                ) from None
    return entries


class Records:
    """The labelled images of a `.rec` file. Without an index it is scanned once."""

    def __init__(self, path: FileName, index: FileName | None, labels: FileName | None) -> None:
        self._reader, self._list_path = RecordReader(path), labels
        if index:
            self._offsets = [offset for _, offset in read_index(index, self._reader)]
        else:
            self._offsets = list(self._reader.offsets())
        self._listed = read_list(labels) if labels else None

    def __len__(self) -> int:
        return len(self._offsets)

    def describe(self, position: int) -> str:
        return f"the record at byte {self._offsets[position]} of {self._reader.path}"

    def __getitem__(self, position: int) -> tuple[Any, bytes]:
        record, _ = self._reader.read(self._offsets[position])
        header, encoded = unpack(record, self.describe(position))
        if self._listed is None:
            return header.label, encoded
        if header.id not in self._listed:
            raise FormatError(f"{self._list_path} has no key {header.id}")
        return self._listed[header.id][0], encoded


def part_of(length: int, num_parts: int, part_index: int) -> range:
    """The positions in one of several consecutive parts, which between them hold all."""
    if not 0 <= part_index < num_parts:
        raise ValueError(f"there is no part {part_index} among {num_parts}")
    return range(length * part_index // num_parts, length * (part_index + 1) // num_parts)


def files_in(path: FileName) -> Sequence[FileName]:
    """A file, or those in a folder."""
    if not os.path.isdir(path):
        return [path]
    return sorted(entry.path for entry in os.scandir(path) if entry.is_file())
