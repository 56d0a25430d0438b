"""RecordIO: a `.rec` file of byte strings, and an `.idx` file of their offsets by key.

A record is one or more parts. Each is a marker, a word with its kind and length, its bytes, and
zeros up to a multiple of four. A record that holds the marker at such a multiple is split there.
"""

from __future__ import annotations

import contextlib
import numbers
import os
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple, NoReturn, Self

import numpy as np

from hybrid.core.errors import FormatError, MXNetError
from hybrid.formats.atomic import FileName, atomic_write
from hybrid.formats.reading import open_to_read

_MARKER = struct.pack("<I", 0xCED7230A)
_PART = struct.Struct("<4sI")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER = struct.Struct("<IfQQ")
_LONGEST_INDEX_LINE = 4096


def _encode(record: bytes) -> bytes:
    if len(record) >> _LENGTH_BITS:
        raise ValueError(f"a record must be under 512 MiB, got {len(record)} bytes")
    pieces, start, found = [], 0, -1
    while (found := record.find(_MARKER, found + 1)) >= 0:
        if found % 4 == 0:
            pieces.append(record[start:found])
            start = found + 4
    pieces.append(record[start:])
    kinds = [_WHOLE] if len(pieces) == 1 else [_FIRST, *[_MIDDLE] * (len(pieces) - 2), _LAST]
    return b"".join(
        _PART.pack(_MARKER, kind << _LENGTH_BITS | len(piece)) + piece + bytes(-len(piece) % 4)
        for kind, piece in zip(kinds, pieces, strict=True)
    )


class RecordReader:
    """Reads records by offset. Threads and forked processes may share it."""

    def __init__(self, path: FileName) -> None:
        self.path = os.fspath(path)
        self._file = open_to_read(path, buffering=0)
        self.close = weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self.size = os.fstat(self._file.fileno()).st_size
        if self.size and self._bytes_at(0, 4) != _MARKER:
            raise FormatError(f"{self.path} is not a RecordIO file")

    def __reduce__(self) -> tuple[type[RecordReader], tuple[str]]:
        return RecordReader, (self.path,)

    def _bytes_at(self, offset: int, count: int) -> bytes:
        if hasattr(os, "pread"):  # Leaves alone the position, which a fork would share.
            return os.pread(self._file.fileno(), count, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(count)

    def _refuse(self, offset: int, reason: str) -> NoReturn:
        raise FormatError(f"{self.path} is damaged: the record at byte {offset} {reason}")

    def _parts(self, offset: int) -> tuple[list[tuple[int, int]], int]:
        """The start and length of each part of a record, and the offset of the next record."""
        parts: list[tuple[int, int]] = []
        end, kind = offset, _FIRST
        while kind in (_FIRST, _MIDDLE):
            head = self._bytes_at(end, _PART.size)
            if len(head) < _PART.size:
                self._refuse(offset, "is cut short")
            marker, word = _PART.unpack(head)
            kind, length = divmod(word, 1 << _LENGTH_BITS)
            if marker != _MARKER or kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
                self._refuse(offset, "does not begin as a record should")
            parts.append((end + _PART.size, length))
            end += _PART.size + length + -length % 4
            if end > self.size:
                self._refuse(offset, "is cut short")
        return parts, end

    def read(self, offset: int) -> tuple[bytes, int]:
        """The record at `offset`, and the offset of the next."""
        parts, end = self._parts(offset)
        return _MARKER.join(self._bytes_at(*part) for part in parts), end

    def offsets(self) -> Iterator[int]:
        """Where each record starts, found without an index."""
        offset = 0
        while offset < self.size:
            yield offset
            offset = self._parts(offset)[1]


def read_index(
    path: FileName, records: RecordReader, key_type: Callable[[str], Any] = int
) -> list[tuple[Any, int]]:
    """The keys and offsets in an `.idx` file."""
    entries = []
    with open_to_read(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_INDEX_LINE), b""), 1):
            if not line.strip():
                continue
            try:
                key, offset = line.decode().strip().split("\t")
                entries.append((key_type(key), int(offset)))
            except ValueError:
                raise FormatError(
                    f"{path} is not a RecordIO index: line {number} is not a key, a tab and an "
                    f"offset, but {line[:40]!r}"
                ) from None
            if not 0 <= int(offset) < records.size:
                raise FormatError(
                    f"{path} puts key {key} at byte {offset}, but {records.path} has "
                    f"{records.size} bytes. It is cut short, or the index is another file's"
                )
    return entries


