"""Pascal VOC: an XML file per photo, and lists of names in `ImageSets/Main`."""

import functools
import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from model_zoo.datasets.errors import DataError
from model_zoo.datasets.files import Tree, is_photo, portable, read_bytes, read_lines
from model_zoo.datasets.source import Entry, Mark, Part, Source, class_key, distinct
from model_zoo.datasets.splits import joined, standard_name

_LARGEST_XML = 16 << 20
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "no": False, "unspecified": False}
_FLAGS |= {"1": True, "true": True, "yes": True}


class _Annotation(NamedTuple):
    photo_name: str
    size: tuple[float, float] | None
    marks: list[Mark]


def _parse(path: Path) -> Element:
    """The XML, with tags in lower case and without their namespaces."""

    def refuse_entity(*_: object) -> NoReturn:
        raise DataError(f"{path} declares an XML entity, which a label file may not")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.EntityDeclHandler = refuse_entity
    parser.StartElementHandler = lambda tag, _: builder.start(tag.rpartition(":")[2].lower(), {})
    parser.EndElementHandler = lambda tag: builder.end(tag.rpartition(":")[2].lower())
    parser.CharacterDataHandler = builder.data
    data = read_bytes(path, _LARGEST_XML)
    try:
        parser.Parse(data.removeprefix(b"\xef\xbb\xbf").lstrip(), True)
    except DataError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:  # The last two: its encoding.
        raise DataError(f"{path} is not valid XML: {error}") from None
    return builder.close()


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _number(element: Element, tag: str) -> float | None:
    try:
        number = float(_text(element, tag))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _mark(element: Element, where: str) -> Mark:
    if not (name := _text(element, "name")):
        raise DataError(f"{where} has no <name>")
    if (box := element.find("bndbox")) is None:
        raise DataError(f"{where} has no <bndbox>")
    corners = []
    for tag in _CORNERS:
        if (number := _number(box, tag)) is None:
            raise DataError(f"{where} needs a number in <{tag}>, not {_text(box, tag)[:40]!r}")
        corners.append(number - 1)  # VOC counts pixels from 1.
    flag = _text(element, "difficult").lower().removesuffix(".0")
    if flag not in _FLAGS:
        raise DataError(f"{where} needs 0 or 1 in <difficult>, not {flag[:40]!r}")
    left, top, right, bottom = corners
    return Mark(name, (left, top, right, bottom), _FLAGS[flag])


def _read_annotation(path: Path) -> _Annotation | None:
    if (root := _parse(path)).tag != "annotation":
        return None
    width, height = _number(root, "size/width") or 0, _number(root, "size/height") or 0
    objects = enumerate(root.findall("object"), 1)
    return _Annotation(
        _text(root, "filename"),
        (width, height) if min(width, height) > 0 else None,
        [_mark(element, f"{path}: object {number}") for number, element in objects],
    )


class _Labels:
    """Every XML file of a data set. All are read, since class names come from them."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        found = {path: _read_annotation(path) for path in tree.with_suffix(".xml")}
        self.files = {path: annotation for path, annotation in found.items() if annotation}
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in self.files:
            self._by_stem[path.stem.casefold()].append(path)

    def entries(self, paths: list[Path]) -> list[Entry]:
        return [self._entry(path) for path in paths]

    def _entry(self, path: Path) -> Entry:
        stated, size, marks = self.files[path]
        # Files get renamed while the name inside stays, so that one comes second.
        if portable(stated).stem == path.stem and is_photo(portable(stated)):
            names = [portable(stated).name]
        else:
            names = [path.stem, stated] if stated else [path.stem]
        photo = self._tree.find_photo(names, path, self._tree.split_of(path))
        return Entry(Path(photo.where).name, photo, str(path), marks, size)

    def _named(self, line: str, home: Path) -> Path | None:
        """The XML file under `home` that a line of a list means."""
        for words in (line, line.split()[0]):
            name = portable(words)
            stem = name.stem if is_photo(name) or name.suffix.lower() == ".xml" else name.name
            found = [p for p in self._by_stem.get(stem.casefold(), ()) if p.is_relative_to(home)]
            if found:
                return max(found, key=lambda p: (p.stem == stem, len({*p.parts} & {*name.parts})))
        return None

    def listed(self, listing: Path) -> Part | None:
        """The split that a list of names defines, or None if none of them has labels."""
        home = next((p.parent for p in listing.parents if p.name.lower() == "imagesets"), None)
        lines = read_lines(listing)
        paths = [self._named(line, home or listing.parent) for _, line in lines]
        if not any(paths) and standard_name(listing.stem) != "train":
            return None  # VOC2012 lists a test split, and keeps its labels secret.

        def read() -> list[Entry]:
            for (number, line), path in zip(lines, paths, strict=True):
                if path is None:
                    raise DataError(f"{listing}, line {number}: {line[:80]!r} has no XML file")
            return self.entries([path for path in paths if path])

        return read if lines else None


def _split_lists(tree: Tree, classes: tuple[str, ...]) -> list[Path]:
    """The lists of splits, without VOC's lists per class, such as `cat_train.txt`."""
    keys = set(map(class_key, classes))

    def is_list(path: Path) -> bool:
        folders = [part.lower() for part in path.parts[-3:-1]]
        if folders == ["imagesets", "main"] or folders[-1] == "imagesets":
            return class_key(path.stem.rpartition("_")[0]) not in keys
        return path.parent == tree.root and path.stem.lower() in ("train", "val", "valid", "test")

    return list(filter(is_list, tree.with_suffix(".txt")))


def read(tree: Tree) -> Source | None:
    labels = _Labels(tree)
    if not labels.files:
        return None
    used = distinct(mark.class_name for found in labels.files.values() for mark in found.marks)
    classes = tree.listed_classes() or tuple(sorted(used, key=class_key))

    parts: dict[str, list[Part]] = defaultdict(list)
    for listing in _split_lists(tree, used):
        if part := labels.listed(listing):
            parts[listing.stem].append(part)
    if not parts:
        folders = defaultdict(list)
        for path in labels.files:
            folders[tree.split_of(path)].append(path)
        parts = {n: [functools.partial(labels.entries, p)] for n, p in folders.items() if n}
    everything = joined([functools.partial(labels.entries, list(labels.files))])
    return Source(classes, {name: joined(group) for name, group in parts.items()}, everything)
