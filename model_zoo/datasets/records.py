"""RecordIO, as `im2rec --pack-label` writes it.

A label is the length of its header, the length of an object, the rest of the header (the photo's
width and height, if any), and then `class left top right bottom [difficult]` for each object.
"""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import hybrid as mx
from model_zoo.datasets.errors import DataError
from model_zoo.datasets.files import Tree, portable, read_lines
from model_zoo.datasets.source import Entry, Mark, Part, Source, name_at, numbered_classes
from model_zoo.datasets.splits import joined, standard_name
from model_zoo.datasets.stored import StoredPhoto


@contextlib.contextmanager
def _naming_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (mx.MXNetError, ValueError, OSError) as error:
        message = str(error)
        raise DataError(message if str(path) in message else f"{path}: {message}") from error


def _fetch(reader: mx.recordio.MXIndexedRecordIO, key: int) -> bytes:
    with _naming_errors(Path(reader.uri)):
        return mx.recordio.unpack(reader.read_idx(key))[1]


def _records(path: Path) -> Iterator[tuple[mx.recordio.IRHeader, Callable[[], bytes]]]:
    """Each header, and a way to get its image. Without an index, images stay in memory."""
    with _naming_errors(path):
        if (index := path.with_suffix(".idx")).is_file():
            reader = mx.recordio.MXIndexedRecordIO(index, path, "r")
            for key in reader.keys:
                header, _ = mx.recordio.unpack(reader.read_idx(key))
                yield header, functools.partial(_fetch, reader, key)
        else:
            with mx.recordio.MXRecordIO(path, "r") as stream:
                for header, image in map(mx.recordio.unpack, iter(stream.read, None)):
                    yield header, functools.partial(bytes, image)


def _split_label(label: object) -> tuple[np.ndarray, np.ndarray] | None:
    """The header and a row per object, or None if this is not a label for detection."""
    numbers = np.atleast_1d(np.asarray(label, np.float64))
    if len(numbers) < 2 or not np.isfinite(numbers).all() or (numbers[:2] % 1).any():
        return None
    start, width = int(numbers[0]), int(numbers[1])
    if not 2 <= start <= len(numbers) or not 5 <= width < 1000 or (len(numbers) - start) % width:
        return None
    return numbers[:start], numbers[start:].reshape(-1, width)


def _photo_names(path: Path) -> dict[str, str]:
    """By record id, from the `.lst` file that was packed."""
    listing = path.with_suffix(".lst")
    rows = [line.split("\t") for _, line in read_lines(listing)] if listing.is_file() else []
    return {row[0]: portable(row[-1]).name for row in rows}


def _entries(path: Path, names: tuple[str, ...] | None) -> list[Entry]:
    photo_names, entries = _photo_names(path), []
    for number, (header, fetch) in enumerate(_records(path)):
        where = f"record {number} of {path}"
        if (label := _split_label(header.label)) is None:
            raise DataError(f"{where} has no valid label for detection")
        head, rows = label[0].tolist(), label[1]
        rows = rows[rows[:, 0] >= 0]  # The rest is padding.
        marks = [
            Mark(name_at(int(index), names), (left, top, right, bottom), rest[:1] == [1])
            for index, left, top, right, bottom, *rest in rows.tolist()
        ]
        size = (head[2], head[3]) if len(head) == 4 and min(head) > 0 else None
        in_pixels = len(rows) > 0 and np.median(rows[:, 3:5]) > 2
        name = photo_names.get(str(header.id), f"{path.stem}_{number}")
        entries.append(Entry(name, StoredPhoto(where, fetch), where, marks, size, not in_pixels))
    return entries


def _has_boxes(path: Path) -> bool:
    return any(_split_label(header.label) for header, _ in itertools.islice(_records(path), 1))


def read(tree: Tree) -> Source | None:
    if not (found := tree.with_suffix(".rec")):
        return None
    if not (paths := list(filter(_has_boxes, found))):
        raise DataError(f"{found[0]} holds no boxes. Pack it with `im2rec --pack-label`")
    if tree.images:
        raise DataError(f"{paths[0]} holds its own photos, so it takes no folder of images")
    names = tree.listed_classes()
    files = {path: functools.cache(functools.partial(_entries, path, names)) for path in paths}
    parts: dict[str, list[Part]] = defaultdict(list)
    for path, part in files.items():
        if split := path.stem if standard_name(path.stem) else tree.split_of(path):
            parts[split].append(part)
    everything = joined(files.values())
    classes = names or numbered_classes(mark for entry in everything() for mark in entry.marks)
    return Source(classes, {n: joined(group) for n, group in parts.items()}, everything, not names)
