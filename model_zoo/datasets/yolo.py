"""YOLO text: a file per photo, with `class x y width height` in fractions of the photo."""

import functools
import math
import os
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from model_zoo.datasets.errors import DataError
from model_zoo.datasets.files import (
    Tree,
    is_name_list,
    is_photo,
    portable,
    read_lines,
    read_text,
    walk,
)
from model_zoo.datasets.source import Entry, Mark, Part, Source, name_at, numbered_classes
from model_zoo.datasets.splits import joined
from model_zoo.datasets.stored import StoredPhoto

_LARGEST_YAML = 1 << 20
_SPLITS = ("train", "val", "valid", "validation", "test")
_Pair = tuple[Path | None, Path | None]  # A photo and its label file. One may be unknown.


def _mark(line: str, names: tuple[str, ...] | None, keypoints: bool) -> Mark:
    try:
        index, *numbers = map(float, line.split())
    except ValueError:
        index, numbers = 0, []
    if len(numbers) < 4 or not index.is_integer() or not math.isfinite(sum(numbers)):
        raise ValueError("expected a class number, then x, y, width and height")
    if len(numbers) <= 5 or keypoints:  # A fifth number is a score or a track's id.
        x, y, width, height = numbers[:4]
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(numbers) % 2 == 0:  # An outline, or the corners of a rotated box.
        xs, ys = numbers[::2], numbers[1::2]
        corners = (min(xs), min(ys), max(xs), max(ys))
    else:
        raise ValueError("expected a box or the points of an outline")
    if min(corners[2] - corners[0], corners[3] - corners[1], max(numbers[:2])) > 2:
        raise ValueError("expected fractions of the photo's size, not pixels")
    return Mark(name_at(int(index), names), corners)


def _label_paths(photo: Path) -> list[Path]:
    """Where a photo's labels may be: in a `labels` tree that mirrors `images`, or beside it."""
    beside = photo.with_suffix(".txt")
    parts = beside.parts
    for depth in reversed(range(len(parts) - 1)):
        if parts[depth].lower() in ("images", "jpegimages"):
            return [Path(*parts[:depth], "labels", *parts[depth + 1 :]), beside]
    return [beside]


class _Labels:
    def __init__(self, tree: Tree, names: tuple[str, ...] | None, keypoints: bool = False) -> None:
        self._tree, self._names, self._keypoints = tree, names, keypoints

    def marks(self, path: Path) -> list[Mark]:
        marks = []
        for number, line in read_lines(path):
            try:
                if content := line.partition("#")[0]:
                    marks.append(_mark(content, self._names, self._keypoints))
            except ValueError as error:
                raise DataError(f"{path}, line {number}: {error}. Got {line[:60]!r}") from None
        return marks

    def _entry(self, path: Path | None, label: Path | None) -> Entry:
        if path is None and label is not None:
            photo = self._tree.find_photo([label.stem], label, self._tree.split_of(label))
        else:
            photo = StoredPhoto(str(path))
        marks = self.marks(label) if label else []
        return Entry(
            Path(photo.where).name, photo, str(label) if label else None, marks, None, True
        )

    def part(self, pairs: list[_Pair]) -> Part:
        return lambda: [self._entry(*pair) for pair in pairs]

    def source(self, splits: dict[str, list[_Pair]], pairs: list[_Pair]) -> Source:
        marks = (mark for _, label in pairs if label for mark in self.marks(label))
        # A split with no label file at all is a set of photos to predict.
        parts = {n: self.part(p) for n, p in splits.items() if any(label for _, label in p)}
        everything = joined([self.part(pairs)])
        return Source(self._names or numbered_classes(marks), parts, everything, not self._names)


def _paired(photos: list[Path]) -> list[_Pair]:
    """Each photo with its label file, whose name may be in another case."""

    @functools.cache
    def files_in(folder: Path) -> dict[str, Path]:
        return {path.name.casefold(): path for path in folder.glob("*")}

    def label_of(photo: Path) -> Path | None:
        for path in _label_paths(photo):
            if os.path.isfile(path):
                return path
            if found := files_in(path.parent).get(path.name.casefold()):
                return found
        return None

    return [(photo, label_of(photo)) for photo in photos]


def _locate(name: str, bases: list[Path]) -> Path | None:
    """A path that was written for another machine or folder: the longest end of it that exists."""
    parts = portable(name).parts
    ends = (base.joinpath(*parts[start:]) for start in range(len(parts) or 1) for base in bases)
    return next((Path(os.path.normpath(end)) for end in ends if os.path.exists(end)), None)


def _listed_photos(listing: Path, bases: list[Path]) -> list[Path]:
    photos = []
    for number, line in read_lines(listing):
        if (photo := _locate(line, [listing.parent, *bases])) is None:
            raise DataError(f"{listing}, line {number}: there is no photo {line[:200]!r}")
        photos.append(photo)
    return photos