def _finish(drafts: contextlib.ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        drafts.close()


class MXRecordIO:
    """Reads (flag "r") or writes (flag "w") records in order.

    What is written appears under `uri` on `close()`, or when the writer is dropped.
    """

    def __init__(self, uri: FileName, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f"flag must be 'r' or 'w', got {flag!r}")
        self.uri, self.flag, self.writable = os.fspath(uri), flag, flag == "w"
        self.is_open = False
        self.open()

    def open(self) -> None:
        self.close()
        self._offset, self.pid = 0, os.getpid()
        if self.writable:
            with contextlib.ExitStack() as drafts:
                self._open_drafts(drafts)
                self._drafts = drafts.pop_all()
            self._finish = weakref.finalize(self, _finish, self._drafts, self.pid)
        else:
            self._reader = RecordReader(self.uri)
        self.is_open = True

    def _open_drafts(self, drafts: contextlib.ExitStack) -> None:
        self._output = drafts.enter_context(atomic_write(self.uri))

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            if self.writable:
                self._finish()
            else:
                self._reader.close()

    def reset(self) -> None:
        """Go back to the first record. A writer starts its file again."""
        self.open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and self.writable:
            self._abandon(error)
        self.close()

    def _abandon(self, error: BaseException) -> None:
        self.is_open = False
        self._drafts.__exit__(type(error), error, error.__traceback__)

    def __getstate__(self) -> dict[str, Any]:
        if self.writable:
            raise TypeError(f"the writer of {self.uri} cannot be pickled or copied")
        return dict(vars(self))

    def _check(self, flag: str) -> None:
        if not self.is_open or self.flag != flag:
            raise MXNetError(f"{self.uri} is not open with the flag {flag!r}")
        if self.writable and self.pid != os.getpid():
            raise MXNetError(f"only the process that opened {self.uri} can write to it")

    def _append(self, file: BinaryIO, data: bytes) -> None:
        try:
            file.write(data)
            file.flush()  # A forked process would write its copy of the buffer too.
        except OSError as error:
            self._abandon(error)
            raise

    def write(self, buf: bytes) -> None:
        """Append a record."""
        self._check("w")
        if not isinstance(buf, bytes | bytearray | memoryview):
            raise TypeError(f"a record must be bytes, got {type(buf).__name__}")
        encoded = _encode(bytes(buf))
        self._append(self._output, encoded)
        self._offset += len(encoded)

    def read(self) -> bytes | None:
        """The next record, or None after the last."""
        self._check("r")
        if self._offset >= self._reader.size:
            return None
        record, self._offset = self._reader.read(self._offset)
        return record


class MXIndexedRecordIO(MXRecordIO):
    """Records with keys, which can be read in any order."""

    def __init__(
        self, idx_path: FileName, uri: FileName, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        super().open()
        entries = [] if self.writable else read_index(self.idx_path, self._reader, self.key_type)
        self.idx, self.keys = dict(entries), [key for key, _ in entries]

    def _open_drafts(self, drafts: contextlib.ExitStack) -> None:
        self._index = drafts.enter_context(atomic_write(self.idx_path))
        super()._open_drafts(drafts)

    def _offset_of(self, key: Any) -> int:
        self._check("r")
        if key not in self.idx:
            raise KeyError(f"{self.idx_path} has no key {key!r}")
        return self.idx[key]

    def seek(self, idx: Any) -> None:
        """Make `read` go on from this key's record."""
        self._offset = self._offset_of(idx)

    def tell(self) -> int:
        """The offset of the next record."""
        return self._offset

    def read_idx(self, idx: Any) -> bytes:
        offset = self._offset_of(idx)
        record, self._offset = self._reader.read(offset)
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        key, offset = self.key_type(idx), self._offset
        if "\t" in str(key) or "\n" in str(key):
            raise ValueError(f"a key cannot hold a tab or a line break, got {key!r}")
        self.write(buf)
        self._append(self._index, f"{key}\t{offset}\n".encode())
        self.idx[key] = offset
        self.keys.append(key)


class IRHeader(NamedTuple):
    """What comes before an image. `flag` counts the labels if they are an array, and else is 0."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Any, s: bytes) -> bytes:
    """A record of a header, whose label is a number or an array, and then `s`."""
    _, label, first_id, second_id = header
    if isinstance(label, numbers.Number):
        return _HEADER.pack(0, label, first_id, second_id) + s
    labels = np.asarray(label, "<f4")
    return _HEADER.pack(labels.size, 0, first_id, second_id) + labels.tobytes() + s


def unpack(s: bytes, source: str = "the record") -> tuple[IRHeader, bytes]:
    """The header and the bytes that `pack` joined. Errors name `source`."""
    if len(s) < _HEADER.size:
        raise FormatError(f"{source} has {len(s)} bytes, too few for a header")
    header = IRHeader(*_HEADER.unpack_from(s))
    end = _HEADER.size + 4 * header.flag
    if end > len(s):
        raise FormatError(f"{source} has {len(s)} bytes, too few for its {header.flag} labels")
    if header.flag:
        header = header._replace(label=np.frombuffer(s, "<f4", header.flag, _HEADER.size).copy())
    return header, s[end:]
