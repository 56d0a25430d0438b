"""The names of splits, and which photos a name stands for."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from model_zoo.datasets.errors import DataError
from model_zoo.datasets.source import Entry, Part, Source
from model_zoo.datasets.stored import StoredPhoto

_SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "validate", "dev"),
    "trainval": ("trainval",),
    "test": ("test", "testing"),
}
_STANDARD = {word: split for split, words in _SPELLINGS.items() for word in words}
_FILLERS = {"set", "data", "images", "labels", "annotations"}
_HELD_OUT = 0.15


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def standard_name(name: str) -> str | None:
    """The split that a word of the name stands for: "val" for "valid" or "instances_val2017"."""
    found = [_STANDARD[word] for word in _words(name) if word in _STANDARD]
    if found == ["train", "val"]:
        return "trainval"
    return found[0] if found else None


def folder_split(folders: Sequence[str], standard: bool = False) -> str | None:
    """The innermost folder that is named for a split. `test_tubes` is not one."""
    for folder in reversed(folders):
        words = set(_words(folder)) - _FILLERS
        if words and words <= _STANDARD.keys():
            return standard_name(folder) if standard else folder
    return None


def _by_photo(entries: list[Entry]) -> dict[StoredPhoto, Entry]:
    found: dict[StoredPhoto, Entry] = {}
    for entry in entries:
        if (first := found.setdefault(entry.photo, entry)).marks != entry.marks:
            files = " and ".join(dict.fromkeys(map(str, (first.label_file, entry.label_file))))
            raise DataError(f"{entry.photo.where} has two different sets of labels, in {files}")
    return found


def joined(parts: Iterable[Part]) -> Part:
    """The entries of several parts, with each photo once."""
    parts = list(parts)

    def read() -> list[Entry]:
        entries: dict[StoredPhoto, Entry] = {}
        for part in parts:
            entries |= {p: entry for p, entry in _by_photo(part()).items() if p not in entries}
        return list(entries.values())

    return read


def defined_splits(source: Source) -> dict[str, Part]:
    """The data's own splits, under standard names where they have one."""
    groups: dict[str, list[str]] = {}
    for name in source.splits:
        groups.setdefault(standard_name(name) or name, []).append(name)
    order = [name for name in _SPELLINGS if name in groups] + sorted(groups.keys() - _SPELLINGS)
    return {name: joined(source.splits[n] for n in _meant(groups[name])) for name in order}


def _meant(names: list[str]) -> list[str]:
    """Of `train` and `train_small`, the plain one. Of COCO's years, which overlap, the last."""
    plain = [name for name in names if name.lower() in _STANDARD]
    if not plain and all(re.search(r"(?<!\d)20\d\d$", name) for name in names):
        return [name for name in names if name[-4:] == max(other[-4:] for other in names)]
    return plain or names


def _draw(entry: Entry) -> float:
    """A number in [0, 1) that depends only on the photo's name, and not on its format."""
    stem = PurePosixPath(entry.name).stem.casefold().encode(errors="replace")
    return int.from_bytes(hashlib.sha256(stem).digest()[:6]) / (1 << 48)


def _hold_out(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Adding photos moves none across. Neither side is empty, so a lone photo is on both."""
    draws = [_draw(entry) for entry in entries]
    if len(levels := sorted(set(draws))) < 2:
        return {"train": entries, "val": entries}
    limit = min(max(_HELD_OUT, levels[1]), levels[-1])
    return {
        "train": [entry for entry, draw in zip(entries, draws, strict=True) if draw >= limit],
        "val": [entry for entry, draw in zip(entries, draws, strict=True) if draw < limit],
    }


def _trainable(source: Source, defined: dict[str, Part]) -> list[Entry]:
    if "train" in defined:
        return defined["train"]()
    kept_back = joined(defined[name] for name in ("val", "test") if name in defined)()
    taken = {entry.photo for entry in kept_back}
    return [e for e in defined.get("trainval", source.everything)() if e.photo not in taken]


def select(source: Source, split: str | None, path: Path) -> tuple[str, list[Entry]]:
    """The name and the entries of what `split` asks for."""
    defined = defined_splits(source)
    if split is None:
        split = next((name for name in ("test", "val") if name in defined), "all")
    if split.lower() == "all":
        return "all", source.everything()
    if split.lower() not in _STANDARD:
        own = [name for name in source.splits if name.lower().endswith(split.lower())]
        if split in source.splits or (len(own) == 1 and standard_name(split)):
            return split, source.splits[split if split in source.splits else own[0]]()
    name = standard_name(split) or split
    if name in ("train", "val") and "val" not in defined:
        return name, _hold_out(_trainable(source, defined) or source.everything())[name]
    if name in defined:
        return name, defined[name]()
    if name in ("train", "trainval") and (entries := _trainable(source, defined)):
        return name, entries + (defined["val"]() if name != "train" and "val" in defined else [])
    if name == "test" and len(defined) < 2:
        return "all", source.everything()
    known = [*defined, "all"] if "val" in defined else ["train", "val", *defined, "all"]
    advice = ". To train on a part of it, rename it without 'val'" if name == "train" else ""
    raise DataError(
        f"{path} has no split {split!r}, only {', '.join(dict.fromkeys(known))}{advice}"
    )
