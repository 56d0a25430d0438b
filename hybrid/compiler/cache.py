"""The folder of built kernels and plans, and its size limit."""

import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hybrid.compiler import settings

# The folder may be one of the user's, so only such files in such folders count as ours.
KINDS = {"cpu": "kernels", "plans": "plans", "tuned": "GPU tunings"}
_OURS = re.compile(r"([0-9a-f]{64})(?:\.so|\.sha256)?(\.[0-9a-f]{16})?")
_KEPT_SHARE = 0.9  # Of the limit, so that the next file does not start another search.
_LONGEST_WRITE = 3600  # Seconds, after which a draft has been left by a killed process.


class Entry(NamedTuple):
    """A kernel with its checksum, a plan or a tuning."""

    kind: str
    paths: list[Path]
    size: int
    used_at: float


_sizes: dict[Path, int] = {}  # By folder: what was last counted, and written since.
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def publish(path: Path, content: bytes) -> None:
    """Write a file of the cache atomically, and drop those longest unused if it is too large."""
    limit, folder = settings.cache_limit(), settings.cache_folder()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    with _lock:
        if folder in _sizes and _sizes[folder] + len(content) <= limit:
            _sizes[folder] += len(content)
        else:
            _sizes[folder] = _trim(limit)


def mark_used(path: Path) -> None:
    with suppress(OSError):  # A cache may be read-only.
        os.utime(path)


def entries() -> list[Entry]:
    found: dict[tuple[str, str], Entry] = {}
    for kind, key, path, status in _files():
        _, paths, size, used_at = found.get((kind, key), Entry(kind, [], 0, 0))
        latest = max(used_at, status.st_mtime)
        found[kind, key] = Entry(kind, [*paths, path], size + status.st_size, latest)
    return list(found.values())


def clear() -> int:
    """Returns the bytes that it freed. Running programs keep the kernels that they have loaded."""
    found = entries()
    for entry in found:
        _remove(entry)
    return sum(entry.size for entry in found)


def _files() -> Iterator[tuple[str, str, Path, os.stat_result]]:
    for kind in KINDS:
        folder = settings.cache_folder() / kind
        for name in os.listdir(folder) if folder.is_dir() else ():
            if ours := _OURS.fullmatch(name):
                with suppress(FileNotFoundError):  # Another process has just removed it.
                    status = (folder / name).stat()
                    is_done = not ours[2] or time.time() - status.st_mtime > _LONGEST_WRITE
                    if is_done and stat.S_ISREG(status.st_mode):
                        yield kind, ours[1], folder / name, status


def _trim(limit: int) -> int:
    """Returns the bytes that are left."""
    found = entries()
    total = sum(entry.size for entry in found)
    for entry in sorted(found, key=lambda entry: entry.used_at) if total > limit else ():
        if total <= _KEPT_SHARE * limit:
            break
        _remove(entry)
        total -= entry.size
    return total


def _remove(entry: Entry) -> None:
    for path in entry.paths:
        path.unlink(missing_ok=True)
