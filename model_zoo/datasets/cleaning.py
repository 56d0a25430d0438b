"""From labels as their files state them to samples whose boxes fit their photos."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from model_zoo.datasets.samples import Sample, in_threads
from model_zoo.datasets.source import Entry, class_key
from model_zoo.datasets.stored import AS_STORED, turned

# Tools disagree by a pixel on where a photo begins and ends, so that much is clipped in silence.
_SLACK = 1.01
_MOST_NAMED = 5
_CHANGES = {
    "unlisted": "dropped {count} object{s} of unlisted classes",
    "empty": "dropped {count} box{es} of no area",
    "outside": "dropped {count} box{es} outside the photo",
    "clipped": "clipped {count} box{es} to the photo",
    "scaled": "scaled the boxes of {count} photo{s} labelled at another size",
    "missized": "ignored a wrong recorded size for {count} photo{s}",
    "unlabelled": "took {count} photo{s} with no label file as having no objects",
}


class Cleaner:
    """Makes samples with the labels of `classes`, and counts what it has to change."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._exact = {name: index for index, name in reversed(list(enumerate(classes)))}
        self._loose = {class_key(name): index for name, index in self._exact.items()}
        self._counts: Counter[str] = Counter()
        self._first_file: dict[str, str] = {}
        self._unlisted: dict[str, None] = {}

    def label_of(self, name: str) -> int:
        """The index of a class, or -1."""
        if name in self._exact:
            return self._exact[name]
        return self._loose.get(class_key(name), -1)

    def samples(self, entries: Sequence[Entry]) -> list[Sample]:
        measures = in_threads(lambda entry: entry.photo.measure(), entries)
        return [self._sample(e, *measure) for e, measure in zip(entries, measures, strict=True)]

    def report(self) -> str:
        """Everything that was changed, or an empty string."""
        lines = []
        for change, wording in _CHANGES.items():
            if count := self._counts[change]:
                line = wording.format(count=count, s="s" * (count > 1), es="es" * (count > 1))
                if change == "unlisted":
                    line += f": {abridged(list(self._unlisted))}"
                lines.append(f"{line} ({'first ' * (count > 1)}in {self._first_file[change]})")
        return "; ".join(lines)

    def _note(self, change: str, entry: Entry, count: int = 1) -> None:
        if count:
            self._counts[change] += count
            where = entry.label_file or entry.photo.where
            if entry.label_file and entry.label_file.lower().endswith(".json"):
                where += f", for {entry.name}"
            self._first_file.setdefault(change, where)

    def _sample(self, entry: Entry, stored_size: tuple[int, int], orientation: int) -> Sample:
        size, stated = turned(stored_size, orientation), entry.stated_size
        if stated and not _same_shape(stated, size) and _same_shape(stated, stored_size):
            size, orientation = stored_size, AS_STORED  # The labelling tool ignored EXIF.
        if entry.label_file is None:
            self._note("unlabelled", entry)

        marks = entry.marks
        labels = np.array([self.label_of(mark.class_name) for mark in marks], np.int64)
        boxes = self._in_pixels(entry, size)
        inside = boxes.clip(0, size * 2).astype(np.float32)
        listed = labels >= 0
        has_area = listed & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        kept = has_area & (inside[:, 2:] > inside[:, :2]).all(axis=1)
        clipped = kept & (abs(boxes - inside) > _SLACK).any(axis=1)

        self._unlisted |= {marks[index].class_name: None for index in np.flatnonzero(~listed)}
        self._note("unlisted", entry, int((~listed).sum()))
        self._note("empty", entry, int((listed & ~has_area).sum()))
        self._note("outside", entry, int((has_area & ~kept).sum()))
        self._note("clipped", entry, int(clipped.sum()))
        return Sample(
            entry.name,
            *size,
            boxes=inside[kept],
            labels=labels[kept],
            difficult=np.array([mark.difficult for mark in marks], bool)[kept],
            crowd=np.array([mark.crowd for mark in marks], bool)[kept],
            photo=entry.photo,
            orientation=orientation,
        )

    def _in_pixels(self, entry: Entry, size: tuple[int, int]) -> np.ndarray:
        boxes = np.array([mark.corners for mark in entry.marks], np.float64).reshape(-1, 4)
        boxes, stated = boxes.clip(-1e12, 1e12), entry.stated_size
        if entry.relative:
            return boxes * (size * 2)
        if stated is None or stated == size or not len(boxes):
            return boxes
        if _same_shape(stated, size) and (boxes - _SLACK <= stated * 2).all():
            self._note("scaled", entry)  # The photo was resized after it was labelled.
            scaled: np.ndarray = boxes * (size * 2) / (stated * 2)
            return scaled
        self._note("missized", entry)
        return boxes


def _same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Whether one size is the other scaled, give or take the rounding to whole pixels."""
    return abs(first[0] * second[1] - first[1] * second[0]) < max(*first, *second)


def abridged(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(name[:40] for name in names[:_MOST_NAMED]) + more
