"""Finding and reading the files of a data set."""

import functools
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from model_zoo.datasets.errors import DataError
from model_zoo.datasets.splits import folder_split, standard_name
from model_zoo.datasets.stored import StoredPhoto

PHOTO_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .bmp .gif .webp .avif .tif .tiff .ppm .pgm .jp2 .mpo".split()  # noqa: SIM905
)
LABEL_FOLDERS = ("annotations", "labels")
_NAME_LISTS = ("classes.txt", "classes.names", "obj.names", "labels.txt", "_darknet.labels")
_MOST_FILES = 5_000_000
_LARGEST_TEXT = 64 << 20


def _refuse_folder(error: OSError) -> None:
    raise DataError(f"cannot read {error.filename}: {error.strerror}") from error


def walk(folder: Path) -> Iterator[Path]:
    """The files under a folder in a fixed order, without hidden ones. Links are followed."""
    count = 0
    above: dict[str, tuple[str, ...]] = {}
    for parent, folders, names in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        real, ancestors = os.path.realpath(parent), above.pop(parent, ())
        if any(Path(ancestor).is_relative_to(real) for ancestor in ancestors):  # A loop of links.
            folders.clear()
            continue
        folders[:] = sorted(n for n in folders if not n.startswith((".", "__MACOSX", "lost+found")))
        above.update({os.path.join(parent, name): (*ancestors, real) for name in folders})
        if (count := count + len(names) + 1) > _MOST_FILES:
            raise DataError(f"{folder} holds over {_MOST_FILES:,} files. Name the data set's own")
        base = Path(parent)
        yield from (base / name for name in sorted(names) if not name.startswith("."))


def read_bytes(path: Path, limit: int = _LARGEST_TEXT) -> bytes:
    try:
        if (size := path.stat().st_size) > limit:
            raise DataError(f"{path} has {size:,} bytes, over the limit of {limit:,} for its kind")
        if not path.is_file():  # Reading a pipe would wait for ever.
            raise DataError(f"{path} is not a regular file")
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error


def read_text(path: Path, limit: int = _LARGEST_TEXT) -> str:
    """Text in UTF-8, or in UTF-16 as Windows writes it, without its byte-order mark."""
    data = read_bytes(path, limit)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each after its number."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(number, line) for number, line in lines if line]


def portable(name: str) -> PurePosixPath:
    """A path from a label file, which may have been written on Windows."""
    return PurePosixPath(name.strip().replace("\\", "/"))


def is_photo(path: Path | PurePosixPath) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES


def is_name_list(path: Path) -> bool:
    return path.name.lower() in _NAME_LISTS or path.suffix.lower() == ".names"


class Tree:
    """The files of a data set, given as its folder or as one file in it."""

    def __init__(self, path: Path, images: Path | None) -> None:
        self.path, self.images, self.is_file = path, images, not path.is_dir()
        self.root = path.parent if self.is_file else path
        # A folder of labels has its photos and class names beside it.
        self.top = self.root.parent if self.root.name.lower() in LABEL_FOLDERS else self.root

    @functools.cached_property
    def files(self) -> list[Path]:
        return list(walk(self.root))

    def with_suffix(self, *suffixes: str) -> list[Path]:
        candidates = [self.path] if self.is_file else self.files
        return [path for path in candidates if path.suffix.lower() in suffixes]

    def split_of(self, path: Path) -> str | None:
        """The split that a file belongs to by the folders it is in."""
        return folder_split(path.relative_to(self.root).parts[:-1])

    def listed_classes(self) -> tuple[str, ...] | None:
        """The lines of the nearest `classes.txt` or its like."""
        found = [path for path in sorted(self.root.iterdir()) if is_name_list(path)]
        if not found and not self.is_file:
            found = sorted(filter(is_name_list, self.files), key=lambda path: len(path.parts))
        found = found or [self.top / name for name in _NAME_LISTS if (self.top / name).is_file()]
        if not found:
            return None
        chosen = next((path for path in found if path.name.lower() == _NAME_LISTS[0]), found[0])
        if not (names := tuple(line for _, line in read_lines(chosen))):
            raise DataError(f"{chosen} is empty. It should have one class name a line")
        return names

    @functools.cached_property
    def photos(self) -> list[Path]:
        folder = self.images or self.top
        return list(filter(is_photo, self.files if folder == self.root else walk(folder)))

    @functools.cached_property
    def _photos_by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.photos:
            index[path.stem.casefold()].append(path)
        return dict(index)

    def photos_called(self, name: PurePosixPath) -> list[Path]:
        """The photos with this name in any folder, whatever their case and suffix."""
        return self._photos_by_stem.get((name.stem if is_photo(name) else name.name).casefold(), [])

    @functools.cached_property
    def _folder_splits(self) -> dict[Path, str | None]:
        top = self.images or self.top
        folders = {path.parent for path in self.photos}
        return {f: folder_split(f.relative_to(top).parts, standard=True) for f in folders}

    def _in_split(self, photos: list[Path], name: PurePosixPath, split: str | None) -> list[Path]:
        """Splits often reuse names, so `val/1.jpg` must not stand in for a lost `train/1.jpg`."""
        own = folder_split(name.parts[:-1], standard=True) or standard_name(split or "")
        if own is None or own not in self._folder_splits.values():
            return photos
        return [path for path in photos if self._folder_splits[path.parent] in (own, None)]

    def find_photo(
        self, names: Sequence[str], label_file: Path, split: str | None = None
    ) -> StoredPhoto:
        """The photo that a label file means. `names` are what it may be called, best first."""
        for name in map(portable, names):
            beside = (self.images or label_file.parent) / name
            if is_photo(name) and os.path.isfile(beside):
                return StoredPhoto(os.path.normpath(beside))
            if candidates := self._in_split(self.photos_called(name), name, split):
                return StoredPhoto(str(_likeliest(candidates, name, label_file, split)))
        advice = (
            "" if self.images else ". If the photos lie elsewhere, give their folder (--images)"
        )
        raise DataError(
            f"{label_file} labels the photo {names[-1]}, which is not in "
            f"{self.images or self.top}{advice}"
        )


def _likeliest(
    candidates: list[Path], name: PurePosixPath, label_file: Path, split: str | None
) -> Path:
    """Of photos with one name, the one whose folders are most like the label's."""
    if len(candidates) == 1:
        return candidates[0]

    def likeness(path: Path) -> tuple[int, ...]:
        folders = path.parts[:-1]
        return (
            path.parts[-len(name.parts) :] == name.parts and len(name.parts) > 1,
            len(set(folders) & {*label_file.parts[:-1], *name.parts[:-1], split}),
            split is not None and folder_split(folders, standard=True) == standard_name(split),
            any(folder.lower() in ("images", "jpegimages") for folder in folders[-2:]),
            path.name == name.name,
            name.name in (path.stem, path.stem + name.suffix),
            -len(folders),
        )

    best, second, *_ = sorted(candidates, key=likeness, reverse=True)
    if likeness(best) == likeness(second) and not best.samefile(second):
        raise DataError(f"{label_file} could mean {best} or {second}. Rename or remove one")
    return best
