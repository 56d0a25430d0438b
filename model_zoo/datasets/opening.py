"""Opening a detection data set, whichever format it is in."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from model_zoo.datasets import coco, records, splits, voc, yolo
from model_zoo.datasets.cleaning import Cleaner, abridged
from model_zoo.datasets.errors import DataError, DataWarning
from model_zoo.datasets.files import Tree
from model_zoo.datasets.samples import DetectionData
from model_zoo.datasets.source import Source, distinct

_Location = str | os.PathLike[str]
# Each returns None if the files are not in its format. The first that knows them wins.
_READERS = (yolo.read_described, voc.read, yolo.read, coco.read, records.read)


def _absolute(path: _Location) -> Path:
    found = Path(os.path.abspath(os.path.expanduser(path)))
    if not os.path.exists(found):
        raise DataError(f"{os.fspath(path)} does not exist")
    return found


def _open_source(path: _Location, images: _Location | None) -> Source:
    tree = Tree(_absolute(path), None if images is None else _absolute(images))
    if tree.images and not tree.images.is_dir():
        raise DataError(f"{tree.images} should be a folder of photos, but it is a file")
    try:
        for read in _READERS:
            if source := read(tree):
                return source
    except OSError as error:
        raise DataError(f"cannot read {error.filename or tree.path}: {error.strerror}") from error
    raise DataError(
        f"found no labels in {os.fspath(path)}. Expected Pascal VOC (.xml), COCO (.json), "
        "YOLO (.txt or data.yaml) or RecordIO (.rec)"
    )


def detection_splits(path: _Location, images: _Location | None = None) -> list[str]:
    """The splits that the data defines itself, such as `["train", "val", "test"]`."""
    return list(splits.defined_splits(_open_source(path, images)))


def open_detection(
    path: _Location,
    split: str | None = "train",
    images: _Location | None = None,
    classes: Sequence[str] | None = None,
) -> DetectionData:
    """One split of the VOC, COCO, YOLO or RecordIO data in a folder or file.

    Without a validation split of its own, the data is divided into "train" and "val" by a hash of
    each photo's name. "all" is everything, and None is "test", "val" or "all", whichever the data
    has first. `images` is the folder of the photos, if they lie elsewhere. `classes` are a model's:
    labels are matched to them by name, or by number if the data has no names.
    """
    if isinstance(classes, str):
        raise TypeError(f"classes must be a list of names, got the string {classes!r}")
    source = _open_source(path, images)
    name, entries = splits.select(source, split, Path(path))
    if not entries:
        raise DataError(f"the split {name!r} of {os.fspath(path)} has no photos")

    wanted = distinct(source.classes) if classes is None else tuple(classes)
    cleaner = Cleaner([str(n) for n in range(len(wanted))] if source.numbered else wanted)
    if source.classes and all(cleaner.label_of(own) < 0 for own in source.classes):
        raise DataError(
            f"no class of {os.fspath(path)} ({abridged(source.classes)}) is among those asked "
            f"for ({abridged(wanted)})"
        )
    samples = cleaner.samples(entries)
    notes = [cleaner.report()]
    if source.numbered and wanted != tuple(map(str, range(len(wanted)))):
        order = abridged([f"{index} as {name}" for index, name in enumerate(wanted)])
        notes.append(f"{os.fspath(path)} has no classes.txt, so took class {order}")
    if report := "; ".join(filter(None, notes)):
        warnings.warn(f"{name} split: {report}", DataWarning, stacklevel=2)
    return DetectionData(wanted, samples, name)
