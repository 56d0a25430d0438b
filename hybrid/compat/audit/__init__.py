"""Finding the MXNet names that this library lacks in a user's files, without running them."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hybrid.compat.audit.source import Scope, lacking_names
from hybrid.formats import symbol_json

_NOT_THE_USERS = ("__pycache__", "node_modules", "site-packages")
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")
_MAGIC_LINE = re.compile(r"^([ \t]*)(?:[\w, ]+=[ \t]*)?[%!].*$", re.MULTILINE)
_GRAPH_START = re.compile(rb'"(arg_)?nodes"\s*:\s*\[')


@dataclass
class Report:
    """Each line starts with its place: `file:line`, or `file:cell N:line` in a notebook."""

    files: int = 0  # How many were read.
    lacking: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)


def check(path: Path) -> Report:
    """Check a Python file, a notebook, a symbol's JSON, or all of those in a folder."""
    report = Report()
    for file in _files_in(path, report) if path.is_dir() else [path]:
        read = {".ipynb": _notebook, ".json": _graph}.get(file.suffix.lower(), _script)
        try:
            read(file, report)
            report.files += 1
        except _UNREADABLE as error:
            report.unread.append(_unread(str(file), error))
    return report


_UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError, MemoryError)


def _unread(place: str, error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"{place}:{error.lineno or 1}: not checked: it is not Python 3 ({error.msg})"
    if isinstance(error, RecursionError | MemoryError):
        return f"{place}: not checked: it is nested too deeply"
    return f"{place}: not checked: {error}"


def _files_in(root: Path, report: Report) -> Iterator[Path]:
    def note(error: OSError) -> None:
        report.unread.append(_unread(error.filename, error))

    for folder, below, names in os.walk(root, onerror=note):
        below[:] = sorted(name for name in below if _is_users_folder(Path(folder, name)))
        for file in (Path(folder, name) for name in sorted(names)):
            suffix = file.suffix.lower()
            if file.is_file() and (suffix in (".py", ".ipynb") or _may_be_graph(file)):
                yield file


def _is_users_folder(folder: Path) -> bool:
    is_environment = os.path.exists(folder / "pyvenv.cfg")
    return not (folder.name.startswith(".") or folder.name in _NOT_THE_USERS or is_environment)


def _may_be_graph(file: Path) -> bool:
    """Reads only the start, since a folder may hold gigabytes of labels as JSON."""
    if file.suffix.lower() != ".json":
        return False
    try:
        with file.open("rb") as stream:
            start = stream.read(4096)
    except OSError:
        return True  # To be named among the unread.
    return file.stem.endswith("symbol") or bool(_GRAPH_START.search(start) and b'"op"' in start)


def _script(file: Path, report: Report) -> None:
    report.lacking += [
        f"{file}:{n}: {text}" for n, text in lacking_names(file.read_bytes(), Scope())
    ]


def _notebook(file: Path, report: Report) -> None:
    match json.loads(file.read_bytes()):
        case {"cells": list(cells)}:
            pass
        case _:
            raise ValueError("it is not a notebook of version 4")
    scope = Scope()
    for number, cell in enumerate(cells, 1):
        if not isinstance(cell, dict) or cell.get("cell_type") != "code":
            continue
        source, place = cell.get("source"), f"{file}:cell {number}"
        code = "".join(map(str, source)) if isinstance(source, list) else str(source or "")
        if code.startswith("%%") and not code.startswith(_PYTHON_CELL_MAGICS):
            continue
        try:
            try:
                found = lacking_names(code, scope)
            except SyntaxError:
                code = re.sub(r"(?m)^([ \t]*)%time(?:it)? +(?!-)", r"\1", code)
                found = lacking_names(_MAGIC_LINE.sub(r"\1pass", code), scope)
            report.lacking += [f"{place}:{line}: {text}" for line, text in found]
        except _UNREADABLE as error:
            report.unread.append(_unread(place, error))


def _graph(file: Path, report: Report) -> None:
    with file.open("rb") as stream:
        contents = stream.read(symbol_json.MOST_BYTES + 1)
    refusals = symbol_json.refusals(contents)
    lines, line, position = [], 1, 0
    for match in re.finditer(rb'"op"\s*:', contents) if refusals else ():
        line, position = line + contents.count(b"\n", position, match.start()), match.start()
        lines.append(line)
    report.lacking += [f"{file}:{lines[i] if i < len(lines) else 1}: {x}" for i, x in refusals]
