"""COCO JSON: one file per split, which lists images, annotations and categories."""

import contextlib
import functools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from model_zoo.datasets.errors import DataError
from model_zoo.datasets.files import Tree, portable, read_text
from model_zoo.datasets.source import Entry, Mark, Part, Source
from model_zoo.datasets.splits import joined, standard_name

_LARGEST_JSON = 2 << 30
# Past this size, a file is parsed only if its split is asked for. COCO's own has 450 MB.
_LARGE_JSON = 32 << 20
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def _without_outline(item: dict[str, Any]) -> dict[str, Any]:
    if item.get("bbox"):
        item.pop("segmentation", None)  # Outlines take most of the memory.
    return item


def _load(path: Path) -> Any:
    text = read_text(path, _LARGEST_JSON)
    try:
        return json.loads(text, object_hook=_without_outline)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}") from None


def _skim(path: Path) -> dict[str, Any] | None:
    """The categories of a large file, found without parsing the rest."""
    text = read_text(path, _LARGEST_JSON)
    starts = [match.end() for match in re.finditer(r'"categories"\s*:\s*(?=\[)', text)]
    if len(starts) == 1 and '"annotations"' in text:
        with contextlib.suppress(ValueError, RecursionError):
            return {"categories": json.JSONDecoder().raw_decode(text, starts[0])[0]}
    return None


def _id(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int | str):
        raise ValueError(f"an id must be a whole number or a string, not {value!r:.40}")
    return str(value)


def _flag(value: Any) -> bool:
    return str(value).lower() in ("1", "1.0", "true")


def _corners(item: dict[str, Any]) -> tuple[float, float, float, float]:
    outlines = item.get("segmentation")
    if outlines and isinstance(outlines, list):
        xs, ys = ([float(n) for outline in outlines for n in outline[i::2]] for i in (0, 1))
        box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
    else:
        box = item["bbox"]
    with contextlib.suppress(ValueError, TypeError):
        left, top, width, height = map(float, box)
        if isinstance(box, list) and math.isfinite(left + top + width + height):
            return left, top, left + width, top + height
    raise ValueError(f"bbox must be four numbers (x, y, width, height), not {box!r:.60}")


def _stated_size(image: dict[str, Any]) -> tuple[float, float] | None:
    try:
        width, height = float(image["width"]), float(image["height"])
    except (KeyError, TypeError, ValueError):
        return None
    return (width, height) if min(width, height) > 0 and math.isfinite(width + height) else None


class _File:
    def __init__(self, path: Path, tree: Tree) -> None:
        self.path, self._tree = path, tree
        self.split = path.stem if standard_name(path.stem) else tree.split_of(path)
        self._place = ""

    @functools.cached_property
    def _content(self) -> Any:
        return _load(self.path)

    @functools.cached_property
    def _skimmed(self) -> dict[str, Any] | None:
        return _skim(self.path) if self.path.stat().st_size > _LARGE_JSON else None

    def is_coco(self) -> bool:
        if self._skimmed:
            return True
        content = self._content
        keys = content.keys() if isinstance(content, dict) else set()
        return "annotations" in keys and ("images" in keys or "categories" in keys)

    def _each(self, content: dict[str, Any], key: str) -> Iterator[dict[str, Any]]:
        """The items of a list. `_naming_errors` knows which one is being read."""
        if not isinstance(content.get(key), list):
            raise DataError(f"{self.path} has no list of {key!r}")
        for index, item in enumerate(content[key]):
            self._place = f"{key}[{index}]"
            if not isinstance(item, dict):
                raise ValueError(f"expected an object, not {item!r:.40}")
            yield item

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except DataError:
            raise
        except KeyError as error:
            raise DataError(f"{self.path}: {self._place} has no {error}") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise DataError(f"{self.path}: {self._place}: {error}") from None

    @functools.cached_property
    def categories(self) -> dict[str, str]:
        """Names by id, in the order of the ids."""
        names: dict[str, str] = {}
        with self._naming_errors():
            for item in self._each(self._skimmed or self._content, "categories"):
                if item["name"] is None or not (name := str(item["name"]).strip()):
                    raise ValueError("its name is empty")
                if names.setdefault(_id(item["id"]), name) != name:
                    raise ValueError(f"another category has the id {item['id']}")
        return dict(sorted(names.items(), key=lambda pair: (len(pair[0]), pair[0])))

    def entries(self) -> list[Entry]:
        names, entries = self.categories, dict[str, Entry]()
        with self._naming_errors():
            for image in self._each(self._content, "images"):
                if (key := _id(image["id"])) in entries:
                    raise ValueError(f"another image has the id {key}")
                entries[key] = self._entry(image)
            for item in self._each(self._content, "annotations"):
                if (key := _id(item["image_id"])) not in entries:
                    raise ValueError(f"no image has the id {key}")
                category = _id(item["category_id"])
                difficult = _flag(item.get("difficult")) or _flag(item.get("ignore"))
                name = names.get(category, f"number {category}")
                mark = Mark(name, _corners(item), difficult, _flag(item.get("iscrowd")))
                entries[key].marks.append(mark)
        return list(entries.values())

    def _entry(self, image: dict[str, Any]) -> Entry:
        name = str(image.get("file_name") or image.get("coco_url") or image["file_name"])
        folder = self.split and self.split.removeprefix("instances_")
        photo = self._tree.find_photo([name], self.path, folder)
        return Entry(portable(name).name, photo, str(self.path), [], _stated_size(image))


def read(tree: Tree) -> Source | None:
    paths = tree.with_suffix(".json")
    paths = [path for path in paths if not path.name.startswith(_OTHER_TASKS)] or paths
    files = [file for path in paths if (file := _File(path, tree)).is_coco()]
    if not files:
        return None
    parts: dict[str, list[Part]] = defaultdict(list)
    for file in files:
        if file.split:
            parts[file.split].append(file.entries)
    classes = tuple(dict.fromkeys(name for file in files for name in file.categories.values()))
    splits = {name: joined(group) for name, group in parts.items()}
    return Source(classes, splits, joined(file.entries for file in files))