def _found_pairs(tree: Tree) -> list[_Pair]:
    """The label files in a folder, and the photos among theirs that have none."""
    texts = [path for path in tree.with_suffix(".txt") if not is_name_list(path)]
    if not texts:
        return []
    pairs = [] if tree.images or tree.is_file else _paired(tree.photos)
    folders = {photo.parent for photo, label in pairs if photo and label}
    pairs = [(photo, label) for photo, label in pairs if photo and photo.parent in folders]
    taken = {label for _, label in pairs}

    def is_label(path: Path) -> bool:
        if path.stem.lower() in (*_SPLITS, "readme", "license", "notes"):
            return False
        folders = [part.lower() for part in path.relative_to(tree.top).parts[:-1]]
        return "labels" in folders or bool(tree.photos_called(PurePosixPath(path.stem)))

    return pairs + [(None, path) for path in texts if path not in taken and is_label(path)]


def _by_layout(tree: Tree, names: tuple[str, ...] | None, keypoints: bool = False) -> Source | None:
    if not (pairs := _found_pairs(tree)):
        return None
    splits: dict[str, list[_Pair]] = defaultdict(list)
    for photo, label in pairs:
        path = label or photo
        if path and path.is_relative_to(tree.root) and (split := tree.split_of(path)):
            splits[split].append((photo, label))
    if not splits:
        splits = _listed_splits(tree, pairs)
    return _Labels(tree, names or tree.listed_classes(), keypoints).source(splits, pairs)


def _listed_splits(tree: Tree, pairs: list[_Pair]) -> dict[str, list[_Pair]]:
    """Darknet's `train.txt` and its like, which name photos by paths on someone's machine."""
    by_stem: dict[str, list[_Pair]] = defaultdict(list)
    for pair in pairs:
        by_stem[next(filter(None, pair)).stem].append(pair)

    def named(listing: Path, number: int, line: str) -> _Pair:
        name = portable(line)
        if not (found := by_stem.get(name.stem if is_photo(name) else name.name)):
            raise DataError(f"{listing}, line {number}: found no labels for {line[:200]!r}")
        return max(found, key=lambda pair: len({*next(filter(None, pair)).parts} & {*name.parts}))

    listings = [path for split in _SPLITS if (path := tree.root / f"{split}.txt").is_file()]
    return {path.stem: [named(path, *line) for line in read_lines(path)] for path in listings}


def read(tree: Tree) -> Source | None:
    return _by_layout(tree, None)


def _load_yaml(path: Path) -> Any:
    try:
        # This loader builds only strings, lists and maps, so a class called `no` stays "no".
        return yaml.load(read_text(path, _LARGEST_YAML), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def _class_names(names: Any, path: Path) -> tuple[str, ...]:
    if isinstance(names, str) and names and (listing := _locate(names, [path.parent])):
        names = [line for _, line in read_lines(listing)]
    if isinstance(names, dict):
        if missing := [n for n in range(len(names)) if str(n) not in names]:
            raise DataError(f"{path}: 'names' must count from 0, but has no number {missing[0]}")
        names = [names[str(number)] for number in range(len(names))]
    if not names or not isinstance(names, list) or not all(isinstance(n, str) for n in names):
        raise DataError(f"{path}: 'names' must be a list of class names, or map numbers to them")
    return tuple(name.strip() for name in names)


def _described_pairs(description: dict[str, Any], split: str, path: Path) -> list[_Pair]:
    root = description.get("path")
    home = _locate(root, [path.parent]) if isinstance(root, str) else None
    bases = [home, path.parent] if home else [path.parent]
    places = description[split] if isinstance(description[split], list) else [description[split]]
    if not all(isinstance(place, str) for place in places):
        raise DataError(f"{path}: {split!r} must be a path or a list of paths")
    photos: list[Path] = []
    for place in dict.fromkeys(places):
        # Roboflow writes `../train/images` for a folder that lies beside the file.
        beside = path.parent / place.removeprefix("../")
        is_beside = place.startswith("../") and os.path.exists(beside)
        if found := Path(os.path.normpath(beside)) if is_beside else _locate(place, bases):
            is_list = not found.is_dir()
            photos += _listed_photos(found, bases) if is_list else filter(is_photo, walk(found))
    return _paired(photos)


def read_described(tree: Tree) -> Source | None:
    """A data set with a `data.yaml`, which names the classes and may say where the splits are."""
    paths = [tree.path] if tree.is_file else sorted(tree.top.iterdir())
    paths = [path for path in paths if path.suffix.lower() in (".yaml", ".yml")]
    for path in sorted(paths, key=lambda path: path.stem.lower() not in ("data", "dataset")):
        description = _load_yaml(path)
        if isinstance(description, dict) and "names" in description:
            break
        if path.stem.lower() == "data" and not isinstance(description, dict):
            raise DataError(f"{path} should have the class names, as in `names: [cat, dog]`")
    else:
        return None
    names, keypoints = _class_names(description["names"], path), "kpt_shape" in description
    stated = [s for s in _SPLITS if description.get(s, "") not in ("", "null", "~", [])]
    splits = {} if tree.images else {s: _described_pairs(description, s, path) for s in stated}
    splits = {name: pairs for name, pairs in splits.items() if any(label for _, label in pairs)}
    if not splits or ("train" in stated and "train" not in splits):  # Its paths are out of date.
        return _by_layout(Tree(tree.root, tree.images), names, keypoints)
    # The format demands a `val`, so people who have none repeat `train` there.
    splits = {
        n: pairs for n, pairs in splits.items() if n == "train" or pairs != splits.get("train")
    }
    pairs = [pair for group in splits.values() for pair in group]
    return _Labels(tree, names, keypoints).source(splits, pairs)
